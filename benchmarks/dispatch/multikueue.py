"""A tenth of Kueue's baseline load, sent as Jobs to one cluster: through berth, and through MultiKueue.

BERTH_KUEUE_BINARY names Kueue's binary, and BERTH_KUEUE_CONFIG the folder `config` of its source. As in
Kueue's own runner, no pod runs: a stand-in for the cluster's Job controller ends each Job after its time.
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from benchmarks.dispatch.live import BERTH, hub_writes, until
from berth.api.batch import Job
from berth.api.kueue import MULTIKUEUE, PRIORITY_LABEL, QUEUE_LABEL, ClusterQueue, Workload
from berth.app.install import install
from berth.kube.client import ApiError, Client
from berth.kube.kubeconfig import load_connection
from berth.runtime import process
from berth.runtime.informer import Informer
from berth.sandbox.cluster import Cluster
from berth.sandbox.nodes import node_manifest
from berth.sandbox.sandbox import Sandbox, together
from berth.simulate.store import FOREGROUND
from tests.integration.dispatch.fleet import manifest
from tests.integration.dispatch.kueue import BINARY, NAMESPACE, start_kueue

Manifest = dict[str, Any]
QUEUES_IN_A_COHORT, QUOTA = 6, 20


class Size(NamedTuple):
    jobs: int
    """For each queue."""
    interval: float
    seconds: float
    cpus: int
    priority: int


SIZES = {
    "small": Size(35, 0.1, 0.2, 1, 50),
    "medium": Size(10, 0.5, 0.5, 5, 100),
    "large": Size(5, 1.2, 1.0, 20, 200),
}
_WORKERS = {
    "Job.batch": 20,
    "Workload.kueue.x-k8s.io": 20,
    "LocalQueue.kueue.x-k8s.io": 5,
    "ClusterQueue.kueue.x-k8s.io": 5,
}
KUEUE_SETTINGS = {
    "multiKueue": {},
    "clientConnection": {"qps": -1},
    "controller": {"groupKindConcurrency": _WORKERS},
}


class Result(NamedTuple):
    rate: float
    writes: float
    preemptions: int


def queues(count: int, *, on_hub: bool) -> Iterator[Manifest]:
    """The cluster's own admit whatever they are sent."""
    yield manifest("ResourceFlavor", "any")
    for name, size in SIZES.items():
        priority = manifest("WorkloadPriorityClass", name) | {"value": size.priority}
        yield {key: value for key, value in priority.items() if key != "spec"}
    for number in range(count):
        quota = {"nominalQuota": QUOTA, "borrowingLimit": 100} if on_hub else {"nominalQuota": 10_000}
        flavor = {"name": "any", "resources": [{"name": "cpu", **quota}]}
        spec = {
            "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}],
        }
        shared = {
            "cohortName": f"cohort-{number // QUEUES_IN_A_COHORT}",
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
            "admissionChecksStrategy": {"admissionChecks": [{"name": "send"}]},
        }
        yield manifest("ClusterQueue", f"queue-{number}", spec | shared if on_hub else spec)
        yield manifest("LocalQueue", f"queue-{number}", {"clusterQueue": f"queue-{number}"}, "default")


def access(cluster: Cluster) -> Iterator[Manifest]:
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "worker", "namespace": NAMESPACE}}
    yield secret | {"stringData": {"kubeconfig": cluster.kubeconfig.read_text()}}
    source = {"kubeConfig": {"locationType": "Secret", "location": "worker"}}
    yield manifest("MultiKueueCluster", "worker", {"clusterSource": source})
    yield manifest("MultiKueueConfig", "all", {"clusters": ["worker"]})
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "all"}
    yield manifest("AdmissionCheck", "send", {"controllerName": MULTIKUEUE, "parameters": parameters})


def job(name: str, queue: int, size: str) -> Manifest:
    container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": SIZES[size].cpus}}}
    return {
        "metadata": {"name": name, "labels": {QUEUE_LABEL: f"queue-{queue}", PRIORITY_LABEL: size}},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    }


class JobController:
    """Its Jobs are ready at once, and stop at once when they are suspended or deleted."""

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self._client, self._tasks = client, tasks
        self._running: dict[str, asyncio.Task[None]] = {}

    def see(self, copy: Job) -> None:
        uid, finalizers = copy.metadata.uid, copy.metadata.finalizers
        if not (copy.spec.get("suspend") or copy.metadata.deletion_timestamp):
            if uid not in self._running:
                self._running[uid] = self._tasks.create_task(self._run(copy))
            return
        if (running := self._running.pop(uid, None)) and not copy.status.outcome:
            running.cancel()
            if not copy.metadata.deletion_timestamp:
                stopped = {"active": 0, "ready": 0, "startTime": None, "conditions": _conditions("Suspended")}
                self._tasks.create_task(self._patch(copy, {"status": stopped}))
        if FOREGROUND in finalizers:
            others = [each for each in finalizers if each != FOREGROUND]
            change = {"finalizers": others, "resourceVersion": copy.metadata.resource_version}
            self._tasks.create_task(self._patch(copy, {"metadata": change}))

    async def _run(self, copy: Job) -> None:
        await self._patch(
            copy, {"status": {"active": 1, "ready": 1, "startTime": _now(), "conditions": None}}
        )
        await asyncio.sleep(SIZES[copy.name.partition("-")[0]].seconds)
        ended = {"active": 0, "ready": 0, "succeeded": 1, "completionTime": _now()}
        await self._patch(
            copy, {"status": ended | {"conditions": _conditions("SuccessCriteriaMet", "Complete")}}
        )

    async def _patch(self, copy: Job, change: Manifest) -> None:
        change["metadata"] = change.get("metadata", {}) | {"uid": copy.metadata.uid}
        with suppress(ApiError):  # It has changed or gone, and the watch will tell.
            await self._client.patch(
                Job.resource, copy.name, change, "default", subresource="status" * ("status" in change)
            )


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _conditions(*kinds: str) -> list[Manifest]:
    return [{"type": kind, "status": "True", "lastTransitionTime": _now()} for kind in kinds]


async def start_berth(sandbox: Sandbox, hub: Cluster, _: Cluster, __: int) -> None:
    async with Client(load_connection(hub.kubeconfig)) as client:
        await install(client, standalone=True)
    await hub.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    log = sandbox.directory / "hub.log"
    sandbox.group.start(
        "hub",
        [*BERTH, "hub", "--standalone", f"--kubeconfig={hub.kubeconfig}"],
        log=log,
        cwd=sandbox.directory,
    )
    await until(lambda: "leading" in log.read_text())


async def start_multikueue(sandbox: Sandbox, hub: Cluster, worker: Cluster, count: int) -> None:
    await together(*(start_kueue(sandbox, each, KUEUE_SETTINGS) for each in (hub, worker)))
    await worker.apply(*queues(count, on_hub=False))


async def measure(start: Callable[[Sandbox, Cluster, Cluster, int], Awaitable[None]], count: int) -> Result:
    async with Sandbox() as sandbox:
        # Kueue needs that flag with the sandbox's etcd.
        bare = {"controller_manager": False, "kubelets": False, "api_server_flags": ["--watch-cache=false"]}
        centre, worker = await together(*(sandbox.add_cluster(name, **bare) for name in ("hub", "worker")))
        await worker.apply(*(node_manifest(f"node-{number}", cpu=2 * QUOTA) for number in range(count)))
        await start(sandbox, centre, worker, count)
        await centre.apply(*access(worker), *queues(count, on_hub=True))
        async with (
            Client(load_connection(centre.kubeconfig)) as hub,
            Client(load_connection(worker.kubeconfig)) as remote,
            asyncio.TaskGroup() as tasks,
        ):
            finished, preempted = set[str](), set[object]()

            def see(workload: Workload) -> None:
                finished.update([workload.key] * workload.finished)
                if workload.status.holds("Preempted"):
                    preempted.add((workload.key, workload.status.since("Preempted")))

            active = Informer(hub, ClusterQueue)
            watches = [
                tasks.create_task(each.run())
                for each in (
                    active,
                    Informer(hub, Workload, see),
                    Informer(remote, Job, JobController(remote, tasks).see),
                )
            ]
            await until(lambda: sum(each.status.holds("Active") for each in active.store.values()) == count)
            watches[0].cancel()
            await hub.create(Job.resource, job("small-first", 0, "small"), "default")
            await until(lambda: bool(finished))

            async def submit(queue: int, name: str, size: Size) -> None:
                for number in range(size.jobs):
                    await asyncio.sleep(size.interval)
                    await hub.create(Job.resource, job(f"{name}-{queue}-{number}", queue, name), "default")

            jobs, writes, started = (
                count * sum(each.jobs for each in SIZES.values()),
                await hub_writes(hub),
                time.monotonic(),
            )
            for each in (submit(queue, *size) for queue in range(count) for size in SIZES.items()):
                tasks.create_task(each)
            async with asyncio.timeout(3600):
                while len(finished) <= jobs:
                    print(f"\r{len(finished) - 1:,} of {jobs:,} Jobs have finished", end="", file=sys.stderr)
                    await asyncio.sleep(0.25)
            seconds = time.monotonic() - started
            print(f", in {seconds:.0f} s", file=sys.stderr)
            await asyncio.sleep(3)
            result = Result(jobs / seconds, (await hub_writes(hub) - writes) / jobs - 1, len(preempted))
            for watch in watches:
                watch.cancel()
    return result


async def main(count: int) -> None:
    results = {"berth": await measure(start_berth, count)}
    if BINARY:
        results["MultiKueue"] = await measure(start_multikueue, count)
    print("| | Jobs/s | Hub writes a Job | Preemptions |\n|---|--:|--:|--:|")
    for name, each in results.items():
        print(f"| {name} | {each.rate:.1f} | {each.writes:.1f} | {each.preemptions} |")
    if peer := results.get("MultiKueue"):
        own = results["berth"]
        rate, writes = own.rate / peer.rate, own.writes / peer.writes
        print(f"berth has {rate:.1f} times the rate, with {writes:.2f} of the writes.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queues", type=int, default=5 * QUEUES_IN_A_COHORT)
    process.run(main(parser.parse_args().queues))
