"""Shares of a GPU, and the gpu-packing profile."""

import json
import random
import subprocess
import sys

import pytest

from benchmarks.scheduler import packing
from benchmarks.scheduler.packing import Placed, Size
from berth.api.gpu import DEVICE_ANNOTATION, GPU, GPU_SHARE
from berth.api.pod import Pod
from berth.schedule.config.api import API_VERSION, KIND
from berth.schedule.config.settings import load_settings
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.decision import Ranked
from berth.schedule.core.schedule_one import schedule_one
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins import gpu_fragmentation
from berth.schedule.plugins.catalogue import PROFILES
from berth.schedule.plugins.gpu_shares import device_of
from tests.schedule.builders import (
    PREFERRED,
    container,
    member,
    named,
    node,
    outcome,
    pod,
    read,
    scheduler_of,
)


def host(name, gpus, cpu="16"):
    return node(name, cpu, "64Gi", has={GPU: str(gpus)})


def asking(share=0, whole=0, cpu="1"):
    needs = {name: str(amount) for name, amount in ((GPU_SHARE, share), (GPU, whole)) if amount}
    return [container(cpu, needs=needs)]


def task(name="new", share=0, whole=0, *, device=None, cpu="1", **spec):
    metadata = {} if device is None else {"annotations": {DEVICE_ANNOTATION: str(device)}}
    return pod(name, containers=asking(share, whole, cpu), metadata=metadata, **spec)


def packer(*manifests):
    return Scheduler(Cluster(map(read, manifests)), PROFILES["gpu-packing"])


HALVES = task("a", 600, device=0, on="n"), task("b", 600, device=1, on="n")
NO_SHARE, NO_GPU = f"1 Insufficient {GPU_SHARE}", f"1 Insufficient {GPU}"


@pytest.mark.parametrize(
    ("gpus", "placed_pods", "new", "expected"),
    [
        (2, HALVES, task(share=400), {"n"}),
        (2, HALVES, task(share=401), NO_SHARE),
        (2, HALVES, task(whole=1), NO_GPU),
        (3, HALVES, task(whole=1, share=400), {"n"}),
        (3, HALVES, task(whole=1, share=401), NO_SHARE),
        (1, HALVES, task(share=1), NO_SHARE),
        (0, [], task(share=1), NO_SHARE),
        (1, [], task(share=1000), {"n"}),
        (8, [], task(share=1001), f"{GPU_SHARE} is above 1000, which is one device; ask for {GPU}"),
        (1, [task("a", whole=1, on="n")], task(share=1), NO_SHARE),
        (1, [task("a", 1, on="n")], task(share=1), NO_SHARE),
        (1, [task("a", 1, device="first", on="n")], task(share=1), NO_SHARE),
        (1, [task("a", 900, device=0, on="n", status={"phase": "Succeeded"})], task(whole=1), {"n"}),
        (1, [task("a", 100, status={"nominatedNodeName": "n"})], task(whole=1), NO_GPU),
        (1, [task("a", whole=1, status={"nominatedNodeName": "n"})], task(share=1), NO_SHARE),
        (1, [task("a", 100, status={"nominatedNodeName": "n"})], task(share=900), {"n"}),
    ],
)
def test_what_fits(gpus, placed_pods, new, expected):
    assert outcome([host("n", gpus), *placed_pods], new) == expected
    assert outcome([*reversed(placed_pods), host("n", gpus)], new) == expected


def test_a_share_takes_the_fullest_device_that_has_room_and_frees_it_when_it_leaves():
    scheduler = scheduler_of(host("n", 3))
    wishes = 500, 700, 300, 600, 450
    devices = [device_of(scheduler.schedule(read(task(f"p{share}", share, device=9)))) for share in wishes]
    assert devices == [0, 1, 1, 2, 0]
    scheduler.cluster.delete(Pod, "default/p700")
    assert scheduler.decide(read(task(whole=1))).node is None
    scheduler.cluster.delete(Pod, "default/p300")
    assert scheduler.decide(read(task(whole=1))).node == "n"
    assert device_of(scheduler.accept(read(task(share=800)), [Ranked("n", {})])) == 1


def test_a_whole_gpu_that_was_decided_before_any_share_is_looked_at_again():
    scheduler = scheduler_of(host("n", 1))
    assert scheduler.decide(read(task(whole=1))).node == "n"
    scheduler.cluster.put(read(task("a", 1, device=0, on="n")))
    assert scheduler.decide(read(task(whole=1))).node is None


def test_shares_are_checked_wherever_resources_are(tmp_path):
    plugins = {"filter": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}}
    config = {"apiVersion": API_VERSION, "kind": KIND, "profiles": [{"plugins": plugins}]}
    (file := tmp_path / "config.yaml").write_text(json.dumps(config))
    cluster = Cluster(map(read, [host("n", 2), *HALVES]))
    assert (
        Scheduler(cluster, load_settings(file).profiles["berth"]).decide(read(task(share=500))).node is None
    )


@pytest.mark.parametrize(
    ("new", "victims"),
    [
        (task(share=500, priority=9), {"b"}),
        (task(whole=1, priority=9), {"a", "b"}),
        (task(whole=2, priority=9), set()),
    ],
)
def test_preemption_clears_one_device(new, victims):
    placed_pods = [
        task("a", 400, device=0, on="n", priority=2),
        task("b", 400, device=0, on="n", priority=1),
        task("c", 100, device=1, on="n", priority=0),
        task("d", 800, device=1, on="n", priority=10),
    ]
    scheduler = packer(host("n", 2), *placed_pods)
    before = scheduler.cluster.gpus.free_shares.tolist()
    preemption = scheduler.decide(read(new), preempt=True).preemption
    assert {each.key.removeprefix("default/") for each in preemption.victims} == victims
    assert scheduler.cluster.gpus.free_shares.tolist() == before


def test_a_share_preempts_a_whole_gpu():
    scheduler = packer(host("n", 1), task("a", whole=1, on="n"), pod("b", "1", on="n"))
    [victim] = scheduler.decide(read(task(share=1, priority=9)), preempt=True).preemption.victims
    assert victim.key == "default/a"


@pytest.mark.parametrize(("size", "devices"), [(4, [0, 0, 1, 1]), (5, [None] * 5)])
def test_a_gang_gets_all_its_shares_or_none(size, devices):
    members = [member("g", index, size=size, containers=asking(450)) for index in range(size)]
    scheduler = packer(host("n", 2), *members)
    assert [device_of(decision) for _, decision in schedule_one(scheduler, read(members[0]))] == devices
    assert scheduler.cluster.gpus.opened.sum() == (2 if size == 4 else 0)


def test_packing_keeps_a_large_node_whole_for_a_shape_that_it_has_seen():
    cluster = host("full", 4), task("big", whole=4, on="full"), host("empty", 4), host("small", 2)
    scores = packer(*cluster).decide(read(task(whole=1)), explain=True).explanation.feasible
    assert [each.node for each in scores] == ["small", "empty"]
    assert scores[0].total > scores[1].total


def test_packing_does_not_strand_gpus_without_cpu():
    cluster = host("idle", 2, "8"), host("busy", 1, "12"), task("a", whole=1, cpu="4", on="busy")
    decision = packer(*cluster).decide(read(pod("new", "6")))
    assert (decision.node, decision.chosen.total > decision.runner_up.total) == ("busy", True)


def test_a_pod_without_a_gpu_prefers_a_node_without_one_unless_it_says_otherwise():
    scheduler = packer(host("gpu", 1), node("plain"))
    assert {scheduler.decide(read(pod("new", "1"))).node for _ in range(20)} == {"plain"}
    wish = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": named("gpu")}]}}
    assert scheduler.decide(read(pod("new", "1", affinity=wish))).node == "gpu"


def test_a_restart_gives_the_scores_that_were_kept_up_step_by_step(monkeypatch):
    """With the demand held still, so that only the caches can differ."""
    monkeypatch.setattr(gpu_fragmentation, "MAX_SHAPES", 2)
    luck, hosts = random.Random(1), [host(f"n{index}", 4) for index in range(12)]
    base = [task(f"old{index}", *((300, 0), (0, 2))[index % 2], on="gone") for index in range(400)]
    running, bound = packer(*hosts, *base), {}
    for step in range(80):
        shape = luck.choice([(200, 0), (450, 0), (700, 0), (0, 1), (0, 0)])
        afresh = packer(*hosts, *base, *bound.values()).decide(read(task("new", *shape)), explain=True)
        decision = running.schedule(read(task(f"p{step}", *shape)), explain=True)
        assert dict(map(_total, decision.explanation.feasible)) == dict(
            map(_total, afresh.explanation.feasible)
        )
        bound[f"p{step}"] = task(f"p{step}", *shape, device=device_of(decision), on=decision.node)
        if luck.random() < 0.3:
            running.cluster.delete(Pod, f"default/{bound.pop(luck.choice(list(bound)))['metadata']['name']}")
        if step == 40:
            hosts += [host(f"late{index}", 2) for index in range(8)]
            for each in hosts:
                running.cluster.put(read(each))


def _total(ranked):
    return ranked.node, ranked.total


def test_packing_allocates_more_than_the_others_on_another_mix_and_overcommits_nothing():
    luck = random.Random(0)
    nodes = {
        f"n{index}": Size(8000 * gpus, 32768 * gpus, 1000 * gpus) for index, gpus in enumerate([2, 4, 8] * 20)
    }
    amounts = [0, 150, 350, 550, 650, 1000, 2000, 4000]
    pods = [Size(luck.choice([1, 3, 6]) * (500 + 2 * gpu), 4096, gpu) for gpu in amounts * 20]
    order, allocated = packing.arrivals(pods, sum(each.gpu for each in nodes.values()), 0), {}
    for name, profile in packing.CONTENDERS.items():
        placed, _ = packing.pack(nodes, order, profile, 0)
        assert not list(packing.violations(nodes, placed))
        allocated[name] = sum(each.size.gpu for each in placed)
    assert allocated.pop("gpu-packing") > max(allocated.values())


@pytest.mark.parametrize(
    "pods",
    [
        [(Size(1, 1, 600), 0), (Size(1, 1, 600), 0)],
        [(Size(1, 1, 1), 0), (Size(1, 1, 2000), None)],
        [(Size(1, 1, 1), 2)],
        [(Size(1, 1, 1), None)],
        [(Size(11, 1, 0), None)],
        [(Size(1, 11, 0), None)],
    ],
)
def test_the_audit_finds_an_overcommit(pods):
    assert list(packing.violations({"n": Size(10, 10, 2000)}, [Placed(size, "n", at) for size, at in pods]))


def test_plan_reads_the_devices_of_a_dump_and_shows_its_own():
    stored = task("a", 600, device=1, on="n", priority=0, status={"qosClass": "Burstable"})
    objects = host("n", 2), stored, task("fits", 400), task("opens", 500), task("whole", whole=1)
    command = sys.executable, "-m", "berth", "plan", "-f", "-", "--profile=gpu-packing", "-o", "json"
    done = subprocess.run(command, input="\n".join(map(json.dumps, objects)), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    answers = [(each["node"], each.get("gpuDevice")) for each in json.loads(done.stdout)["pods"]]
    assert answers == [("n", 1), ("n", 0), (None, None)]


@pytest.mark.parametrize("resource", [GPU, "amd.com/gpu"])
@pytest.mark.parametrize("seed", range(4))
def test_packing_keeps_a_whole_node_for_a_large_pod_that_waits(resource, seed):
    small, big = (
        read(pod(f"p{count}", containers=[container(needs={resource: str(count)})])) for count in (4, 8)
    )
    cluster = Cluster(
        [*(read(node(f"n{count}", has={resource: str(count)})) for count in (4, 8)), small, big]
    )
    scheduler = Scheduler(cluster, PROFILES["gpu-packing"], seed)
    assert [scheduler.schedule(each).node for each in (small, big)] == ["n4", "n8"]
    assert cluster.waiting.sizes == {}
    cluster.remove(big.key)
    assert list(cluster.waiting.sizes.values()) == [1]
    cluster.delete(Pod, big.key)
    assert cluster.waiting.sizes == {}
