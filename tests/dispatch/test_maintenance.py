"""Cordons, drains, and the retries of a Job whose node is taken away."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.container_states import PodWithContainerStates
from berth.api.job_kinds import JobSet
from berth.api.kueue import MultiKueueCluster, Workload
from berth.api.multikueue import CLUSTER_ANNOTATION
from berth.dispatch.actions import UpdateStatus
from berth.dispatch.clusters.pods import PodTracker
from berth.dispatch.dry_run import dry_run
from berth.dispatch.jobs.disruptions import MAX_GIVEN_BACK, with_retries_given_back
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.lifecycle import transitions
from berth.dispatch.lifecycle.adoption import admission_of
from berth.dispatch.lifecycle.copies import JOB_ANNOTATION
from berth.dispatch.lifecycle.maintenance import CORDON_ANNOTATION, DRAIN_ANNOTATION, until_drained
from berth.dispatch.step import step
from berth.explain.drain import at_stake
from tests.dispatch.builders import (
    NOW,
    fit_checker,
    hub,
    job,
    key,
    make,
    pod_of,
    pod_spec,
    queue_spec,
    verdicts,
    workload,
)

IGNORED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
OWN = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


def cluster(name, annotations):
    return make(MultiKueueCluster, name, annotations=annotations)


def test_a_cordoned_cluster_gets_no_job_until_it_is_uncordoned():
    cache = hub({"main": queue_spec({"any": 16})}, clusters={"a": fit_checker(8), "b": fit_checker(4)})
    cache.put(cluster("a", {CORDON_ANNOTATION: "true"}))
    found = verdicts(cache, [workload("small", gpus=4), workload("large", gpus=8)])
    assert found["small"].choice.cluster == "b"
    assert "a: it is cordoned" in found["large"].message
    cache.put(cluster("a", {}))
    assert [each.nomination.choice.cluster for each in dry_run(cache, NOW)] == ["a"]


@pytest.mark.parametrize(
    ("annotations", "seconds"),
    [
        ({CORDON_ANNOTATION: "true", DRAIN_ANNOTATION: "2026-01-01T01:00:00Z"}, 3600),
        ({DRAIN_ANNOTATION: "2026-01-01T01:00:00Z"}, float("inf")),
        ({CORDON_ANNOTATION: "true", DRAIN_ANNOTATION: "2025-01-01"}, float("inf")),
        ({CORDON_ANNOTATION: "true", DRAIN_ANNOTATION: "soon"}, float("inf")),
    ],
)
def test_only_a_whole_time_on_a_cordoned_cluster_moves_jobs(annotations, seconds):
    assert until_drained(cluster("a", annotations), NOW) == seconds


@pytest.mark.parametrize(("limit", "lost"), [(None, 20), (5 * 3600, 0), (5 * 3600 + 1, 20)])
def test_a_drain_costs_the_work_of_jobs_that_may_run_at_its_deadline(limit, lost):
    admitted = {"type": "Admitted", "status": "True", "lastTransitionTime": "2025-12-31T21:00:00Z"}
    pods = {"name": "main", "count": 1, "resourceUsage": {"nvidia.com/gpu": 4}}
    status = {"conditions": [admitted], "clusterName": "a", "admission": {"podSetAssignments": [pods]}}
    running = replace(
        workload(spec={"activeDeadlineSeconds": limit}),
        status=convert({"metadata": {}, "status": status}, Workload).status,
    )
    found = at_stake(running, NOW, NOW + timedelta(hours=2))
    assert (found.running_seconds, found.lost_gpu_hours, found.ends_in_time) == (3 * 3600, lost, not lost)


@pytest.mark.parametrize(
    ("restarts", "spec", "rules"),
    [
        ("Never", {"podReplacementPolicy": "TerminatingOrFailed"}, [IGNORED]),
        ("Never", {"podFailurePolicy": {"rules": [OWN]}}, [OWN, IGNORED]),
        ("Never", {"podFailurePolicy": {"rules": [OWN] * 20}}, [OWN] * 20),
        ("OnFailure", {"backoffLimit": 0}, [IGNORED]),
        ("OnFailure", {"backoffLimit": 2}, None),
    ],
)
def test_a_copy_ignores_disruptions_after_the_jobs_own_rules(restarts, spec, rules):
    made = job(spec=spec, restartPolicy=restarts)
    copy = made.copy_spec(made.pod_sets())
    assert copy.get("podFailurePolicy") == (rules and {"rules": rules})
    assert copy["template"]["spec"]["restartPolicy"] == ("Never" if rules else "OnFailure")
    assert copy.get("podReplacementPolicy") == ("Failed" if IGNORED in (rules or ()) else None)


def test_pods_that_restart_in_place_get_each_lost_retry_back_up_to_a_bound():
    spec = job(spec={"backoffLimit": 2}, restartPolicy="OnFailure").spec
    raised = with_retries_given_back(spec, spec, 1)
    assert (raised["backoffLimit"], with_retries_given_back(raised, spec, 1)) == (3, None)
    assert with_retries_given_back(raised, spec, 1000)["backoffLimit"] == 2 + MAX_GIVEN_BACK
    assert with_retries_given_back(job(restartPolicy="Never").spec, spec, 1) is None


@pytest.mark.parametrize(("ready", "running"), [("False", 0), ("True", 1)])
def test_a_pod_that_cannot_end_on_a_lost_node_is_named(ready, running):
    owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}]
    metadata = {
        "name": "p",
        "namespace": "default",
        "ownerReferences": owners,
        "deletionTimestamp": NOW.isoformat(),
    }
    conditions = [
        {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"},
        {"type": "Ready", "status": ready},
    ]
    states = [{"name": "main", "state": {"running": {}}}]
    status = {"phase": "Running", "conditions": conditions, "containerStatuses": states}
    (pods := PodTracker()).put(
        convert({"metadata": metadata, "spec": {"nodeName": "n7"}, "status": status}, PodWithContainerStates)
    )
    found = pods.of(key("train"))
    assert (found.running, "node n7" in found.problem) == (running, not running)


def test_the_jobs_of_a_job_set_ignore_disruptions_if_their_pods_never_restart():
    def jobs(name, **pod):
        return {"name": name, "template": {"spec": {"template": {"spec": pod_spec(**pod)}}}}

    spec = {"replicatedJobs": [jobs("once", restartPolicy="Never"), jobs("by-default")]}
    made = adapted(make(JobSet, "train", spec))
    copies = [each["template"]["spec"] for each in made.copy_spec(made.pod_sets())["replicatedJobs"]]
    assert [each.get("podFailurePolicy") for each in copies] == [{"rules": [IGNORED]}, None]


def statuses_asked_for(cache, now):
    found = []
    while task := step(cache, now):
        found += [each.status for each in task.requests if isinstance(each, UpdateStatus)]
        cache.due.done(task.key, again=False)
    return found


def test_a_drain_lets_a_job_run_until_its_deadline_and_then_evicts_it():
    cache = hub({"main": queue_spec({"any": 8})}, clusters={"a": fit_checker(8)})
    running, queues = job(spec={"suspend": False}), cache.configuration.queues
    status = transitions.adopted(
        workload(), admission_of(workload(), None, running, queues), "a", queues, NOW
    )
    marks = {CLUSTER_ANNOTATION: "a", JOB_ANNOTATION: running.metadata.uid}
    cache.put(running.item)
    cache.put(replace(workload(), status=status))
    cache.put(replace(running.item, metadata=replace(running.metadata, annotations=marks)), "a")
    cache.put(pod_of("train", "train-0", on="n0"), "a")
    assert statuses_asked_for(cache, NOW) == []
    cache.put(cluster("a", {CORDON_ANNOTATION: "true", DRAIN_ANNOTATION: "2026-01-01T01:00:00Z"}))
    assert statuses_asked_for(cache, NOW + timedelta(minutes=59)) == []
    [evicted] = statuses_asked_for(cache, NOW + timedelta(minutes=61))
    assert evicted.condition("Evicted").reason == "ClusterDrained"
