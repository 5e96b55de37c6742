"""`berth plan` names each workload, and each of Kueue's kinds and fields, that it leaves out."""

import json

import pytest

from tests.plan.builders import container, node, pod, run, stored, workload

KUEUE = "kueue.x-k8s.io"
QUEUED = {"labels": {f"{KUEUE}/queue-name": "q"}}
TEMPLATE = {"template": {"spec": {"containers": [container()]}}}


def thing(api_version, kind, name="x", meta=(), **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **dict(meta)}, "spec": spec}


def kueues(kind, version="v1beta2", **spec):
    return thing(f"{KUEUE}/{version}", kind, **spec)


@pytest.fixture
def warnings(tmp_path):
    def plan(main=(), cluster=None):
        (dump := tmp_path / "a.json").write_text("\n".join(map(json.dumps, [node("a"), *(cluster or ())])))
        result = run([node("a"), pod("p"), *main], *(() if cluster is None else ("--cluster", f"a={dump}")))
        assert result.code == 0, result.err
        return result.err

    return plan


WORKLOADS = [
    thing("batch/v1", "CronJob", suspend=True, jobTemplate={"spec": TEMPLATE}),
    thing("batch.volcano.sh/v1alpha1", "Job", tasks=[TEMPLATE]),
    thing("serving.knative.dev/v1", "Service", **TEMPLATE),
    thing("jobset.x-k8s.io/v1alpha2", "JobSet", suspend=True),
    thing("ray.io/v1", "RayJob", clusterSelector={"ray.io/cluster": "c"}),
    thing("trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "torch"}),
    thing("example.com/v1", "Pipeline", meta=QUEUED),
    workload("StatefulSet", "queued", meta=QUEUED),
    workload("Job", "held", suspend=True),
    kueues("ProvisioningRequestConfig"),
    kueues("Workload", meta={"ownerReferences": [{"kind": "Job", "name": "gone"}]}, podSets=[TEMPLATE]),
]


@pytest.mark.parametrize(("main", "cluster"), [(WORKLOADS, None), (WORKLOADS, []), ([], WORKLOADS)])
def test_each_object_is_named(warnings, main, cluster):
    said = warnings(main, cluster).replace("default/", "")
    assert [each for each in WORKLOADS if f"{each['kind']} {each['metadata']['name']}:" not in said] == []


def test_what_is_honoured_or_makes_no_pods_gets_no_warning(warnings):
    owned = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "run"}]}
    hub = [
        kueues("ClusterQueue", "v1beta1", cohort="a", preemption={"withinClusterQueue": "Never"}),
        kueues("Workload", meta=owned, podSets=[{"name": "main", "count": 1, **TEMPLATE}]),
        workload("Job", "run", meta=QUEUED, suspend=True),
        thing("rbac.authorization.k8s.io/v1", "Role"),
    ]
    assert warnings(hub, [thing("v1", "ResourceQuota"), thing("berth.dev/v1alpha1", "SizingPolicy")]) == ""


def test_without_a_cluster_queues_are_named(warnings):
    said = warnings([kueues("LocalQueue"), workload("Job", "run", meta=QUEUED)]).splitlines()
    assert ["only with --cluster" in each for each in said] == [True, True]


def test_each_field_is_named(warnings):
    job = workload("Job", "run", meta=QUEUED | {"annotations": {f"{KUEUE}/elastic-job": "true"}})
    job["spec"]["template"]["metadata"] = {
        "labels": {f"{KUEUE}/priority-class": "high"},
        "annotations": {f"{KUEUE}/podset-required-topology": "rack"},
    }
    flavors = [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": 1, "borowingLimit": 1}]}]
    groups = [{"coveredResources": ["cpu"], "flavors": flavors}]
    hub = [
        job,
        kueues("ClusterQueue", "v1beta1", admissionScope={"admissionMode": "Usage"}, resourceGroups=groups),
        kueues("LocalQueue", stopPolcy="Hold"),
        kueues("ResourceFlavor", topologyName="racks"),
    ]
    said = warnings(hub, [])
    for field in (
        *(f"{KUEUE}/{key}" for key in ("elastic-job", "priority-class")),
        "ClusterQueue x: berth does not honour spec.admissionScope.admissionMode",
        "Kueue has no field spec.resourceGroups[0].flavors[0].resources[0].borowingLimit",
        "LocalQueue x: Kueue has no field spec.stopPolcy",
        "ResourceFlavor x: berth does not honour spec.topologyName",
    ):
        assert field in said
    assert "podset-" not in said


@pytest.mark.parametrize("replicas", [0, 1])
def test_a_manifest_of_a_workload_that_runs_is_named(warnings, replicas):
    running, changed = stored(pod("db-0", nodeName="a")), workload("StatefulSet", "db", replicas=replicas)
    assert "StatefulSet default/db: passed over with any change" in warnings([running, changed])
    assert warnings([running, changed | {"status": {"replicas": 1}}]) == ""


LIMITS = [
    thing("v1", "ResourceQuota", hard={"pods": 0}),
    thing("v1", "LimitRange", limits=[{"type": "Pod", "max": {"cpu": 1}}]),
    thing("v1", "LimitRange", limits=[{"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}]),
]


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_that_is_not_checked_is_named_where_pods_are_made(limit):
    assert f"{limit['kind']} default/x: " in run([node("a"), limit, workload("Job", "run")]).err
    assert run([node("a"), limit, stored(pod("p")), pod("q", meta={"namespace": "other"})]).err == ""
