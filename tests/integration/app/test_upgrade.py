"""The first release's processes are replaced by these, while Jobs run and wait."""

import asyncio
import io
import os
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from berth.api.batch import Job
from berth.api.config import ConfigMap
from berth.api.kueue import Workload
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.meta import Resource
from berth.api.node import Node
from berth.api.node_groups import SIZING_POLICIES
from berth.api.pod import Pod
from berth.dispatch.queries import job_summaries
from berth.errors import BerthError
from berth.kube.crds import CRDS
from berth.sandbox.demo import manifests as examples
from berth.sandbox.kubelet.statuses import RUN_SECONDS
from berth.sandbox.nodes import node_manifest
from berth.sandbox.sandbox import together
from tests.integration.membership import BERTH, connect
from tests.integration.schedule.cluster import SchedulerProcess
from tests.soak.load import sized_pool
from tests.waiting import eventually

RELEASE = "80b8640"
NAMESPACE = "--kueue-namespace=default"


@pytest.fixture
def release(tmp_path):
    """The environment in which `berth` is that release."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[3], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this clone lacks commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    return os.environ | {"PYTHONPATH": str(tmp_path / "src")}


class Version:
    def __init__(self, hub, member, folder, env=None):
        self.hub, self.member, self.folder, self.env = hub, member, folder, env
        folder.mkdir()

    async def run(self, cluster, *arguments):
        command = [*BERTH, *arguments, f"--kubeconfig={cluster.kubeconfig}"]
        done = await asyncio.to_thread(
            subprocess.run, command, env=self.env, capture_output=True, timeout=120
        )
        assert done.returncode == 0, done.stderr

    async def install(self):
        await together(
            self.run(self.hub, "install", "--standalone"), self.run(self.member, "install", "--sizer")
        )

    async def join(self, *flags):
        await self.run(self.member, "join", "member", f"--hub-kubeconfig={self.hub.kubeconfig}", *flags)

    def start(self, stack):
        commands = {
            "hub": (self.hub, "--standalone", NAMESPACE),
            "scheduler": (self.member,),
            "agent": (self.member, f"--prometheus={self.member.prometheus.url}"),
            "sizer": (self.member,),
        }
        self.processes = []
        for command, (cluster, *flags) in commands.items():
            flags.append(f"--kubeconfig={cluster.kubeconfig}")
            self.processes.append(
                process := SchedulerProcess(flags, self.folder / command, command, self.env)
            )
            stack.callback(process.kill)


async def stored(client):
    """Every custom resource, ConfigMap and Job, by kind and uid."""
    kinds = [ConfigMap.resource, Job.resource]
    for spec in (each["spec"] for each in await client.list_dicts(CRDS)):
        version = next(each["name"] for each in spec["versions"] if each["storage"])
        names, namespaced = spec["names"], spec["scope"] == "Namespaced"
        kinds.append(Resource(f"{spec['group']}/{version}", names["kind"], names["plural"], namespaced))
    found = {}
    for kind in kinds:
        found |= {(kind.kind, each["metadata"]["uid"]): each for each in await client.list_dicts(kind)}
    return found


def lost_from(before, after):
    """The paths of what is gone or different. A status is its controller's to rewrite."""

    def differences(old, new, path):
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old.keys() - {"status", "managedFields", "resourceVersion"}:
                yield from differences(old[key], new.get(key), (*path, key))
        elif path[-1] == "demand.csv":  # The sizer updates its last row, and adds more.
            yield from [] if new.startswith(old.rsplit("\n", 2)[0]) else [path]
        elif old != new:
            yield path

    return list(differences(before, after, ()))


async def test_an_upgrade_restarts_nothing_and_keeps_every_stored_object(release, new_cluster, tmp_path):
    hub, member = await together(new_cluster(), new_cluster(controller_manager=True, kubelets=True))
    old, new = Version(hub, member, tmp_path / "old", release), Version(hub, member, tmp_path / "new")
    await together(old.install(), member.start_machines(), member.start_prometheus(scrape_seconds=1))
    await old.join("--label=accelerator=gpu", "--job-namespace=default", NAMESPACE)
    group, deployment, policy = sized_pool()
    deployment["spec"]["replicas"] = 4
    await member.apply(node_manifest("gpus", cpu=64, memory="256Gi", gpus=8), group, deployment, policy)

    async def until_applied(*manifests):
        async def applied():
            try:
                await hub.apply(*manifests)
            except BerthError as error:  # The webhook is yet to answer.
                raise AssertionError(error) from None
            return True

        await eventually(applied, interval=0.5, seconds=120)

    async def until_states(**expected):
        async def check():
            assert {each.name: each.state for each in await job_summaries(to_hub, "default")} == expected
            return True

        await eventually(check, interval=0.2)

    async def running():
        return {each.metadata.uid for each in await to_member.list(Pod) if each.status.phase == "Running"}

    async def end(job):
        for pod in await to_member.list(Pod, "default", f"job-name={job}"):
            await to_member.patch(Pod.resource, pod.name, {"metadata": {"annotations": {RUN_SECONDS: "0"}}})

    async def score_lasts_until():
        scores = await to_hub.list(AddOnPlacementScore)
        return next((each.status.valid_until for each in scores if each.name == examples.SCORE), None)

    async with connect(hub) as to_hub, connect(member) as to_member:
        with ExitStack() as stack:
            old.start(stack)
            await until_applied(examples.metric_score(), *examples.placement(), *examples.queue())
            await old.processes[1].logged("leading")
            await until_applied(examples.job("done", 1, 1))
            await until_states(done="Running")
            await end("done")
            await until_applied(examples.job("runs"))
            await until_states(done="Succeeded", runs="Running")
            await until_applied(examples.job("waits"), examples.job("paused"))
            await until_states(done="Succeeded", runs="Running", waits="Waiting", paused="Waiting")

            async def paused_workload():
                return next((each for each in await to_hub.list(Workload) if "paused" in each.name), None)

            workload = await eventually(paused_workload)
            await to_hub.patch(workload.resource, workload.name, {"spec": {"active": False}})

            async def all_pods_run():
                return len(await running()) == 2 + 4

            await eventually(all_pods_run, interval=0.2)
            await eventually(score_lasts_until, interval=0.2)
            assert await together(*(each.terminate() for each in old.processes)) == [0] * 4

            pods, last_score = await running(), await score_lasts_until()
            nodes = {each.metadata.uid for each in await to_member.list(Node)}
            before = await stored(to_hub) | await stored(to_member)
            await new.install()
            new.start(stack)

            async def all_have_acted():
                assert (await to_member.get(Job, "runs", "default")).metadata.finalizers
                [sized] = await to_member.list_dicts(SIZING_POLICIES)
                assert sized["status"]["groups"][0].get("template")
                return await score_lasts_until() > last_score

            await eventually(all_have_acted, interval=0.2)
            await until_states(done="Succeeded", runs="Running", waits="Waiting", paused="Waiting")
            assert lost_from(before, await stored(to_hub) | await stored(to_member)) == []
            await new.join()
            assert await running() == pods
            assert {each.metadata.uid for each in await to_member.list(Node)} == nodes

            await end("runs")
            await until_states(done="Succeeded", runs="Succeeded", waits="Running", paused="Waiting")
            assert len(await to_member.list(Pod, "default", "job-name in (done, runs)")) == 3
            assert [each.child.poll() for each in new.processes] == [None] * 4
