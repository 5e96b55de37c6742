"""What a cluster tells the hub that it could add, and what becomes of a gang's nodes."""

from berth.api.codec import decode, encode
from berth.api.gpu import GPU
from berth.api.node_groups import NodeGroups
from tests.size.builders import NOW, World, policy
from tests.size.test_decide import gang
from tests.size.test_harm import TIMEOUT, Run
from tests.size.test_missed_demand import launcher_and_workers


def offers(world, *groups, **spec):
    """As the hub reads them."""
    status = world.decision(policy(*groups, **spec)).status
    found = decode(encode(policy(*groups, status=status, **spec)), NodeGroups).offers
    return tuple((each.template, each.offer) for each in found)


def test_an_acting_policy_offers_the_nodes_below_its_maximum_without_their_daemons():
    world = World().group("g", ready=1, gpus=8).pod("g-0", gpus=8).pod(gpus=8).daemon_set("500m")
    [(template, offer)] = offers(world, {"name": "g", "maxReplicas": 5, "price": 20}, bootSeconds=300)
    assert (offer.nodes, offer.price, offer.ready_seconds, offer.not_before) == (3, 20, 300, None)
    assert (template.allocatable["cpu"], offer.free["cpu"], offer.free[GPU]) == (4000, 3500, 8000)
    assert offer.free["pods"] == template.allocatable["pods"] - 1000


def test_nothing_is_offered_that_the_sizer_would_not_add():
    world = World().group("a").group("paused").group("unknown")
    world.groups["paused"]["spec"]["paused"] = True
    world.groups["unknown"]["metadata"]["annotations"] = {}
    assert (len(offers(world, *world.groups)), offers(world, "a", mode="Recommend")) == (1, ())


def test_how_soon_is_the_median_of_the_latest_scale_ups():
    run, seen = Run(World().group("w")), []
    for count, took in enumerate((100, 900, 120), 1):
        run.world.pod(cpu="4")
        run.round()
        run.boot()
        run.world.pods[-1]["spec"]["nodeName"] = f"new-{count}"
        run.round(took)
        seen.append(run.status.groups[0].offer.ready_seconds)
    assert seen == [100, 100, 120]


def test_a_group_that_backs_off_says_until_when():
    run = Run(World().group("w").pod())
    assert (run.round(0), run.round(TIMEOUT)) == ([1], [0])
    assert run.status.groups[0].offer.not_before.timestamp() == NOW + 2 * TIMEOUT + 1


def boot_all_but(run, name):
    stuck = run.world.machines.pop(name)
    run.boot(gpus=8, labels={"pool": "gpu"})
    run.world.machines[name] = stuck


def test_the_nodes_of_a_gang_that_cannot_be_whole_go_back_at_once_and_are_tried_ever_more_rarely():
    run = Run(World().group("g", gpus=8).pod(gpus=8, count=3, metadata=gang(3)), holdSeconds=86_400)
    for pause in 1, 2, 4:
        assert run.round() == [3]
        boot_all_but(run, f"new-{run.bought}")
        assert (run.round(), run.round(TIMEOUT - 20), run.round(20)) == ([3], [3], [0])
        assert run.round(pause * TIMEOUT - 5) == [0]
        assert run.says("Sufficient").startswith("MachinesFailed")


def test_so_do_those_of_its_other_groups():
    run = Run(launcher_and_workers(), holdSeconds=86_400)
    assert run.round() == [1, 2]
    boot_all_but(run, "new-1")
    assert (run.round(), run.round(TIMEOUT)) == ([1, 2], [0, 0])


def test_another_group_makes_up_for_the_node_that_failed():
    world = World().group("a", gpus=8).group("b", gpus=8, cpu=8).pod(gpus=8, count=3, metadata=gang(3))
    run = Run(world)
    assert run.round() == [3, 0]
    boot_all_but(run, "new-3")
    assert (run.round(), run.round(TIMEOUT)) == ([3, 0], [2, 1])
