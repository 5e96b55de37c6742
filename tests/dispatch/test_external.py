"""The step beside Kueue."""

from datetime import UTC, datetime, timedelta

import pytest

from berth.api.batch import Job
from berth.api.codec import convert
from berth.api.gpu import GPU_SHARE
from berth.api.kueue import UNREACHABLE, Workload
from berth.dispatch.actions import Event, Failure, SetCheck, StepAgain, UpdateStatus
from berth.dispatch.clusters.choice import Candidate, Choice, Route
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.jobs.batch_job import BatchJob
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle import external, failover
from berth.dispatch.lifecycle.external import COPY_EXISTS, PODS_PENDING, ClusterView, View
from berth.dispatch.settings import Timeouts

EXPIRED = failover.TOKEN_EXPIRED.reason
NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def holds(kind, age=1000, reason="", message=""):
    return {
        "type": kind,
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": ago(age),
    }


RECORD, GIVEN_UP = holds(COPY_EXISTS, message="a"), holds(COPY_EXISTS, reason="ClusterLost", message="a")
ADMITTED, EVICTED = holds("Admitted"), holds("Evicted")


def workload(*conditions, check="Ready", age=0, quota=True, kind="Job", pod=None, **status):
    owner = {"apiVersion": "batch/v1", "kind": kind, "name": "j", "uid": "u", "controller": True}
    status |= {
        "conditions": [*conditions, *[holds("QuotaReserved")] * quota],
        "admissionChecks": [{"name": "c", "state": check, "lastTransitionTime": ago(age)}],
        "admission": {"clusterQueue": "q"} if quota else None,
    }
    spec = {"podSets": [{"template": {"spec": {"containers": [{"name": "main"}]} | (pod or {})}}]}
    metadata = {"name": "w", "namespace": "n", "ownerReferences": [owner]}
    return convert({"metadata": metadata, "spec": spec, "status": status}, Workload)


def nominated(*conditions, **more):
    return workload(RECORD, *conditions, nominatedClusterNames=["a"], **more)


def running(*conditions):
    return workload(RECORD, ADMITTED, *conditions, clusterName="a")


WAITS = {"workload": workload(quota=False)}
RUNS = {"workload": workload(ADMITTED)}
JOB = BatchJob(convert({"metadata": {"name": "j"}, "spec": {"template": {"spec": {}}}}, Job))
AVOIDS = "avoid.berth.dev/a=True"
NO_NODE = {"job": JOB, "pods": JobPods(existing=1, problem="no node")}
ONE_POD = {"pods": JobPods(1, 1, 1)}
SILENT = {"outage": "it is unreachable"}
RELEASED = f"{COPY_EXISTS}=False ReleaseCluster"


def actions(subject, cluster=None, step=external.step, timeouts=None, fetched=None, **more):
    cluster = ClusterView("a", **(cluster or {}))
    return list(
        step(
            View(subject, subject.status.check("c"), cluster, timeouts or Timeouts(), fetched or {}, **more),
            NOW,
        )
    )


def in_short(subject, *arguments, **more):
    def word(action):
        match action:
            case SetCheck(_, check, cluster):
                return f"{check.state}@{cluster}" if cluster else check.state
            case UpdateStatus(_, status):
                before = {(each.type, each.status, each.reason) for each in subject.status.conditions}
                [new] = [c for c in status.conditions if (c.type, c.status, c.reason) not in before]
                return f"{new.type}={new.status}"
            case StepAgain():
                return "wait"
        return type(action).__name__

    return " ".join(
        word(each) for each in actions(subject, *arguments, **more) if not isinstance(each, Event)
    )


STEPS = {
    "a nomination is recorded": (workload(nominatedClusterNames=["a"]), {}, f"{COPY_EXISTS}=True"),
    "so is a Job that ran before the upgrade": (workload(clusterName="a"), {}, f"{COPY_EXISTS}=True"),
    "a nomination outlives a reset": (nominated(check="Pending"), {}, "Ready@a"),
    "admission is awaited": (nominated(age=119), WAITS, "wait"),
    "longer on an elastic cluster": (nominated(age=899), WAITS | {"is_elastic": True}, "wait"),
    "a withdrawal stays Ready": (nominated(age=120), WAITS, f"{AVOIDS} Ready"),
    "not if it has just been admitted": (nominated(age=120), RUNS, "wait"),
    "one that Kueue never starts is evicted": (nominated(age=240), RUNS, f"{AVOIDS} Retry"),
    "Kueue loses the cluster before it copies": (nominated(), {"kueue_outage": "down"}, "Pending"),
    "a withdrawn copy is awaited": (workload(RECORD), WAITS, "wait"),
    "Kueue is let delete it after a reset": (workload(RECORD, check="Pending"), WAITS, "Ready"),
    "one that is admitted meanwhile is kept": (workload(RECORD), RUNS, "Ready@a"),
    "its pods are awaited": (workload(RECORD, check="Pending"), ONE_POD, "wait"),
    "then the check is Pending": (workload(RECORD), {}, "Pending"),
    "and the cluster is released": (workload(RECORD, check="Pending"), {}, RELEASED),
    "without quota too": (workload(RECORD, EVICTED, check="Pending", quota=False), {}, RELEASED),
    "a nomination without quota is dropped": (nominated(quota=False), {}, "Pending"),
    "running needs nothing": (running(), ONE_POD | {"job": JOB}, ""),
    "pods without nodes start the clock": (running(), NO_NODE, f"{PODS_PENDING}=True"),
    "which runs": (running(holds(PODS_PENDING, 119)), NO_NODE, "wait"),
    "and runs out": (running(holds(PODS_PENDING, 120)), NO_NODE, f"{AVOIDS} Retry"),
    "unless one starts": (running(holds(PODS_PENDING)), ONE_POD | {"job": JOB}, f"{PODS_PENDING}=False"),
    "or the cluster is silent": (running(holds(PODS_PENDING)), NO_NODE | SILENT, ""),
    "the clock ends with an eviction": (
        workload(RECORD, EVICTED, holds(PODS_PENDING)),
        {},
        f"{PODS_PENDING}=False",
    ),
    "an eviction waits for the copy": (workload(RECORD, EVICTED), RUNS, "wait"),
    "and for its pods": (workload(RECORD, EVICTED), ONE_POD, "wait"),
    "and a moment for Kueue": (workload(RECORD, holds("Evicted", 1)), {}, "wait"),
    "then berth ends it": (workload(RECORD, EVICTED), {}, "ClearActivePods wait"),
    "another kind is nominated again": (workload(RECORD, EVICTED, kind="Other"), {}, "Ready@a wait"),
    "silence is not death": (workload(RECORD, EVICTED), SILENT, f"{UNREACHABLE}=True"),
    "however long": (workload(RECORD, EVICTED, holds(UNREACHABLE, 10**7, message="m")), SILENT, "wait"),
    "a cluster that is being read is not silent": (workload(RECORD), SILENT | {"is_loading": True}, "wait"),
    "it returns": (workload(RECORD, holds(UNREACHABLE, message="m")), {}, f"{UNREACHABLE}=False"),
    "a failover evicts": (workload(GIVEN_UP, clusterName="a"), SILENT, f"{AVOIDS} Retry"),
    "and ends the eviction": (workload(GIVEN_UP, EVICTED), SILENT | ONE_POD, "ClearActivePods wait"),
    "and releases": (workload(GIVEN_UP, check="Pending", quota=False), SILENT, RELEASED),
    "a finished copy is awaited": (running(holds("Finished")), RUNS, "wait"),
    "through an outage": (running(holds("Finished")), SILENT, "wait"),
    "not on a cluster that left": (running(holds("Finished")), SILENT | {"is_joined": False}, RELEASED),
    "until it is gone": (running(holds("Finished")), {}, RELEASED),
}


@pytest.mark.parametrize(("subject", "cluster", "expected"), STEPS.values(), ids=STEPS)
def test_step(subject, cluster, expected):
    assert in_short(subject, cluster) == expected


@pytest.mark.parametrize(
    ("cluster", "expected"), [(RUNS, "wait"), ({}, "ReleaseCluster"), (SILENT, "ReleaseCluster")]
)
def test_a_deleted_workload_keeps_its_cluster_listed_while_its_copy_is_seen(cluster, expected):
    assert in_short(running(), cluster, is_deleted=True) == expected


@pytest.mark.parametrize(("age", "expected"), [(59, "wait"), (60, f"{COPY_EXISTS}=True")])
def test_the_lost_timeout_counts_from_the_condition(age, expected):
    subject = workload(RECORD, EVICTED, holds(UNREACHABLE, age, message="m"))
    assert in_short(subject, SILENT, timeouts=Timeouts(lost=60)) == expected


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ("m", EXPIRED, f"{UNREACHABLE}=False"),
        (EXPIRED, EXPIRED, "wait"),
        (EXPIRED, "m", f"{UNREACHABLE}=False"),
    ],
)
def test_the_lost_timeout_does_not_count_while_the_hubs_token_has_expired(before, now, expected):
    subject = workload(RECORD, EVICTED, holds(UNREACHABLE, 600, message=before))
    assert in_short(subject, {"outage": now}, timeouts=Timeouts(lost=60)) == expected


def test_a_cluster_is_nominated_only_once_it_is_in_the_config():
    subject = workload(check="Pending")
    chosen = {"choice": Choice(Route("p"), Candidate("a")), "multikueue_check": subject.status.check("c")}
    chosen |= {"step": external.reconcile, "names_no_scheduler": True}
    assert in_short(subject, is_listed=False, **chosen) == "Enqueue wait"
    assert in_short(subject, is_listed=False, obstacle="full", **chosen) == f"Enqueue {AVOIDS}"
    for berth_schedules in False, True:
        _, nomination = actions(subject, {"berth_schedules": berth_schedules}, **chosen)
        assert (nomination.check.state, nomination.nominated) == ("Ready", "a")
        assert ("schedulerName: berth" in nomination.check.message) == berth_schedules


@pytest.mark.parametrize(
    ("fetched", "expected"),
    [
        ({}, "Get"),
        ({"Workload": None}, RELEASED),
        ({"Workload": Failure("no answer")}, f"{UNREACHABLE}=True"),
    ],
)
def test_only_the_clusters_own_answer_shows_that_a_copy_is_gone(fetched, expected):
    assert in_short(workload(RECORD, check="Pending"), step=external.reconcile, fetched=fetched) == expected


SHARE = {"containers": [{"name": "main", "resources": {"limits": {GPU_SHARE: "50"}}}]}


@pytest.mark.parametrize(
    ("pod", "berth_schedules", "expected"),
    [
        ({}, False, ""),
        ({"schedulerName": "berth"}, True, ""),
        ({"schedulerName": "berth"}, False, "the pods name berth's scheduler, which does not run there"),
        (SHARE | {"schedulerName": "berth"}, True, ""),
        (SHARE, True, "a share of a GPU needs berth's scheduler"),
    ],
)
def test_a_cluster_whose_schedulers_would_not_take_the_pods_is_refused(pod, berth_schedules, expected):
    fit = FitChecker(sets_scheduler=False, berth_schedules=berth_schedules)
    reason = fit.check(WorkloadInfo.of(workload(pod=pod))).reason
    assert reason.partition(";")[0] == (expected or "namespace n does not exist")
