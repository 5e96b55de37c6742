"""Whether a Job fits on one cluster, beside the pods that are there and those on their way."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from cachetools import LRUCache

from berth.api.codec import FieldError
from berth.api.meta import Namespace, Object, ObjectMeta, object_key
from berth.api.multikueue import NAMED_KINDS, POLICY_KINDS
from berth.api.node import Node
from berth.api.node_groups import NodeGroups, NodeTemplate
from berth.api.pod import Pod
from berth.api.pod_policies import RuntimeClass
from berth.api.resource_quota import ONE, PodUsage, ResourceQuota
from berth.dispatch.clusters.assumed import AssumedPods
from berth.dispatch.clusters.pods import PodTracker
from berth.dispatch.clusters.scale_up import pods_on_new_nodes, pods_per_node
from berth.dispatch.jobs.workload_info import API_DEFAULTS, PodSetInfo, WorkloadInfo
from berth.manifests.defaulting import PodAdmission, tolerating_its_devices, with_label_keys
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE

_NAMED = {kind.resource.kind for kind in NAMED_KINDS}
_REMEMBERED_MISFITS = 256
_ONE_JOB = {"count/jobs.batch": ONE}


class FitFailure(NamedTuple):
    reason: str
    more_nodes_may_help: bool = False
    needs_unknown_nodes: bool = False
    """No node there would hold a pod even when empty, and it is not known what else the cluster can add."""


class FitChecker:
    """Jobs may be made in `namespaces`; None for all. Objects of the `unchecked` kinds are taken to exist."""

    def __init__(
        self,
        namespaces: Collection[str] | None = None,
        cluster: Cluster | None = None,
        unchecked: Collection[str] = (),
        berth_schedules: Callable[[], bool] = lambda: True,
    ) -> None:
        self.pods = PodTracker()
        self._berth_schedules = berth_schedules
        self._open_namespaces, self._unchecked = namespaces, unchecked
        self._cluster = cluster or Cluster()
        self._scheduler = Scheduler(self._cluster, DEFAULT_PROFILE)
        self._filters = Scheduler(self._cluster, DEFAULT_PROFILE._replace(weights={}))
        self._assumed = AssumedPods(self._scheduler, self.pods, self._pod)
        self._existing: set[tuple[str, str]] = set()
        self._policies: dict[type[Object], dict[str, Any]] = {kind: {} for kind in POLICY_KINDS}
        self._quotas: dict[str, dict[str, ResourceQuota]] = {}
        """By namespace and name."""
        self._node_groups: dict[str, tuple[tuple[NodeTemplate | None, int], ...]] = {}
        self._misfits: LRUCache[WorkloadInfo, tuple[FitFailure, Change]] = LRUCache(_REMEMBERED_MISFITS)

    def put(self, item: Object) -> bool:
        """Add or update an object of any kind. True if a Job that did not fit might now."""
        kind = item.resource.kind
        if isinstance(item, Pod):
            self.pods.put(item)
            self._assumed.pods_changed(self.pods.job_of(item.key))
            self._assumed.pod_bound(item.spec.node_name)
            return self._changed(self._cluster.put(item)) or item.namespace in self._quotas
        if isinstance(item, ResourceQuota):
            self._quotas.setdefault(item.namespace, {})[item.name] = item
            return True
        if isinstance(item, NodeGroups):
            before, self._node_groups[item.name] = self._node_groups.get(item.name), item.addable
            return before != item.addable and self._changed(Change.NODE)
        if type(item) in self._policies:
            self._policies[type(item)][item.key] = item
            return self._policy_changed()
        if (kind in _NAMED or kind == "Namespace") and (kind, item.key) not in self._existing:
            self._existing.add((kind, item.key))
            self._cluster.put(item)
            return self._changed(Change.NODE)
        if (change := self._cluster.put(item)) and isinstance(item, Node):
            self._assumed.node_changed(item.name)
        return self._changed(change)

    def delete(self, model: type[Object], key: str) -> bool:
        if model is ResourceQuota:
            namespace, _, name = key.partition("/")
            del self._quotas[namespace][name]
            if not self._quotas[namespace]:
                del self._quotas[namespace]
            return True
        if model is NodeGroups:
            del self._node_groups[key]
            return self._changed(Change.NODE)
        if model in self._policies:
            self._policies[model].pop(key, None)
            return self._policy_changed()
        self._existing.discard((model.resource.kind, key))
        if model.resource.kind in _NAMED:
            return self._changed(Change.NODE)
        if model is Pod:
            self._assumed.pods_changed(self.pods.job_of(key))
            self.pods.delete(key)
        elif model is Node:
            self._assumed.node_changed(key)
        return self._changed(self._cluster.delete(model, key))

    def expect(self, job: str, demand: WorkloadInfo, pods: int | None = None) -> None:
        """Keep room for the pods of a Job that are not bound yet. `pods` is how many it wants by now."""
        self._assumed.expect(job, demand, pods)

    def release(self, job: str) -> None:
        if self._assumed.release(job):
            self._changed(Change.POD_LEFT)

    def misfit(self, demand: WorkloadInfo) -> FitFailure | None:
        """Why the pods would not all run here now. None if they would."""
        for part in demand.parts:
            if part.needs_berth and not self._berth_schedules():
                return FitFailure("a share of a GPU needs berth's scheduler, which does not run there")
        try:
            if over_quota := next(self._quota_objections(demand), ""):
                return FitFailure(over_quota)
            return self._misfit_on_nodes(demand)
        except FieldError as error:
            return FitFailure(f"its API server would refuse the pods: {error}")

    def widest(self, demand: WorkloadInfo, *, may_grow: bool) -> tuple[float, float]:
        """For a Job of one part: the most pods that ResourceQuotas allow at once, and that nodes hold."""
        [part] = demand.parts
        try:
            pod, usage = self._pod(demand.namespace, part), self._usage(demand.namespace, part)
        except FieldError:
            return 0, 0
        quotas = (each for each in self._quotas.get(demand.namespace, {}).values() if each.covers(usage))
        allowed = min((each.allows(usage.amounts, {})[0] for each in quotas), default=math.inf)
        if self._lack(demand):
            return allowed, 0
        return allowed, math.inf if may_grow else self._capacity(pod)

    def has_quota(self, namespace: str) -> bool:
        return namespace in self._quotas

    def _quota_objections(self, demand: WorkloadInfo) -> Iterator[str]:
        """They name no amount that is free, or each finished pod would rewrite every waiting Job."""
        namespace = demand.namespace
        if not (quotas := self._quotas.get(namespace)):
            return
        on_their_way = Counter(self._assumed.uncounted(namespace))
        for _, quota in sorted(quotas.items()):
            subject = f"ResourceQuota {quota.key}"
            used = quota.used_with((self._usage(namespace, part), n) for part, n in on_their_way.items())
            if not quota.is_scoped and not quota.allows(_ONE_JOB, used)[0]:
                yield f"{subject} allows no more Jobs"
            for part in demand.parts:
                if not quota.covers(usage := self._usage(namespace, part)):
                    continue
                if unstated := sorted(usage.unstated & quota.spec.hard.keys()):
                    yield f"{subject} needs every container to state {', '.join(unstated)}"
                needed = min(part.pods, 1) if demand.starts_with_one_pod else part.pods
                for beside, verdict in ({}, "never has enough"), (used, "has too little unused"):
                    allowed, resource = quota.allows(usage.amounts, beside)
                    if allowed < needed:
                        yield f"{subject} {verdict} {resource} for {needed} pod{'s' * (needed > 1)}"
                used.update({name: amount * part.pods for name, amount in usage.amounts.items()})

    def _misfit_on_nodes(self, demand: WorkloadInfo) -> FitFailure | None:
        if self._assumed.settle():
            self._forget_misfits(Change.POD_LEFT)
        if known := self._misfits.get(demand):
            return known[0]
        if lack := self._lack(demand):
            self._misfits[demand] = FitFailure(lack), Change.NODE
        elif failure := self._try(demand):
            reason, retry_on = failure
            self._misfits[demand] = self._with_growth(demand, reason), retry_on | Change.NODE
        else:
            return None
        return self._misfits[demand][0]

    def _lack(self, demand: WorkloadInfo) -> str:
        namespace = demand.namespace
        if self._open_namespaces is not None and namespace not in self._open_namespaces:
            return f"its owner has not opened namespace {namespace} to the hub's Jobs"
        if not self._exists(Namespace.resource.kind, namespace):
            return f"namespace {namespace} does not exist"
        missing = [
            f"{kind} {name}"
            for kind, name in demand.references
            if not self._exists(kind, object_key(namespace, name))
        ]
        for spec in (part.spec for part in demand.parts):
            if (name := spec.runtime_class_name) and name not in self._policies[RuntimeClass]:
                missing.append(f"RuntimeClass {name}")
            if (name := spec.priority_class_name) and not self._admission.knows_priority(name):
                missing.append(f"PriorityClass {name}")
            for claim in (volume.persistent_volume_claim for volume in spec.volumes):
                if claim and object_key(namespace, claim.claim_name) not in self._cluster.storage.claims:
                    missing.append(f"PersistentVolumeClaim {claim.claim_name}")
        if missing:
            return f"{', '.join(missing)} {'do' if len(missing) > 1 else 'does'} not exist"
        return ""

    def _exists(self, kind: str, key: str) -> bool:
        return kind in self._unchecked or (kind, key) in self._existing

    def _try(self, demand: WorkloadInfo) -> tuple[str, Change] | None:
        """Why not all pods find a node, and what may change that."""
        placed: list[str] = []
        wanted = sum(part.pods for part in demand.parts)
        try:
            for part in demand.parts:
                pod = self._pod(demand.namespace, part)
                footprint = Footprint.of(pod) if wanted > 1 else None
                # This spares placing a large Job pod by pod only to see it fail.
                if footprint and 0 < (most := pods_per_node(pod, self._cluster.nodes).sum()) < part.pods:
                    return f"its nodes have room for at most {most} of the {part.pods} pods", Change.POD_LEFT
                for _ in range(part.pods):
                    decision = (self._scheduler if footprint else self._filters).decide(pod)
                    if not decision.node:
                        fitting = f"only {len(placed)} of the {wanted} pods fit; then " if placed else ""
                        return fitting + decision.message.rstrip("."), decision.retry_on
                    if footprint:
                        placed.append(f"trial {len(placed)}")
                        self._cluster.place(placed[-1], footprint, decision.node)
        finally:
            for key in placed:
                self._cluster.remove(key)
        return None

    def _with_growth(self, demand: WorkloadInfo, reason: str) -> FitFailure:
        pods = [(self._pod(demand.namespace, part), part.pods) for part in demand.parts if part.pods]
        groups = [group for each in self._node_groups.values() for group in each]
        known = [(template, nodes) for template, nodes in groups if template]
        if not groups or len(known) < len(groups):
            return FitFailure(reason, True, any(not self._capacity(pod) for pod, _ in pods))
        for pod, wanted in pods:
            if not (added := pods_on_new_nodes(pod, known)):
                return FitFailure(f"{reason}; no node that it can add would hold a pod")
            if self._capacity(pod) + added < wanted:
                return FitFailure(f"{reason}; it cannot add enough nodes for all {wanted} pods")
        return FitFailure(reason, True)

    def _capacity(self, pod: Pod) -> int:
        return int(pods_per_node(pod, self._cluster.nodes, when_empty=True).sum())

    def _pod(self, namespace: str, part: PodSetInfo) -> Pod:
        is_plain = not part.spec.runtime_class_name and not self._admission.limits(namespace)
        admission = API_DEFAULTS if is_plain else self._admission  # whose work all clusters share
        spec = with_label_keys(tolerating_its_devices(admission.admit(part.spec, namespace)), part.labels)
        return Pod(ObjectMeta(part.name, namespace=namespace, labels=part.labels), spec)

    def _usage(self, namespace: str, part: PodSetInfo) -> PodUsage:
        return PodUsage.of(self._pod(namespace, part).spec, has_deadline=part.has_deadline)

    def _changed(self, change: Change) -> bool:
        if change & Change.STORAGE:  # A claim that was missing may be there.
            change |= Change.NODE
        if more_room := bool(change & ~Change.POD_ARRIVED):
            self._assumed.room_grew()
        return self._forget_misfits(change) or more_room

    def _forget_misfits(self, change: Change) -> bool:
        outdated = [demand for demand, (_, retry_on) in self._misfits.items() if retry_on & change]
        for demand in outdated:
            del self._misfits[demand]
        return bool(outdated)

    def _policy_changed(self) -> bool:
        vars(self).pop("_admission", None)
        return self._changed(Change.NODE)

    @cached_property
    def _admission(self) -> PodAdmission:
        return PodAdmission(*(list(self._policies[kind].values()) for kind in POLICY_KINDS))
