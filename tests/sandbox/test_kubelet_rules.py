import uuid
from datetime import UTC, datetime

import pytest

from berth.api.codec import convert
from berth.api.gpu import GPU
from berth.sandbox.kubelet.admission import Occupancy
from berth.sandbox.kubelet.kinds import BoundPod, KubeletNode
from berth.sandbox.kubelet.statuses import EXIT_CODE, RUN_SECONDS, planned_outcome, registered
from berth.sandbox.nodes import node_manifest

NOW = datetime(2026, 1, 1, tzinfo=UTC)
NODE = convert(node_manifest("n1", cpu=2, memory="1Gi", gpus=1, pods=3, labels={"disk": "ssd"}), KubeletNode)


def pod(requests=None, port=None, annotations=None, **spec):
    container = {"resources": {"requests": requests}, "ports": [port]}
    metadata = {"uid": str(uuid.uuid4()), "annotations": annotations}
    return convert({"metadata": metadata, "spec": {"containers": [container], **spec}}, BoundPod)


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return pod(affinity={"nodeAffinity": required})


def named(name):
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}


@pytest.mark.parametrize(
    ("present", "arriving", "reason"),
    [
        ([pod({"cpu": "1500m"})], pod({"cpu": "500m"}), None),
        ([pod({"cpu": "1500m"})], pod({"cpu": "501m"}), "OutOfcpu"),
        ([pod({"cpu": "3"})], pod({"memory": "1Gi"}), None),
        ([], pod({"memory": "1025Mi"}), "OutOfmemory"),
        ([], pod({"memory": "2Gi", "cpu": "3", "a.dev/x": "1"}), "OutOfcpu"),
        ([pod(), pod(), pod()], pod({"cpu": "3"}), "OutOfpods"),
        ([pod({GPU: "1"})], pod({GPU: "1"}), f"OutOf{GPU}"),
        ([], pod({"a.dev/x": "1"}), "OutOfa.dev/x"),
        ([], pod(initContainers=[{"resources": {"requests": {"cpu": "3"}}}]), "OutOfcpu"),
        ([], pod(nodeSelector={"disk": "ssd"}), None),
        ([], pod(nodeSelector={"disk": "hdd"}), "NodeAffinity"),
        ([], requiring(named("n2"), named("n1")), None),
        ([], requiring(named("n2"), {}), "NodeAffinity"),
        ([], requiring({"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]}), "NodeAffinity"),
        ([pod(port={"containerPort": 80})], pod(port={"containerPort": 80}), None),
        ([pod(port={"hostPort": 80})], pod(port={"hostPort": 80, "hostIP": "10.0.0.1"}), "NodePorts"),
        ([pod(port={"hostPort": 80})], pod(port={"hostPort": 80, "protocol": "UDP"}), None),
        ([pod(port={"hostPort": 8, "hostIP": "::1"})], pod(port={"hostPort": 8, "hostIP": "10.0.0.1"}), None),
    ],
)
def test_admission(present, arriving, reason):
    occupancy = Occupancy()
    for each in present:
        occupancy.hold(each)
    rejection = occupancy.rejection(arriving, NODE)
    assert (rejection and rejection.reason) == reason


def test_a_pod_counts_once_and_gives_everything_back():
    occupancy, first = Occupancy(), pod({"cpu": "2"}, {"hostPort": 80})
    second = pod({"cpu": "2"}, {"hostPort": 80})
    occupancy.hold(first)
    occupancy.hold(first)
    assert occupancy.rejection(second, NODE).message.endswith("requested: 2000, used: 2000, capacity: 2000")
    occupancy.release(first)
    assert occupancy.rejection(second, NODE) is None


@pytest.mark.parametrize(
    ("effect", "tolerations", "reason"),
    [
        ("NoExecute", [], "TaintToleration"),
        ("NoExecute", [{"operator": "Exists"}], None),
        ("NoSchedule", [], None),
    ],
)
def test_only_a_no_execute_taint_rejects(effect, tolerations, reason):
    node = convert(node_manifest("n1", taints=[{"key": "k", "effect": effect}]), KubeletNode)
    rejection = Occupancy().rejection(pod(tolerations=tolerations), node)
    assert (rejection and rejection.reason) == reason


def test_planned_outcome():
    assert planned_outcome(pod()) == (2, 0)
    assert planned_outcome(pod(annotations={RUN_SECONDS: "0.5", EXIT_CODE: "7"})) == (0.5, 7)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((RUN_SECONDS, bad) for bad in ("", "-1", "nan", "5m", "1e999")),
        (EXIT_CODE, "256"),
        (EXIT_CODE, "1.5"),
    ],
)
def test_a_bad_annotation_is_named(key, value):
    assert planned_outcome(pod(annotations={key: value})).message.startswith(key)


def test_registration_adds_only_what_is_missing():
    assert registered(NODE, NOW) == {}
    status = {
        "capacity": {"cpu": "4", "memory": "1k"},
        "allocatable": {"cpu": "3"},
        "conditions": [{"type": "Ready", "status": "False"}],
    }
    assert registered(convert({"metadata": {}, "status": status}, KubeletNode), NOW) == {
        "capacity": {"cpu": "4", "memory": "1000", "pods": "110"},
        "allocatable": {"cpu": "3", "memory": "1000", "pods": "110"},
    }
