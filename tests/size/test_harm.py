"""Rounds in a row, each with only the stored status of the last, as after a restart."""

import pytest
from msgspec.structs import replace

from berth.api.batch import JobView
from berth.api.codec import convert, decode, encode
from berth.api.machines import OPENSHIFT
from berth.api.sizing import PolicyStatus
from berth.sandbox.nodes import node_manifest
from berth.schedule.core.gangs import FailedPod, SucceededPod
from berth.size.core import marks
from berth.size.core.taints import SCALE_IN
from tests.size.builders import NOW, World, ago, condition, policy, predicting
from tests.size.test_decide import MARKS, gang

TIMEOUT = 1800
OURS = {"key": SCALE_IN.key, "effect": SCALE_IN.effect}
NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}


class Run:
    """A provider that does at once what the sizer asks, and gives nodes only when told."""

    def __init__(self, world, **spec):
        self.world, self.spec, self.status, self.second, self.bought = world, spec, None, 0, 0
        for group in world.groups.values():
            group["metadata"]["generation"] = 1

    def round(self, after=10, forecasts=None):
        self.second += after
        asked = policy(*self.world.groups, status=self.status, **self.spec)
        decision = self.world.decision(asked, forecasts, now=NOW + self.second)
        self.status = decode(encode(decision.status), PolicyStatus)
        for resize in decision.resizes:
            name = resize.group.spec.name
            for victim in resize.victims:
                self.world.machines.pop(victim.name, None)
                self.world.nodes.pop(victim.name, None)
            for _ in range(resize.replicas - resize.group.replicas):
                self.add_machine(name)
            self.scale(name, resize.replicas, resize.group.replicas)
        return [each.desired for each in self.status.groups]

    def scale(self, name, replicas, was=None):
        self.world.groups[name]["spec"]["replicas"] = replicas
        self.world.groups[name]["metadata"]["generation"] += replicas != was

    def add_machine(self, group):
        self.bought += 1
        self.world.machine(group, f"new-{self.bought}", ready=False, age=-self.second)

    def boot(self, spec=None, status=None, **shape):
        for name, machine in self.world.machines.items():
            if not machine["status"]:
                machine["status"] = {"nodeRef": {"name": name}}
                node = self.world.nodes[name] = node_manifest(name, **{"cpu": 4, "memory": "16Gi"} | shape)
                node["spec"] |= spec or {}
                node["status"] |= status or {}

    def says(self, kind):
        return next(f"{each.reason}: {each.message}" for each in self.status.conditions if each.type == kind)


def tainted(key):
    return {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}


@pytest.mark.parametrize(
    ("node", "named"),
    [
        (None, "has no node"),
        ({"status": NOT_READY}, "is not Ready"),
        ({"spec": {"unschedulable": True}}, "is cordoned"),
        (tainted("ebs.csi.aws.com/agent-not-ready"), "ebs.csi.aws.com/agent-not-ready"),
        (tainted("node.kubernetes.io/network-unavailable"), "network-unavailable"),
        (tainted("example.com/nobody-listed-this"), "example.com/nobody-listed-this"),
        ({"gpus": 0}, "reports no GPUs"),
    ],
)
def test_a_node_that_never_starts_is_awaited_given_back_and_tried_ever_more_rarely(node, named):
    run = Run(World().group("g", ready=1, gpus=8).pod("g-0", gpus=8).pod(gpus=8), holdSeconds=86_400)
    for pause in 1, 2, 4, 8, 8:
        assert run.round() == [2]
        if node:
            run.boot(**{"gpus": 8} | node)
        assert (run.round(), run.round(TIMEOUT - 20), run.round(20)) == ([2], [2], [1])
        assert named in run.says("Ready")
        assert run.round(pause * TIMEOUT - 5) == [1]
        assert condition(run.status, "Sufficient") == ("False", "MachinesFailed")
    assert run.bought == 5


def test_a_node_that_starts_ends_the_doubling_and_an_edit_ends_the_back_off():
    run = Run(World().group("w").pod())
    assert (run.round(), run.round(TIMEOUT), run.round()) == ([1], [0], [0])
    run.status = replace(run.status, observed_generation=-1)
    assert (run.round(), run.round(TIMEOUT), run.round(TIMEOUT + 5)) == ([1], [0], [1])
    run.boot()
    assert (run.round(), run.status.groups[0].backoff, run.status.groups[0].starting) == ([1], None, ())


def test_a_machine_that_starts_does_not_end_the_back_off_for_one_that_failed():
    run = Run(World().group("w").pod(cpu="3", count=2))
    assert run.round() == [2]
    stuck = run.world.machines.pop("new-2")
    run.boot()
    run.world.machines["new-2"], run.world.pods[0]["spec"]["nodeName"] = stuck, "new-1"
    assert (run.round(), run.round(TIMEOUT), run.round(), run.round()) == ([2], [1], [1], [1])


def test_a_clock_that_is_set_back_does_not_prolong_a_back_off():
    run = Run(World().group("w").pod())
    assert (run.round(), run.round(TIMEOUT), run.round(-(10**7))) == ([1], [0], [1])


@pytest.mark.parametrize("gap", [False, True])
def test_replacing_a_machine_does_not_begin_its_time_again(gap):
    run = Run(World().group("cheap").group("dear", cpu=8).pod())
    assert run.round() == [1, 0]
    for _ in range(3):
        assert run.round(500) == [1, 0]
        run.world.machines.clear()
        if gap:
            assert run.round() == [1, 0]
        run.add_machine("cheap")
        run.world.groups["cheap"]["spec"]["replicas"] = 1
    assert run.round(300) == [0, 1]


def test_machines_that_start_one_after_another_never_time_out():
    run = Run(World().group("w"))
    for count in range(1, 6):
        run.world.pod(cpu="4")
        assert run.round(0) == run.round(TIMEOUT - 100) == [count]
        run.boot()
        run.world.pods[-1]["spec"]["nodeName"] = f"new-{count}"
    assert (run.status.groups[0].failed, run.status.groups[0].backoff) == (0, None)


def test_a_node_that_has_served_stays_and_one_that_never_did_goes():
    def unready(seconds):
        world = World().group("w", ready=1, age=86_400)
        said = {"type": "Ready", "status": "False", "lastTransitionTime": ago(seconds)}
        world.nodes["w-0"]["status"]["conditions"] = [said]
        return world.status().desired, world.status().backoff

    assert (unready(3600), unready(86_300)) == ((1, None), (0, None))


@pytest.mark.parametrize("key", ["node.kubernetes.io/lifecycle", "example.com/spot"])
@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("by_name", [False, True])
def test_a_lasting_taint_that_the_pod_tolerates_is_no_fault(key, declared, by_name):
    world = World().group("w", taints=f"{key}:NoSchedule" if declared else "")
    run = Run(world.pod(cpu="3", tolerations=[{"key": key if by_name else "", "operator": "Exists"}]))
    assert run.round() == [1]
    run.boot(**tainted(key))
    assert run.round() == [1]
    world.pods[0]["spec"]["nodeName"] = "new-1"
    assert run.round() == run.round(TIMEOUT) == run.round(TIMEOUT) == [1]
    assert (run.status.groups[0].ready, condition(run.status, "Ready")) == (1, ("True", "Acting"))


def test_a_pod_on_a_node_that_still_starts_takes_room_there():
    run = Run(World().group("w").pod(cpu="3", tolerations=[{"operator": "Exists"}]))
    run.round()
    run.boot(**tainted("example.com/setup"))
    run.world.pods[0]["spec"]["nodeName"] = "new-1"
    run.world.pod(cpu="3")
    assert run.round() == run.round() == [2]


def test_a_listed_taint_is_left_out_of_the_template():
    world = World().group("w", taints="example.com/setup:NoSchedule").pod()
    assert (world.sizes(), world.sizes(policy("w", startupTaints=["example.com/"]))) == ([0], [1])


def wanting_ssd():
    run = Run(World().group("w", labels="disk=ssd").pod(nodeSelector={"disk": "ssd"}))
    assert run.round() == [1]
    run.boot()
    return run


def test_a_missing_label_is_named_and_stops_growth_only_for_pods_that_need_it():
    run = wanting_ssd()
    assert run.round() == run.round() == run.round(TIMEOUT - 100) == [0]
    assert "NodesDiffer: the new node new-1 lacks the label disk=ssd" in run.says("Sufficient")
    assert "disk" not in run.status.groups[0].template.labels
    run.world.pod()
    assert run.round() == [1]
    run.world.pods.pop()
    assert (run.round(), run.round(200), run.bought) == ([0], [1], 3)


def test_a_label_that_comes_late_ends_the_back_off():
    run = wanting_ssd()
    run.spec["holdSeconds"] = 600
    assert (run.round(), condition(run.status, "Ready")) == ([1], ("False", "NodesDiffer"))
    run.world.nodes["new-1"]["metadata"]["labels"]["disk"] = "ssd"
    run.world.pods[0]["spec"]["nodeName"] = "new-1"
    assert (run.round(), condition(run.status, "Ready")) == ([1], ("True", "Acting"))


def test_nodes_far_smaller_than_declared_are_not_bought_again():
    run = Run(World().group("w", cpu=64).pod(cpu="32"))
    assert run.round() == [1]
    run.boot()
    assert run.round() == run.round() == [0]
    assert "has less cpu" in run.says("Ready")


def said(world, reason):
    for pod in world.pods:
        scheduled = {"type": "PodScheduled", "status": "False", "reason": reason}
        pod["status"] = {"conditions": [scheduled]}
    return world


def test_a_pod_that_another_scheduler_holds_back_is_no_demand():
    world = World().group("w").pod(schedulerName="volcano")
    assert world.sizes() == said(world, "SchedulerError").sizes() == [0]
    assert said(world, "Unschedulable").sizes() == [1]


def test_nor_is_a_pod_of_a_group_that_berths_scheduler_is_about_to_refuse():
    grouped = {"annotations": {"gang.scheduling.koordinator.sh/name": "run"}}
    world = World().group("w").pod(schedulerName="berth", metadata=grouped)
    assert world.sizes() == [0]
    assert said(world, "Unschedulable").sizes() == [1]


def test_nodes_that_their_pods_never_come_to_are_given_back():
    world = World().group("a").group("b", cpu=5).pod(cpu="3", count=2, schedulerName="volcano")
    run = Run(said(world, "Unschedulable"))
    for pause in 1, 2:
        assert run.round() == [2, 0]
        run.boot()
        assert (run.round(), run.round(59), run.round(1), run.round()) == ([2, 0], [2, 0], [2, 0], [0, 0])
        assert "scheduler volcano did not bind it" in run.says("Sufficient")
        assert run.round(pause * TIMEOUT - 15) == [0, 0]
    world.pod(cpu="3")
    assert run.round(0) == [1, 0]


def test_a_gang_that_awaits_a_slow_node_is_not_given_up():
    run = Run(World().group("w", ready=1).pod(cpu="3", count=2, metadata=gang(2)))
    assert run.round() == run.round(900) == run.round(800) == [2]
    assert run.status.unscheduled == ()


@pytest.mark.parametrize(
    ("ended", "status", "size"),
    [
        (None, {}, 0),
        (SucceededPod, {}, 1),
        (FailedPod, {"failedIndexes": "0,1"}, 1),
        (None, {"succeeded": 2, "failed": 1}, 1),
    ],
)
def test_the_last_retry_of_a_gang_gets_a_node(ended, status, size):
    world = World().group("w").pod(owner="batch/v1 Job", metadata=gang(3))
    metadata, spec = world.pods[0]["metadata"], {"parallelism": 3, "completions": 3}
    job = {"metadata": {"name": "app", "namespace": "default"}, "spec": spec, "status": status}
    world.others.append(convert(job, JobView))
    if ended:
        world.others.append(convert({"metadata": metadata | {"name": "earlier"}}, ended))
    assert world.sizes() == [size]


def managing(manager, field):
    return {"managedFields": [{"manager": manager, "fieldsV1": {"f:spec": {field: {}}}}]}


@pytest.mark.parametrize(
    ("metadata", "size"),
    [
        ({"labels": {"hive.openshift.io/managed": "true"}}, 0),
        (managing("capi-topology", "f:replicas"), 0),
        (managing("capi-topology", "f:template"), 1),
        (managing("kubectl", "f:replicas"), 1),
    ],
)
def test_a_group_whose_replicas_have_an_owner_is_left_alone(metadata, size):
    world = World().group("w").pod()
    world.groups["w"]["metadata"] |= metadata
    assert world.sizes() == [size]


@pytest.mark.parametrize(("labels", "writes"), [({}, 2), ({"topology.cluster.x-k8s.io/owned": ""}, 1)])
def test_so_is_one_whose_replicas_are_set_back(labels, writes):
    run = Run(World().group("w").pod())
    run.world.groups["w"]["metadata"]["labels"] = labels
    for _ in range(9):
        if run.round(1800) == [1]:
            run.world.machines.clear()
            run.scale("w", 0)
    assert (run.bought, condition(run.status, "Ready")) == (writes, ("False", "AnotherController"))


def test_a_write_that_failed_was_not_set_back():
    run = Run(World().group("w").pod())
    for _ in range(4):
        assert run.round() == [1]
        run.world.machines.clear()
        run.world.groups["w"]["spec"]["replicas"], run.world.groups["w"]["metadata"]["generation"] = 0, 1


def taint_changes(world, *arguments):
    seen = world.snapshot(), [world.decision(*arguments)], NOW
    return marks.missing_taints(*seen), marks.stale_taints(*seen)


def test_a_taint_lasts_as_long_as_its_scale_in():
    world = World().group("w", ready=2).pod("w-0", "3")
    assert taint_changes(world) == ({"w-1"}, set())
    assert taint_changes(world, policy("w", mode="Recommend")) == (set(), set())
    world.nodes["w-1"]["spec"]["taints"] = [OURS]
    assert taint_changes(world) == (set(), set())
    assert taint_changes(world, None, predicting(cpu=8000)) == (set(), {"w-1"})
    assert marks.stale_taints(world.snapshot(), [], NOW) == {"w-1"}
    assert (world.pod(cpu="3").sizes(), taint_changes(world)) == ([2], (set(), {"w-1"}))
    world.machines["w-1"]["metadata"]["annotations"] = MARKS
    assert taint_changes(world) == (set(), set())


def test_a_tainted_victim_stays_the_victim_and_lends_no_taint_to_the_template():
    world = World().group("w", ready=1)
    world.nodes["w-0"]["spec"]["taints"] = [OURS]
    assert (world.status().victims, world.status().template.taints) == (("w-0",), ())


@pytest.mark.parametrize(("owner", "size"), [("ReplicaSet", 1), ("batch/v1 Job", 2)])
def test_a_scale_in_is_cancelled_for_a_pod_that_reaches_the_victim_before_the_provider(owner, size):
    world = World().group("w", ready=2).pod("w-0").pod("w-1", owner=owner)
    world.machines["w-1"]["metadata"]["annotations"] = MARKS
    world.groups["w"]["spec"]["replicas"] = 1
    assert world.sizes() == [size]
    world.machines["w-1"]["metadata"]["annotations"] = {OPENSHIFT.delete_mark: "by hand"}
    assert world.sizes() == [1]


def test_without_machines_every_node_is_tainted_until_the_provider_has_chosen():
    world = World().group("w", ready=2, gpus=1)
    world.machines.clear()
    need = predicting(gpu=1)
    assert taint_changes(world, None, need) == ({"w-0", "w-1"}, set())
    asked = policy("w", status=world.decision(None, need).status)
    world.groups["w"]["spec"]["replicas"] = 1
    for node in world.nodes.values():
        node["spec"]["taints"] = [OURS]
    assert taint_changes(world, asked, need) == (set(), set())
    world.nodes["w-1"]["spec"]["unschedulable"] = True
    assert "w-0" in taint_changes(world, asked, need)[1]


@pytest.mark.parametrize(
    ("owner", "other_node", "size"),
    [
        ("batch/v1 Job", {}, 2),
        ("ReplicaSet", {}, 1),
        ("batch/v1 Job", {"spec": {"unschedulable": True}}, 1),
        ("batch/v1 Job", {"status": NOT_READY}, 1),
    ],
)
def test_without_machines_work_that_comes_before_the_providers_choice_cancels_it(owner, other_node, size):
    world = World().group("w", ready=2, gpus=1)
    world.machines.clear()
    need = predicting(gpu=1)
    asked = policy("w", status=world.decision(None, need).status)
    world.groups["w"]["spec"]["replicas"] = 1
    for part, fields in other_node.items():
        world.nodes["w-1"][part] |= fields
    [resize] = world.pod("w-0", owner=owner).decision(asked, need, now=NOW + 300).resizes
    assert resize.replicas == size


def test_spare_nodes_after_a_scale_out_are_no_scale_in():
    world = World().group("w", ready=1, gpus=1)
    world.machines.clear()
    need = predicting(gpu=2)
    asked = policy("w", status=world.decision(None, need).status)
    world.group("w", ready=3, gpus=1).pod("w-0", owner="batch/v1 Job").machines.clear()
    world.groups["w"]["spec"]["replicas"] = 2
    assert (world.sizes(asked, need), taint_changes(world, asked, need)) == ([2], (set(), set()))
