"""Gangs of real Jobs, whose pods fail, succeed and are collected."""

import pytest

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.api.meta import Resource
from berth.api.pod import Pod
from tests.integration.schedule.cluster import staged
from tests.schedule.builders import container, node
from tests.waiting import eventually

JOBS = Resource("batch/v1", "Job", "jobs")


@pytest.fixture
async def stage(full_cluster):
    async with staged(full_cluster) as stage:
        yield stage


async def submit(stage, name, gang, **spec):
    annotations = {GANG_SIZE_ANNOTATION: "3", "berth.dev/run-seconds": "3600"}
    template = {
        "metadata": {"labels": {GANG_LABEL: gang}, "annotations": annotations},
        "spec": {
            "schedulerName": stage.name,
            "nodeSelector": {"stage": stage.name},
            "restartPolicy": "Never",
            "containers": [container("1")],
        },
    }
    spec |= {"parallelism": 3, "completions": 3, "completionMode": "Indexed", "template": template}
    await stage.client.create(JOBS, {"metadata": {"name": name}, "spec": spec}, stage.name)


async def pods(stage, job, phase, count):
    """Their names by index, once there are that many."""

    async def found():
        every = await stage.client.list(Pod, stage.name)
        names = [each.name for each in every if each.name.startswith(job) and each.status.phase == phase]
        assert len(names) == count
        return sorted(names)

    return await eventually(found)


async def end(stage, name, code):
    annotations = {"berth.dev/run-seconds": "0", "berth.dev/exit-code": str(code)}
    await stage.patch("Pod", name, metadata={"annotations": annotations})


async def counted(stage, job, **status):
    async def check():
        return status.items() <= (await stage.client.get_dict(JOBS, job, stage.name))["status"].items()

    await eventually(check)


async def test_a_retry_runs_when_all_other_pods_are_gone_and_a_new_run_starts_whole(stage):
    await stage.add(node(stage.name, "6"))
    first = stage.start()
    fatal = {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [2]}}
    await submit(stage, "shards", "g", backoffLimitPerIndex=1, podFailurePolicy={"rules": [fatal]})
    await submit(stage, "ring", "h")
    shards, ring = await pods(stage, "shards", "Running", 3), await pods(stage, "ring", "Running", 3)
    await first.terminate()

    for name, code in zip((*shards, *ring), (0, 2, 1, 1, 1, 1), strict=True):
        await end(stage, name, code)
    await counted(stage, "shards", succeeded=1, failedIndexes="1")
    await pods(stage, "shards", "Pending", 1)
    for name in shards:
        await stage.delete("Pod", name)
    await stage.client.patch(
        Resource("v1", "Node", "nodes", namespaced=False),
        stage.name,
        {"status": {"allocatable": {"cpu": "2"}}},
        subresource="status",
    )
    stage.start()
    await pods(stage, "shards", "Running", 1)

    await submit(stage, "again", "g")
    for job in ("again", "ring"):
        for name in await pods(stage, job, "Pending", 3):
            await stage.waiting(name, "at once, and found room for 1")
    await stage.add(node(f"{stage.name}-more", "5"))
    for job in ("again", "ring"):
        await pods(stage, job, "Running", 3)
