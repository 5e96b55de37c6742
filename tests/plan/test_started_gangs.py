"""A gang's size binds only its start, in a dump of any moment."""

import pytest

from berth.api.batch import JobView
from berth.api.codec import convert
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.schedule.core.cluster import Change, Cluster
from tests.plan.builders import node, pod, run, stored, workload

GANG = {"labels": {GANG_LABEL: "g"}, "annotations": {GANG_SIZE_ANNOTATION: "3"}}
NOW = "2026-01-01T00:01:00Z"


def job(name="run", uid="now", parallelism=3, **status):
    made = workload("Job", name, meta={"uid": uid}, parallelism=parallelism, completions=parallelism)
    made["spec"]["template"]["metadata"] = GANG
    return made | {"status": status}


def pods(count, phase="Pending", of="run", uid="now", kind="Job", meta=(), **spec):
    owner = {"apiVersion": "batch/v1", "kind": kind, "name": of, "uid": uid, "controller": True}
    meta = GANG | dict(meta) | ({"ownerReferences": [owner]} if of else {})
    spec |= {} if phase == "Pending" else {"nodeName": "a"}
    names = (f"{of}{uid}-{phase.lower()}-{index}" for index in range(count))
    return [stored(pod(name, "1", meta, **spec)) | {"status": {"phase": phase}} for name in names]


def placed(objects, room):
    result = run([node("a", str(room)), *objects], "--now", NOW)
    assert result.code == 0, result.err
    return sum(map(bool, result.nodes.values()))


STARTED = {
    "the others were collected": ([job(succeeded=2, failed=1), *pods(1)], 9, 1),
    "the others failed for good": ([job(failed=5, failedIndexes="0-1"), *pods(1)], 9, 1),
    "two retries with room for one": ([job(succeeded=1, failed=2), *pods(2)], 1, 1),
    "the same beside one that runs": ([job(failed=2), *pods(1, "Running"), *pods(2)], 2, 1),
    "a retry before the next is made": ([job(failed=2), *pods(1, "Running"), *pods(1)], 9, 1),
    "no Job is in the dump": ([*pods(1, "Succeeded"), *pods(1)], 9, 1),
    "bare pods, of which one runs": ([*pods(1, "Running", of=""), *pods(1, of="")], 9, 1),
    "bare pods that all failed": ([*pods(3, "Failed", of=""), *pods(1, of="")], 9, 1),
    "its parallelism was lowered": ([job(parallelism=2, failed=3), *pods(2)], 9, 2),
    "one of two Jobs has ended": (
        [job("loader", "other", 1, succeeded=1), job(parallelism=2, failed=2), *pods(2)],
        9,
        2,
    ),
}


@pytest.mark.parametrize(("objects", "room", "expected"), STARTED.values(), ids=STARTED)
def test_a_gang_that_has_started_is_not_blocked(objects, room, expected):
    assert placed(objects, room) == expected


WHOLE = {
    "it has not started": ([job()], 0),
    "it failed as a whole": ([job(failed=3), *pods(3, "Failed")], 0),
    "it failed and was collected": ([job(failed=3)], 0),
    "its Job was made again": ([job(), *pods(3, "Succeeded", uid="before")], 0),
    "an earlier run has ended": ([job(), job("old", "before", succeeded=3)], 0),
    "an earlier run goes on": ([job(), job("old", "before"), *pods(3, "Running", "old", "before")], 3),
    "the Job of its name is another": ([job(uid="before", succeeded=3)], 0),
}


@pytest.mark.parametrize(("objects", "taken"), WHOLE.values(), ids=WHOLE)
def test_a_start_is_all_or_nothing(objects, taken):
    assert placed([*objects, *pods(2)], 9) == 0
    assert placed([*objects, *pods(3)], taken + 2) == 0
    assert placed([*objects, *pods(3)], taken + 3) == 3


def test_two_runs_that_wait_do_not_share_the_room():
    assert placed([job(), job("next", "later"), *pods(3), *pods(3, of="next", uid="later")], 5) == 3


def test_what_another_scheduler_bound_is_no_start():
    launcher = pods(1, "Running", of="", schedulerName="other")
    assert [placed([*launcher, *pods(count, of="")], 9) for count in (1, 2)] == [0, 2]


@pytest.mark.parametrize(("made", "expected"), [("00:00:50", 0), ("00:00:10", 2)])
def test_another_controller_has_a_while_to_replace_them_all(made, expected):
    retries = pods(2, kind="Trainer", meta={"creationTimestamp": f"2026-01-01T{made}Z"})
    assert placed([*pods(3, "Failed", kind="Trainer"), *retries], 9) == expected


def victims(objects, room):
    answers = run([node("a", str(room)), *objects]).json["pods"]
    return sum(len(each.get("preemption", {}).get("victims", ())) for each in answers)


@pytest.mark.parametrize(
    ("prefix", "expected"), [("asked-for-", 2), ("11111111-2222-3333-4444-55555555555", 0)]
)
def test_a_retry_evicts_nothing_from_a_gang_that_the_hub_made(prefix, expected):
    objects = []
    for name in "ab":
        own = {"of": name, "meta": {"labels": {GANG_LABEL: prefix + name}}}
        objects += [*pods(2, "Running", **own), *pods(1, "Failed", **own), *pods(1, **own)]
    assert victims(objects, 4) == expected


def test_preemption_takes_no_more_than_it_needs_from_a_gang_that_is_finishing():
    assert victims([*pods(1, "Succeeded"), *pods(2, "Running"), pod("urgent", "1", priority=9)], 2) == 1


def test_a_job_of_no_gang_can_change_and_go():
    cluster, job = Cluster(), convert({"metadata": {"name": "plain", "namespace": "default"}}, JobView)
    assert [cluster.put(job), cluster.put(job), cluster.delete(JobView, job.key)] == [Change.NOTHING] * 3


HUB_MADE = {"labels": {GANG_LABEL: "11111111-2222-3333-4444-555555555555"}}


@pytest.mark.parametrize(("meta", "expected"), [({}, 3), (HUB_MADE, 1)])
def test_preemption_takes_a_whole_gang_only_if_it_was_asked_for(meta, expected):
    assert victims([*pods(3, "Running", meta=meta), pod("urgent", "1", priority=9)], 3) == expected


def test_two_lone_pods_are_preempted_before_one_of_a_gang_that_the_hub_made():
    lone = [stored(pod(name, "500m", nodeName="b")) for name in ("x", "y")]
    objects = [node("a", "3"), node("b", "1"), *lone, *pods(3, "Running", meta=HUB_MADE)]
    [answer] = run([*objects, pod("urgent", "1", priority=9)]).json["pods"]
    assert answer["preemption"]["node"] == "b"
