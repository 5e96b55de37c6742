"""Seeded scenarios that an API server accepts, and that cannot affect each other on one cluster.

Each has its own nodes, namespaces and profile, and one pending pod that selects those nodes.
"""

from typing import NamedTuple

from berth.api.node import HOSTNAME, ZONE
from tests.schedule import builders as build
from tests.schedule.builders import PREFERRED, REQUIRED, rule, where
from tests.schedule.worlds import APPS, GPU, IMAGES, ZONES, Dice

PRIORITIES = {"minus": -5, "zero": 0, "low": 10, "middle": 50, "high": 100, "top": 1000}
STRATEGIES = ("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")
SCORERS = ("TaintToleration", "NodeAffinity", "PodTopologySpread", "InterPodAffinity", "NodeResourcesFit")


class Scenario(NamedTuple):
    name: str
    """Also that of its profile and of the namespace of its pending pod, which is called `new`."""
    objects: list
    profile: dict


def priority_classes():
    for name, value in (*PRIORITIES.items(), ("polite", 100)):
        yield {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name},
            "value": value,
            "preemptionPolicy": "Never" if name == "polite" else "PreemptLowerPriority",
        }


class Scheduling(Dice):
    """Any rule but those of volumes, under a random profile."""

    def __init__(self, seed):
        super().__init__(seed)
        self.name = f"s{seed}"
        self.strategy = STRATEGIES[seed % 3]
        self.ports_taken = set()
        self.homes = [self.name, f"{self.name}-other"]
        self.nodes = [f"{self.name}-n{index}" for index in range(self.randint(3, 7))]

    def scenario(self):
        return Scenario(
            self.name,
            [*self.namespaces(), *map(self.machine, self.nodes), *self.others(), self.new()],
            self.profile(),
        )

    def namespaces(self):
        for home in self.homes:
            yield build.manifest(
                "Namespace", home, labels={"scenario": self.name, "team": self.one("a", "b")}
            )

    def machine(self, name):
        effects = self.sample(["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"], 2)
        return build.node(
            name,
            self.one("2", "3", "4", "7500m", "16"),
            self.one("3Gi", "4Gi", "7777Mi", "32Gi"),
            zone=self.one(*[f"{self.name}-{zone}" for zone in ZONES * 3], None),
            labels={"scenario": self.name} | self.some(0.8, rack=self.one("1", "2", "3")),
            has=self.some(0.6, **{GPU: self.one("1", "4", "8"), "ephemeral-storage": "20Gi"})
            | self.some(0.1, pods="2"),
            images=self.some(0.4, **IMAGES),
            taints=[
                build.taint(key, effect, "v")
                for key, effect in zip("st", effects, strict=True)
                if self.random() < 0.15
            ],
            unschedulable=self.random() < 0.05,
        )

    def others(self):
        for index in range(self.randint(0, 10)):
            pod = self.member(f"p{index}", self.choice([self.name, *self.homes]), rules=0.25)
            self.settle(pod, self.choice(self.nodes))
            pod["metadata"] |= self.some(0.1, **build.DELETING)
            yield pod
        if self.random() < 0.5:
            spec = {"selector": {"app": self.choice(APPS)}, "clusterIP": "None"}
            yield build.manifest("Service", "front", namespace=self.name, spec=spec)

    def settle(self, pod, node):
        """A kubelet admits only one holder of a host port, and kube-scheduler relies on that."""
        pod["spec"]["nodeName"] = node
        [container] = pod["spec"]["containers"]
        if node in self.ports_taken:
            container["ports"] = []
        elif container["ports"]:
            self.ports_taken.add(node)

    def new(self):
        pod = self.member("new", self.name, rules=0.5)
        required, keys = self.several(0.2, self.node_term), self.sample([HOSTNAME, ZONE, "rack"], 2)
        pod["spec"]["affinity"]["nodeAffinity"] = {
            REQUIRED: {"nodeSelectorTerms": required} if required else None,
            PREFERRED: self.several(0.4, lambda: {"weight": self.one(1, 30), "preference": self.node_term()}),
        }
        pod["spec"] |= {
            "schedulerName": self.name,
            "nodeSelector": {"scenario": self.name},
            "tolerations": self.several(
                0.4, lambda: self.one({"operator": "Exists"}, {"key": "s", "value": "v"})
            ),
            "topologySpreadConstraints": [self.constraint(key) for key in keys if self.random() < 0.25],
        }
        return pod

    def member(self, name, namespace, rules):
        container = build.container(
            self.one(None, "0", "250m", "700m", "1", "2"),
            self.one(None, "300Mi", "512Mi", "2Gi"),
            image=self.one("app:1", "base", "big:2"),
            needs=self.some(0.25, **{GPU: self.one("1", "2"), "ephemeral-storage": "3Gi"}),
            ports=[{"containerPort": 80, "hostPort": 80}] if self.random() < 0.15 else [],
        )
        starter = build.container("1500m", "1Gi", name="init", **self.some(0.5, restartPolicy="Always"))
        return build.pod(
            name,
            namespace=namespace,
            labels=self.some(0.85, app=self.choice(APPS), tier=self.one("1", "2")),
            containers=[container],
            affinity=self.some(rules, podAffinity=self.pod_affinity(), podAntiAffinity=self.pod_affinity()),
            **self.some(0.1, initContainers=[starter]),
        )

    def node_term(self):
        return self.one(
            where(rule("rack", self.one("Gt", "Lt"), "2")),
            where(rule("rack", self.one("Exists", "DoesNotExist"))),
            where(
                rule(
                    ZONE, self.one("In", "NotIn"), *(f"{self.name}-{zone}" for zone in self.sample(ZONES, 2))
                )
            ),
            build.named(self.choice(self.nodes), self.one("In", "NotIn")),
        )

    def pod_affinity(self):
        def term():
            homes = {"matchLabels": {"scenario": self.name} | self.some(0.5, team="a")}
            return self.topology() | self.some(0.25, namespaces=self.homes[1:], namespaceSelector=homes)

        wishes = self.several(0.6, lambda: {"weight": self.one(1, 7, 100), "podAffinityTerm": term()})
        return {REQUIRED: self.several(0.35, term), PREFERRED: wishes}

    def constraint(self, key):
        hard = self.random() < 0.5
        return (
            build.spread(self.choice(APPS), key, self.one(1, 1, 2), hard=hard)
            | self.some(0.2 * hard, minDomains=3)
            | self.some(0.2, nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor")
        )

    def profile(self):
        def resources(*weights):
            names = self.sample(["cpu", "memory", GPU, "ephemeral-storage"], self.randint(1, 4))
            return [{"name": name, "weight": self.choice(weights)} for name in names]

        strategy = {"type": self.strategy} | self.some(0.6, resources=resources(1, 2, 5))
        if self.strategy == "RequestedToCapacityRatio":
            points = sorted(self.sample([0, 10, 33, 50, 80, 100], self.randint(1, 4)))
            shape = [{"utilization": point, "score": self.randint(0, 10)} for point in points]
            strategy["requestedToCapacityRatio"] = {"shape": shape}
        defaults = [
            {
                "maxSkew": self.one(1, 2),
                "topologyKey": key,
                "whenUnsatisfiable": self.one("DoNotSchedule", "ScheduleAnyway"),
            }
            for key in self.sample([HOSTNAME, ZONE, "rack"], self.randint(0, 2))
        ]
        racked = where(rule("rack", "In", "1", "2"))
        added = self.some(
            0.6,
            **{REQUIRED: {"nodeSelectorTerms": [racked]}, PREFERRED: [{"weight": 9, "preference": racked}]},
        )
        args = {
            "NodeResourcesFit": {"scoringStrategy": strategy}
            | self.some(0.1, ignoredResources=[GPU], ignoredResourceGroups=["example.com"])
        }
        args |= self.some(
            0.25,
            NodeResourcesBalancedAllocation={"resources": resources(1)},
            InterPodAffinity={
                "hardPodAffinityWeight": self.one(0, 5),
                "ignorePreferredTermsOfExistingPods": self.one(True, False),
            },
            PodTopologySpread={"defaultingType": "List", "defaultConstraints": defaults},
            NodeAffinity={"addedAffinity": added},
        )
        everywhere, reweighed, unscored = self.sample(SCORERS, 3)
        first = self.one("NodeResourcesFit", "InterPodAffinity", "NodePorts")
        plugins = self.some(
            0.25,
            multiPoint={"enabled": [{"name": everywhere} | self.some(0.7, weight=4)]}
            | self.some(0.5, disabled=[{"name": self.one("ImageLocality", everywhere)}]),
            score={
                "enabled": [{"name": reweighed, "weight": 7}],
                "disabled": [{"name": self.one(unscored, reweighed, "*")}],
            },
            filter={"enabled": [{"name": first}], "disabled": [{"name": self.one("TaintToleration", first)}]},
        )
        if plugins:  # Other scenarios' nodes change meanwhile, so no filter that reads pods may reach them.
            plugins.setdefault("filter", {"enabled": []})["enabled"].insert(0, {"name": "NodeAffinity"})
        config = [{"name": name, "args": each} for name, each in args.items()]
        return {"schedulerName": self.name, "plugins": plugins, "pluginConfig": config}


class Preempting(Scheduling):
    """Full nodes and a pod of high priority. No two pods started at the same time, so nothing ties."""

    def machine(self, name):
        labels = {"scenario": self.name}
        taints = [build.taint("s")] if self.random() < 0.1 else []
        zone = f"{self.name}-{self.choice(ZONES)}"
        return build.node(name, "4", "8Gi", zone=zone, labels=labels, has={GPU: "2"}, taints=taints)

    def others(self):
        minutes, priorities = self.sample(range(600), 100), self.sample(list(PRIORITIES), self.randint(2, 5))
        for node in self.nodes:
            for index, cpu in enumerate(self.one("1111", "211", "22", "31", "121")):
                pod = self.claimant(
                    f"{node}-{index}", cpu, self.choice(priorities), self.choice(APPS), rules=0.08
                )
                self.settle(pod, node)
                pod["status"] = {"startTime": "2026-01-01T{:02}:{:02}:00Z".format(*divmod(minutes.pop(), 60))}
                yield pod
        for app in APPS:
            if self.random() < 0.5:
                spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": 1}
                status = {"disruptionsAllowed": self.one(0, 0, 1, 2)}
                yield build.manifest(
                    "PodDisruptionBudget", app, namespace=self.name, spec=spec, status=status
                )
        if self.random() < 0.3:
            # It may not preempt, so it keeps its nomination, and it never fits, so it stays.
            rival = self.claimant("nominee", "1", "polite", self.choice(APPS), rules=0.3)
            rival["spec"] |= {"schedulerName": self.name, "nodeSelector": {"scenario": "none"}}
            yield rival | {"status": {"nominatedNodeName": self.choice(self.nodes)}}

    def new(self):
        priority = self.one("middle", *["high"] * 6, *["top"] * 4, "polite")
        pod = self.claimant("new", self.one(*"1223345"), priority, self.choice(APPS), rules=0.25)
        pod["spec"] |= {"schedulerName": self.name, "nodeSelector": {"scenario": self.name}}
        pod["spec"] |= self.some(0.2, topologySpreadConstraints=[build.spread(self.choice(APPS))])
        return pod

    def claimant(self, name, cpu, priority, app, rules):
        def term():
            return build.term(self.choice(APPS), self.one(HOSTNAME, HOSTNAME, ZONE))

        ports = [{"containerPort": 80, "hostPort": 80}] if self.random() < 0.2 else []
        container = build.container(
            cpu, self.one("1Gi", "2Gi"), needs=self.some(0.2, **{GPU: "1"}), ports=ports
        )
        affinity = self.some(rules, **build.apart(term())) | self.some(rules / 3, **build.near(term()))
        return build.pod(
            name,
            app=app,
            namespace=self.name,
            containers=[container],
            priorityClassName=priority,
            affinity=affinity,
        )

    def profile(self):
        return {"schedulerName": self.name}
