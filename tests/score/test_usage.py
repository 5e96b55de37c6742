import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.codec import convert
from berth.api.pod import Pod
from berth.sandbox.nodes import GPU, node_manifest
from berth.score.core.usage import ResourceUsageScores, UsageNode, score_of
from tests.schedule.builders import read
from tests.schedule.devices import allocated, device, device_claim, device_slice


def node(name="n", ready="True", cordoned=False, **size):
    manifest = node_manifest(name, **size)
    manifest["spec"]["unschedulable"] = cordoned
    manifest["status"]["conditions"][0]["status"] = ready
    return convert(manifest, UsageNode)


def asking(cpu, gpus=0):
    return [{"resources": {"requests": {"cpu": cpu, GPU: gpus}}}]


def pod(name, on, cpu, gpus=0, phase="Running", meta=(), **spec):
    spec = {"nodeName": on, "containers": asking(cpu, gpus), **spec}
    return convert({"metadata": {"name": name, **dict(meta)}, "spec": spec, "status": {"phase": phase}}, Pod)


def scores(nodes, pods=()):
    usage = ResourceUsageScores()
    for each in pods:
        usage.set_pod(each)
    for each in nodes:
        usage.set_node(each)
    return usage.scores()


def test_the_eight_values():
    nodes = [node("a", cpu=32, memory="256Gi", gpus=4), node("b", cpu=16, memory="256Gi")]
    assert scores(nodes, [pod("p", "a", 8, gpus=2)]) == {
        "cpuClusterAvailable": -20,
        "cpuNodeAvailable": -52,
        "memClusterAvailable": 0,
        "memNodeAvailable": -50,
        "gpuClusterAvailable": -80,
        "gpuNodeAvailable": -80,
        "tpuClusterAvailable": -100,
        "tpuNodeAvailable": -100,
    }
    assert set(scores([]).values()) == {-100}


def test_large_clusters_differ():
    assert [score_of(gpus, 20) for gpus in (16, 20, 200, 2000, 16_000, 10**9)] == [60, 61, 74, 87, 100, 100]


@given(st.integers(0, 10**9), st.integers(0, 10**6))
def test_more_room_never_scores_lower(free, more):
    assert -100 <= score_of(free, 100_000) <= score_of(free + more, 100_000) <= 100


@pytest.mark.parametrize(
    ("state", "cpu", "gpu"),
    [
        ({"cordoned": True}, -100, -100),
        ({"ready": "Unknown"}, -100, -100),
        ({"taints": [{"key": "team", "effect": "NoSchedule"}]}, -100, -100),
        ({"taints": [{"key": "team", "effect": "NoExecute"}]}, -100, -100),
        ({"taints": [{"key": "team", "effect": "PreferNoSchedule"}]}, 0, 0),
        ({"taints": [{"key": GPU, "effect": "NoSchedule"}]}, -100, 0),
    ],
)
def test_only_nodes_that_take_pods_count(state, cpu, gpu):
    found = scores([node(cpu=50, gpus=10, **state)])
    assert (found["cpuClusterAvailable"], found["gpuClusterAvailable"]) == (cpu, gpu)


@pytest.mark.parametrize(
    ("pods", "in_cluster", "on_node"),
    [
        ([pod("waits", "", 20)], 30, 25),
        ([pod("waits", "", 20), pod("too", "", 20)], 10, 10),
        ([pod("never fits", "", 26), pod("no gpu here", "", 1, gpus=1)], 50, 25),
        ([pod("gated", "", 20, schedulingGates=[{"name": "x"}])], 50, 25),
        ([pod("done", "a", 20, phase="Succeeded"), pod("lost", "gone", 20)], 50, 25),
        ([pod("going", "a", 20, meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})], 50, 25),
        ([pod("first", "a", 10), pod("init", "a", 1, initContainers=asking(5))], 35, 25),
        ([pod("overcommits", "a", 99)], 25, 25),
    ],
)
def test_what_pods_take(pods, in_cluster, on_node):
    found = scores([node("a", cpu=25), node("b", cpu=25)], pods)
    assert (found["cpuClusterAvailable"], found["cpuNodeAvailable"]) == (
        2 * in_cluster - 100,
        2 * on_node - 100,
    )


@given(st.lists(st.tuples(st.sampled_from("pqr"), st.sampled_from(["", "a", "b", None]), st.integers(1, 9))))
def test_the_sums_follow_any_history(changes):
    usage, nodes, pods = ResourceUsageScores(), [node("a", cpu=20), node("b", cpu=10)], {}
    for each in [*nodes, node("gone")]:
        usage.set_node(each)
    usage.remove_node("gone")
    for name, on, cpu in changes:
        if on is None:
            pods.pop(name, None)
            usage.remove_pod(name)
        else:
            pods[name] = pod(name, on, cpu)
            usage.set_pod(pods[name])
    assert usage.scores() == scores(nodes, pods.values())


def test_gpus_of_other_vendors_count():
    manifest = node_manifest("a")
    manifest["status"]["allocatable"]["amd.com/gpu"] = "8"
    manifest["spec"]["taints"] = [{"key": "amd.com/gpu", "effect": "NoSchedule"}]
    using = pod("p", "a", 1, containers=[{"resources": {"requests": {"amd.com/gpu": 3}}}])
    assert scores([convert(manifest, UsageNode)], [using])["gpuClusterAvailable"] == score_of(5, 20)


def test_a_published_gpu_is_free_until_a_claim_holds_it_or_a_part_of_it():
    usage, driver = ResourceUsageScores(), {"driver": "gpu.nvidia.com"}
    devices = [*(device(f"gpu-{n}", {"uuid": str(n)}) for n in range(4)), device("mig", {"parentUUID": "3"})]
    for name in "ab":
        usage.set_node(node(name, cordoned=name == "b"))
        usage.claimed.set_slice(read(device_slice(name, devices, **driver)))
    usage.claimed.set_slice(read(device_slice("a", 9, name="old", generation=0, **driver)))
    usage.claimed.set_claim(read(allocated(device_claim("c"), "a", "gpu-0", "mig", **driver)))
    usage.set_pod(pod("served by a class", "a", 1, gpus=1))
    assert usage.scores()["gpuClusterAvailable"] == score_of(2, 20)
    usage.claimed.remove_claim("default/c")
    assert usage.scores()["gpuNodeAvailable"] == score_of(4, 20)
