"""A hard question about nodes leaves the hub's event loop free."""

import asyncio
import time

from berth.dispatch.controller.steps import take_steps
from berth.runtime.guard import Guard
from tests.dispatch.builders import fit_checker, hub, job, node, queue_spec, workload


async def test_the_event_loop_runs_while_a_hard_job_is_decided_and_news_waits_for_the_answer():
    spread = [
        {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {},
        }
    ]
    options = {"pods": 600, "topologySpreadConstraints": spread}
    cache = hub({"main": queue_spec({"any": 1000})}, clusters={"only": (fit := fit_checker(*[8] * 100))})
    cache.put(job(**options).item)
    cache.put(waiting := workload(**options))
    guard = Guard()

    async def decide():
        while (await take_steps(cache, guard)).pause == 0:
            pass

    deciding = asyncio.create_task(decide())
    started, longest = time.process_time(), 0.0
    await asyncio.sleep(0)
    guard.call("news", lambda: cache.put(node("late", 8), "only"))
    assert "late" not in fit.nodes.row_of
    while not deciding.done():
        before = time.process_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.process_time() - before)
    assert cache.workloads[waiting.key].nomination.choice.cluster == "only"
    assert fit.nodes.count == 101
    assert longest < min(0.5, (time.process_time() - started) / 2)
