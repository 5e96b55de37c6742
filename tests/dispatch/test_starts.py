"""Places in line and starts, from a hub's objects."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from berth.api.conditions import condition
from berth.api.gpu import GPU
from berth.api.kueue import (
    Admission,
    ClusterQueue,
    LocalQueue,
    PodSetAssignment,
    ResourceFlavor,
    WorkloadStatus,
)
from berth.api.quantity import ResourceList
from berth.dispatch.clusters.choice import NEEDS_A_CHANGE, choose
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.estimates import NOT_BY_WAITING, NOTHING_IN_ITS_WAY, TOO_LITTLE_HISTORY
from berth.dispatch.starts import starts
from berth.usage.runs import SUCCEEDED, run_of
from tests.dispatch.builders import fit_checker, make, queue_spec, route, workload

NOW = datetime(2026, 5, 1, tzinfo=UTC)


def since(kind, minutes, holds=True, reason="", message=""):
    made = condition(kind, holds, reason, message)
    return replace(made, last_transition_time=NOW - timedelta(minutes=minutes))


def job(name, gpus, queue, age, limit=None, priority=0, **status):
    made = workload(name, gpus, queue=queue)
    return replace(
        made,
        metadata=replace(made.metadata, creation_timestamp=NOW - timedelta(minutes=age)),
        spec=replace(made.spec, priority=priority, maximum_execution_time_seconds=limit and 60 * limit),
        status=WorkloadStatus(**status),
    )


def running(name, age, gpus=1, queue="a", limit=None, more=()):
    admission = Admission(
        queue, (PodSetAssignment("main", {GPU: "any"}, ResourceList({GPU: 1000 * gpus}), 1),)
    )
    conditions = since("QuotaReserved", age), since("Admitted", age), *more
    return job(name, gpus, queue, age, limit, conditions=conditions, admission=admission, cluster_name="x")


def ended(*minutes):
    return [running(f"ended{n}", 999 + each, more=[since("Finished", 999)]) for n, each in enumerate(minutes)]


def waiting(name, gpus=1, queue="a", age=0, said=("Pending", ""), **more):
    return job(name, gpus, queue, age, conditions=(since("QuotaReserved", 0, False, *said),), **more)


def told(workloads, history=(), annotations=None, **specs):
    """Each one's place, and its likely and latest wait in minutes, or why there is none."""
    queues = [make(ResourceFlavor, "any")]
    for name, spec in (specs or {"a": queue_spec({"any": 2})}).items():
        queues += (
            make(ClusterQueue, name, spec, annotations=annotations or {}),
            make(LocalQueue, name, {"clusterQueue": name}),
        )
    return {
        key.name: (
            each.place,
            each.why_not
            or tuple(round((time - NOW).total_seconds() / 60) for time in (each.likely, each.latest)),
        )
        for key, each in starts(queues, workloads, NOW, history=history).items()
    }


def test_declared_limits_give_a_start_with_no_history():
    jobs = [running("r1", 10, limit=60), running("r2", 40, limit=60), waiting("one", limit=60)]
    assert told(jobs) == {"one": (1, (20, 20))}
    assert told([*jobs[:2], waiting("both", 2)]) == {"both": (1, (50, 50))}


def test_the_place_is_by_priority_and_then_age_and_each_waits_longer_than_the_one_before():
    jobs = [*ended(60, 60, 60), running("r1", 10), running("r2", 20)]
    jobs += waiting("new"), waiting("urgent", priority=5), waiting("old", age=9)
    assert told(jobs) == {"urgent": (1, (40, 40)), "old": (2, (70, 70)), "new": (3, (100, 100))}


def test_a_job_that_can_never_start_delays_nobody():
    jobs = [*ended(60, 60, 60), running("r1", 10), running("r2", 20), waiting("good")]
    jobs.append(waiting("typo", age=9, said=("NoClusterFits", NEEDS_A_CHANGE)))
    assert told(jobs) == {"typo": (1, NOT_BY_WAITING), "good": (2, (40, 40))}


def test_the_record_of_runs_stands_in_for_workloads_that_are_gone():
    history = [
        run_of(replace(each, metadata=replace(each.metadata, uid=each.name)), 0) for each in ended(60, 60, 60)
    ]
    history = [replace(each, outcome=SUCCEEDED) for each in history]
    assert told([running("r1", 10), running("r2", 20), waiting("w")], history) == {"w": (1, (40, 40))}


def test_unlike_durations_put_the_two_times_apart():
    [(_, (likely, latest))] = told(
        [*ended(1, 1, 178), running("r1", 10), running("r2", 20), waiting("w")]
    ).values()
    assert (likely, latest > 3 * likely) == (40, True)


@pytest.mark.parametrize(
    ("jobs", "why_not"),
    [
        ([*ended(5, 5), running("r", 10, 2), waiting("w")], TOO_LITTLE_HISTORY),
        ([*ended(5, 5, 5), running("r", 10, 2), waiting("w", 3)], NOT_BY_WAITING),
        (
            [*ended(5, 5, 5), running("r", 10), waiting("w", said=("NoClusterFits", NEEDS_A_CHANGE))],
            NOT_BY_WAITING,
        ),
        ([*ended(5, 5, 5), waiting("w", said=("NoClusterFits", "full"))], NOTHING_IN_ITS_WAY),
    ],
)
def test_it_says_why_it_cannot_tell(jobs, why_not):
    assert told(jobs) == {"w": (1, why_not)}


@pytest.mark.parametrize(
    ("cohort", "said", "minutes"), [("", "Pending", 50), ("all", "Pending", 5), ("", "NoClusterFits", 5)]
)
def test_only_the_ends_that_would_help_count(cohort, said, minutes):
    jobs = [
        running("own", 10, limit=60),
        running("other", 55, queue="b", limit=60),
        waiting("w", said=(said, "")),
    ]
    specs = dict.fromkeys("ab", queue_spec({"any": 1}, cohortName=cohort))
    assert told(jobs, **specs) == {"w": (1, (minutes, minutes))}


@pytest.mark.parametrize(("gpus", "pods", "needs_a_change"), [(9, 1, True), (8, 3, True), (8, 2, False)])
def test_a_job_that_is_too_large_for_empty_nodes_is_told_so(gpus, pods, needs_a_change):
    info, fit = WorkloadInfo.of(workload(gpus=gpus, pods=pods)), fit_checker(8, 8)
    fit.expect(workload("first").job_key, WorkloadInfo.of(workload("first")), {"main": 1})
    summary = choose(info, route("a"), lambda _: fit, {}).summary()
    assert (summary.startswith("No cluster"), NEEDS_A_CHANGE in summary) == (True, needs_a_change)


def test_a_job_whose_pods_are_invalid_gets_no_time_and_the_others_do():
    term = {"weight": 0, "podAffinityTerm": {"topologyKey": "zone"}}
    affinity = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    bad = waiting("bad", age=9)
    [pods] = bad.spec.pod_sets
    template = pods.template | {"spec": pods.template["spec"] | {"affinity": affinity}}
    bad = replace(bad, spec=replace(bad.spec, pod_sets=(replace(pods, template=template),)))
    found = told([running("first", 0, gpus=2, limit=30), bad, waiting("good")])
    assert (found["bad"][1], found["good"][1][0]) == (NOT_BY_WAITING, 30)


@pytest.mark.parametrize(
    ("policy", "minimum", "gpus", "minutes"),
    [
        ("Any", "30m", 1, (10, 26)),
        ("Any", "30m", 2, (26, 26)),
        ("Any", "30d", 1, (580, 580)),
        ("Any", "unreadable", 1, (580, 580)),
        ("LowerPriority", "30m", 1, (580, 580)),
        ("Never", "30m", 1, (580, 580)),
    ],
)
def test_a_reclaim_comes_when_the_borrowers_have_run_for_their_minimum(policy, minimum, gpus, minutes):
    jobs = [running("old", 20, queue="b", limit=600), running("new", 5, queue="b", limit=600)]
    specs = {
        "a": queue_spec({"any": 2}, cohortName="all", preemption={"reclaimWithinCohort": policy}),
        "b": queue_spec({"any": 0}, cohortName="all"),
    }
    found = told([*jobs, waiting("w", gpus)], annotations={"berth.dev/min-run-time": minimum}, **specs)
    assert found == {"w": (1, minutes)}
