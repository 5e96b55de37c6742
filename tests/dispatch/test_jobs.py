import hashlib
from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api.gpu import GPU
from berth.api.kueue import (
    Admission,
    AdmissionCheckState,
    PodSetAssignment,
    WorkloadPriorityClass,
    WorkloadStatus,
)
from berth.api.meta import ObjectMeta
from berth.api.patch import to_json
from berth.api.pod_policies import PriorityClass
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.jobs.workloads import why_not_queued, workload_for
from berth.dispatch.lifecycle.copies import EARLIER_FAILURES_ANNOTATION, Copy, copy_of
from berth.errors import InputError
from tests.dispatch.builders import NOW, job, pod_spec, queue_spec, queues_of, workload

CLASS_LABEL = "kueue.x-k8s.io/priority-class"
COMPLETE = {"type": "Complete", "status": "True"}


def copied(original, flavor=None, checks=(), berth_schedules=False):
    status = WorkloadStatus(
        (), Admission("main", (PodSetAssignment("main", {GPU: "any"}),)), checks, cluster_name="a"
    )
    admitted = replace(workload_for(original, {}, {}), status=status)
    queues = queues_of({"main": queue_spec({"any": 8})}, {"any": flavor or {}})
    info = WorkloadInfo.of(admitted)
    return to_json(copy_of(original, admitted, info, queues, hub="hub", berth_schedules=berth_schedules))


def test_the_workload_is_named_as_kueue_names_it():
    assert job().workload_name == "job-train-" + hashlib.sha1(b"Job\nbatch\ntrain\nuid-train").hexdigest()[:5]


@pytest.mark.parametrize(
    ("options", "priority"),
    [
        ({}, 1),
        ({"priorityClassName": "high"}, 7),
        ({"priorityClassName": "only-on-the-clusters"}, 0),
        ({"priorityClassName": "high", "labels": {CLASS_LABEL: "urgent"}}, 9),
    ],
)
def test_priority(options, priority):
    for_pods = {
        "high": PriorityClass(ObjectMeta("high"), 7),
        "usual": PriorityClass(ObjectMeta("usual"), 1, True),
    }
    for_workloads = {"urgent": WorkloadPriorityClass(ObjectMeta("urgent"), 9)}
    assert workload_for(job(**options), for_workloads, for_pods).spec.priority == priority


def test_a_missing_workload_priority_class_is_named():
    with pytest.raises(InputError, match="WorkloadPriorityClass urgent does not exist"):
        workload_for(job(labels={CLASS_LABEL: "urgent"}), {}, {})


@pytest.mark.parametrize(
    ("spec", "status", "most", "due"),
    [
        ({"parallelism": 8, "completions": 3}, {}, 3, 3),
        ({"parallelism": 3, "completions": 8}, {"succeeded": 6}, 3, 2),
        ({"parallelism": 3, "completions": None}, {"succeeded": 1, "active": 1}, 3, 0),
        ({"parallelism": 6, "completions": 6}, {"succeeded": 1, "failedIndexes": "0,2-4"}, 6, 1),
        ({}, {"conditions": [{"type": "FailureTarget", "status": "True"}]}, 1, 0),
    ],
)
def test_how_many_pods_a_job_wants(spec, status, most, due):
    made = job(spec=spec, status=status)
    assert (made.pod_sets()[0].count, made.pods_due()["main"]) == (most, due)


def test_the_copy_has_nothing_that_belongs_to_the_hub():
    template = {
        "metadata": {"labels": {"job-name": "train", "controller-uid": "x", "app": "a"}},
        "spec": pod_spec(),
    }
    hubs = {"managedBy": "m", "suspend": True, "ttlSecondsAfterFinished": 0, "selector": {"matchLabels": {}}}
    labels = {"team": "a", "kueue.x-k8s.io/max-exec-time-seconds": "60"}
    copy = copied(job(spec=hubs | {"template": template, "backoffLimit": 2}, labels=labels))
    assert copy["metadata"]["labels"] == {"team": "a", "kueue.x-k8s.io/multikueue-origin": "multikueue"}
    assert copy["spec"].pop("template")["metadata"]["labels"] == {"app": "a"}
    assert copy["spec"] == {
        "parallelism": 1,
        "completions": 1,
        "backoffLimit": 2,
        "suspend": True,
        "activeDeadlineSeconds": 60,
    }


def test_flavors_and_checks_steer_the_copy_and_leave_the_original_alone():
    original = job(nodeSelector={"zone": "a"})
    check = AdmissionCheckState(
        "other", "Ready", pod_set_updates=({"name": "main", "nodeSelector": {"pool": "x"}},)
    )
    flavor = {"nodeLabels": {"model": "h100"}, "tolerations": [{"key": "spot"}]}
    spec = copied(original, flavor, (check,))["spec"]["template"]["spec"]
    assert spec["nodeSelector"] == {"zone": "a", "model": "h100", "pool": "x"}
    assert spec["tolerations"] == [
        {"key": "spot"},
        {"key": GPU, "operator": "Exists", "effect": "NoSchedule"},
    ]
    assert original.item == job(nodeSelector={"zone": "a"}).item


@pytest.mark.parametrize(
    ("options", "berth_schedules", "scheduler", "gang"),
    [
        ({"pods": 2}, False, None, None),
        ({"pods": 2}, True, "berth", "2"),
        ({"pods": 1}, True, "berth", None),
        ({"pods": 2, "schedulerName": "volcano"}, True, "volcano", None),
        ({"pods": 2, "resourceClaims": [{"name": "gpu"}]}, True, "berth", "2"),
        ({"pods": 2, "schedulingGroup": {"podGroupName": "g"}}, True, None, None),
    ],
)
def test_berths_scheduler_is_named_only_where_it_runs(options, berth_schedules, scheduler, gang):
    template = copied(job(**options), berth_schedules=berth_schedules)["spec"]["template"]
    assert template["spec"].get("schedulerName") == scheduler
    assert template["metadata"]["annotations"].get("berth.dev/gang-size") == gang


@pytest.mark.parametrize("mode", ["NonIndexed", "Indexed"])
def test_counts_never_fall_after_a_move_and_no_end_comes_before_the_start(mode):
    own = job(
        spec={"completionMode": mode, "completions": 5},
        status={"failed": 2, "succeeded": 3, "startTime": NOW},
    )
    earlier = NOW - timedelta(seconds=5)
    copy = job(
        status={"failed": 1, "succeeded": 1, "active": 1, "completionTime": earlier, "conditions": [COMPLETE]}
    )
    copy.metadata.annotations[EARLIER_FAILURES_ANNOTATION] = "2"
    status = own.mirrored_status(copy, Copy("a", copy).earlier_failures)
    assert (status.failed, status.succeeded, status.active, status.completion_time) == (3, 3, 0, NOW)


@pytest.mark.parametrize("written", [["Complete"], ["SuccessCriteriaMet", "Complete"]])
def test_an_end_is_announced_once_even_if_an_old_cluster_did_not(written):
    copy = job(status={"conditions": [{"type": each, "status": "True"} for each in written]})
    assert [each.type for each in job().mirrored_status(copy, 0).conditions] == [
        "SuccessCriteriaMet",
        "Complete",
    ]


@pytest.mark.parametrize(("limit", "named"), [("60", False), ("1h", True), ("0", True)])
def test_a_time_limit_that_cannot_be_followed_is_named(limit, named):
    limited = job(labels={(label := "kueue.x-k8s.io/max-exec-time-seconds"): limit})
    assert limited.unhonoured(limited.pod_sets()) == [label] * named
    assert ("activeDeadlineSeconds" in copied(limited)["spec"]) != named


@pytest.mark.parametrize(
    ("spec", "waits"), [({"parallelism": 0}, True), ({"completions": 0}, False), ({}, False)]
)
def test_a_job_that_would_never_start_a_pod_or_end_is_not_sent(spec, waits):
    assert ("parallelism is 0" in why_not_queued(job(spec=spec), workload(spec=spec))) == waits


def test_an_end_that_is_only_announced_is_not_copied():
    copy = job(status={"conditions": [{"type": "FailureTarget", "status": "True"}]})
    assert job().mirrored_status(copy, 0).conditions == ()
