"""`make real-pods`: the image and the charts on real kubelets, installed as docs/install.md says."""

import argparse
import asyncio
import base64
import json
import os
import shutil
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from berth.api.kueue import QUEUE_LABEL
from berth.registration.credential import Saved
from berth.sandbox import credentials
from berth.sandbox.programs import program
from tests.integration.tokens import age_token, token_in
from tests.real_pods import programs
from tests.real_pods.namespaces import Users
from tests.real_pods.node import Node
from tests.waiting import eventually

CHARTS = programs.ROOT / "charts"
STARTED = time.monotonic()


def say(text):
    print(f"{time.monotonic() - STARTED:5.0f} s  {text}", flush=True)


def patiently(check):
    return eventually(check, interval=2, seconds=400)


class InSecret:
    """A credential's store, through kubectl."""

    def __init__(self, node, namespace, name):
        self._node, self._secret = node, (f"secret/{name}", f"--namespace={namespace}")

    async def read(self):
        text = await self._node.kubectl("get", *self._secret, "--output=jsonpath={.data.kubeconfig}")
        return Saved(base64.b64decode(text), self._secret[0])

    async def replace(self, _, content):
        change = json.dumps({"data": {"kubeconfig": base64.b64encode(content).decode()}})
        await self._node.kubectl("patch", *self._secret, "--patch-file=/dev/stdin", stdin=change)


class Fleet:
    def __init__(self, hub, member):
        self.hub, self.member = hub, member
        self._kubeconfig = hub.directory / "fleet.kubeconfig"
        self._kubeconfig.write_text(
            json.dumps(credentials.kubeconfig({each.name: each.access for each in (hub, member)}))
        )

    async def run(self, *command):
        """As the fleet's administrator, who has helm and sees no other cluster."""
        own = {"KUBECONFIG": self._kubeconfig, "HOME": self.hub.directory / "administrator"}
        own["PATH"] = f"{(await program('helm')).parent}:{os.environ['PATH']}"
        return await self.hub.run(*command, env=os.environ | own)

    async def berth(self, *arguments):
        return await self.run(sys.executable, "-m", "berth", *arguments)

    async def install(self):
        for node in self.hub, self.member:
            await node.kubectl("create", "namespace", "berth")
            await node.kubectl("label", "namespace", "berth", "pod-security.kubernetes.io/enforce=restricted")
        values = "standalone=true,starterQueue.namespaces={default},serve.enabled=true,replicas=1"
        values += ",users.viewers[0].kind=Group,users.viewers[0].name=system:serviceaccounts:default"
        await self.run(
            "helm", "install", "berth-hub", CHARTS / "hub", "--namespace=berth", f"--set={values}", "--wait"
        )
        say("The hub's release is ready")
        joining = "join", "member", "--context=member", "--hub-context=hub", "--job-namespace=default"
        values = "components.sizer=true,scheduler.replicas=1"
        await self.berth(*joining, f"--chart={CHARTS / 'cluster'}", f"--set={values}")
        await self.hub.kubectl(
            "wait",
            "managedcluster/member",
            "--for=condition=ManagedClusterConditionAvailable",
            "--timeout=300s",
        )
        await patiently(
            lambda: self.member.kubectl("get", "lease/berth-scheduler", "--namespace=kube-system")
        )
        say("The cluster has joined, and its agent, scheduler and sizer are ready")

    async def renew_tokens(self):
        """A process looks at its tokens as it starts."""
        hubs = InSecret(self.hub, "kueue-system", "multikueue-member")
        agents = InSecret(self.member, "dynamic-scoring", "dynamic-scoring-framework-hub-kubeconfig")
        aged = {await age_token(hubs, self.member, days=2), await age_token(agents, self.hub, days=2)}
        pods = (self.hub, "berth", "berth-hub"), (self.member, "dynamic-scoring", "berth-agent")
        for verb in "restart", "status":
            for node, namespace, name in pods:
                await node.kubectl("rollout", verb, f"deployment/{name}", f"--namespace={namespace}")

        async def both_are_new():
            return aged.isdisjoint({await token_in(hubs), await token_in(agents)})

        await patiently(both_are_new)
        say("The hub's and the agent's pods were replaced, and each renewed a token that was two days old")

    async def run_a_job(self):
        text = uuid.uuid4().hex
        await self.hub.kubectl("create", "configmap", "input", f"--from-literal=text={text}")
        container = {
            "name": "main",
            "image": programs.BUSYBOX,
            "command": ["cat", "/input/text"],
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            "volumeMounts": [{"name": "input", "mountPath": "/input"}],
        }
        volumes = [{"name": "input", "configMap": {"name": "input"}}]
        job = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "reader", "labels": {QUEUE_LABEL: "default"}},
            "spec": {
                "template": {
                    "spec": {"restartPolicy": "Never", "containers": [container], "volumes": volumes}
                }
            },
        }
        await patiently(lambda: self.hub.kubectl("create", "--filename=-", stdin=json.dumps(job)))
        await self.hub.kubectl("wait", "job/reader", "--for=condition=Complete", "--timeout=300s")
        [pod] = await self.member.items("pods")
        assert pod["spec"]["schedulerName"] == "berth", pod["spec"]
        assert await self.hub.items("pods") == []
        logs = await self.berth("logs", "reader")
        assert logs.strip() == text, logs
        say("A Job went from the hub to the cluster with its ConfigMap, and its log came back")

    async def open_the_dashboard(self):
        token = (await self.hub.kubectl("create", "token", "default")).strip()
        address = await self.hub.kubectl(
            "get", "service/berth-hub-serve", "--namespace=berth", "--output=jsonpath={.spec.clusterIP}"
        )

        async def view(name):
            flags = "--silent", "--fail-with-body", "--insecure", "--noproxy", "*", "--header", "@-"
            url = f"https://{address}:8080/api/v1/dashboard/{name}"
            return await self.hub.run("curl", *flags, url, stdin=f"Authorization: Bearer {token}")

        async def shows_the_job():
            return '"reader"' in await view("jobs")

        await patiently(shows_the_job)
        for name in "clusters", "teams", "gpus", "usage", "sizing", "placements":
            assert not json.loads(answer := await view(name)).get("problems"), (name, answer)
        say("The dashboard shows that Job to a viewer, who may open every view")

    async def check_pods(self):
        code = (
            "import importlib.util, os; print(os.getuid(), os.getgid(), importlib.util.find_spec('rattler'))"
        )
        seen = []
        for node in self.hub, self.member:
            for pod in await node.items(
                "pods", "--all-namespaces", "--selector=app.kubernetes.io/name=berth"
            ):
                metadata, [status] = pod["metadata"], pod["status"]["containerStatuses"]
                if status["name"] != "install":
                    assert (status["ready"], status["restartCount"]) == (True, 0), status
                    place = metadata["name"], f"--namespace={metadata['namespace']}"
                    said = await node.kubectl("exec", *place, "--", "python", "-c", code)
                    assert said.split() == ["65532", "65532", "None"], said
                    seen.append(status["name"])
        assert sorted(seen) == ["agent", "hub", "scheduler", "serve", "sizer"], seen
        say("No pod has restarted, has the group 0, or has the sandbox's downloader")

    async def stop_a_pod_that_starts(self):
        """A module that never loads keeps it in its start-up."""
        never = "import time; print('importing', flush=True); time.sleep(3600)"
        await self.member.kubectl("create", "configmap", "slow", f"--from-literal=cyclopts.py={never}")
        container = {
            "name": "agent",
            "image": f"{programs.IMAGE}:{version('berth-scheduler')}",
            "args": ["agent"],
            "env": [{"name": "PYTHONPATH", "value": "/slow"}],
            "volumeMounts": [{"name": "slow", "mountPath": "/slow"}],
        }
        spec = {"containers": [container], "volumes": [{"name": "slow", "configMap": {"name": "slow"}}]}
        metadata = {"name": "slow", "finalizers": ["berth.dev/test"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        await self.member.kubectl("create", "--filename=-", stdin=json.dumps(pod))
        await patiently(lambda: self.member.kubectl("logs", "slow"))
        await self.member.kubectl("delete", "pod/slow", "--wait=false")
        path = "--output=jsonpath={.status.containerStatuses[0].state.terminated.exitCode}"
        code = await patiently(lambda: self.member.kubectl("get", "pod/slow", path))
        assert code == "143", code
        say("A pod that was deleted during its imports stopped at the first signal")


async def main(folder):
    say("Fetching containerd, runc, buildah and the base image's packages")
    await programs.fetch(folder)
    shutil.rmtree(folder / "run", ignore_errors=True)
    with ExitStack() as stack:
        await (users := Users(stack)).map()
        say("Building the image")
        archives = await programs.build_images(folder, users, version("berth-scheduler"))
        say(f"Starting two clusters. The image has {archives[-1].stat().st_size / 1e6:.0f} MB")
        nodes = hub, member = Node("hub", 1, folder), Node("member", 2, folder)
        for node in nodes:
            await node.create(stack, users)
        await hub.connect(member)
        await asyncio.gather(*(node.start(archives) for node in nodes))
        say("Both nodes are Ready")
        fleet = Fleet(hub, member)
        await fleet.install()
        await fleet.check_pods()
        await fleet.renew_tokens()
        await fleet.run_a_job()
        await fleet.open_the_dashboard()
        await fleet.stop_a_pod_that_starts()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="That of a run that failed, to use its downloads again.")
    given = parser.parse_args().folder
    if os.geteuid() or not shutil.which("apt-get"):
        sys.exit("This needs Debian 12, and root to give its namespaces a range of users.")
    if given and not (given / "fetched").exists():
        sys.exit(f"--folder: {given} has no downloads of an earlier run; leave the flag out")
    os.umask(0o022)
    folder = given.absolute() if given else Path(tempfile.mkdtemp(prefix="berth-real-pods-"))
    folder.chmod(0o755)
    say(f"The logs are in {folder}/run, which stays if this fails")
    asyncio.run(main(folder))
    if not given:
        shutil.rmtree(folder)
    say("Passed")
