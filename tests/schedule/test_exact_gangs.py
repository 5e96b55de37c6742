import pytest

from berth.api.gpu import GPU_SHARE
from berth.schedule.core.fit import PodSet, check
from berth.schedule.core.placer import MAX_STEPS
from berth.schedule.core.schedule_one import schedule_one
from tests.schedule.brute_force import Case
from tests.schedule.builders import apart, claim, node, pod, read, scheduler_of, storage_class, term, volume
from tests.schedule.devices import claim_template, device_class, device_slice, exactly, using
from tests.schedule.test_fit import gpu_node, gpu_pod, state
from tests.schedule.test_gangs import gang, turn, victims


def check_against_brute_force(case):
    manifests = list(case.manifests())
    decided = {
        each.pod.name: each.decision for each in schedule_one(scheduler_of(*manifests), read(manifests[-1]))
    }
    nodes = {name: each.node or (each.preemption and each.preemption.node) for name, each in decided.items()}
    placed = [each._replace(node=nodes[each.name]) for each in case.members if nodes.get(each.name)]
    gone, lower = victims(decided), {each.name for each in case.running if each.priority < 10}
    starts = sum(bool(each.node) for each in decided.values()) >= case.needed
    assert (starts, len(placed) >= case.needed) == (case.fits(), case.fits(lower))
    assert case.is_valid([each for each in case.running if each.name not in gone] + placed)
    assert gone <= lower
    for victim in (each for each in case.running if each.name in gone):
        together = {each.name for each in case.running if each is victim or each.gang == victim.gang != ""}
        assert together <= gone
        assert starts or not case.fits(gone - together)
    return "starts" if starts else "preempts" if gone else "waits"


@pytest.mark.parametrize("first_seed", range(0, 2000, 250))
def test_small_gangs_agree_with_brute_force(first_seed):
    outcomes = set()
    for seed in range(first_seed, first_seed + 250):
        try:
            outcomes.add(check_against_brute_force(Case(seed)))
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert outcomes == {"starts", "preempts", "waits"}


@pytest.mark.parametrize(("nodes", "fits"), [(40, True), (39, False)])
def test_a_large_gang_gets_the_one_packing_that_there_is(nodes, fits):
    """Each node must take 3 + 2 + 2."""
    scheduler = scheduler_of(*(gpu_node(f"n{index}", 7) for index in range(nodes)), gpu_node("odd", 1))
    before = state(scheduler.cluster)
    fit = check(
        scheduler,
        [PodSet(gpu_pod("three", 3), 40), PodSet(gpu_pod("two", 2), 80), PodSet(gpu_pod("one", 1), 1)],
    )
    assert (fit.fits, state(scheduler.cluster)) == (fits, before)


def test_the_search_knows_volumes_shares_and_devices():
    pinned = scheduler_of(node("a", "9"), node("b", "5"), storage_class(), claim("x"), volume("x", on="a"))
    assert check(pinned, [read(pod("free", "5")), read(pod("pinned", "5", claims=["x"]))]).fits
    shares = [PodSet(gpu_pod("large", 400, GPU_SHARE), 2), PodSet(gpu_pod("small", 300, GPU_SHARE), 4)]
    assert check(scheduler_of(gpu_node("a", 1), gpu_node("b", 1)), shares).fits
    templates = [claim_template(f"t{count}", exactly(count)) for count in (2, 3)]
    hosts = [node("a", "64"), device_slice("a", 4), node("b", "2"), device_slice("b", 3)]
    claiming = [
        PodSet(read(pod(f"p{n}", cpu, **using(templates=[f"t{n}"]))), 4 - n)
        for n, cpu in ((3, "1"), (2, "100m"))
    ]
    assert check(scheduler_of(device_class(), *templates, *hosts), claiming).fits


def test_a_search_that_cannot_succeed_is_bounded():
    scheduler = scheduler_of(*(node(f"n{index}", zone=str(index % 9)) for index in range(200)))
    rule = apart(term("x", "topology.kubernetes.io/zone"))
    fit = check(scheduler, [PodSet(read(pod(f"p{cpu}", cpu, app="x", affinity=rule)), 5) for cpu in "12"])
    assert (fit.fits, fit.found) == (False, 9)
    assert fit.steps < MAX_STEPS + 100


def test_a_lone_victim_is_spared_once_a_whole_gang_must_go():
    running = [pod("solo", "4", on="a"), *gang("pair", 2, "4", on="bc")]
    urgent = gang("urgent", 2, "4", priority=10)
    assert victims(turn(scheduler_of(*map(node, "abc"), *running, *urgent), urgent[0])) == {
        "pair-0",
        "pair-1",
    }
