import asyncio

import pytest

from berth.runtime.runnables import keep_running


async def test_a_part_that_fails_as_it_is_cancelled_is_not_started_again():
    starts, running = [], asyncio.Event()

    async def fails_when_cancelled():
        try:
            running.set()
            await asyncio.Event().wait()
        finally:
            raise OSError("the connection timed out")

    async def part():
        starts.append(None)
        if len(starts) > 1:
            return
        async with asyncio.TaskGroup() as group:
            group.create_task(fails_when_cancelled())

    task = asyncio.create_task(keep_running("part", part))
    await running.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(starts) == 1


async def test_a_part_whose_task_group_fails_is_started_again():
    starts = []

    async def fails():
        await asyncio.sleep(0)
        raise OSError("no answer")

    async def part():
        starts.append(None)
        async with asyncio.TaskGroup() as group:
            if len(starts) == 1:
                group.create_task(fails())

    await keep_running("part", part)
    assert len(starts) == 2
