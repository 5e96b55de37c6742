"""A hard question about nodes leaves the hub's event loop free."""

import asyncio
import threading

from berth.dispatch.controller.steps import take_steps
from berth.runtime.guard import Guard
from tests.dispatch.builders import fit_checker, hub, job, node, queue_spec, workload


async def test_the_event_loop_runs_while_a_hard_job_is_decided_and_news_waits_for_the_answer(monkeypatch):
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
    guard, check, asked, answered = Guard(), fit.check, threading.Event(), threading.Event()

    def check_once_the_loop_has_run(info):
        asked.set()
        assert answered.wait(60)
        return check(info)

    monkeypatch.setattr(fit, "check", check_once_the_loop_has_run)

    async def decide():
        while (await take_steps(cache, guard)).pause == 0:
            pass

    deciding = asyncio.create_task(decide())
    assert await asyncio.to_thread(asked.wait, 60)
    guard.call("news", lambda: cache.put(node("late", 8), "only"))
    assert ("late" in fit.nodes.row_of, deciding.done()) == (False, False)
    answered.set()
    await deciding
    assert cache.workloads[waiting.key].nomination.choice.cluster == "only"
    assert fit.nodes.count == 101
