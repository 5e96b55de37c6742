import re

import pytest

from tests.plan.builders import node, owned_by, pending, pod, run, stored, workload


def job(status=None, **spec):
    return workload("Job", "w", **spec) | {"status": status}


def test_a_deployment_has_a_replica_set_and_spreads():
    web = workload("Deployment", "web", replicas=2)
    first, second = pending(web)
    revision = first.metadata.labels["pod-template-hash"]
    assert re.fullmatch(rf"web-{revision}-\w{{5}}", first.name)
    assert first.name != second.name
    assert first.metadata.controller.name == f"web-{revision}"
    assert set(run([node("big", "64"), node("small", "1"), web]).nodes.values()) == {"big", "small"}


def test_a_stateful_set_counts_from_its_first_ordinal():
    pods = pending(workload("StatefulSet", "db", replicas=2, ordinals={"start": 5}))
    assert [each.name for each in pods] == ["db-5", "db-6"]
    assert pods[1].metadata.labels["statefulset.kubernetes.io/pod-name"] == "db-6"
    assert pods[1].metadata.labels["apps.kubernetes.io/pod-index"] == "6"


def test_an_indexed_job_takes_the_lowest_open_indexes():
    status = {"succeeded": 3, "completedIndexes": "0,2-3"}
    pods = pending(job(status, completionMode="Indexed", completions=9, parallelism=3))
    assert [each.name[:-5] for each in pods] == ["w-1-", "w-4-", "w-5-"]
    labels = pods[1].metadata.labels
    assert (labels["job-name"], labels["batch.kubernetes.io/job-name"]) == ("w", "w")
    assert labels["batch.kubernetes.io/job-completion-index"] == "4"


@pytest.mark.parametrize(
    ("manifest", "count"),
    [
        (workload("Deployment", "w"), 1),
        (workload("Deployment", "w", replicas=None), 1),
        (workload("Deployment", "w", replicas=0), 0),
        (workload("Deployment", "w", paused=True), 0),
        (workload("Deployment", "w", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}), 0),
        (workload("Deployment", "w", {"nodeName": "n"}), 0),
        (workload("ReplicaSet", "w", replicas=3), 3),
        (workload("ReplicaSet", "w") | {"status": {"replicas": 0}}, 0),
        (job(), 1),
        (job(parallelism=3), 3),
        (job(completions=3), 1),
        (job(parallelism=5, completions=3), 3),
        (job({"succeeded": 2}, parallelism=5, completions=3), 1),
        (job({"succeeded": 1}, parallelism=5), 0),
        (job(suspend=True), 0),
        (job(managedBy="kueue.x-k8s.io/multikueue"), 0),
        (job(managedBy="kubernetes.io/job-controller"), 1),
        (job({"conditions": [{"type": "Failed", "status": "True"}]}), 0),
        (job({"conditions": [{"type": "Suspended", "status": "False"}]}), 1),
    ],
)
def test_how_many_pods_are_made(manifest, count):
    assert len(pending(manifest)) == count


WEB = workload("Deployment", "web")
REVISION = workload("ReplicaSet", "web-abc", meta=owned_by("Deployment", "web"))


@pytest.mark.parametrize(
    ("objects", "meta"),
    [
        ([WEB, REVISION], owned_by("ReplicaSet", "web-abc")),
        ([WEB], owned_by("ReplicaSet", "web-abc")),
        ([workload("StatefulSet", "db")], owned_by("StatefulSet", "db")),
        ([workload("StatefulSet", "db")], {"name": "db-0"}),
        ([workload("ReplicaSet", "w")], {"labels": {"app": "w"}}),
        ([job()], owned_by("Job", "w")),
        ([job()], {"labels": {"job-name": "w"}}),
    ],
)
def test_a_workload_that_has_pods_makes_none(objects, meta):
    assert pending(*objects, stored(pod("p", meta=meta, nodeName="n"))) == []
    assert len(pending(*objects, pod("p", meta=meta))) == 1
    assert len(pending(*objects, pod("p", meta=meta | {"namespace": "other"}, nodeName="n"))) == 1


def test_a_pod_with_the_same_labels_is_not_a_deployments():
    assert len(pending(WEB, pod("p", meta={"labels": {"app": "web"}}, nodeName="n"))) == 1


def test_scaling_up_is_not_planned_and_says_so():
    result = run([workload("StatefulSet", "db", replicas=3), pod("db-0", nodeName="n")])
    assert result.nodes == {}
    assert "StatefulSet default/db: has fewer pods than it wants" in result.err


def test_the_spelling_of_json_changes_nothing():
    labels = {"app": "web", "tier": "front"}
    plain, other = workload("Deployment", "web", replicas=2), workload("Deployment", "web", replicas=2.0)
    plain["spec"]["template"]["metadata"]["labels"] = labels
    other["spec"]["template"]["metadata"]["labels"] = dict(reversed(labels.items()))
    assert run([plain]) == run([other])


def test_generated_names_differ_and_repeat():
    objects = [workload("Job", None, meta={"generateName": "run-"})] * 2 + [
        pod(None, meta={"generateName": "p-"})
    ]
    first, again = run(objects), run(objects)
    assert first == again
    assert [name.split("-")[0] for name in first.nodes] == ["run", "run", "p"]
