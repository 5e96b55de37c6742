"""The dashboard, the agent's score and the scheduler count the same GPUs as free."""

import random

import pytest

from berth.api.codec import convert
from berth.score.core.usage import ResourceUsageScores, UsageNode, score_of
from berth.web.dashboard.remote import gpu_rows
from tests.schedule.builders import read, scheduler_of
from tests.schedule.test_gpus import host, task


@pytest.mark.parametrize("seed", range(10))
def test_a_gpu_that_holds_a_share_is_not_free(seed):
    dice = random.Random(seed)
    pods = [
        task(f"s{index}", 100, device=dice.choice([0, 1, 2, None]), on="n")
        for index in range(dice.randint(1, 7))
    ]
    manifests = [host("n", 8), task("whole", whole=1, on="n"), *pods]
    scheduler = scheduler_of(*manifests)
    free = sum(bool(scheduler.schedule(read(task(f"w{index}", whole=1))).node) for index in range(8))
    assert free < 7

    assert gpu_rows(map(read, manifests))[0]["used"] == 8 - free
    usage = ResourceUsageScores()
    usage.set_node(convert(manifests[0], UsageNode))
    for each in manifests[1:]:
        usage.set_pod(read(each))
    assert usage.scores()["gpuNodeAvailable"] == score_of(free, 20)
    for each in pods:
        usage.remove_pod(read(each).key)
    assert usage.scores()["gpuClusterAvailable"] == score_of(7, 20)
