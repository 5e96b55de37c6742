"""What the users of the fleet do: Jobs, plain pods, a Deployment that rises and falls, and a dashboard."""

import asyncio
import itertools
import math
import random
import time
from contextlib import suppress

from berth.api.batch import Job
from berth.api.gpu import GPU
from berth.api.machines import CLUSTER_API
from berth.api.meta import Resource
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.kube.client import ApiError, Conflict
from berth.sandbox.demo import manifests
from berth.sandbox.kubelet.statuses import EXIT_CODE, RUN_SECONDS
from berth.sandbox.machines.manifests import group_manifest
from berth.sandbox.nodes import node_manifest
from tests.integration.dispatch.fleet import manifest
from tests.soak.audit import EXPECTED, HUB, POOL
from tests.soak.vitals import CONDUCT
from tests.waiting import eventually

JOB_EVERY_SECONDS, MOST_JOBS = 3, 30
BURST_EVERY_SECONDS, MOST_PODS = 20, 60
WAVE_SECONDS, TROUGH, CREST = 180, 2, 10
_DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
_VIEWS = ("clusters", "placements", "jobs", "gpus", "sizing")


def nodes(cluster):
    """So small that a burst of pods fills them, and one miscounted pod shows."""
    return [node_manifest(f"{cluster}-{number}", cpu=10, gpus=8) for number in (1, 2)]


def sized_pool():
    pool = {"pool": POOL}
    pod = _pod_spec({"cpu": "2"}) | {
        "nodeSelector": pool,
        "tolerations": [{"key": "pool", "operator": "Exists"}],
    }
    deployment = {"selector": {"matchLabels": pool}, "template": {"metadata": {"labels": pool}, "spec": pod}}
    policy = {
        "mode": "Act",
        "groups": [{"kind": CLUSTER_API.kind, "namespace": "default", "name": POOL, "maxReplicas": CREST}],
        "bootSeconds": 20,
        "holdSeconds": 10,
        "history": {"stepSeconds": 5},
    }
    return [
        group_manifest(
            CLUSTER_API,
            POOL,
            replicas=1,
            boot_seconds=3,
            labels=f"pool={POOL}",
            taints=f"pool={POOL}:NoSchedule",
        ),
        manifest(_DEPLOYMENT.kind, POOL, deployment, "default", _DEPLOYMENT.api_version),
        manifest(SizingPolicy.resource.kind, POOL, policy, "", SizingPolicy.resource.api_version),
    ]


class Load:
    """Each stream runs until cancelled, and has a seed of its own."""

    def __init__(self, fleet, seed):
        self._fleet, self._audit, self._seed = fleet, fleet.audit, seed

    async def jobs(self):
        dice = random.Random(f"{self._seed} jobs")
        for number in itertools.count():
            await asyncio.sleep(dice.expovariate(1 / JOB_EVERY_SECONDS))
            await self._room(HUB, "jobs", MOST_JOBS)
            fails = dice.random() < 0.05
            job = manifests.job(f"job-{number}", 1 if fails else dice.randint(1, 3))
            job["metadata"]["annotations"] = {EXPECTED: "Failed" if fails else "Complete"}
            job["spec"]["backoffLimit"] = 0  # So a pod that is lost fails its Job.
            job["spec"]["template"] = {
                "metadata": {
                    "annotations": {RUN_SECONDS: str(dice.randint(2, 15)), EXIT_CODE: str(int(fails))}
                },
                "spec": _pod_spec({"cpu": "1", GPU: str(dice.randint(1, 2))}) | {"restartPolicy": "Never"},
            }
            await self._insist(self._fleet.clients[HUB].create, Job.resource, job)

    async def pods(self, cluster):
        dice, names = random.Random(f"{self._seed} {cluster}"), (f"pod-{n}" for n in itertools.count())
        while True:
            await asyncio.sleep(dice.uniform(0.5, 1.5) * BURST_EVERY_SECONDS)
            await self._room(cluster, "pods", MOST_PODS)
            for name in itertools.islice(names, dice.randint(6, 12)):
                pod = {
                    "metadata": {"name": name, "annotations": {RUN_SECONDS: str(dice.randint(1, 5))}},
                    "spec": _pod_spec({"cpu": str(dice.randint(1, 4))}) | {"restartPolicy": "Never"},
                }
                await self._insist(self._fleet.clients[cluster].create, Pod.resource, pod)

    async def wave(self, cluster):
        start = time.monotonic()
        while True:
            share = (1 - math.cos(2 * math.pi * (time.monotonic() - start) / WAVE_SECONDS)) / 2
            wanted = {"spec": {"replicas": round(TROUGH + (CREST - TROUGH) * share)}}
            await self._insist(self._fleet.clients[cluster].patch, _DEPLOYMENT, POOL, wanted)
            await asyncio.sleep(5)

    async def tidy(self):
        """Deletes what the auditor has seen end, so that the population stays level."""
        while True:
            await asyncio.sleep(2)
            ended = [
                (HUB, Job, name)
                for name, each in self._audit.histories.items()
                if each.exists and each.outcome
            ]
            for cluster in self._fleet.networks:
                for name, pod in self._audit.objects[cluster, "pods"].items():
                    if pod["status"]["phase"] == "Succeeded" and "ownerReferences" not in pod["metadata"]:
                        ended.append((cluster, Pod, name))
            for cluster, kind, name in ended:
                with suppress(ApiError):
                    await self._fleet.clients[cluster].delete(kind.resource, name.partition("/")[2])

    async def browse(self):
        while True:
            paths = [*(f"dashboard/{view}" for view in _VIEWS), "jobs", "scores"]
            paths += [f"explain/job/{name}" for name in list(self._audit.objects[HUB, "jobs"])[-1:]]
            for path in paths:
                await asyncio.sleep(3)
                status, text = await self._fleet.ask("serve", f"/api/v1/{path}")
                self._audit.tally["pages served"] += status == 200
                if status == 500:
                    self._audit.fail(CONDUCT, "serve", f"answered {path} with 500: {text}")

    async def _room(self, cluster, plural, most):
        while len(self._audit.objects[cluster, plural]) >= most:  # noqa: ASYNC110 - the journal is polled too
            await asyncio.sleep(1)

    async def _insist(self, write, *arguments):
        async def written():
            try:
                await write(*arguments)
            except Conflict:
                pass  # An earlier try arrived, and its answer did not.
            except ApiError as error:
                raise AssertionError(f"a user's write keeps failing: {error}") from None
            return True

        await eventually(written, seconds=300, interval=1)


def _pod_spec(amounts):
    container = {"name": "main", "image": "registry.example/app:1", "resources": {"limits": amounts}}
    return {"schedulerName": "berth", "containers": [container]}
