"""GKE and EKS let a new pod tolerate the taint that is named after a device which it requests."""

import pytest

from berth.plan.scrub import scrubbed
from tests.plan.builders import container, node, pod, run, stored, workload

GPU = "nvidia.com/gpu"
ON_GPU = {"containers": [container(limits={GPU: 1})]}
GKE = {"cloud.google.com/gke-nodepool": "gpus"}


def gpu_node(labels=(), version="v1.34.1", key=GPU, effect="NoSchedule"):
    made = node("a", labels=labels, taints=[{"key": key, "value": "present", "effect": effect}])
    made["status"]["allocatable"][GPU] = "8"
    made["status"]["nodeInfo"] = {"kubeletVersion": version}
    return made


def nodes_of(*objects):
    result = run(objects)
    assert result.code == 0, result.err
    return list(result.nodes.values())


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({"labels": GKE}, "a"),
        ({"labels": {"eks.amazonaws.com/nodegroup": "gpus"}}, "a"),
        ({"version": "v1.33.5-gke.1080000"}, "a"),
        ({"version": "v1.33.5-eks-113cf36"}, "a"),
        ({}, None),
        ({"labels": {"topology.gke.io/zone": "a", "topology.k8s.aws/zone-id": "a"}}, None),
        ({"labels": GKE, "key": "amd.com/gpu"}, None),
        ({"labels": GKE, "effect": "NoExecute"}, None),
    ],
)
def test_only_their_nodes_taint_of_that_name_is_tolerated(marks, expected):
    new = pod("p", **ON_GPU), workload("Job", "run", ON_GPU)
    assert nodes_of(*new, gpu_node(**marks)) == nodes_of(*new, scrubbed(gpu_node(**marks))) == [expected] * 2


def test_a_pod_without_the_device_or_already_stored_gains_nothing():
    assert nodes_of(gpu_node(GKE), pod("cpu", "1"), stored(pod("old", **ON_GPU))) == [None, None]


def test_one_node_tells_for_the_cluster():
    assert nodes_of(node("system", labels=GKE), gpu_node(), pod("p", **ON_GPU)) == ["a"]
