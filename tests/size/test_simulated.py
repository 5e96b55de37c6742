"""The sizer's step on a seeded cluster whose provider, scheduler, watches and API server all misbehave."""

import dataclasses
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.api.gpu import GPU
from berth.api.machines import OPENSHIFT, OWN_MARK
from berth.sandbox.nodes import node_manifest
from berth.size.core import step as steps
from berth.size.core.actions import Scale, Taint, Unmark, Untaint, WriteStatus
from tests.size.builders import NOW, World, policy
from tests.size.test_harm import NOT_READY, OURS

MARKS = OPENSHIFT.delete_mark, OWN_MARK
FAULTS = None, "no node", "not ready", "unhealthy gpu", "unknown taint", "missing label"
SCHEDULER_LAG = 2
"""For so many seconds a taint is not seen."""


class Simulated:
    """Every pod is a Job's, so none may be evicted. The group `cheap` has a fault, and `dear` has none."""

    def __init__(self, seed):
        self.random, self.fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
        self.world = (
            World().group("cheap", gpus=8, labels="disk=ssd").group("dear", gpus=8, labels="disk=ssd")
        )
        groups = (
            {"name": name, "price": price, "maxReplicas": 5000} for name, price in (("cheap", 1), ("dear", 2))
        )
        self.policy = policy(*groups, holdSeconds=self.random.choice([0, 60]), bootTimeoutSeconds=150)
        self.sizer, self.second, self.watched = steps.Sizer(), 0, self.world.snapshot(is_current=False)
        self.tainted_at, self.boots_at, self.ends_at = {}, {}, {}
        self.evicted, self.counts, self.used = [], Counter(), set()

    def submit(self):
        size, gang = self.random.choice([1, 1, 3]), f"gang-{self.counts['submitted']}"
        metadata = {"labels": {GANG_LABEL: gang}, "annotations": {GANG_SIZE_ANNOTATION: str(size)}}
        gpus = self.random.choice([2, 8])
        self.world.pod(
            cpu="0",
            gpus=gpus,
            owner="batch/v1 Job",
            count=size,
            metadata=metadata,
            nodeSelector={"disk": "ssd"},
        )
        self.counts["submitted"] += size

    def wait(self, seconds):
        self.second += seconds
        self.world.pods = [
            pod for pod in self.world.pods if self.ends_at.get(name_of(pod), 1e9) > self.second
        ]
        self.schedule()
        for name in self.world.groups:
            if self.random.random() < 0.7:
                self.provide(name)

    def schedule(self):
        free = {
            name: int(node["status"]["allocatable"][GPU])
            for name, node in self.world.nodes.items()
            if self.is_open(node)
        }
        gangs = {}
        for pod in self.world.pods:
            if node := pod["spec"]["nodeName"]:
                free[node] = free.get(node, 0) - gpus_of(pod)
            else:
                gangs.setdefault(pod["metadata"]["labels"][GANG_LABEL], []).append(pod)
        for pods in gangs.values():
            left, chosen = dict(free), []
            for pod in pods:
                if fitting := [name for name in left if left[name] >= gpus_of(pod)]:
                    chosen.append(self.random.choice(fitting))
                    left[chosen[-1]] -= gpus_of(pod)
            if len(chosen) == len(pods):
                free, end = left, self.second + self.random.randint(20, 120)
                for pod, node in zip(pods, chosen, strict=True):
                    pod["spec"]["nodeName"], self.ends_at[name_of(pod)] = node, end
                self.used.update(chosen)

    def is_open(self, node):
        unseen = [OURS] if self.second - self.tainted_at.get(name_of(node), -9) <= SCHEDULER_LAG else []
        is_ready = node["status"].get("conditions") != NOT_READY["conditions"]
        return (
            is_ready
            and "disk" in node["metadata"]["labels"]
            and all(each in unseen for each in node["spec"]["taints"])
        )

    def provide(self, group):
        world, replicas = self.world, self.world.groups[group]["spec"]["replicas"]
        own = [name for name in world.machines if name.startswith(group)]
        own.sort(
            key=lambda name: (
                MARKS[0] in world.machines[name]["metadata"]["annotations"],
                self.random.random(),
            )
        )
        for name in own[replicas:]:
            self.evicted += [name_of(pod) for pod in world.pods if pod["spec"]["nodeName"] == name]
            del world.machines[name]
            self.counts["removed"] += bool(world.nodes.pop(name, None))
        for _ in range(replicas - len(own)):
            world.machine(group, name := f"{group}-{len(self.boots_at)}", ready=False, age=-self.second)
            self.boots_at[name] = self.second + self.random.randint(10, 60)
        world.groups[group]["spec"]["replicas"] = replicas
        fault = self.fault if group == "cheap" else None
        for name in own[:replicas]:
            if name not in world.nodes and self.boots_at[name] <= self.second and fault != "no node":
                world.machines[name]["status"], world.nodes[name] = (
                    {"nodeRef": {"name": name}},
                    node_with(name, fault),
                )

    def round(self):
        if self.random.random() < 0.1:
            self.sizer = steps.Sizer()
        self.sizer.restart()
        # Watches may be behind, but groups and Machines are always listed.
        snapshot = self.world.snapshot(is_current=False)
        if self.random.random() < 0.2:
            snapshot = dataclasses.replace(snapshot, objects=self.watched.objects)
        self.watched = snapshot
        while True:
            step = self.sizer.step(snapshot, [self.policy], {}, NOW + self.second, self.second)
            for action in step.actions:
                if self.random.random() < 0.1:
                    self.sizer.failed(action)
                    if isinstance(action, WriteStatus):
                        break
                else:
                    self.perform(action)
            if step.again_after is None:
                return
            if step.again_after:
                self.race()
            self.wait(step.again_after)
            snapshot = self.world.snapshot()

    def race(self):
        """New work comes just as the sizer is removing nodes."""
        if self.second < 500 and self.random.random() < 0.5:
            self.submit()
            self.schedule()

    def perform(self, action):
        world = self.world
        match action:
            case WriteStatus(decision):
                self.policy = replace(self.policy, status=decision.status)
            case Scale(_, resize):
                for victim in resize.victims:
                    if victim.machine:
                        world.machines[victim.name]["metadata"]["annotations"] = dict.fromkeys(MARKS, "true")
                if self.random.random() < 0.9:  # Otherwise the sizer stops between the two writes.
                    world.groups[resize.group.spec.name]["spec"]["replicas"] = resize.replicas
                if resize.shrinks:
                    self.race()
            case Unmark(_, machines):
                for machine in machines:
                    world.machines[machine.name]["metadata"]["annotations"] = {}
            case Taint(node) if (
                node.name in world.nodes and OURS not in world.nodes[node.name]["spec"]["taints"]
            ):
                world.nodes[node.name]["spec"]["taints"].append(OURS)
                self.tainted_at[node.name] = self.second
            case Untaint(node) if (
                OURS in world.nodes.get(node.name, {"spec": {"taints": []}})["spec"]["taints"]
            ):
                world.nodes[node.name]["spec"]["taints"].remove(OURS)

    @property
    def replicas(self):
        return sum(group["spec"]["replicas"] for group in self.world.groups.values())


def name_of(item):
    return item["metadata"]["name"]


def gpus_of(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"][GPU]


def node_with(name, fault):
    node = node_manifest(
        name, cpu=4, memory="16Gi", gpus=8, labels={} if fault == "missing label" else {"disk": "ssd"}
    )
    node["spec"]["taints"] = [{"key": "setup", "effect": "NoSchedule"}] * (fault == "unknown taint")
    if fault == "not ready":
        node["status"] |= NOT_READY
    if fault == "unhealthy gpu":
        node["status"]["allocatable"] = node["status"]["allocatable"] | {GPU: 7}
    return node


def simulate(seed):
    """Work comes for 500 seconds. It ends when all of it has run and the nodes are gone."""
    run, most_pods = Simulated(seed), 0
    while run.second < 500 or run.world.pods or run.replicas:
        assert run.second < 3000, "work still waits, or nodes are still there"
        if run.second < 500 and run.random.random() < 0.15:
            run.submit()
        run.round()
        most_pods = max(most_pods, len(run.world.pods))
        # A node with a broken GPU may have served small pods, and be of no use to those that came next.
        spent = len(run.used & run.world.nodes.keys()) if run.fault == "unhealthy gpu" else 0
        assert all(each["spec"]["replicas"] - spent <= most_pods for each in run.world.groups.values())
        run.wait(run.random.randint(5, 30))
    return run


@pytest.mark.parametrize("seed", range(len(FAULTS)))
def test_no_running_work_is_evicted_all_work_runs_and_no_group_outgrows_it(seed):
    run = simulate(seed)
    assert run.evicted == []
    assert len(run.ends_at) == run.counts["submitted"] > 0
    assert run.counts["removed"] > 0


def test_work_would_be_evicted_without_the_wait_after_the_taint(monkeypatch):
    monkeypatch.setattr(steps, "TAINT_SECONDS", 0)
    assert any(simulate(seed).evicted for seed in range(0, 60, len(FAULTS)))
