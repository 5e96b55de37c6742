"""DaemonSets, CronJobs, ReplicationControllers and the operators' kinds, on one cluster and in a fleet."""

import json

import pytest

from berth.api.patch import to_json
from berth.api.topology import REQUIRED as REQUIRED_TOPOLOGY
from berth.dispatch.jobs.documents import with_value
from berth.manifests.yaml import load_documents
from tests.dispatch.kinds import SAMPLES, gpu_queue, runtime, sample, template
from tests.dispatch.test_dependencies import using
from tests.dispatch.test_kinds import declared
from tests.plan.builders import EXAMPLE, GPU, container, node, owned_by, pod, run, stored, workload
from tests.plan.test_passed_over import QUEUED, TEMPLATE, kueues, thing


def gpu_node(name, gpus, **options):
    return with_value(node(name, **options), ("status", "allocatable", GPU), gpus)


def unqueued(kind, **changes):
    return with_value(sample(kind, **changes), ("metadata", "labels"), None)


@pytest.mark.parametrize("kind", SAMPLES)
def test_all_the_pods_of_every_stage_are_decided(kind):
    result = run([unqueued(kind), runtime(), gpu_node("a", 9)])
    assert (list(result.nodes.values()), result.err) == (["a"] * sum(SAMPLES[kind].counts.values()), "")
    assert None in run([unqueued(kind), runtime(), gpu_node("a", 8)]).nodes.values()


@pytest.mark.parametrize(
    "made",
    [
        stored(pod("p", meta={"labels": {"jobset.sigs.k8s.io/jobset-name": "train"}}, nodeName="a")),
        workload("Job", "j", meta={"ownerReferences": [{"kind": "JobSet", "name": "train"}]}, parallelism=0),
    ],
)
def test_one_that_has_made_something_is_not_expanded_again(made):
    assert run([unqueued("JobSet"), made, gpu_node("a", 9)]).nodes == {}


def test_each_replica_of_a_leader_worker_set_finds_its_own_rack():
    worker = with_value(template(4), ("metadata", "annotations", REQUIRED_TOPOLOGY), "rack")
    serving = unqueued(
        "LeaderWorkerSet", replicas=2, leaderWorkerTemplate={"size": 2, "workerTemplate": worker}
    )
    nodes = run([serving, *(gpu_node(name, 8, labels={"rack": name}) for name in "ab")]).nodes
    assert nodes["train-0"] == nodes["train-0-1"] != nodes["train-1"] == nodes["train-1-1"] is not None


def test_a_mistake_names_its_field():
    bad = with_value(
        unqueued("MPIJob"), ("spec", "mpiReplicaSpecs", "Worker", "template", "spec", "nodeSelector"), [1]
    )
    result = run([bad, gpu_node("a", 9)])
    assert (result.code, result.nodes) == (2, {})
    assert "MPIJob default/train: spec.mpiReplicaSpecs.Worker.template.spec.nodeSelector" in result.err


def test_a_daemon_set_has_a_pod_for_each_node_that_it_selects_and_tolerates():
    pod_spec = {"containers": [container(requests={"cpu": "2"})], "nodeSelector": {"pool": "x"}}
    daemons = workload("Deployment", "agent", pod_spec) | {"kind": "DaemonSet"}
    pool, taint = {"pool": "x"}, {"key": "dedicated", "effect": "NoSchedule"}
    nodes = [
        node("a", labels=pool),
        node("cordoned", labels=pool, unschedulable=True),
        node("small", "1", pool),
    ]
    others = [node("other"), node("tainted", labels=pool, taints=[taint])]
    assert list(run([*nodes, *others, daemons]).nodes.values()) == ["a", "cordoned", None]


def test_a_replication_controller_and_the_next_job_of_a_cron_job_are_expanded():
    cron_job = thing("batch/v1", "CronJob", "nightly", jobTemplate={"spec": TEMPLATE | {"parallelism": 2}})
    controller = thing("v1", "ReplicationController", "old", replicas=3, **TEMPLATE)
    names = run([node("a"), cron_job, controller]).nodes
    assert [name.rpartition("-")[0] for name in names] == ["nightly-next"] * 2 + ["old"] * 3
    running = pod("old-1", meta=owned_by("ReplicationController", "old"), nodeName="a")
    assert run([node("a"), cron_job | {"status": {"active": [{}]}}, controller, running]).nodes == {}


@pytest.fixture
def dispatch(tmp_path):
    def plan(hub, **clusters):
        for name, objects in clusters.items():
            (tmp_path / f"{name}.json").write_text("\n".join(map(json.dumps, objects)))
        spec = with_value(gpu_queue(100), ("admissionChecksStrategy",), None)
        queues = [kueues("ResourceFlavor", name="any"), kueues("ClusterQueue", **spec)]
        queues += [kueues("LocalQueue", name=name, clusterQueue="x") for name in ("main", "q")]
        return run([*queues, *hub], "--cluster", tmp_path)

    return plan


def test_queued_jobs_of_every_kind_are_dispatched(dispatch):
    team = thing("example.com/v1", "Team", meta=QUEUED, head=template(4))
    kind = {"apiVersion": "berth.dev/v1alpha1", "kind": "JobKind"} | to_json(declared())
    cron_job = thing(
        "batch/v1", "CronJob", jobTemplate={"metadata": QUEUED, "spec": {"template": template(4)}}
    )
    hub = [*map(sample, SAMPLES), runtime(), team, kind, cron_job]
    result = dispatch(hub, a=[gpu_node("a", 2)], b=[gpu_node("b", 100)])
    assert {each["kind"]: each["cluster"] for each in result.json["jobs"]} == dict.fromkeys(
        [*SAMPLES, "Team", "Job"], "b"
    )
    assert (result.json["pods"], result.err) == ([], "")


def test_one_that_a_hub_would_refuse_is_named(dispatch):
    result = dispatch([sample("RayJob", shutdownAfterJobFinishes=False)], a=[gpu_node("a", 9)])
    assert (result.code, result.json["jobs"]) == (0, [])
    assert "a hub would not queue it: spec.shutdownAfterJobFinishes" in result.err


def test_what_travels_need_not_be_on_a_cluster_and_a_stale_one_there_is_named(dispatch):
    def secret(name, **content):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, **content}

    hub = [workload("Job", "run", using("s", "secret"), QUEUED), secret("s", stringData={"k": "a"})]
    stale, same = secret("s", data={"k": "Yg=="}), secret("s", data={"k": "YQ=="})
    for there in same, secret("other"):
        [job] = dispatch(hub, a=[node("a"), stale], b=[node("b"), there]).json["jobs"]
        assert job["cluster"] == "b"
        assert "Secret s differs from the hub's" in job["passedOver"]["a"]


def test_the_examples_are_dispatched(dispatch):
    files = [EXAMPLE.parent / "dispatch" / f"{name}.yaml" for name in ("jobset", "torchrun")]
    hub = [each for file in files for each in load_documents(file.read_bytes())]
    queue = kueues("LocalQueue", name="default", clusterQueue="x")
    unrelated = [thing("v1", kind) for kind in ("Secret", "ConfigMap")]
    result = dispatch([queue, *hub], a=[gpu_node("a", 8, cpu="8"), *unrelated])
    assert ([each["cluster"] for each in result.json["jobs"]], result.err) == (["a", "a"], "")
