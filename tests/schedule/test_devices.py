import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.gpu import GPU
from berth.api.pod import Pod
from berth.api.resource import FINALIZER, ResourceClaim, ResourceSlice
from berth.cel.engine import Predicate
from berth.schedule.core.devices.selectors import compiled
from berth.schedule.core.fit import PodSet, check
from berth.schedule.core.loop import Bind, Deallocate, Evict, Report
from berth.schedule.core.transaction import Transaction
from berth.schedule.plugins.dynamic_resources import DeviceReservation, devices_of
from tests.schedule.builders import container, member, node, outcome, pod, read, scheduler_of, taint
from tests.schedule.devices import (
    DRIVER,
    allocated,
    claim_template,
    device,
    device_claim,
    device_class,
    device_slice,
    exactly,
    holder,
    using,
)
from tests.schedule.test_loop import bound, loop_of, run

ONE_NODE = node("a"), device_class()
OWN = f"device.attributes['{DRIVER}']"
FULL = "0/1 nodes are available: 1 cannot allocate all claims."


def given(devices, *requests, beside=(), slice_fields=None, **claim):
    """The names of the devices that a claim gets on one node, or the message."""
    published = device_slice("a", devices, **slice_fields or {})
    scheduler = scheduler_of(*ONE_NODE, published, device_claim("c", *requests, **claim), *beside)
    decision = scheduler.decide(read(pod(**using("c"))))
    return " ".join(each["device"] for each in devices_of(decision)) or decision.message


def on_bus(*buses):
    return [device(f"d{index}", {"bus": bus}) for index, bus in enumerate(buses)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"{OWN}.model == 'big'", "big"),
        (f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0", "big"),
        (f"{OWN}.version.isGreaterThan(semver('1.9.0'))", "big"),
        (f"cel.bind(a, {OWN}, has(a.fast) && a.fast)", "big"),
        ("'x.io' in device.attributes && device.attributes['x.io'].n == 1", "big"),
        ("!has(device.attributes['unknown.io'].n)", "small"),
        ("device.attributes[device.driver].size() > 2", "big"),
        (f"{OWN}.fast", "claim default/c: selector #0: CEL runtime error: no such key: fast"),
        (f"{OWN}.model", "gives string, not true or false"),
        ("device.", "claim default/c: selector #0: CEL compile error"),
    ],
)
def test_selectors(expression, expected):
    small = device("small", {"model": "small", "version": {"version": "1.2.0"}}, "16Gi")
    big = device("big", {"model": "big", "version": {"version": "1.10.0"}, "fast": True, "x.io/n": 1}, "80Gi")
    answer = given([small, big], exactly(1, expression))
    assert answer == expected or (" " in expected and expected in answer)


def test_a_selector_runs_once_for_devices_that_differ_only_in_what_it_does_not_read(monkeypatch):
    compiled.cache_clear()
    runs, verdict = [], Predicate.verdict
    monkeypatch.setattr(Predicate, "verdict", lambda *given: runs.append(1) or verdict(*given))
    cluster = [device_class(), claim_template("t", exactly(1, f"{OWN}.model == 'm1'"))]
    for name in map(str, range(20)):
        devices = [device(f"d{n}", {"model": f"m{n % 2}", "uuid": f"{name}-{n}"}) for n in range(8)]
        cluster += [node(name), device_slice(name, devices)]
    assert check(scheduler_of(*cluster), [PodSet(read(pod(**using(templates=["t"]))), 80)]).fits
    assert len(runs) == 3


@pytest.mark.parametrize(
    ("requests", "constraint", "expected"),
    [
        ([exactly(2)], {"matchAttribute": f"{DRIVER}/bus"}, "d1 d2"),
        ([exactly(3)], {"matchAttribute": f"{DRIVER}/bus"}, FULL),
        ([exactly(3)], {"distinctAttribute": f"{DRIVER}/bus"}, "d0 d1 d3"),
        ([exactly(), exactly(2)], {"matchAttribute": f"{DRIVER}/bus", "requests": ["r1"]}, "d0 d1 d2"),
        ([exactly(), exactly(1, f"{OWN}.bus == 0")], None, "d1 d0"),
        ([[exactly(5), exactly(2)]], None, "d0 d1"),
        ([[exactly(4), exactly(1)], exactly()], None, "d0 d1"),
        ([exactly("All", f"{OWN}.bus == 1")], None, "d1 d2"),
        ([[exactly(5), exactly("All", f"{OWN}.bus > 0")]], None, "d1 d2 d3"),
        ([exactly("All", f"{OWN}.bus == 9")], None, FULL),
    ],
)
def test_the_search_backtracks(requests, constraint, expected):
    assert given(on_bus(0, 1, 1, 2), *requests, constraints=[constraint] if constraint else []) == expected


def test_alike_devices_are_not_tried_in_every_order():
    assert given(on_bus(*[0] * 31), exactly(16), exactly(16)) == FULL


def test_a_search_that_cannot_end_soon_gives_up():
    counters = [{"name": "s", "counters": {"n": {"value": "15"}}}]
    draws = [{"counterSet": "s", "counters": {"n": {"value": "1"}}}]
    devices = [device(f"d{index}", consumesCounters=draws) for index in range(40)]
    assert "timed out" in given(devices, exactly(16), slice_fields={"sharedCounters": counters})


def test_admin_access_ignores_use_and_occupies_nothing():
    assert given(1, exactly(adminAccess=True), beside=holder("old", "a", "gpu-0")) == "gpu-0"
    watching = allocated(device_claim("watch"), "a", "gpu-0")
    watching["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True
    assert given(1, beside=[watching]) == "gpu-0"


def test_partitions_share_counters_that_another_slice_declares():
    def part(name, amount):
        return device(name, consumesCounters=[{"counterSet": "card", "counters": {"n": {"value": amount}}}])

    counters = [{"name": "card", "counters": {"n": {"value": "4"}}}]
    declared = device_slice("a", [], name="counters", slices=2, sharedCounters=counters)
    parts = [part("whole", "4"), part("half-0", "2"), part("half-1", "2")]
    assert given(parts, exactly(2), beside=[declared]) == "half-0 half-1"
    assert given(parts, beside=[declared, *holder("old", "a", "half-0")]) == "half-1"
    assert given(parts, beside=[declared, *holder("old", "a", "whole")]) == FULL
    assert given(parts) == FULL


def test_a_taint_must_be_tolerated():
    devices = [device("bad", taints=[taint("broken")]), device("noted", taints=[taint("x", "None")])]
    assert given(devices) == "noted"
    assert given(devices, exactly(tolerations=[{"key": "broken", "operator": "Exists"}])) == "bad"


@pytest.mark.parametrize(
    ("policy", "asked", "pods"),
    [
        ({}, "10Gi", 4),
        ({}, None, 1),
        ({"default": "8Gi"}, None, 5),
        ({"default": "8Gi", "validRange": {"min": "8Gi", "step": "6Gi"}}, "9Gi", 2),
        ({"default": "8Gi", "validRange": {"min": "8Gi", "max": "9Gi"}}, "10Gi", 0),
        ({"default": "8Gi", "validValues": ["8Gi", "20Gi"]}, "9Gi", 2),
    ],
)
def test_shared_capacity(policy, asked, pods):
    shared = device("d", memory={"value": "40Gi", "requestPolicy": policy}, allowMultipleAllocations=True)
    request = exactly(capacity={"requests": {"memory": asked} if asked else {}})
    scheduler = scheduler_of(*ONE_NODE, device_slice("a", [shared]), claim_template("t", request))
    assert check(scheduler, [PodSet(read(pod(**using(templates=["t"]))), 9)]).found == pods


def test_a_device_of_several_nodes_is_given_once():
    pool = device_slice(None, 1, pool="net", allNodes=True)
    scheduler = scheduler_of(*ONE_NODE, node("b"), pool, device_claim("x"), device_claim("y"))
    second = read(pod("second", **using("y")))
    assert scheduler.decide(second).feasible == 2
    first = scheduler.schedule(read(pod("first", **using("x"))))
    assert first.reservation(DeviceReservation).allocations[0].allocation.node_selector is None
    assert scheduler.decide(second).feasible == 0


def test_pods_that_share_a_claim_follow_the_first_up_to_256():
    hosts = [each for name in "ab" for each in (node(name, has={"pods": "300"}), device_slice(name, 1))]
    scheduler = scheduler_of(device_class(), device_claim("c"), *hosts)
    decisions = [scheduler.schedule(read(pod(f"p{index}", **using("c")))) for index in range(257)]
    assert len({each.node for each in decisions[:-1]}) == 1
    assert "resourceclaim in use" in decisions[-1].message


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], 'resourceclaim.resource.k8s.io "c" not found'),
        ([device_claim("c", exactly(of="x"))], "request r0: device class x does not exist"),
        (
            [device_claim("c", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})],
            'resourceclaim "c" is being deleted',
        ),
    ],
)
def test_a_claim_that_no_node_would_help(objects, message):
    assert outcome([*ONE_NODE, *objects], pod(**using("c"))) == message


def test_a_request_in_the_form_of_the_beta_api_says_what_to_write():
    claim = device_claim("c") | {"spec": {"devices": {"requests": [{"name": "r", "deviceClassName": "gpu"}]}}}
    with pytest.raises(FieldError, match=r"requests\[0\]: write either `exactly`"):
        read(claim)


def asking_for(gpus, name="new", resource=GPU, **spec):
    return pod(name, containers=[container(needs={resource: str(gpus)})], **spec)


def test_a_class_serves_an_extended_resource_where_no_node_advertises_it():
    cluster = [device_class(extendedResourceName=GPU), node("plugin", has={GPU: "1"}), node("none")]
    cluster += [device_slice("a", 3), node("a"), *holder("old", "a", "gpu-0")]
    assert outcome(cluster, asking_for(1)) == {"plugin", "a"}
    assert outcome(cluster, asking_for(2, resource="deviceclass.resource.kubernetes.io/gpu")) == {"a"}
    assert outcome(cluster, asking_for(3)) == f"1 cannot allocate all claims, 2 Insufficient {GPU}"
    assert check(scheduler_of(*cluster), [PodSet(read(asking_for(1)), 9)]).found == 3


def test_an_init_container_borrows_the_devices_of_a_later_one():
    scheduler = scheduler_of(node("a"), device_class(extendedResourceName=GPU), device_slice("a", 2))
    new = asking_for(2, initContainers=[container(name="first", needs={GPU: "1"})])
    reservation = scheduler.decide(read(new)).reservation(DeviceReservation)
    assert [each.exactly.count for each in reservation.extended_claim.requests] == [2]
    assert {each.request_name for each in reservation.extended_requests} == {"container-1-request-0"}


def victims(*cluster, needs=1):
    scheduler = scheduler_of(*ONE_NODE, device_slice("a", 3), device_claim("c", exactly(needs)), *cluster)
    before = dict(scheduler.cluster.devices.usage.whole)
    decision = scheduler.decide(read(pod(priority=10, **using("c"))), preempt=True)
    assert scheduler.cluster.devices.usage.whole == before
    return [each.key.partition("/")[2] for each in decision.preemption.victims]


def test_preemption_frees_devices_and_no_more_than_it_needs():
    running = [*holder("low", "a", "gpu-0", priority=1), *holder("lower", "a", "gpu-1"), pod("idle", on="a")]
    running += holder("high", "a", "gpu-2", priority=20)
    assert [victims(*running, needs=needs) for needs in (1, 2, 3)] == [["lower"], ["low", "lower"], []]


def test_a_shared_claim_is_freed_only_with_all_of_its_pods():
    def sharers(priority, **metadata):
        claim = allocated(device_claim("s", metadata=metadata), "a", "gpu-0", "gpu-1", "gpu-2", to="xy")
        return claim, pod("x", on="a", **using("s")), pod("y", on="a", priority=priority, **using("s"))

    assert victims(*sharers(0)) == ["x", "y"]
    assert victims(*sharers(20)) == []
    assert victims(*sharers(0, resourceVersion="1")) == []
    assert victims(*sharers(0, resourceVersion="1", finalizers=[FINALIZER])) == ["x", "y"]


@pytest.mark.parametrize("gang", [False, True])
def test_a_preemptor_waits_for_its_victims_devices_and_nobody_takes_them(gang):
    urgent = member("g", 0, size=1, priority=9, **using("c")) if gang else pod(priority=9, **using("c"))
    cluster = [device_class(), device_claim("c", exactly(2)), device_claim("small"), urgent]
    for name in "ab":
        cluster += [node(name), device_slice(name, 2), *holder(f"on-{name}", name, "gpu-0")]
    loop = loop_of(*cluster)
    report, eviction = run(loop)
    loop.put(read(pod("small", nodeSelector={"kubernetes.io/hostname": eviction.node}, **using("small"))))
    loop.delete(Pod, eviction.key)
    assert {type(each) for each in run(loop, 1)} == {Report}
    loop.delete(ResourceClaim, eviction.key)
    [bind] = [each for each in run(loop, 2) if isinstance(each, Bind | Evict)]
    assert (bind.pods[0].pod.key, bind.pods[0].decision.node) == (report.key, eviction.node)


def test_the_scheduler_waits_in_silence_for_a_claim_to_be_made():
    new = pod(metadata={"uid": "u"}, **using(templates=["t"]))
    loop = loop_of(*ONE_NODE, device_slice("a", 1), claim_template("t"), new)
    assert run(loop) == []
    loop.put(read(new | {"status": {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": "made"}]}}))
    assert run(loop, 1) == []
    loop.put(read(device_claim("made", metadata={"ownerReferences": [{"uid": "other", "controller": True}]})))
    assert "pod is not owner" in run(loop, 2)[0].message
    loop.put(
        read(
            device_claim("made", metadata={"uid": "2", "ownerReferences": [{"uid": "u", "controller": True}]})
        )
    )
    assert isinstance(run(loop, 3)[0], Bind)


def test_a_bound_pods_devices_pass_to_its_claim_and_wake_nobody():
    loop = loop_of(
        *ONE_NODE, device_slice("a", 1), *map(device_claim, "xy"), *(pod(n, **using(n)) for n in "xy")
    )
    bind, _ = run(loop)
    loop.put(read(allocated(device_claim("x"), "a", "gpu-0", to="x")))
    assert loop.still_fits("default/x")
    loop.put(bound(bind.pods[0]))
    assert run(loop, 1) == []
    loop.delete(Pod, "default/x")
    assert [type(each) for each in run(loop, 2)] == [Report]
    loop.put(read(device_claim("x")))
    assert [type(each) for each in run(loop, 3)] == [Bind]


@pytest.mark.parametrize(("reserved_for", "freed"), [([], True), (["new"], True), (["other"], False)])
def test_an_allocation_that_rules_out_every_node_is_taken_back(reserved_for, freed):
    claim = allocated(device_claim("c"), "gone", "gpu-0", to=reserved_for)
    report, *others = run(loop_of(*ONE_NODE, claim, pod(**using("c"))))
    assert others == [Deallocate(read(claim))] * freed
    assert (
        "deallocation of ResourceClaim completed," if freed else "still not schedulable,"
    ) in report.message


def test_a_gang_that_waits_gives_back_what_a_failed_start_allocated():
    claim = allocated(device_claim("x"), "a", "gpu-0")
    members = [member("g", index, size=2, **using(name)) for index, name in enumerate("xy")]
    actions = run(loop_of(*ONE_NODE, device_slice("a", 1), claim, device_claim("y"), *members))
    assert [each for each in actions if not isinstance(each, Report)] == [Deallocate(read(claim))]


def test_a_fault_is_an_error_only_on_a_node_that_the_pod_could_use():
    broken = [node("b"), device_slice("b", [device("d"), device("d")])]
    cluster = [*ONE_NODE, device_slice("a", 1), *broken, device_claim("c")]
    [report] = run(loop_of(*cluster, pod(**using("c"))))
    assert (report.reason, report.message.partition(": ")[2]) == (
        "SchedulerError",
        "pool b is invalid: duplicate device name d",
    )
    assert outcome(cluster, pod(nodeSelector={"kubernetes.io/hostname": "a"}, **using("c"))) == {"a"}


@pytest.mark.parametrize("seed", range(10))
def test_cached_answers_equal_those_of_a_fresh_cluster(seed):
    dice, names = random.Random(seed), "abc"
    fixed = [device_class(), claim_template("t", exactly(2)), *map(node, names)]
    scheduler, objects, new = scheduler_of(*fixed), {}, read(pod(**using(templates=["t"])))
    for _ in range(40):
        name, number = dice.choice(names), dice.randrange(3)
        change = dice.choice(
            [
                device_slice(name, number + 1),
                device_slice(None, number + 1, pool="net", allNodes=True),
                allocated(device_claim(f"c{number}"), name, f"gpu-{number}", pool=dice.choice([name, "net"])),
            ]
        )
        item = read(change)
        if dice.random() < 0.3:
            scheduler.cluster.delete(
                ResourceSlice if isinstance(item, ResourceSlice) else ResourceClaim, item.key
            )
            objects.pop(item.key, None)
        else:
            scheduler.cluster.put(item)
            objects[item.key] = change
        with Transaction(scheduler.cluster) as transaction:
            taken = [
                transaction.schedule(scheduler, replace(new, metadata=replace(new.metadata, name=n)))
                for n in "pqr"
            ]
            assert set(Counter(str(each) for one in taken for each in devices_of(one)).values()) <= {1}
        fresh = scheduler_of(*fixed, *objects.values())
        assert scheduler.decide(new).feasible == fresh.decide(new).feasible
