"""A cluster as the sizer's core sees it. A node has 4 CPUs and 16 GiB unless its group says otherwise."""

import itertools
from datetime import UTC, datetime

from berth.api.codec import convert
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.gpu import GPU
from berth.api.machines import OPENSHIFT, Inventory, Machine, Scalable
from berth.api.quantity import ResourceList
from berth.api.sizing import SizingPolicy
from berth.sandbox.machines.manifests import group_manifest
from berth.sandbox.nodes import node_manifest
from berth.size.core.cache import SizingCache
from berth.size.core.decide import PolicyInput, decide
from berth.size.core.plan import Forecasts
from berth.size.core.rule import ForecastPeak
from berth.size.core.snapshot import DaemonSet, NodeView, PodView

NOW = 1_800_000_000


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def predicting(**peaks):
    return Forecasts({name: ForecastPeak(peak, "Forecast") for name, peak in peaks.items()})


def policy(*groups, name="policy", status=None, kind="MachineSet", **spec):
    """A group is a name, or the fields that differ."""
    usual = {"kind": kind, "namespace": "default", "maxReplicas": 20}
    named = [usual | (each if isinstance(each, dict) else {"name": each}) for each in groups]
    spec = {"mode": "Act", "headroom": 0, "holdSeconds": 0, "groups": named} | spec
    made = convert({"metadata": {"name": name, "creationTimestamp": ago(5)}, "spec": spec}, SizingPolicy)
    return SizingPolicy(made.metadata, made.spec, status) if status else made


class World:
    """Its objects are plain manifests, which a test may change."""

    def __init__(self, api=OPENSHIFT):
        self.api, self.infrastructure, self.serves_buffers = api, {}, False
        self.groups, self.machines, self.nodes, self.pods = {}, {}, {}, []
        self.others, self.usage = [], {}
        self._shapes, self._serial = {}, itertools.count()

    def group(self, name, ready=0, booting=0, age=86400, **shape):
        self.groups[name] = group_manifest(self.api, name, **shape)
        self._shapes[name] = {"cpu": 4, "memory": "16Gi"} | {
            k: v for k, v in shape.items() if k in ("cpu", "memory", "gpus")
        }
        for index in range(ready + booting):
            self.machine(name, f"{name}-{index}", ready=index < ready, age=age if index < ready else 30)
        return self

    def machine(self, group, name, *, ready=True, age=86400):
        self.groups[group]["spec"]["replicas"] += 1
        owner = {"kind": self.api.kind, "name": group, "controller": True}
        metadata = {"name": name, "namespace": "default", "ownerReferences": [owner], "annotations": {}}
        self.machines[name] = {
            "metadata": metadata | {"creationTimestamp": ago(age)},
            "status": {"nodeRef": {"name": name}} if ready else {},
        }
        if ready:
            self.nodes[name] = node_manifest(name, labels={"pool": group}, **self._shapes[group])

    def pod(self, node="", cpu="1", gpus=0, owner="ReplicaSet", count=1, metadata=None, **spec):
        container = {"resources": {"requests": {"cpu": cpu} | ({GPU: gpus} if gpus else {})}}
        for _ in range(count):
            meta = {"name": f"pod-{next(self._serial)}", "namespace": "default"} | (metadata or {})
            version, _, kind = owner.rpartition(" ")
            controller = {"apiVersion": version or "apps/v1", "kind": kind, "name": "app", "controller": True}
            meta["ownerReferences"] = [controller] if owner else []
            self.pods.append(
                {"metadata": meta, "spec": {"nodeName": node, "containers": [container], **spec}}
            )
        return self

    def daemon_set(self, cpu, **spec):
        template = {
            "spec": {
                "containers": [{"name": "main", "image": "agent", "resources": {"limits": {"cpu": cpu}}}],
                **spec,
            }
        }
        metadata = {"name": f"daemon-{next(self._serial)}", "namespace": "default"}
        self.others.append(convert({"metadata": metadata, "spec": {"template": template}}, DaemonSet))
        return self

    def budget(self, allowed, **selector):
        metadata = {"name": f"budget-{next(self._serial)}", "namespace": "default"}
        body = {
            "metadata": metadata,
            "spec": {"selector": selector},
            "status": {"disruptionsAllowed": allowed},
        }
        self.others.append(convert(body, PodDisruptionBudget))
        return self

    def snapshot(self, is_current=True):
        groups = [convert(each, Scalable) for each in self.groups.values()]
        machines = [convert(each, Machine) for each in self.machines.values()]
        nodes, pods = convert(list(self.nodes.values()), list[NodeView]), convert(self.pods, list[PodView])
        usage = {name: ResourceList.from_json(each) for name, each in self.usage.items()}
        inventory = Inventory(self.api, self.api.versions[0], groups, machines, [], self.infrastructure)
        cache = SizingCache()
        cache.inventories, cache.usage, cache.serves_buffers = [inventory], usage, self.serves_buffers
        for item in *nodes, *pods, *self.others:
            cache.put(item)
        return cache.snapshot(is_current=is_current)

    def policy(self, *groups, **spec):
        return policy(*groups or self.groups, kind=self.api.kind, **spec)

    def decision(self, asked=None, forecasts=None, holds=None, now=NOW, clock=0):
        question = PolicyInput(asked or self.policy(), forecasts or Forecasts(), holds or {})
        return decide(self.snapshot(), [question], now, clock)[0]

    def sizes(self, *arguments, **more):
        return [each.desired for each in self.decision(*arguments, **more).status.groups]

    def status(self, *arguments, **more):
        return self.decision(*arguments, **more).status.groups[0]


def condition(status, kind):
    return next((each.status, each.reason) for each in status.conditions if each.type == kind)
