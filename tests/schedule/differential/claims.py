"""Scenarios of device claims, and their comparison. Each has a driver and classes of its own."""

import json
import re
from collections import Counter

from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.pod import Pod
from berth.api.resource import ResourceClaim
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.schedule.plugins.dynamic_resources import DeviceReservation
from tests.schedule import builders as build
from tests.schedule.devices import allocated, device, device_claim, device_class, device_slice, exactly, using
from tests.schedule.differential.referee import ABOUT_CLAIMS, FEASIBLE, Referee
from tests.schedule.differential.scenarios import Scenario
from tests.schedule.worlds import Dice

TAINT_RULES = "--runtime-config=resource.k8s.io/v1alpha3=true"
FAILED = re.compile(
    r'"(?:Unable to schedule pod; no fit; waiting|Error scheduling pod; retrying)"'
    r'(?=.* pod="(\S+)/new").* err=("(?:[^"\\]|\\.)*")'
)


class Claiming(Dice):
    """kube-scheduler reads pools and nodes in no fixed order. So a scenario with a fault has only one."""

    gates = ""

    def __init__(self, seed):
        super().__init__(seed)
        self.name = f"c{seed}"
        self.driver = f"{self.name}.example.com"
        self.nodes = [f"{self.name}-n{index}" for index in range(self.randint(2, 5))]
        self.fault = self.one(*[None] * 14, "selector", "invalid", "incomplete", "class", "constraint")
        self.free = {}

    def scenario(self):
        labels = {"scenario": self.name}
        objects = [
            build.manifest("Namespace", self.name, labels={"resource.kubernetes.io/admin-access": "true"})
        ]
        for index, name in enumerate(self.nodes):
            objects.append(
                build.node(name, self.one("4", "4", "4", "1"), labels=labels | {"rack": str(index % 2)})
            )
        config = [{"opaque": {"driver": self.driver, "parameters": {"of": "class"}}}]
        objects += [
            device_class(f"{self.name}-any", driver=self.driver, **self.some(0.5, config=config)),
            device_class(f"{self.name}-big", f"{self.attribute('model')} == 'big'", driver=self.driver),
            *self.slices(),
            *self.others(),
        ]
        claims = [self.claim(f"claim-{index}") for index in range(1 if self.fault else self.one(1, 1, 2, 3))]
        spec = using(*(each["metadata"]["name"] for each in claims))
        new = build.pod("new", "2", namespace=self.name, schedulerName=self.name, nodeSelector=labels, **spec)
        return Scenario(self.name, [*objects, *claims, new], {"schedulerName": self.name})

    def attribute(self, name):
        return f"device.attributes['{self.driver}'].{name}"

    def device(self, name):
        version = {"version": self.one("1.2.0", "1.10.0", "2.0.0-rc.1")}
        attributes = {"model": self.one("big", "small"), f"{self.driver}/version": version}
        attributes |= self.some(0.85, **{"bus.example.com/root": self.one(0, 0, 1, "0")}) | self.some(
            0.5, fast=True
        )
        return device(name, attributes, self.one("16Gi", "40Gi", "80Gi"))

    def devices(self, most):
        return [self.device(f"d{index}") for index in range(self.randint(1, most))]

    def slice(self, node, devices, **fields):
        return device_slice(node, devices, driver=self.driver, **fields)

    def slices(self):
        for node in self.nodes:
            devices, is_first = self.devices(7), node == self.nodes[0]
            self.free[node] = [each["name"] for each in devices]
            if is_first and self.fault == "invalid":
                yield from (self.slice(node, devices[:1], name=f"{node}-{part}", slices=2) for part in "ab")
            elif is_first or (self.fault != "constraint" and self.random() < 0.9):
                yield self.slice(
                    node, devices, generation=2, slices=1 + (is_first and self.fault == "incomplete")
                )
                if self.random() < 0.2:
                    yield self.slice(node, self.devices(8), name=f"{node}-old")
        if not self.fault and self.random() < 0.3:
            rules = build.rule("scenario", "In", self.name), build.rule("rack", "In", "0")
            reach = {"nodeSelectorTerms": [build.where(*rules[: self.one(1, 2)])]}
            yield self.slice(None, self.devices(3), pool=f"{self.name}-shared", nodeSelector=reach)

    def take(self, claim, **fields):
        node = self.choice(self.nodes)
        taken = [self.free[node].pop(self.randrange(len(self.free[node])))] if self.free[node] else []
        return allocated(claim, node, *taken, driver=self.driver, **fields)

    def others(self):
        for index in range(self.randint(0, 6)):
            request = exactly(of=f"{self.name}-any", **self.some(0.2, adminAccess=True))
            claim = self.take(device_claim(f"other-{index}", request, namespace=self.name), to=["other"])
            for result in claim["status"]["allocation"]["devices"]["results"]:
                result |= {"adminAccess": True} if "adminAccess" in request else {}
            yield claim

    def selector(self):
        memory, domain = f"device.capacity['{self.driver}'].memory", f"device.attributes['{self.driver}']"
        return self.one(
            f"{memory}.compareTo(quantity('40Gi')) >= 0",
            f"{memory}.isLessThan(quantity('{self.one('40Gi', '43G')}'))",
            f"{memory} == quantity('16384Mi') || {self.attribute('model')}.startsWith('b')",
            f"{self.attribute('version')}.isGreaterThan(semver('1.9.0'))",
            f"{self.attribute('version')}.major() == 1",
            f"has({domain}.fast) && {domain}.fast",
            f"{domain}.?fast.orValue(false)",
            f"cel.bind(d, {domain}, 'fast' in d || d.model in ['small'])",
            "!has(device.attributes['unknown.example.com'].x)",
            "'bus.example.com' in device.attributes && device.attributes['bus.example.com'].root == 0",
            f"{domain}.exists(name, name.matches('^f'))",
        )

    def request(self, **fields):
        count = (
            self.one("All", 1)
            if self.fault in ("incomplete", "constraint")
            else self.one(1, 1, 1, 2, 2, 3, 4, "All")
        )
        selectors = [self.attribute("fast")] if self.fault == "selector" else self.several(0.4, self.selector)
        of = self.one("any", "missing" if self.fault == "class" else "any", "big")
        return exactly(count, *selectors, of=f"{self.name}-{of}", **fields)

    def claim(self, name):
        if not self.fault and self.random() < 0.15:
            claim = device_claim(name, exactly(of=f"{self.name}-any"), namespace=self.name)
            return self.take(claim, to=self.one([], ["other"]))
        requests = [
            [self.request() for _ in range(self.randint(2, 3))]
            if self.random() < 0.25
            else self.request(**self.some(0.1, adminAccess=True))
            for _ in range(self.one(1, 1, 2, 3))
        ]
        for alternatives in (each for each in requests if isinstance(each, list)):
            # For `All` in a later alternative, 1.34.3 goes on with the first. That was fixed later.
            alternatives[1:] = [each | {"allocationMode": "ExactCount"} for each in alternatives[1:]]
        names = [f"r{index}" for index in range(len(requests))]
        names += [f"r{index}/a1" for index, each in enumerate(requests) if isinstance(each, list)]
        matching = self.one("bus.example.com/root", f"{self.driver}/model", f"{self.driver}/version")
        constraints = [{"matchAttribute": matching} | self.some(0.4, requests=self.sample(names, 1))]
        if self.fault != "constraint" and ("All" in json.dumps(requests) or self.random() < 0.6):
            constraints = []
        opaque = {"driver": self.driver, "parameters": {"of": name}}
        config = self.several(
            0.3, lambda: {"opaque": opaque} | self.some(0.6, requests=self.sample(names, 1))
        )
        return device_claim(name, *requests, namespace=self.name, constraints=constraints, config=config)


class Partitioning(Claiming):
    """With partitions and taints, which 1.34 has behind gates."""

    gates = "DRAPartitionableDevices=true,DRADeviceTaints=true"

    def device(self, name):
        counters = {"memory": {"value": self.one("1", "1", "2", "4")}}
        taint = build.taint("broken", self.one("NoSchedule", "NoExecute"), self.one("a", "b"))
        uses = [{"counterSet": "card", "counters": counters}]
        return super().device(name) | self.some(0.7, consumesCounters=uses) | self.some(0.2, taints=[taint])

    def slice(self, node, devices, **fields):
        counters = [{"name": "card", "counters": {"memory": {"value": self.one("7", "12")}}}]
        return super().slice(node, devices, sharedCounters=counters, **fields)

    def request(self, **fields):
        toleration = self.one({"key": "broken", "operator": "Exists"}, {"key": "broken", "value": "a"})
        return super().request(**self.some(0.5, tolerations=[toleration]))


class Sharing(Claiming):
    """With shared capacity. 1.34.3 then takes a device's place in its request for that in its slice.

    So each has only one device.
    """

    gates = "DRAConsumableCapacity=true"

    def __init__(self, seed):
        super().__init__(seed)
        self.fault = None

    def devices(self, most):
        made = self.device("d0")
        steps = {"default": "8Gi", "validRange": {"min": "8Gi", "step": "4Gi", "max": "16Gi"}}
        values = {"default": "4Gi", "validValues": ["4Gi", "12Gi"]}
        made["capacity"]["memory"] |= self.some(0.6, requestPolicy=self.one(steps, values))
        return [made | {"allowMultipleAllocations": True}]

    def others(self):
        return ()

    def take(self, claim, **fields):
        return claim

    def request(self, **fields):
        asked = {"requests": {"memory": self.one("1Gi", "9Gi", "13Gi", "30Gi")}}
        return exactly(1, of=f"{self.name}-any", **self.some(0.8, capacity=asked))


class ClaimReferee(Referee):
    """It compares the first attempt, since a second may follow a deallocation."""

    kinds = ("Namespace", "Node", "DeviceClass", "ResourceSlice", "ResourceClaim", "Pod")

    async def _their_answers(self, scenarios, name):
        pods = {pod.key: pod for pod in await self._client.list(Pod)}
        claims = {claim.key: claim for claim in await self._client.list(ResourceClaim)}
        log = (self._cluster.directory / f"{name}.log").read_text()
        failures, answers = dict(reversed(FAILED.findall(log))), {}
        for scenario in (each.name for each in scenarios):
            if scenario in failures:
                answers[scenario] = ABOUT_CLAIMS.sub("", json.loads(failures[scenario])), "", {}
                continue
            node = pods[f"{scenario}/new"].spec.node_name
            assert node, f"{scenario} is not decided: {log[-2000:]}"
            feasible = {node, *(each for of, each in FEASIBLE.findall(log) if of == scenario)}
            answers[scenario] = feasible, node, claims
        return answers

    def _judge(self, stored, theirs, config):
        cluster = Cluster(convert(each, build.MODELS[each["kind"]]) for each in stored)
        pods = {each["metadata"]["namespace"]: convert(each, Pod) for each in stored if each["kind"] == "Pod"}
        scheduler = Scheduler(cluster, DEFAULT_PROFILE)
        for scenario, (answer, node, claims) in theirs.items():
            pod = pods[scenario]
            decision = scheduler.decide(pod, explain=True, preempt=True)
            ours = {each.node for each in decision.explanation.feasible} or decision.condition
            self.compared[
                "placed" if node else "error" if answer.startswith("running") else "unschedulable"
            ] += 1
            problems = [f"kube-scheduler: {answer}", f"berth: {ours}"] * (ours != answer)
            for each in sorted(answer) if node and not problems else ():
                there = scheduler.decide(replace(pod, spec=replace(pod.spec, node_name=each)))
                allocations = dict(there.reservation(DeviceReservation).allocations)
                problems += _invalid(allocations, each, cluster.devices, stored)
                if each == node and f"{scenario}-shared" not in cluster.devices.slices.by_name:
                    problems += [
                        f"{key}: kube-scheduler: {claims[key].status.allocation}\n  berth: {allocation}"
                        for key, allocation in allocations.items()
                        if _comparable(allocation) != _comparable(claims[key].status.allocation)
                    ]
            if problems:
                self.differences.append("\n  ".join([f"{scenario}:", *problems]))


def _comparable(allocation):
    """Share IDs are arbitrary, and 1.34.3 does not copy the tolerations."""
    results = [
        replace(each, share_id=bool(each.share_id), tolerations=()) for each in allocation.devices.results
    ]
    return results, allocation.devices.config, allocation.node_selector


def _invalid(allocations, node, devices, stored):
    """From the stored objects alone: each device is the node's and is free, and the counts are met."""
    new = {key: each for key, each in allocations.items() if not devices.claims[key].status.allocation}
    held = [each.status.allocation for each in devices.claims.values() if each.status.allocation]
    results = [result for each in (*held, *new.values()) for result in each.devices.results]
    uses = Counter(each.id for each in results if not (each.admin_access or each.share_id))
    published = {
        (spec["driver"], spec["pool"]["name"], each["name"])
        for spec in (each["spec"] for each in stored if each["kind"] == "ResourceSlice")
        if spec.get("nodeName", node) == node
        for each in spec["devices"]
    }
    for key, allocation in new.items():
        for each in allocation.devices.results:
            if each.id not in published or (uses[each.id] > 1 and not each.admin_access):
                yield f"{key} may not have {each.id} on {node}"
        counts = Counter(each.request for each in allocation.devices.results)
        for request in devices.claims[key].spec.devices.requests:
            met = [
                counts[name] == spec.count or spec.allocation_mode == "All"
                for name, spec in request.alternatives
                if counts[name]
            ]
            if met != [True]:
                yield f"{key}: request {request.name} is not met on {node}"
