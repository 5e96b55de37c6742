import asyncio
import threading

from berth.runtime.guard import Guard


async def test_the_event_loop_runs_during_a_decision_and_changes_wait_for_its_end():
    guard, history, release = Guard(), [], threading.Event()
    decision = asyncio.create_task(guard.in_thread(lambda: release.wait(30), history.append))
    await asyncio.sleep(0)
    for subject, change in (("a", "a1"), ("b", "b1"), ("a", "a2")):
        guard.call(subject, lambda change=change: history.append(change))
    waiting = asyncio.create_task(guard.wait())
    await asyncio.sleep(0)
    assert (history, waiting.done()) == ([], False)
    release.set()
    await asyncio.gather(decision, waiting)
    guard.call("a", lambda: history.append("a3"))
    assert history == [True, "b1", "a2", "a3"]
