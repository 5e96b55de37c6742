import math

import pytest

from berth.schedule.core.cluster import Change
from berth.schedule.core.queue import SchedulingQueue
from tests.schedule.builders import pod, read


def queue_of(*manifests):
    queue = SchedulingQueue()
    for manifest in manifests:
        queue.put(read(manifest))
    return queue


def drain(queue, now=0):
    return [each.name for each in iter(lambda: queue.pop(now), None)]


def parked(**waits_for):
    queue = queue_of(*map(pod, waits_for))
    for name in drain(queue):
        queue.park(f"default/{name}", waits_for[name])
    return queue


def born(name, day, priority=None):
    return pod(name, priority=priority, metadata={"creationTimestamp": f"2026-01-0{day}T00:00:00Z"})


def test_priority_then_age_then_arrival():
    pods = born("humble", 1, -1), born("young", 3), born("twin", 3), born("old", 2), born("urgent", 4, 10)
    assert drain(queue_of(*pods)) == ["urgent", "old", "young", "twin", "humble"]


def test_a_pod_comes_once_and_as_its_newest_version():
    queue = queue_of(*(pod(labels={"version": str(version)}) for version in range(200)))
    assert queue.pop(0).metadata.labels == {"version": "199"}
    assert (queue.pop(0), list(queue), queue.due()) == (None, ["default/new"], math.inf)


def test_back_off_doubles_up_to_ten_seconds():
    queue, now = queue_of(pod()), 0
    drain(queue)
    for pause in (1, 2, 4, 8, 10, 10):
        queue.back_off("default/new", now)
        now += pause
        assert (queue.due(), drain(queue, now - 0.01), drain(queue, now)) == (now, [], ["new"])


def test_no_change_cuts_a_back_off_short_and_it_holds_up_nobody():
    queue = queue_of(pod("failed", priority=9), pod("next"))
    queue.back_off(queue.pop(0).key, 0)
    assert not queue.notice(Change.NODE)
    assert drain(queue) == ["next"]


def test_a_change_wakes_only_those_who_wait_for_it():
    queue = parked(
        room=Change.NODE | Change.POD_LEFT, disk=Change.NODE | Change.STORAGE, gated=Change.NOTHING
    )
    assert not queue.notice(Change.POD_ARRIVED)
    assert (drain(queue, 1e9), queue.parked) == ([], 3)
    assert queue.notice(Change.POD_LEFT)
    assert (drain(queue), queue.parked) == (["room"], 2)


def test_a_change_soon_after_a_waking_is_put_off_but_not_lost():
    queue = parked(one=Change.NODE)
    queue.notice(Change.NODE)
    queue.park(queue.pop(0).key, Change.NODE)
    queue.notice(Change.NODE)
    assert drain(queue) == []
    assert 0 < queue.due() < 0.1
    assert drain(queue, queue.due()) == ["one"]


@pytest.mark.parametrize(
    ("newer", "woken"),
    [
        (pod(tolerations=[{"operator": "Exists"}]), ["new"]),
        (pod(app="web"), ["new"]),
        (pod(status={"conditions": [{"type": "PodScheduled", "status": "False"}]}), []),
        (pod(metadata={"annotations": {"note": "x"}}), []),
    ],
)
def test_only_a_new_spec_or_label_earns_a_new_try(newer, woken):
    queue = parked(new=Change.NODE)
    queue.put(read(newer))
    assert (drain(queue), queue.get("default/new")) == (woken, read(newer))


def test_a_removed_pod_is_gone_wherever_it_waited():
    queue = parked(asleep=Change.NODE)
    for name in ("failed", "ready"):
        queue.put(read(pod(name)))
    queue.back_off(queue.pop(0).key, 0)
    for key in list(queue):
        queue.remove(key)
    queue.notice(Change.NODE)
    assert (drain(queue, 99), len(queue), queue.parked) == ([], 0, 0)


def test_woken_pods_that_are_slow_to_decide_starve_no_newer_pod():
    queue, now = queue_of(*(born(f"old-{index}", 1) for index in range(1000))), 0
    for name in drain(queue):
        queue.park(f"default/{name}", Change.POD_LEFT)
    queue.put(read(born("new", 2)))
    for _ in range(1001):
        queue.notice(Change.POD_LEFT)
        if (due := queue.pop(now)).name == "new":
            break
        queue.park(due.key, Change.POD_LEFT)
        queue.took(due.key, 0.005)
        now += 0.005
    assert (due.name, queue.due()) == ("new", pytest.approx(10))
