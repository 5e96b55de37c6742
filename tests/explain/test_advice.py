import pytest
from msgspec.structs import replace

from berth.api.conditions import condition
from berth.api.gpu import GPU
from berth.api.kueue import Admission, ClusterQueue, PodSetAssignment, WorkloadStatus
from berth.api.quantity import ResourceList
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.queue.admission import evaluate
from berth.dispatch.queue.quota import QuotaUsage
from berth.dispatch.queue.verdicts import AdmissionContext, PendingWorkload
from berth.doctor import rules
from berth.doctor.rules import of_copied_checks, of_jobs
from berth.explain import advice
from tests.dispatch.builders import (
    NOW,
    fit_checker,
    hub,
    make,
    pod_of,
    queue_spec,
    queues_of,
    route,
    workload,
)


@pytest.mark.parametrize(
    ("quota", "nodes", "job", "expected"),
    [
        (
            99,
            ([4], [8]),
            {"gpus": 8},
            [
                'Annotate the Placement berth.dev/overflow: "true", and it goes to b.',
                "Create it again with 4 nvidia.com/gpu, not 8, and it goes to a.",
            ],
        ),
        (99, ([1, 1, 1], []), {"pods": 5}, ["Run 3 at once, not 5, and it goes to a."]),
        (
            1,
            ([8], []),
            {"pods": 3},
            [
                "Add 2 nvidia.com/gpu to the quota of flavor any in ClusterQueue main.",
                "Run 1 at once, not 3, and it goes to a.",
            ],
        ),
        (
            99,
            ([8], []),
            {"serviceAccountName": "robot"},
            ["Create what is missing on a: ServiceAccount robot does not exist."],
        ),
        (
            99,
            ([], []),
            {},
            ["Resolve the reason of one cluster. a would need room for 1 x (1 nvidia.com/gpu)."],
        ),
        (
            5,
            ([4], []),
            {"gpus": 6},
            [
                "More quota alone would not start it, since no cluster fits it now.",
                "Create it again with 4 nvidia.com/gpu, not 6, and it goes to a.",
            ],
        ),
        (99, ([8], []), {"queue": "typo"}, ["Put this right: LocalQueue default/typo does not exist."]),
    ],
)
def test_the_smallest_changes_that_would_let_a_job_run(quota, nodes, job, expected):
    fits, waiting = {"a": fit_checker(*nodes[0]), "b": fit_checker(*nodes[1])}, workload(**job)
    queues = queues_of({"main": queue_spec({"any": quota})})
    context = AdmissionContext(
        queues, QuotaUsage(queues.nodes), {"send": route(*fits)}, fits.get, lambda _: {}
    )
    pending = PendingWorkload(waiting, WorkloadInfo.of(waiting))
    for _ in range(2):  # Trying leaves nothing behind.
        assert advice.changes(context, pending, evaluate(context, pending)) == expected


def test_a_job_that_lacks_only_nodes_is_told_that_waiting_will_do():
    fit, waiting = fit_checker(8), workload(gpus=8)
    fit.put_pod(pod_of("other", "other-0", "n0", gpus=4))
    context = hub({"main": queue_spec({"any": 99})}, clusters={"a": fit}).queue.context
    pending = PendingWorkload(waiting, WorkloadInfo.of(waiting))
    assert advice.changes(context, pending, evaluate(context, pending)) == [
        "Create it again with 4 nvidia.com/gpu, not 8, and it goes to a.",
        "Or wait for other Jobs to end, and free their nodes.",
    ]


def test_the_hubs_checks_on_a_clusters_own_queue_are_found():
    queues = queues_of({"main": queue_spec({"any": 1})})
    theirs = [make(ClusterQueue, "copied", queue_spec({"any": 1})), make(ClusterQueue, "plain")]
    [mistake] = of_copied_checks("tokyo", theirs, queues)
    assert (mistake.subject, "checks send," in mistake.problem) == ("ClusterQueue copied on tokyo", True)


@pytest.mark.parametrize(
    ("queue", "standalone", "mistakes"), [("sent", False, 1), ("kept", False, 0), ("kept", True, 1)]
)
def test_beside_kueue_a_queue_may_keep_its_jobs_on_the_hub(queue, standalone, mistakes):
    queues = queues_of(
        {"sent": queue_spec({"any": 1}), "kept": queue_spec({"any": 1}, admissionChecksStrategy={})},
        standalone=standalone,
    )
    job = JobSummary("default", "job", queue, "", "Local", "", None)
    assert len(list(of_jobs([job], queues, standalone=standalone))) == mistakes


def test_the_borrower_is_named_with_the_policy_that_would_take_the_quota_back():
    cache = hub({name: queue_spec({"any": gpus}, cohortName="all") for name, gpus in (("a", 2), ("b", 0))})
    admission = Admission("b", (PodSetAssignment("main", {GPU: "any"}, ResourceList({GPU: 2000}), 1),))
    cache.put(
        replace(
            workload("borrower", 2, queue="b"),
            status=WorkloadStatus(admission=admission, cluster_name="only"),
        )
    )
    pending = PendingWorkload(owner := workload("owner", 2, queue="a"), WorkloadInfo.of(owner))
    context = cache.queue.context
    assert advice.changes(context, pending, evaluate(context, pending))[0] == (
        "ClusterQueue b has borrowed the quota of a, for default/borrower. "
        "Set preemption.reclaimWithinCohort: Any on a, and it takes that back."
    )


@pytest.mark.parametrize(
    ("minimum", "expected"),
    [
        (
            "5m",
            "It preempts Jobs of ClusterQueue b once they have run for its berth.dev/min-run-time, "
            "in 5m at most.",
        ),
        ("5", "Correct berth.dev/min-run-time on ClusterQueue b, and it preempts Jobs there."),
    ],
)
def test_a_minimum_run_time_that_delays_a_reclaim_is_named(minimum, expected):
    lent = queue_spec({"any": 0}, cohortName="all")
    cache = hub(
        {"a": queue_spec({"any": 2}, cohortName="all", preemption={"reclaimWithinCohort": "Any"}), "b": lent}
    )
    cache.put(make(ClusterQueue, "b", lent, annotations={"berth.dev/min-run-time": minimum}))
    cache.advance(NOW)
    admission = Admission("b", (PodSetAssignment("main", {GPU: "any"}, ResourceList({GPU: 2000}), 1),))
    reserved = replace(condition("QuotaReserved", True, "", ""), last_transition_time=NOW)
    status = WorkloadStatus((reserved,), admission=admission, cluster_name="only")
    cache.put(replace(workload("borrower", 2, queue="b"), status=status))
    pending = PendingWorkload(owner := workload("owner", 2, queue="a"), WorkloadInfo.of(owner))
    context = cache.queue.context
    assert advice.changes(context, pending, evaluate(context, pending)) == [expected]


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("min-run-time", "30", "like 30m"),
        ("min-runtime", "30m", "may be meant as berth.dev/min-run-time"),
        ("usage-half-life", "3d", "without admissionScope"),
        ("lost-timeout", "1h", ""),
        ("min-run-time", "30m", ""),
    ],
)
def test_a_queues_annotation_that_does_nothing_is_found(key, value, said):
    cache = hub({"a": (spec := queue_spec({"any": 2}))})
    cache.put(make(ClusterQueue, "a", spec, annotations={f"berth.dev/{key}": value}))
    cache.advance(NOW)
    mistakes = rules._of_queues(cache.configuration.queues, standalone=True)
    assert [said in each.problem for each in mistakes] == [True] * bool(said)
