"""What a copy whose pods are late costs in requests."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api.batch import JobStatus
from berth.api.meta import Condition
from berth.api.multikueue import CLUSTER_ANNOTATION
from berth.dispatch.actions import ListEvents, UpdateStatus
from berth.dispatch.finish import finish
from berth.dispatch.lifecycle import transitions
from berth.dispatch.lifecycle.adoption import admission_of
from berth.dispatch.lifecycle.copies import JOB_ANNOTATION
from berth.dispatch.step import step
from tests.dispatch.builders import NOW, fit_checker, hub, job, pod_of, queue_spec, workload

OBSERVED, HAS_POD = JobStatus(start_time=NOW), JobStatus(start_time=NOW, active=1)


def sent(status, *pods):
    cache = hub({"main": queue_spec({"any": 8})}, clusters={"a": fit_checker(8)}, reports=True)
    running, queues = job(spec={"suspend": False}), cache.configuration.queues
    admission = admission_of(workload(), None, running, queues)
    marks = {CLUSTER_ANNOTATION: "a", JOB_ANNOTATION: running.metadata.uid}
    cache.put(running.item)
    cache.put(replace(workload(), status=transitions.adopted(workload(), admission, "a", queues, NOW)))
    cache.put(
        replace(running.item, metadata=replace(running.metadata, annotations=marks), status=status), "a"
    )
    for pod in pods:
        cache.put(pod, "a")
    return cache


def first_second_of(cache, is_wanted):
    for second in range(60):
        now = NOW + timedelta(seconds=second)
        while task := step(cache, now):
            for request, _ in task:
                if is_wanted(request):
                    return second
                if isinstance(request, UpdateStatus):
                    cache.put(replace(request.item, status=request.status))
            if task.requests:
                finish(cache, task, now)
    return None


def writes_status_of(kind):
    return lambda request: isinstance(request, UpdateStatus) and request.item.resource.kind == kind


def refused(pod):
    said = Condition("PodScheduled", "False", "Unschedulable", "0/1 nodes are available")
    return replace(pod, status=replace(pod.status, conditions=(said,)))


@pytest.mark.parametrize(
    ("status", "pods", "second"),
    [
        (JobStatus(), [], 30),
        (HAS_POD, [pod_of("train", "train-0")], 30),
        (HAS_POD, [refused(pod_of("train", "train-0"))], 2),
        (HAS_POD, [pod_of("train", "train-0", on="n0")], None),
    ],
)
def test_a_clusters_backlog_is_reported_later_than_its_refusal(status, pods, second):
    assert first_second_of(sent(status, *pods), writes_status_of("Workload")) == second


@pytest.mark.parametrize(("status", "second"), [(JobStatus(), None), (HAS_POD, None), (OBSERVED, 1)])
def test_events_are_read_only_once_the_jobs_controller_has_made_too_few_pods(status, second):
    assert first_second_of(sent(status), lambda request: isinstance(request, ListEvents)) == second


@pytest.mark.parametrize(("status", "second"), [(HAS_POD, 5), (replace(HAS_POD, ready=1), 1)])
def test_a_status_without_a_ready_pod_waits_for_the_next(status, second):
    cache = sent(status, pod_of("train", "train-0", on="n0"))
    assert first_second_of(cache, writes_status_of("Job")) == second
