import asyncio
import time
from itertools import pairwise

import pytest
import uvloop
from structlog.testing import capture_logs

from berth.backoff import backoff
from berth.errors import BerthError, InputError
from berth.runtime.pacing import SLICE_SECONDS
from berth.runtime.workqueue import WorkQueue
from tests.waiting import eventually


async def drain(queue, reconcile, workers=4):
    task = asyncio.create_task(queue.run(reconcile, workers))
    await eventually(lambda: len(queue) == 0, seconds=20, interval=0.005)
    task.cancel()


async def test_a_key_waits_once_and_an_add_during_work_runs_it_again_afterwards():
    queue, steps = WorkQueue("test"), []

    async def reconcile(key):
        steps.append("start")
        if len(steps) == 1:
            queue.add(key)
            queue.add(key)
        await asyncio.sleep(0.01)
        steps.append("end")

    queue.add("a")
    queue.add("a")
    await drain(queue, reconcile)
    assert steps == ["start", "end", "start", "end"]


async def test_failures_back_off_and_harm_no_other_key():
    queue, calls = WorkQueue("test", first_retry=0.02), {"flaky": [], "bug": [], "wrong": [], "later": []}

    async def reconcile(key):
        calls[key].append(time.monotonic())
        match key, len(calls[key]):
            case "flaky", 1 | 2 | 3:
                raise BerthError("not now")
            case "bug", 1:
                raise KeyError(key)
            case "wrong", _:
                raise InputError("spec.size: too big")
            case "later", 1:
                return 0.01

    for key in calls:
        queue.add(key)
    with capture_logs() as logs:
        await drain(queue, reconcile, workers=1)
    assert {key: len(times) for key, times in calls.items()} == {"flaky": 4, "bug": 2, "wrong": 1, "later": 2}
    for (earlier, later), least in zip(pairwise(calls["flaky"]), (0.014, 0.029, 0.059), strict=True):
        assert later - earlier >= least
    assert {entry["key"] for entry in logs} == {"flaky", "bug", "wrong"}


async def test_the_earliest_time_wins():
    queue, done = WorkQueue("test"), []

    async def reconcile(key):
        done.append(key)

    for seconds in 3600, 0.01, 3600:
        queue.add_after("soon", seconds)
    queue.add_after("now", 3600)
    queue.add("now")
    await drain(queue, reconcile)
    assert done == ["now", "soon"]


async def test_a_full_queue_says_so_and_drops_nothing():
    queue = WorkQueue("jobs", limit=2)
    queue.add("a")
    queue.add_after("b", 3600)
    queue.add("a")
    queue.add("b")
    with pytest.raises(BerthError, match="jobs queue has reached its limit of 2"):
        queue.add("c")


def test_back_off_stops_growing():
    assert 225 <= backoff(10**6, 0.05, 300) <= 300


async def test_workers_that_are_ready_together_let_other_tasks_run_between_slow_reconciles():
    queue, log = WorkQueue("test"), []

    async def reconcile(key):
        time.sleep(2 * SLICE_SECONDS)  # noqa: ASYNC251
        log.append(key)

    def tick():
        log.append("tick")
        if queue:
            asyncio.get_running_loop().call_soon(tick)

    for key in "abcd":
        queue.add(key)
    tick()
    await drain(queue, reconcile)
    assert set(log) == {*"abcd", "tick"}
    assert all("tick" in pair for pair in pairwise(log))


def test_a_key_that_is_due_at_once_can_be_asked_for_again_on_the_controllers_loop():
    async def main():
        queue, done = WorkQueue("test"), []
        queue.add_after("a", 0)
        queue.add_after("a", 60)
        await drain(queue, lambda key: asyncio.sleep(0, done.append(key)))
        return done

    assert uvloop.run(main()) == ["a"]
