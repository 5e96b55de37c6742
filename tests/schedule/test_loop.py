import math
import os
import subprocess
import sys

from msgspec.structs import replace

from berth.api.pod import Pod
from berth.schedule.core.loop import Bind, Evict, Report, SchedulingLoop
from berth.schedule.plugins.default import DEFAULT_PROFILE
from tests.schedule.builders import claim, member, node, pod, read, storage_class, volume


def loop_of(*manifests, **options):
    loop = SchedulingLoop({"default-scheduler": DEFAULT_PROFILE}, **options)
    for manifest in manifests:
        loop.put(read(manifest))
    return loop


def run(loop, now=0):
    return [action for actions in iter(lambda: loop.step(now), None) for action in actions]


def names(bind):
    return sorted(each.pod.name for each in bind.pods)


def bound(assumed):
    return replace(assumed.pod, spec=replace(assumed.pod.spec, node_name=assumed.decision.node))


def edited(assumed):
    return replace(assumed.pod, metadata=replace(assumed.pod.metadata, resource_version="2"))


def test_a_pod_waits_for_the_node_of_an_assumed_pod_until_that_is_gone():
    loop = loop_of(node("a", "1"), pod("first", "1"), pod("second", "1"), pod("other", schedulerName="x"))
    bind, report = run(loop)
    assert (names(bind), report.key, report.reason) == (["first"], "default/second", "Unschedulable")
    assert not loop.put(bind.pods[0].pod)  # A repeat of the version that was decided frees nothing.
    assert not loop.put(bound(bind.pods[0]))
    assert (loop.due(), run(loop, 1e9), loop.assumed) == (math.inf, [], {})
    assert loop.delete(Pod, "default/first")
    assert loop.due() <= 1e9
    assert [names(each) for each in run(loop, 1e9)] == [["second"]]


def test_a_failed_bind_frees_node_and_volume_and_backs_off():
    storage = storage_class(), volume("v"), claim("x"), claim("y")
    loop = loop_of(
        node("a", "1"), *storage, pod("first", "1", claims=["x"]), pod("second", "1", claims=["y"])
    )
    bind, _ = run(loop)
    assert loop.bind_failed(bind.pods, "refused", 5) == [Report("default/first", "SchedulerError", "refused")]
    assert loop.bind_failed(bind.pods, "late news", 5) == []
    assert ([names(each) for each in run(loop, 5)], loop.due()) == ([["second"]], 6)


def test_an_assumed_pod_that_is_edited_is_decided_again():
    loop = loop_of(node("a", "1"), pod("p", "1"))
    [bind] = run(loop)
    loop.put(edited(bind.pods[0]))
    [again] = run(loop)
    assert again.pods[0].pod.metadata.resource_version == "2"
    assert loop.bind_failed(bind.pods, "conflict", 0) == []


def test_further_members_wait_until_one_of_the_gang_is_bound():
    loop = loop_of(node("a"), member("g", 0, size=2), member("g", 1, size=2))
    [bind] = run(loop)
    loop.put(read(member("g", 2, size=2)))
    assert (names(bind), run(loop)) == (["g-0", "g-1"], [])
    assert loop.put(bound(bind.pods[0]))
    assert [names(each) for each in run(loop)] == [["g-2"]]


def test_a_gang_whose_bind_is_cancelled_keeps_its_nodes():
    loop = loop_of(node("a", "2"), member("g", 0, size=2), member("g", 1, size=2))
    [bind] = run(loop)
    loop.put(edited(bind.pods[0]))
    loop.bind_cancelled(bind.pods)
    nominated = {key: each.node for key, each in loop.cluster.nominated_pods.items()}
    assert (nominated, loop.cluster.placed_pods) == ({"default/g-0": "a", "default/g-1": "a"}, {})
    assert [names(each) for each in run(loop)] == [["g-0", "g-1"]]


def test_gangs_wait_for_the_list_of_jobs():
    loop = loop_of(node("a"), member("g", 0, size=1), knows_jobs=False)
    assert (run(loop), loop.needs_jobs) == ([], True)
    loop.jobs_listed()
    assert [names(each) for each in run(loop)] == [["g-0"]]


def test_a_preemptor_is_nominated_and_tries_again_after_a_failed_eviction():
    high = pod("high", "1", priority=9)
    loop = loop_of(node("a", "1"), pod("low", "1", on="a", metadata={"uid": "u"}), high)
    assert [loop.may_take_long(read(each)) for each in (high, pod(priority=9), pod(cpu="1"))] == [
        True,
        False,
        False,
    ]
    report, eviction = run(loop)
    assert (report.nominated_node, eviction) == ("a", Evict("default/low", "u", "a", read(high)))
    [failure] = loop.eviction_failed(eviction, "denied", 0)
    assert (failure.reason, run(loop, 1)[1]) == ("SchedulerError", eviction)
    loop.delete(Pod, "default/low")
    assert [names(each) for each in run(loop, 2)] == [["high"]]


def test_only_the_first_match_against_many_volumes_may_take_long():
    loop = loop_of(
        node("a"), storage_class(), *map(claim, "xy"), *(volume(f"v{index}") for index in range(1001))
    )
    first, second = (read(pod(name, claims=[name])) for name in "xy")
    assert loop.may_take_long(first)
    loop.put(first)
    run(loop)
    assert not loop.may_take_long(second)


def history(seed):
    nodes = [node(f"n{index}") for index in range(6)]
    loop = loop_of(*nodes, *(member(f"low{index % 5}", index, size=4) for index in range(20)), seed=seed)
    for now in range(12):
        for index in range(3):
            loop.put(read(member(f"high{now}", index, "2", size=3, priority=now)))
        for action in run(loop, now):
            if isinstance(action, Bind):
                yield [(each.pod.key, each.decision.node) for each in action.pods]
                for each in action.pods:
                    loop.put(bound(each))
            else:
                yield action[:3]
                if isinstance(action, Evict):
                    loop.delete(Pod, action.key)


def test_the_seed_alone_decides():
    code = f"from {__name__} import history; print(list(history(1)))"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    other = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )
    assert other.stdout.strip() == str(list(history(1))) != str(list(history(2)))
