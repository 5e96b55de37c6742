"""Random objects. Names and values are few, so that objects often replace, select and crowd each other."""

import random

from berth.api.node import HOSTNAME, ZONE
from berth.api.storage import SELECTED_NODE
from tests.schedule import builders as build
from tests.schedule.builders import DRIVER, PREFERRED, REQUIRED, rule, where

NODES = [f"n{index}" for index in range(7)]
ZONES = ("east", "west", "north")
NAMESPACES = ("default", "default", "other")
APPS = ("web", "db")
CLAIMS = ("x", "y", "z")
IMAGES = {"app:1": 900, "base:latest": 300, "big:2": 4000}
GPU = "example.com/gpu"


class Dice(random.Random):
    def one(self, *choices):
        return self.choice(choices)

    def some(self, chance, **fields):
        """Each field with this chance."""
        return {key: value for key, value in fields.items() if self.random() < chance}

    def several(self, chance, make):
        return [make() for _ in range(self.one(1, 1, 2))] if self.random() < chance else []

    def anything(self):
        return self.one(
            self.node, self.node, self.pod, self.pod, self.pod, self.grouping, self.storage, self.storage
        )()

    def node(self):
        effects = "NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"
        made = build.node(
            self.choice(NODES),
            *self.one(("2", "4Gi"), ("4", "4Gi"), ("8", "3Gi"), ("3", "0")),
            zone=self.one(*ZONES, *ZONES, None),
            labels=self.some(0.7, rack=self.one("1", "2", "3")),
            has=self.some(0.3, pods="2", **{GPU: "1"}),
            images=self.some(0.3, **IMAGES),
            taints=self.several(
                0.3, lambda: build.taint(self.one("s", "t"), self.choice(effects), self.one("", "v"))
            ),
            unschedulable=self.random() < 0.1,
        )
        if self.random() < 0.1:
            del made["metadata"]["labels"][HOSTNAME]
        return made

    def pod(self):
        """One that is there already: on a node that may not exist, perhaps ending, perhaps being resized."""
        made = self.pending(f"p{self.randrange(8)}", volumes=0.4)
        made["spec"]["nodeName"] = self.one(*NODES, None)
        made["metadata"] |= self.some(0.15, **build.DELETING)
        resized = [{"name": "main", "resources": {"requests": {"cpu": "1500m"}}}]
        made["status"] = self.some(0.15, phase=self.one("Succeeded", "Failed"), containerStatuses=resized)
        return made

    def pending(self, name, volumes):
        def port():
            return {
                "hostPort": 80,
                "protocol": self.one("TCP", "UDP"),
                **self.some(0.5, hostIP=self.one("::1", "127.0.0.1")),
            }

        def toleration():
            which = self.one(
                {"operator": "Exists"}, {"key": "s", "operator": "Exists"}, {"key": "t", "value": "v"}
            )
            return which | self.some(0.3, effect="NoSchedule")

        def disk():
            return {"gcePersistentDisk": {"pdName": "disk", "readOnly": self.one(True, False)}}

        container = build.container(
            self.one(None, "0", "250m", "1", "2"),
            self.one(None, "512Mi", "2Gi"),
            image=self.one("app:1", "base", "big:2"),
            needs=self.some(0.1, **{GPU: "1"}),
            ports=self.several(0.2, port),
        )
        required = self.several(0.2, self.node_term)
        wishes = self.several(0.3, lambda: {"weight": self.one(1, 30), "preference": self.node_term()})
        return build.pod(
            name,
            namespace=self.choice(NAMESPACES),
            labels=self.some(0.8, app=self.choice(APPS), tier=self.one("1", "2")),
            metadata=self.some(0.4, **build.owned_by("ReplicaSet", "owner")),
            containers=[container],
            tolerations=self.several(0.4, toleration),
            nodeSelector=self.some(0.1, rack="1"),
            affinity={
                "nodeAffinity": {
                    REQUIRED: {"nodeSelectorTerms": required} if required else None,
                    PREFERRED: wishes,
                },
                "podAffinity": self.pod_affinity(),
                "podAntiAffinity": self.pod_affinity(),
            },
            topologySpreadConstraints=self.several(0.4, self.spread),
            claims=self.several(volumes, lambda: self.choice(CLAIMS)),
            volumes=self.several(volumes / 3, disk),
            **self.some(0.1, resources={"requests": {"cpu": "2"}}, overhead={"cpu": "100m"}),
        )

    def node_term(self):
        racks = rule("rack", self.one("Gt", "Lt"), "2"), rule("rack", self.one("Exists", "DoesNotExist"))
        zones = rule(ZONE, self.one("In", "NotIn"), *self.sample(ZONES, 2))
        return self.one(
            *map(where, (*racks, zones, zones)), build.named(self.choice(NODES), self.one("In", "NotIn")), {}
        )

    def selector(self):
        app = self.choice(APPS)
        rules = (
            rule("app", "In", *APPS),
            rule("app", "NotIn", app),
            rule("tier", self.one("Exists", "DoesNotExist")),
        )
        return self.one(
            *[{"matchLabels": {"app": app}}] * 4,
            {"matchLabels": {"app": app, "tier": "1"}},
            *map(where, rules),
            {},
            None,
        )

    def topology(self):
        return {"labelSelector": self.selector(), "topologyKey": self.one(HOSTNAME, ZONE, "rack")}

    def pod_affinity(self):
        def term():
            homes = self.one({}, {"matchLabels": {"team": "a"}}, where(rule("team", "NotIn", "a")))
            return self.topology() | self.some(0.3, namespaces=["other"], namespaceSelector=homes)

        wishes = self.several(0.25, lambda: {"weight": self.one(1, 7, 100), "podAffinityTerm": term()})
        return {REQUIRED: self.several(0.2, term), PREFERRED: wishes}

    def spread(self):
        how = {"maxSkew": self.one(1, 1, 2), "whenUnsatisfiable": self.one("DoNotSchedule", "ScheduleAnyway")}
        return (
            self.topology()
            | how
            | self.some(0.3, minDomains=3, nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor")
        )

    def grouping(self):
        home, app = self.choice(NAMESPACES), self.choice(APPS)
        return self.one(
            build.manifest("Namespace", home, labels=self.some(0.7, team=self.one("a", "b"))),
            build.manifest(
                "Service",
                self.one("s", "t"),
                namespace=home,
                spec={"selector": self.some(0.6, app=app, tier="1")},
            ),
            build.manifest(
                "ReplicaSet", "owner", namespace=home, spec={"selector": where(rule("app", "In", app))}
            ),
        )

    def claim(self, name):
        return build.claim(
            name,
            self.one("1Gi", "2Gi"),
            bound_to=self.one(None, self.choice(CLAIMS)),
            mode=self.one("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"),
            metadata=self.some(0.1, annotations={SELECTED_NODE: self.choice(NODES)}),
        )

    def volume(self, name):
        return build.volume(
            name,
            self.one("1Gi", "2Gi"),
            labels=self.some(0.2, **{ZONE: self.choice(ZONES)}),
            **self.some(
                0.3, on=self.choice(NODES), claimRef={"namespace": "default", "name": self.choice(CLAIMS)}
            ),
        )

    def storage(self):
        name, node = self.choice(CLAIMS), self.choice(NODES)
        return self.one(
            self.claim(name),
            self.volume(name),
            build.storage_class(provisioner=self.one(DRIVER, DRIVER, ""), zones=self.one((), ZONES[:2])),
            *(build.attach_limit(node, self.one(0, 1, 2)) for _ in range(2)),
            build.attachment(name, node),
            build.publishes_capacity(self.one(True, False)),
            build.pool(self.choice(ZONES), self.one("1Gi", "2Gi")),
        )

    def start(self):
        yield build.storage_class(provisioner=DRIVER)
        for name in CLAIMS:
            yield from (self.claim(name), self.volume(name), build.attach_limit(self.choice(NODES), 1))
        for _ in range(self.randrange(8)):
            yield from (self.node(), self.pod())
