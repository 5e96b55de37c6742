"""The sizer asks for the nodes that the cluster's scheduler would use, and no others."""

import pytest

from berth.api.codec import convert, decode, encode
from berth.api.gang import GANG_LABEL
from berth.api.gpu import GPU
from berth.api.sizing import PolicyStatus
from berth.schedule.plugins.catalogue import PROFILES
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.schedule.plugins.node_affinity import NodeAffinity
from berth.size.core.templates import DRIVER_ANNOTATION
from tests.schedule.builders import lease, node_affinity, pod_group, read, rule, where
from tests.schedule.devices import claim_template, device_class, device_slice, using
from tests.size.builders import World, policy

IN_GANG = {"labels": {GANG_LABEL: "gang"}}


@pytest.mark.parametrize(
    ("min_member", "most", "expected"),
    [(3, 9, 3), (4, 9, 0), (None, 9, 0), (2, 2, 2), (3, 2, 0)],
    ids=["complete", "lacks a member", "has no size", "has one to spare", "too large"],
)
def test_a_gang_has_the_size_of_its_pod_group(min_member, most, expected):
    world = World().group("a").pod(cpu="4", count=3, metadata=IN_GANG, schedulerName="berth")
    world.others += [read(pod_group("gang", min_member))] if min_member else []
    assert world.sizes(policy({"name": "a", "maxReplicas": most})) == [expected]


def test_another_scheduler_waits_for_no_size():
    assert World().group("a").pod(cpu="4", count=3, metadata=IN_GANG).sizes() == [3]


def test_a_profile_without_gangs_waits_for_no_member():
    world = World().group("a").pod(cpu="4", count=3, metadata=IN_GANG, schedulerName="berth")
    world.others += [read(pod_group("gang", 4)), lease(berth=DEFAULT_PROFILE._replace(gangs=False))]
    assert world.sizes() == [3]


def test_a_pod_gets_a_node_that_its_profile_allows():
    world = World().group("free", ready=1).group("allowed", labels="tier=berth").pod(schedulerName="berth")
    assert world.sizes()[1] == 0
    added = node_affinity(where(rule("tier", "In", "berth")))["nodeAffinity"]
    args = {NodeAffinity: convert({"addedAffinity": added}, NodeAffinity.Args)}
    world.others.append(lease(berth=DEFAULT_PROFILE._replace(args=args)))
    assert world.sizes()[1] == 1


@pytest.mark.parametrize("profile", PROFILES)
def test_nodes_that_are_ready_or_new_serve_every_built_in_profile(profile):
    world = World().group("a", ready=1).pod(cpu="4", count=2, schedulerName="berth")
    world.others.append(lease(berth=PROFILES[profile]))
    assert world.sizes() == [2]


def claiming(world, count=5, driver="gpu.example.com"):
    world.others += map(read, [device_class(driver=driver), claim_template("t")])
    return world.pod(cpu="100m", count=count, **using(templates=["t"]))


def test_a_group_that_has_shrunk_to_no_node_remembers_its_devices():
    world = World().group("a", ready=1)
    world.others.append(read(device_slice("a-0", 2)))
    stored = decode(encode(world.decision().status), PolicyStatus)
    assert world.decision(world.policy(status=stored)).status.groups[0].devices == stored.groups[0].devices
    empty = claiming(World().group("a"))
    assert (empty.sizes(), empty.sizes(empty.policy(status=stored))) == ([0], [3])


def test_a_group_that_never_had_a_node_grows_for_claims_by_its_annotations():
    world = claiming(World().group("a", gpus=4), driver="gpu.nvidia.com")
    world.groups["a"]["metadata"]["annotations"][DRIVER_ANNOTATION] = "gpu.nvidia.com"
    status = world.decision().status
    assert (status.groups[0].desired, GPU in status.groups[0].template.allocatable) == (2, False)
    for name in "new-0", "new-1":  # Ready, but their driver has yet to publish.
        world.machine("a", name, age=0)
        del world.nodes[name]["status"]["allocatable"][GPU], world.nodes[name]["status"]["capacity"][GPU]
    after = world.status(world.policy(status=status))
    assert (after.desired, after.booting) == (2, 2)


def test_new_nodes_bring_the_devices_of_their_group():
    world = World().group("a", ready=1).group("b", ready=1)
    world.pod(cpu="100m", count=5, **using(templates=["t"]))
    world.others += map(read, [device_class(), claim_template("t"), device_slice(list(world.nodes)[1], 2)])
    groups = ({"name": name, "minReplicas": 1, "maxReplicas": 9} for name in "ab")
    assert world.sizes(policy(*groups)) == [1, 3]
