"""Headroom in a pool that another autoscaler sizes."""

import pytest
from msgspec.structs import replace

from berth.api.codec import FieldError, convert
from berth.api.gpu import GPU
from berth.api.placeholders import PLACEHOLDER_LABEL, CapacityBuffer, PlaceholderDeployment
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.score.core.usage import ResourceUsageScores, UsageNode
from berth.size.controller.placeholders import manifests
from berth.size.core.actions import DeletePlaceholders, KeepPlaceholders
from berth.size.core.step import Sizer
from tests.size.builders import NOW, World, ago, condition, policy, predicting
from tests.size.test_decide import BLIND

PLACEHOLDER = {"metadata": {"labels": {PLACEHOLDER_LABEL: "uid"}}, "priority": -10}


def pool_policy(status=None, spec=(), **pool):
    pool = {"nodeSelector": {"pool": "p"}, "requests": {"cpu": "2"}, "maxPlaceholders": 50} | pool
    body = {"mode": "Act", "headroom": 0, "holdSeconds": 0, "pool": pool} | dict(spec)
    made = convert({"metadata": {"name": "policy", "uid": "uid"}, "spec": body}, SizingPolicy)
    return replace(made, status=status) if status else made


def busy():
    return World().group("p", ready=2).group("other", ready=1).pod("p-0", "3").pod("other-0", "3")


def desired(world, *arguments, **more):
    return world.decision(*arguments, **more).status.pool.desired


def test_placeholders_cover_the_forecast_beyond_what_runs_and_waits_in_the_pool():
    world, wave = busy(), predicting(cpu=20_000)
    assert (desired(world, pool_policy()), desired(world, pool_policy(), wave)) == (0, 9)
    world.pod(cpu="4", count=2).pod(cpu="64").pod(nodeSelector={"pool": "other"})
    assert desired(world, pool_policy(), wave) == 5
    assert world.decision(pool_policy()).observed["cpu"] == 11_000
    status = world.decision(pool_policy(maxPlaceholders=2), wave).status
    assert (status.desired, condition(status, "Sufficient")) == (2, ("False", "Maximum"))


def test_a_pool_without_nodes_counts_the_pods_that_select_it():
    world = World().pod(cpu="4", nodeSelector={"pool": "p"}).pod(cpu="4")
    assert desired(world, pool_policy(), predicting(cpu=10_000)) == 3


def test_gpu_placeholders_follow_only_the_gpus():
    asked = pool_policy(requests={"cpu": "1", GPU: "8"})
    assert desired(busy(), asked, predicting(cpu=1e9, gpu=17)) == 3


def test_placeholders_are_no_demand_no_use_and_keep_no_node():
    world = busy().pod("p-1", "4", **PLACEHOLDER).pod(cpu="4", count=9, **PLACEHOLDER)
    assert world.decision(pool_policy()).observed["cpu"] == 3000
    assert world.sizes(policy("p")) == [1]

    def score(**pod):
        usage = ResourceUsageScores()
        usage.set_node(convert(world.nodes["p-1"], UsageNode))
        usage.set_pod(convert(World().pod("p-1", **pod).pods[0], Pod))
        return usage.scores()

    assert score(cpu="4", **PLACEHOLDER) == score(cpu="0") != score(cpu="4", **PLACEHOLDER | {"priority": 0})


def test_the_hold_outlasts_a_restart_and_an_unknown_demand_removes_none():
    world, spec = busy(), {"holdSeconds": 600}
    first = world.decision(pool_policy(spec=spec), predicting(cpu=21_000))
    asked = pool_policy(first.status, spec)
    assert [desired(world, asked, holds=first.holds, clock=clock) for clock in (599, 600)] == [9, 0]
    assert desired(world, asked, clock=9000) == desired(world, asked, BLIND, first.holds, clock=9000) == 9
    assert desired(world.pod("p-1", "4"), asked, holds=first.holds, clock=5) == 7


def stepped(world, asked, cpu=9000, age=0):
    """Performs the actions on placeholders, and gives their types."""
    step = Sizer().step(world.snapshot(), [asked] if asked else [], {"policy": predicting(cpu=cpu)}, NOW, 0)
    actions = [each for each in step.actions if isinstance(each, KeepPlaceholders | DeletePlaceholders)]
    for action in actions:
        if isinstance(action, DeletePlaceholders):
            world.others.remove(action.found)
            continue
        *_, (resource, body) = manifests(asked, action.status, "image")
        kind = CapacityBuffer if resource == CapacityBuffer.resource else PlaceholderDeployment
        body["metadata"] |= {"ownerReferences": [], "creationTimestamp": ago(age)}
        made = convert({"metadata": body["metadata"], "spec": {"replicas": body["spec"]["replicas"]}}, kind)
        world.others = [each for each in world.others if not isinstance(each, kind)] + [made]
    return [type(each) for each in actions]


def test_placeholders_are_written_on_change_only_and_go_when_no_policy_wants_them():
    world = busy()
    assert (stepped(world, pool_policy()), stepped(world, pool_policy())) == ([KeepPlaceholders], [])
    assert stepped(world, pool_policy(), 20_000) == [KeepPlaceholders]
    assert stepped(world, pool_policy(priority=-5), 20_000) == [KeepPlaceholders]
    world.serves_buffers = True
    assert stepped(world, pool_policy()) == [KeepPlaceholders, DeletePlaceholders]
    assert [(type(each), each.spec.replicas) for each in world.others] == [(CapacityBuffer, 3)]
    assert stepped(world, pool_policy(spec={"mode": "Recommend"})) == [DeletePlaceholders]
    assert (stepped(world, pool_policy()), stepped(world, None)) == ([KeepPlaceholders], [DeletePlaceholders])


def test_what_keeps_the_headroom_from_coming_is_named():
    def said(kind, asked=None):
        return condition(world.decision(asked or pool_policy()).status, kind)[1]

    world = busy()
    assert said("Ready", pool_policy(keptAs="CapacityBuffer")) == "BufferNotServed"
    assert said("Ready", pool_policy(requests={"example.com/fpga": "1"})) == "UnknownShape"
    world.serves_buffers = True
    stepped(world, pool_policy(), age=100)
    assert said("Ready") == "Acting"
    stepped(world, pool_policy(), 20_000, age=200)
    assert said("Ready") == "BufferIgnored"
    assert said("Sufficient") == "Sufficient"
    world.pod(**PLACEHOLDER).pods[-1]["metadata"]["creationTimestamp"] = ago(2000)
    assert said("Sufficient") == "PodsNotScheduled"


@pytest.mark.parametrize(
    "spec",
    [{"pool": None}, {"groups": [{"kind": "MachineSet", "namespace": "a", "name": "a", "maxReplicas": 1}]}],
)
def test_a_policy_has_groups_or_a_pool(spec):
    with pytest.raises(FieldError, match="give either groups or pool"):
        pool_policy(spec=spec)
