"""A pod that a new node would help gets one, and the policy names any other."""

import re

import pytest

from berth.api.codec import convert
from berth.api.gpu import GPU
from berth.api.machines import CLUSTER_API, MACHINE_POOLS, OPENSHIFT, InfrastructureStatus
from berth.sandbox.nodes import node_manifest
from berth.size.core import simulation
from berth.size.core.decide import PolicyInput, decide
from tests.schedule.builders import pod_group, read
from tests.size.builders import NOW, World, ago, condition, policy, predicting
from tests.size.test_decide import gang
from tests.size.test_harm import TIMEOUT, Run, tainted

MIG = "nvidia.com/mig-1g.10gb"


def asking(world, resource, node="", count=1):
    for _ in range(count):
        world.pod(node, cpu="0").pods[-1]["spec"]["containers"][0]["resources"]["requests"][resource] = 1
    return world


def with_devices(node, allocatable, capacity=None):
    usual = {"cpu": 4, "memory": "16Gi", "pods": 110}
    node["status"] |= {"allocatable": usual | allocatable, "capacity": usual | (capacity or allocatable)}


@pytest.mark.parametrize(("allocatable", "capacity"), [(7, 8), (0, 8), (7, 7), (0, 0)])
def test_a_new_node_has_the_gpus_that_an_old_one_has_lost(allocatable, capacity):
    world = World().group("g", ready=1, gpus=8).pod("g-0", owner="").pod(gpus=8)
    with_devices(world.nodes["g-0"], {GPU: allocatable}, {GPU: capacity})
    assert world.sizes() == [2]


def test_new_nodes_with_unhealthy_gpus_are_not_bought_one_after_another():
    run = Run(World().group("g", gpus=8).pod(gpus=8))
    assert run.round() == [1]
    run.boot(gpus=8)
    with_devices(run.world.nodes["new-1"], {GPU: 7}, {GPU: 8})
    assert run.round() == run.round() == [0]
    assert f"has less {GPU}" in run.says("Sufficient")


@pytest.mark.parametrize(("unhealthy", "size", "ready"), [(1, 5, "Acting"), (3, 4, "NodesDiffer")])
def test_a_gangs_node_with_an_unhealthy_gpu_is_replaced_unless_most_are_so(unhealthy, size, ready):
    run = Run(World().group("g", gpus=8).pod(gpus=8, count=4, metadata=gang(4)), holdSeconds=600)
    assert run.round() == [4]
    run.boot(gpus=8)
    for index in range(unhealthy):
        with_devices(run.world.nodes[f"new-{index + 1}"], {GPU: 7}, {GPU: 8})
    assert (run.round(), condition(run.status, "Ready")[1]) == ([size], ready)


def test_a_full_mig_node_is_ready_and_its_slices_are_remembered_at_zero():
    world = World().group("m", ready=1, age=30, gpus=1)
    with_devices(world.nodes["m-0"], {GPU: 0, MIG: 7})
    status = asking(asking(world, MIG, "m-0", 7), MIG, count=3).decision().status
    assert (status.groups[0].ready, status.desired) == (1, 2)
    assert asking(World().group("m", gpus=1), MIG, count=8).sizes(policy("m", status=status)) == [2]


def test_a_mig_group_grows_for_a_forecast_of_slices_and_not_of_cpu():
    world = World().group("cpu").group("m", ready=1, gpus=1)
    with_devices(world.nodes["m-0"], {MIG: 7})
    assert world.sizes(None, predicting(cpu=1e9, gpu=15)) == [20, 3]


@pytest.mark.parametrize("device", [MIG, "example.com/fpga"])
def test_a_new_node_is_awaited_until_it_reports_the_device_that_a_pod_wants(device):
    world = World().group("d", ready=1)
    with_devices(world.nodes["d-0"], {device: 1})
    run = Run(asking(asking(world, device, "d-0"), device))
    assert run.round() == [2]
    run.boot()
    assert (run.round(), run.round(600), run.status.groups[0].booting) == ([2], [2], 1)
    with_devices(world.nodes["new-1"], {device: 1})
    assert (run.round(), run.status.groups[0].ready, run.bought) == ([2], 2, 1)


def tainted_by_hand(nodes=1, age=86400, pods=1):
    world = World().group("w", ready=nodes, age=age).pod(cpu="3", count=pods)
    for node in world.nodes.values():
        node |= tainted("maintenance")
    return Run(world, holdSeconds=600)


@pytest.mark.parametrize(("nodes", "age"), [(1, 5), (1, 86400), (3, 86400)])
def test_a_taint_by_hand_costs_the_wait_for_one_node(nodes, age):
    run = tainted_by_hand(nodes, age, pods=4)
    assert run.round() == run.round() == [nodes + 1]
    assert "without the taint maintenance" in run.says("Sufficient")
    run.boot()
    assert run.round() == [nodes + 4]


def test_a_taint_of_the_last_node_does_not_keep_a_group_at_zero():
    status = tainted_by_hand(pods=0).world.decision().status
    assert status.groups[0].last_node.taints
    assert World().group("w").pod().sizes(policy("w", status=status)) == [1]


def test_a_taint_that_a_new_node_came_with_is_believed_and_named():
    run = tainted_by_hand(pods=9)
    run.spec["holdSeconds"] = 0
    assert run.round() == [2]
    run.boot(**tainted("maintenance"))
    assert run.round() == run.round(2 * TIMEOUT) == run.round(20 * TIMEOUT) == [0]
    assert "does not tolerate the taint maintenance" in run.says("Sufficient")


def launcher_and_workers():
    world = World().group("cpu", labels="pool=cpu").group("gpu", gpus=8, labels="pool=gpu")
    world.pod(metadata=gang(3), nodeSelector={"pool": "cpu"})
    return world.pod(gpus=8, count=2, metadata=gang(3), nodeSelector={"pool": "gpu"})


def test_a_gang_gets_nodes_of_several_groups_or_none():
    assert launcher_and_workers().sizes() == [1, 2]
    status = launcher_and_workers().decision(policy("cpu", {"name": "gpu", "maxReplicas": 1})).status
    assert (status.desired, condition(status, "Sufficient")) == (0, ("False", "Maximum"))
    status = launcher_and_workers().decision(policy("gpu")).status
    assert (status.desired, condition(status, "Sufficient")) == (0, ("False", "NoGroupFits"))


def test_the_groups_of_a_gang_may_be_of_several_policies():
    inputs = [PolicyInput(policy(name, name=name)) for name in ("cpu", "gpu")]
    decisions = decide(launcher_and_workers().snapshot(), inputs, NOW, 0)
    assert [each.status.desired for each in decisions] == [1, 2]


def test_a_gang_is_split_only_if_no_group_can_take_it_whole():
    world = World().group("a").group("b").pod(cpu="4", count=5, metadata=gang(5))
    assert world.sizes(policy({"name": "a", "maxReplicas": 3}, "b")) == [0, 5]
    assert world.sizes(policy({"name": "a", "maxReplicas": 3}, {"name": "b", "maxReplicas": 3})) == [3, 2]


def test_an_elastic_gang_gets_as_many_nodes_as_there_may_be():
    world = World().group("a").pod(cpu="3", count=6, metadata={"labels": gang(0)["labels"]})
    world.others.append(read(pod_group("g", 2)))
    status = world.decision(policy({"name": "a", "maxReplicas": 4})).status
    assert (status.desired, condition(status, "Sufficient")) == (4, ("False", "Maximum"))


@pytest.mark.parametrize("large", ["64", "8"], ids=["fit no group", "fit a group at its maximum"])
def test_pods_that_get_no_node_hide_no_others(large, monkeypatch):
    monkeypatch.setattr(simulation, "MAX_WAITING", 20)
    world = World().group("big", cpu=8).group("w").pod(cpu=large, count=50).pod(count=3)
    for index, pod in enumerate(world.pods[:30]):
        pod["metadata"]["labels"] = {"job": str(index)}
    assert world.sizes(policy({"name": "big", "maxReplicas": 1}, "w")) == [int(large == "8"), 1]


def test_more_pods_than_a_round_places_are_named(monkeypatch):
    monkeypatch.setattr(simulation, "MAX_WAITING", 20)
    status = World().group("w").pod(count=50).decision().status
    assert (status.desired, condition(status, "Sufficient")) == (5, ("False", "TooManyPods"))


@pytest.mark.parametrize(
    ("pod", "said"),
    [
        ({"cpu": "64"}, "NoGroupFits: .*pod-0.*MachineSet default/w: Insufficient cpu"),
        ({"nodeSelector": {"disk": "ssd"}}, "NoGroupFits: .*didn't match Pod's node affinity/selector"),
        ({"metadata": gang(2)}, "GangIncomplete: .*waits until it has 2 pods"),
    ],
)
def test_a_pod_that_no_node_would_help_is_named(pod, said):
    run = Run(World().group("w").pod(**pod))
    assert run.round() == [0]
    assert re.match(said, run.says("Sufficient"))


def test_a_pod_that_another_policy_serves_is_no_shortfall():
    inputs = [PolicyInput(policy(name, name=name)) for name in ("cpu", "gpu")]
    decisions = decide(World().group("cpu").group("gpu", gpus=8).pod(gpus=8).snapshot(), inputs, NOW, 0)
    assert [condition(each.status, "Sufficient")[0] for each in decisions] == ["True", "True"]


def test_a_group_at_zero_is_known_by_its_machine_template():
    world = World(CLUSTER_API).group("g").pod(gpus=4, count=4, nodeSelector={"kubernetes.io/arch": "arm64"})
    world.groups["g"]["metadata"]["annotations"] = {}
    status = {"capacity": {"cpu": "8", "memory": "32Gi", GPU: "8"}, "nodeInfo": {"architecture": "arm64"}}
    world.infrastructure["default/g"] = convert(status, InfrastructureStatus)
    assert world.sizes() == [2]
    world.groups["g"]["metadata"]["annotations"] = {
        "capacity.cluster-autoscaler.kubernetes.io/gpu-count": "4"
    }
    assert world.sizes() == [4]


def test_cluster_api_replaces_a_machine_only_once_it_is_drained():
    def status(api):
        world = World(api).group("w", ready=2).pod("w-0", "3").pod("w-1", "3")
        world.machines["w-1"]["metadata"]["deletionTimestamp"] = ago(1)
        world.nodes["stranger"] = node_manifest("stranger", cpu=1)
        found = world.status(
            world.policy({"name": "w", "nodeSelector": {"pool": "w"}} if api is OPENSHIFT else "w")
        )
        return found.booting, found.desired, found.nodes_found_by

    assert (status(CLUSTER_API), status(OPENSHIFT)) == ((0, 3, "Machines"), (1, 2, "Machines"))


def test_a_machine_pool_is_sized_by_its_machines_or_its_provider_ids():
    world = World(MACHINE_POOLS).group("p", ready=2).pod("p-0", "3", owner="")
    assert world.status().victims == ("p-1",)
    world.machines.clear()
    world.groups["p"]["spec"]["providerIDList"] = ["x://p-0", "x://p-1"]
    for name, node in world.nodes.items():
        node["spec"]["providerID"] = f"x://{name}"
    world.nodes["stranger"] = node_manifest("stranger", cpu=1)
    assert (world.status().nodes_found_by, world.status().ready, world.sizes()) == ("ProviderIDs", 2, [2])
    assert world.pod(cpu="3", count=2).sizes() == [3]
    world.groups["p"]["metadata"]["annotations"]["cluster.x-k8s.io/replicas-managed-by"] = "eks"
    assert condition(world.decision().status, "Ready") == ("False", "AnotherAutoscaler")
