import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.api.gpu import GPU
from berth.api.machines import OPENSHIFT, OWN_MARK
from berth.sandbox.nodes import node_manifest
from berth.size.core.decide import PolicyInput, decide
from berth.size.core.eviction import SAFE_TO_EVICT, SCALE_DOWN_DISABLED
from berth.size.core.groups import Cause
from berth.size.core.marks import stale_marks
from berth.size.core.plan import Forecasts
from berth.size.core.templates import CAPACITY
from tests.size.builders import NOW, World, ago, condition, policy, predicting

PUBLISHED = predicting(cpu=39702, memory=158808)
BLIND = Forecasts(unknown=Cause("PredictorFailed", "it is down"))
MARKS = {OPENSHIFT.delete_mark: "true", OWN_MARK: "policy"}


def twelve_workers(machines=13):
    world = World().group("w", ready=12, booting=1, memory=f"{193115464 // 12}Ki")
    world.groups["w"]["metadata"]["annotations"] = {}
    world.machines = dict(list(world.machines.items())[:machines])
    for name, role in ("m1", "master"), ("m2", "control-plane"):
        world.nodes[name] = node_manifest(name, labels={f"node-role.kubernetes.io/{role}": ""})
    return world


def gang(size):
    return {"labels": {GANG_LABEL: "g"}, "annotations": {GANG_SIZE_ANNOTATION: str(size)}}


@pytest.mark.parametrize(("machines", "victims"), [(13, 2), (12, 1), (2, 1), (0, 0)])
def test_twelve_workers_and_thirteen_replicas_become_eleven(machines, victims):
    world = twelve_workers(machines)
    for node in world.nodes.values():
        node["status"] = {"capacity": node["status"]["capacity"]}
    status = world.status(None, PUBLISHED)
    assert (status.ready, status.booting, status.desired, status.decided_by) == (12, 1, 11, "Forecast")
    assert len(status.victims) == victims


def test_nodes_without_machines_go_one_at_a_time_and_only_if_any_of_them_could():
    world = twelve_workers(0).pod("w-3")
    assert world.sizes(None, PUBLISHED) == [12]
    world.groups["w"]["spec"]["replicas"] = 12
    assert world.sizes(None, PUBLISHED) == [11]
    world.groups["w"]["spec"]["replicas"] = 11
    assert world.status().decided_by == "Settling"
    assert twelve_workers(0).pod("w-3", owner="").sizes(None, PUBLISHED) == [13]


def test_a_node_is_found_by_its_provider_id_its_annotation_or_a_selector():
    world = World().group("a", ready=3).group("b", ready=1)
    world.machines["a-0"] |= {"status": {}, "spec": {"providerID": "x://0"}}
    world.nodes["a-0"]["spec"] = {"providerID": "x://0"}
    world.machines["a-1"]["status"] = {}
    world.nodes["a-1"]["metadata"]["annotations"] = {"machine.openshift.io/machine": "default/a-1"}
    del world.machines["a-2"], world.machines["b-0"]
    assert world.status(policy("a")).ready == 2
    assert world.status(policy({"name": "a", "nodeSelector": {"pool": "a"}})).ready == 3


def test_booting_counts_as_coming_and_a_cordoned_or_unready_node_as_nothing():
    world = World().group("w", ready=4, booting=1)
    world.nodes["w-0"]["spec"] = {"unschedulable": True}
    world.nodes["w-1"]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    status = world.decision(None, predicting(cpu=12_001)).status
    assert (status.resources[0].ready, status.resources[0].booting) == (8000, 4000)
    assert (status.groups[0].unusable, status.desired) == (2, 6)


@pytest.mark.parametrize(("lie", "size"), [(0, 3), (-1, 3), (math.nan, 3), (math.inf, 3), (1e308, 20)])
def test_a_lying_forecast_is_bounded_by_the_demand_and_the_maximum(lie, size):
    world = World().group("w", ready=6).pod("w-0", "3").pod("w-1", "3").pod("w-2", "3")
    assert world.sizes(policy("w", headroom=0.05), predicting(cpu=lie, memory=lie)) == [size]


def test_without_a_forecast_it_grows_and_never_shrinks():
    assert World().group("w", ready=6).status(None, BLIND).decided_by == "Unknown"
    assert World().group("w", ready=6).sizes(policy({"name": "w", "maxReplicas": 2}), BLIND) == [6]
    assert World().group("w", ready=1).pod(cpu="3", count=3).sizes(None, BLIND) == [3]


def test_what_is_observed_is_the_work_that_runs_and_waits_in_every_resource():
    world = World().group("w", ready=1).pod("w-0", "2").pod("w-0", owner="DaemonSet").pod(cpu="500m")
    assert world.decision().observed == {"cpu": 2500, "memory": 0, "gpu": 0}


def test_usage_is_a_floor_but_an_idle_system_is_not():
    world = World().group("w", ready=4)
    world.usage = {name: {"cpu": "2500m"} for name in world.nodes}
    assert world.sizes() == [3]
    world.usage = {name: {"cpu": "100m", "memory": "1Gi"} for name in world.nodes}
    assert world.sizes() == [0]


def priced():
    groups = {"cpu": 0.1, "small": 1, "dear": 30, "large": 20}
    return policy(*({"name": name, "price": price} for name, price in groups.items()), headroom=0.05)


def gpu_groups():
    return (
        World()
        .group("cpu")
        .group("small", gpus=1)
        .group("dear", gpus=8, cpu=64)
        .group("large", gpus=8, cpu=32)
    )


@pytest.mark.parametrize(
    ("pod", "sizes"),
    [
        ({"gpus": 8}, [0, 0, 0, 1]),
        ({"gpus": 8, "cpu": "40"}, [0, 0, 1, 0]),
        ({"gpus": 1, "count": 3}, [0, 3, 0, 0]),
        ({"gpus": 4, "count": 3, "metadata": gang(3)}, [0, 0, 0, 2]),
        ({"gpus": 4, "count": 2, "metadata": gang(3)}, [0, 0, 0, 0]),
        ({"gpus": 8, "count": 41, "metadata": gang(41)}, [0, 0, 0, 0]),
        ({"gpus": 16}, [0, 0, 0, 0]),
        ({"gpus": 8, "schedulingGates": [{"name": "wait"}]}, [0, 0, 0, 0]),
        ({"cpu": "3", "count": 2}, [2, 0, 0, 0]),
    ],
)
def test_waiting_pods_get_the_cheapest_group_that_fits_them(pod, sizes):
    assert gpu_groups().pod(**pod).sizes(priced()) == sizes


def test_a_forecast_of_cpu_buys_no_gpus():
    assert gpu_groups().sizes(priced(), predicting(cpu=1e9)) == [20, 0, 0, 0]


def test_labels_taints_and_daemons_decide_what_fits():
    world = (
        World()
        .group("plain")
        .group("tainted", taints="a=b:NoSchedule")
        .group("ssd", labels="disk=ssd", cpu=8)
    )
    assert world.pod(nodeSelector={"disk": "ssd"}).sizes() == [0, 0, 1]
    world.pods = []
    assert world.pod(cpu="3500m").sizes() == [1, 0, 0]
    assert world.daemon_set("1", nodeSelector={"disk": "ssd"}).sizes() == [1, 0, 0]
    assert world.daemon_set("1").sizes() == [0, 0, 1]


def test_a_pod_gets_one_node_however_far_that_has_booted():
    world = World().group("g", gpus=8).pod(gpus=8)
    world.groups["g"]["spec"]["replicas"] = 1
    assert world.sizes() == [1]
    assert World().group("g", booting=1, gpus=8).pod(gpus=8).sizes() == [1]
    world = World().group("g", ready=1, age=60, gpus=8).pod(gpus=8)
    del world.nodes["g-0"]["status"]["allocatable"][GPU]
    assert (world.status().booting, world.sizes()) == (1, [1])


def test_two_policies_add_one_node_for_one_pod_and_keep_one_for_moving_pods():
    def sizes(world):
        questions = [PolicyInput(policy(name, name=name)) for name in "ab"]
        return [each.status.desired for each in decide(world.snapshot(), questions, NOW, 0)]

    assert sizes(World().group("a").group("b").pod()) == [1, 0]
    assert sum(sizes(World().group("a", ready=1).group("b", ready=1).pod("a-0", "0").pod("b-0", "0"))) == 1


def test_a_group_at_zero_is_known_by_its_last_node():
    world = World().group("w", ready=1)
    world.nodes["w-0"]["status"]["allocatable"]["cpu"] = "3500m"
    remembering = policy("w", status=world.decision().status)
    assert World().group("w").pod(cpu="3800m").sizes() == [1]
    assert World().group("w").pod(cpu="3800m").sizes(remembering) == [0]
    assert World().group("w", cpu=16).pod(cpu="3800m").sizes(remembering) == [1]
    bare = World().group("w").pod(nodeSelector={"pool": "w"})
    bare.groups["w"]["metadata"]["annotations"] = {f"{CAPACITY}cpu": "four", f"{CAPACITY}memory": "1Gi"}
    assert bare.sizes(remembering) == [1]
    assert condition(bare.decision().status, "Ready") == ("False", "UnknownShape")


def test_the_status_tells_what_a_new_node_would_be_like():
    world = World().group("g", gpus=8, labels="disk=ssd", taints="a=b:NoSchedule")
    template = world.status().template
    assert (template.allocatable[GPU], template.labels["disk"], template.taints[0].key) == (8000, "ssd", "a")
    world.groups["g"]["metadata"]["annotations"] = {}
    assert world.status().template is None


def test_a_group_whose_machines_never_boot_gives_way_to_another():
    world = World().group("cheap").group("dear", cpu=8).pod()
    world.machine("cheap", "stuck", ready=False, age=1799)
    assert world.sizes() == [1, 0]
    assert world.sizes(now=NOW + 2) == [0, 1]
    assert world.status(now=NOW + 2).victims == ("stuck",)
    world.machines["stuck"]["status"] = {"phase": "Failed"}
    status = world.decision(policy("cheap")).status
    assert (status.desired, condition(status, "Sufficient")) == (0, ("False", "MachinesFailed"))
    assert World().group("cheap").pod().sizes(policy("cheap", status=status)) == [0]


@pytest.mark.parametrize(
    ("pod", "size"),
    [
        ({}, 1),
        ({"metadata": {"annotations": {SAFE_TO_EVICT: "false"}}}, 2),
        ({"owner": ""}, 2),
        ({"owner": "Job"}, 2),
        ({"owner": "StatefulSet"}, 1),
        ({"owner": "v1 ReplicationController"}, 1),
        ({"owner": "kubeflow.org/v1 PyTorchJob"}, 2),
        ({"owner": "apps.kruise.io/v1 StatefulSet"}, 2),
        ({"owner": "ray.io/v1 RayCluster", "metadata": {"annotations": {SAFE_TO_EVICT: "true"}}}, 1),
        ({"owner": "StatefulSet", "metadata": {"labels": {"leaderworkerset.sigs.k8s.io/name": "a"}}}, 2),
        ({"owner": "Job", "metadata": {"annotations": {SAFE_TO_EVICT: "true"}}}, 1),
        ({"metadata": {"namespace": "kube-system"}}, 2),
        ({"volumes": [{"name": "cache", "emptyDir": {}}]}, 2),
        ({"volumes": [{"name": "cache", "emptyDir": {"medium": "Memory"}}]}, 1),
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]}, 2),
        ({"owner": "DaemonSet"}, 0),
    ],
)
def test_which_pods_keep_their_node(pod, size):
    assert World().group("w", ready=3).pod("w-0", **pod).pod("w-1", **pod).sizes() == [size]


def test_victims_are_the_emptiest_nodes_whose_pods_fit_elsewhere():
    world = World().group("w", ready=4).pod("w-0", "2500m").pod("w-1", "2500m").pod("w-2", "2500m")
    assert world.pod("w-3", "500m").status().victims == ("w-3",)
    world.nodes["w-3"]["metadata"]["annotations"] = {SCALE_DOWN_DISABLED: "true"}
    assert world.status().victims == ("w-0",)


def test_pods_do_not_move_to_a_node_that_is_still_booting():
    world = World().group("a", ready=1).group("b", booting=1).pod("a-0")
    assert world.sizes(policy("a", {"name": "b", "minReplicas": 1})) == [1, 1]


@pytest.mark.parametrize("selector", [{}, {"matchLabels": {"app": "web"}}])
@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_a_budget_counts_over_all_victims(allowed, selector):
    world = World().group("w", ready=3).budget(allowed, **selector)
    for node in world.nodes:
        world.pod(node, metadata={"labels": {"app": "web"}})
    assert world.sizes() == [3 - allowed]


def test_a_machine_that_another_has_marked_goes_first_or_none_goes():
    world = World().group("w", ready=3).pod("w-1")
    world.machines["w-1"]["metadata"]["annotations"] = {OPENSHIFT.delete_mark: "yes"}
    assert world.status(None, predicting(cpu=8000)).victims == ("w-1",)
    assert world.pod("w-1", owner="").sizes() == [3]


def test_marks_are_taken_back_unless_a_scale_in_needs_them():
    def stale(forecasts):
        decisions = [world.decision(None, forecasts)]
        return [each.name for _, machines in stale_marks(world.snapshot(), decisions) for each in machines]

    world = World().group("w", ready=3)
    world.machines["w-2"]["metadata"]["annotations"] = MARKS
    assert stale(predicting(cpu=12_000)) == stale(BLIND) == ["w-2"]
    assert (stale(predicting(cpu=8000)), world.status(None, predicting(cpu=8000)).victims) == ([], ("w-2",))
    world.groups["w"]["spec"]["replicas"] = 2  # The provider has yet to act.
    status = world.status(None, predicting(cpu=8000))
    assert (stale(BLIND), status.leaving, status.desired) == ([], 1, 2)


def test_pods_on_a_leaving_node_need_room():
    world = World().group("w", ready=2).pod("w-1", "3")
    world.machines["w-1"]["metadata"]["deletionTimestamp"] = ago(1)
    world.groups["w"]["spec"]["replicas"] = 1
    assert world.sizes() == [1]
    assert world.pod("w-0", "3").sizes() == [2]


def test_groups_that_are_not_its_own_are_left_alone():
    def verdict(*policies):
        status = decide(world.snapshot(), [PolicyInput(each) for each in policies], NOW, 0)[0].status
        return status.desired, condition(status, "Ready")[1]

    world = World().group("w", ready=3)
    assert verdict(policy("w"), policy("w", name="second")) == (3, "ClaimedTwice")
    assert verdict(policy("absent")) == (0, "GroupNotFound")
    world.nodes = {}
    assert verdict(policy("w")) == (3, "NodesNotFound")
    world.groups["w"]["metadata"]["annotations"][
        "machine.openshift.io/cluster-api-autoscaler-node-group-max-size"
    ] = "9"
    assert verdict(policy("w")) == (3, "AnotherAutoscaler")


@pytest.mark.parametrize("leap", [-1e8, 0, 1e8])
def test_a_hold_outlasts_a_change_of_the_clock_and_a_restart(leap):
    world = World().group("w", ready=4).pod("w-0")
    first = world.decision(policy("w", holdSeconds=600), predicting(cpu=16_000))
    asked, now = policy("w", holdSeconds=600, status=first.status), NOW + leap
    assert world.status(asked, holds=first.holds, now=now, clock=599).decided_by == "Hold"
    assert world.sizes(asked, holds=first.holds, now=now, clock=600) == [1]
    restarted = world.decision(asked, now=now, clock=9000)
    assert restarted.status.desired == 4
    assert world.sizes(asked, holds=restarted.holds, now=now, clock=9600) == [1]


@pytest.mark.parametrize("group_comes_later", [False, True])
def test_a_new_policy_that_acts_holds_the_replicas_that_it_finds(group_comes_later):
    world, status, holds = World().group("w", ready=4).pod("w-0"), None, None
    if group_comes_later:
        _, _, status, holds, _ = World().decision(policy("w", holdSeconds=600), clock=-9000)
    first = world.decision(policy("w", holdSeconds=600, status=status), holds=holds)
    assert (first.status.desired, first.status.groups[0].decided_by) == (4, "Hold")
    asked = policy("w", holdSeconds=600, status=first.status)
    assert world.sizes(asked, holds=first.holds, clock=599) == [4]
    assert world.sizes(asked, holds=first.holds, clock=600) == [1]
    assert world.sizes(policy("w", holdSeconds=600, mode="Recommend")) == [1]


ROUNDS = st.lists(
    st.tuples(
        st.integers(1, 200),
        st.lists(st.integers(1, 4), max_size=8),
        st.none() | st.floats() | st.floats(0, 40_000),
        st.sampled_from([0, 0, 0, -1e7, 1e7]),
        st.booleans(),
    ),
    max_size=8,
)


@settings(max_examples=60)
@given(ROUNDS, st.integers(0, 3), st.integers(3, 9), st.sampled_from([0, 100, 300]))
def test_bounds_holds_and_the_demand_hold_in_any_run(rounds, least, most, hold):
    """A round is its seconds, the pods' CPUs, a forecast or none, a leap of the clock, a restart."""
    replicas, clock, holds, status, needs = least, 0, {}, None, []
    for seconds, pods, forecast, leap, restart in rounds:
        clock += seconds
        world, free = World().group("w", ready=replicas), [4] * replicas
        for cpus in pods:
            node = next((index for index, room in enumerate(free) if room >= cpus), None)
            if node is not None:
                free[node] -= cpus
            world.pod("" if node is None else f"w-{node}", str(cpus))
        asked = policy(
            {"name": "w", "minReplicas": least, "maxReplicas": most}, holdSeconds=hold, status=status
        )
        forecasts = BLIND if forecast is None else predicting(cpu=forecast)
        decision = world.decision(asked, forecasts, {} if restart else holds, NOW + clock + leap, clock)
        before, holds, status = replicas, decision.holds, decision.status
        replicas = status.desired
        assert max(least, min(math.ceil(sum(pods) / 4), most)) <= replicas <= most
        assert len(status.groups[0].victims) == max(before - replicas, 0)
        if forecast is None:
            assert replicas >= before
        else:
            peak = forecast if 0 <= forecast < math.inf else 0
            needs.append((clock, min(math.ceil(max(peak / 4000, sum(pods) / 4) - 1e-6), most)))
        assert all(replicas >= need for time, need in needs if clock - time < hold)


@pytest.mark.parametrize("change", [{"spec": {"replicas": 0}}, {"metadata": {"deletionTimestamp": ago(1)}}])
def test_no_group_shrinks_onto_nodes_that_are_about_to_go(change):
    pools = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a", "b"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pools]}}
    }
    world = World().group("a", ready=1).group("b", ready=1).group("c", ready=1, cpu=16)
    world.pod("b-0", "3", affinity=affinity)
    for part, fields in change.items():
        world.groups["a"][part] |= fields
    resizes = world.decision(policy("a", "b", {"name": "c", "minReplicas": 1})).resizes
    assert resizes[1].replicas == 1

    def second_policy(mode):
        first = policy("a", name="first", mode=mode)
        second = policy("b", {"name": "c", "minReplicas": 1}, name="second")
        return decide(world.snapshot(), [PolicyInput(first), PolicyInput(second)], NOW, 0)[1].status.groups[0]

    assert (second_policy("Act").desired, second_policy("Act").decided_by) == (1, "Settling")
    assert "default/a" in second_policy("Act").message
    assert second_policy("Recommend").decided_by != "Settling"


def test_a_terminating_node_does_not_let_the_provider_choose_a_victim():
    world = World().group("a", ready=3).pod("a-0", "3", owner="").pod("a-1", "3", owner="")
    world.nodes["a-2"]["metadata"]["deletionTimestamp"] = ago(60)
    [resize] = world.decision().resizes
    assert (resize.replicas, resize.victims) == (3, [])
