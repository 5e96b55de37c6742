"""Whether a Job fits on one cluster, beside the pods that are there and those on their way."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from berth.api.codec import FieldError
from berth.api.gpu import GPU, GPU_SHARE, PACKED_LABEL, WHOLE
from berth.api.kueue import JobKey
from berth.api.lease import Lease
from berth.api.meta import Labels, Namespace, Object, ObjectMeta, object_key
from berth.api.multikueue import NAMED_KINDS, POLICY_KINDS
from berth.api.node import Node
from berth.api.node_groups import GroupOffer, NodeGroups
from berth.api.placeholders import is_placeholder
from berth.api.pod import Pod, PodResourceClaim
from berth.api.pod_policies import RuntimeClass
from berth.api.requests import pod_requests
from berth.api.resource import InlineClaim, ResourceClaim
from berth.api.resource_quota import ONE, PodUsage, ResourceQuota
from berth.columns import Mask
from berth.dispatch.clusters.assumed import AssumedPods
from berth.dispatch.clusters.empty import EmptyCluster, in_words
from berth.dispatch.clusters.growth import Growth, GrowthPlanner
from berth.dispatch.clusters.pods import PodTracker
from berth.dispatch.clusters.refusals import FitFailure, Refusal, Refusals, likeness
from berth.dispatch.jobs.dependencies import Dependencies, Key, do_not_exist, key_of
from berth.dispatch.jobs.kinds import Unread
from berth.dispatch.jobs.workload_info import (
    API_DEFAULTS,
    REPLACEABLE_SCHEDULERS,
    SCHEDULER_NAME,
    PodSetInfo,
    WorkloadInfo,
)
from berth.manifests.defaulting import PodAdmission, tolerating_its_devices, with_label_keys
from berth.schedule.config.announcement import profile_for
from berth.schedule.core import fit
from berth.schedule.core.cluster import Change, Cluster, PlacedPod
from berth.schedule.core.footprint import DeviceClaims
from berth.schedule.core.nodes import MAX_AMOUNT, Nodes
from berth.schedule.core.scheduler import Scheduler

_NAMED = {kind.resource.kind for kind in NAMED_KINDS}
NAME_THE_SCHEDULER = f"write `schedulerName: {SCHEDULER_NAME}` in the Job, since Kueue cannot add it"
_TOO_FEW_RESOURCES = "the nodes that it may use are too few or too small"
_ONE_JOB = {"count/jobs.batch": ONE}
_OF_PODS = Change.POD_ARRIVED | Change.POD_LEFT | Change.GANG


@dataclass(slots=True)
class Changes:
    """What may let a job fit that did not."""

    freed_nodes: dict[str, None] = field(default_factory=dict)
    of_pods: bool = False
    """Some came or went."""
    of_others: bool = False
    """Of anything else: nodes, volumes, policies, or what a pod names."""
    first_quota: bool = False
    """A namespace got a ResourceQuota, under which a job may run fewer pods at once."""


class FitChecker:
    """Jobs may be made in `namespaces`; None for all. Objects of the `unchecked` kinds are taken to exist."""

    def __init__(
        self,
        namespaces: Collection[str] | None = None,
        cluster: Cluster | None = None,
        unchecked: Collection[str] = (),
        *,
        sets_scheduler: bool = True,
        berth_schedules: bool = False,
    ) -> None:
        self._sets_scheduler = sets_scheduler
        """False beside Kueue, which copies a job's template as it is."""
        self.pods = PodTracker()
        self.dependencies = Dependencies(unchecked)
        self.unread_kinds: Mapping[str, Unread] = {}
        self.berth_schedules = berth_schedules
        self.layout = 0
        """Counts the changes that are not of pods."""
        self._open_namespaces, self._unchecked = namespaces, unchecked
        self.cluster = cluster or Cluster()
        self._lease: Lease | None = None
        self._schedulers: dict[str, Scheduler] = {}
        self._assumed = AssumedPods(self.cluster, self.scheduler, self.pods, self._pod, self._freed)
        self._existing: set[tuple[str, str]] = set()
        self._policies: dict[type[Object], dict[str, Any]] = {kind: {} for kind in POLICY_KINDS}
        self._quotas: dict[str, dict[str, ResourceQuota]] = {}
        """By namespace and name."""
        self.offers: list[GroupOffer] = []
        """Of its SizingPolicies."""
        self._node_groups: dict[str, NodeGroups] = {}
        self._planner: GrowthPlanner | None = None
        self._refusals = Refusals()
        self._empty: EmptyCluster | None = None
        """Made once a job needs it."""
        self._looseness: dict[WorkloadInfo, tuple[int, int]] = {}
        """Of the last job that fitted."""
        self._changes = Changes()

    @property
    def nodes(self) -> Nodes:
        return self.cluster.nodes

    def is_open(self, namespace: str) -> bool:
        return self._open_namespaces is None or namespace in self._open_namespaces

    def take_changes(self) -> Changes:
        """Since the last call."""
        self._assumed.settle()
        changes, self._changes = self._changes, Changes()
        return changes

    def set_scheduler(self, lease: Lease | None) -> None:
        """`lease` is that of berth's scheduler, if it runs there."""
        marks = [each and each.metadata.annotations for each in (lease, self._lease)]
        if marks[0] != marks[1] or self.berth_schedules != bool(lease):
            self._lease, self.berth_schedules, self._schedulers = lease, bool(lease), {}
            self._empty = None
            self._changed(Change.NODE)

    def put_pod(self, pod: Pod) -> JobKey | None:
        """Gives the job that the pod is of."""
        if is_placeholder(pod):  # Any Job's pod displaces it.
            return None
        self._assumed.pods_changed(job := self.pods.put(pod))
        self._assumed.pod_bound(pod.spec.node_name)
        self._pod_changed(pod.key, pod)
        return job

    def delete_pod(self, key: str) -> JobKey | None:
        self._assumed.pods_changed(job := self.pods.delete(key))
        self._pod_changed(key, None)
        return job

    def put(self, item: Object) -> None:
        """Add or update an object of any other kind."""
        kind = item.resource.kind
        if self._empty:
            self._empty.put(item)
        if isinstance(item, ResourceQuota):
            self._changes.first_quota |= item.namespace not in self._quotas
            self._quotas.setdefault(item.namespace, {})[item.name] = item
            self._changes.of_pods = True
        elif isinstance(item, NodeGroups):
            self._node_groups[item.name] = item
            self._read_offers()
        elif isinstance(item, ResourceClaim):
            self._set_claim(item.key, item)
        elif type(item) in self._policies:
            self._policies[type(item)][item.key] = item
            self._policy_changed()
        elif kind in _NAMED:
            self.dependencies.put(item)
            self.dependency_changed(key_of(item))
        elif kind == "Namespace" and (kind, item.key) not in self._existing:
            self._existing.add((kind, item.key))
            self.cluster.put(item)
            self._changed(Change.NODE)
        elif change := self.cluster.put(item):
            if isinstance(item, Node):
                self._assumed.node_changed(item.name)
            self._changed(change)

    def delete(self, model: type[Object], key: str) -> None:
        if self._empty:
            self._empty.delete(model, key)
        if model is ResourceClaim:
            self._set_claim(key, None)
            return
        if model.resource.kind in _NAMED:
            namespace, _, name = key.partition("/")
            self.dependencies.delete((model.resource.kind, namespace, name))
            return
        self._existing.discard((model.resource.kind, key))
        if model is ResourceQuota:
            namespace, _, name = key.partition("/")
            del self._quotas[namespace][name]
            if not self._quotas[namespace]:
                del self._quotas[namespace]
        elif model is NodeGroups:
            del self._node_groups[key]
            self._read_offers()
        elif model in self._policies:
            self._policies[model].pop(key, None)
            self._policy_changed()
        else:
            if issubclass(model, Node):
                self._assumed.node_changed(key)
            self.cluster.delete(model, key)
        self._changed(Change.NODE)

    def dependency_changed(self, key: Key) -> bool:
        """There or on the hub. True if a job may fit now that did not."""
        if was_awaited := self.dependencies.was_awaited(key):
            self._changed(Change.NODE)
        return was_awaited

    def expect(self, job: JobKey, info: WorkloadInfo, due: Mapping[str, int]) -> None:
        """Keep room for the pods of a job that are not bound yet. `due` is how many it wants by now."""
        self._assumed.expect(job, info, due)

    def release(self, job: JobKey) -> None:
        self._changes.of_others |= (
            bool(self.offers) and job in self._assumed.short
        )  # Its new nodes are spare.
        self._assumed.release(job)
        self._changes.of_pods |= job.namespace in self._quotas

    def check(self, info: WorkloadInfo) -> FitFailure | None:
        """Why the pods would not all run here now. None if they would."""
        if unread := self.unread_kinds.get(info.kind):
            return FitFailure(unread.reason)
        try:
            if not (self.berth_schedules and self._sets_scheduler):
                for problem in filter(None, map(self._scheduler_objection, info.pod_sets)):
                    return FitFailure(problem)
            for problem in filter(None, map(self._topology_objection, info.pod_sets)):
                return FitFailure(problem)
            if info.namespace in self._quotas and (over_quota := next(self._quota_objections(info), "")):
                return FitFailure(over_quota, depends_on_pods=True)
            return self._check_nodes(info)
        except FieldError as error:
            return FitFailure(f"its API server would refuse the pods: {error}")

    def looseness(self, info: WorkloadInfo) -> tuple[int, int]:
        """Right after `check` has found that it fits. Less is tighter."""
        return self._looseness[info] if self.berth_schedules or not self._sets_scheduler else (MAX_AMOUNT, 0)

    @property
    def has_other_autoscaler(self) -> bool:
        """As far as its SizingPolicies tell, an elastic cluster may add nodes that it does not offer."""
        return not self.offers or any(each.spec.pool for each in self._node_groups.values())

    def growth(self, info: WorkloadInfo) -> Growth | str:
        """For a job that more nodes may help: those that the cluster offers for it, or why none would do."""
        self._assumed.settle()
        while not (self._planner and self._planner.follow(self._assumed.short)):
            self._planner = GrowthPlanner(self.cluster, self.offers)
        pod_sets = self.pod_sets(info)
        if info.has_topology:  # New nodes may not join a domain that is there.
            return self._planner.growth(pod_sets)
        with fit.place(
            self.scheduler(pod_sets[0].template), pod_sets, at_least=0, alike=len(pod_sets) == 1
        ) as partly:
            placed = Counter(key.rpartition("#")[0] for key in partly.placed)
        rest = [fit.PodSet(pod, size - placed[pod.key]) for pod, size in pod_sets if size > placed[pod.key]]
        return self._planner.growth(rest or pod_sets)

    def widest(self, info: WorkloadInfo, *, may_grow: bool) -> tuple[float, float]:
        """For a Job of one pod_set: the most pods that ResourceQuotas allow at once, and that nodes hold."""
        [pod_set] = info.pod_sets
        try:
            pod, usage = self._pod(info.namespace, pod_set), self._usage(info.namespace, pod_set)
        except FieldError:
            return 0, 0
        quotas = (each for each in self._quotas.get(info.namespace, {}).values() if each.covers(usage))
        allowed = min((each.allows(usage.amounts, {})[0] for each in quotas), default=math.inf)
        if self._lack(info):
            return allowed, 0
        return allowed, math.inf if may_grow or self.offers else self._capacity(pod)

    def is_too_small_for(self, info: WorkloadInfo) -> bool:
        """Even when empty, for the fewest pods with which the job may start. Raises FieldError."""
        if self.offers:
            return False
        may_be_narrowed = self.has_quota(info.namespace)
        counts = [
            min(each.count, 1 if may_be_narrowed else each.min_count or each.count) for each in info.pod_sets
        ]
        return bool(self._refusal_when_empty(info.with_counts(counts)))

    def pod_sets(self, info: WorkloadInfo) -> list[fit.PodSet]:
        """As the cluster's API server would make them. Raises FieldError."""
        return [
            fit.PodSet(self._pod(info.namespace, each), each.count) for each in info.pod_sets if each.count
        ]

    def placed_pods(self, job: JobKey) -> dict[str, PlacedPod]:
        """Those that are bound or assumed, by key."""
        placed = self.cluster.placed_pods
        return {key: placed[key] for key in (*self.pods.keys(job), *self._assumed.keys(job)) if key in placed}

    def free_devices(self, info: WorkloadInfo) -> int:
        """Of the kind that a job asks for. For claims, how many of its pods there is room for."""
        self._assumed.settle()
        if claiming := [each for each in info.pod_sets if each.spec.resource_claims]:
            with suppress(FieldError):
                pod = self._pod(info.namespace, claiming[0])
                return self.scheduler(pod).capacity(pod, MAX_AMOUNT)
        return 0 if (free := self.nodes.free.get(info.device)) is None else int(np.add.reduce(free))

    def has_quota(self, namespace: str) -> bool:
        return namespace in self._quotas

    def _scheduler_objection(self, pod_set: PodSetInfo) -> str:
        names_berth = pod_set.spec.scheduler_name == SCHEDULER_NAME
        if self._sets_scheduler:
            return "a share of a GPU needs berth's scheduler, which does not run there" * pod_set.needs_berth
        if names_berth and not self.berth_schedules:
            return "the pods name berth's scheduler, which does not run there"
        if pod_set.needs_berth and not names_berth:
            return f"a share of a GPU needs berth's scheduler; {NAME_THE_SCHEDULER}"
        return ""

    def _topology_objection(self, pod_set: PodSetInfo) -> str:
        """Beside Kueue, the cluster's own Kueue may find the domain."""
        if not (request := pod_set.topology_request):
            return ""
        is_ignored = self._sets_scheduler and pod_set.suits_berths_scheduler and not self.berth_schedules
        if is_ignored and (request.is_required or request.slice_level):
            return "a required topology needs berth's scheduler, which does not run there"
        return request.problem

    def _quota_objections(self, info: WorkloadInfo) -> Iterator[str]:
        """They name no amount that is free, or each finished pod would rewrite every waiting Job."""
        namespace = info.namespace
        on_their_way = Counter(self._assumed.uncounted(namespace))
        for _, quota in sorted(self._quotas[namespace].items()):
            subject = f"ResourceQuota {quota.key}"
            used = quota.used_with(
                (self._usage(namespace, pod_set), n) for pod_set, n in on_their_way.items()
            )
            if info.kind == "Job" and not quota.is_scoped and not quota.allows(_ONE_JOB, used)[0]:
                yield f"{subject} allows no more Jobs"
            for pod_set in info.pod_sets:
                if not quota.covers(usage := self._usage(namespace, pod_set)):
                    continue
                if unstated := sorted(usage.unstated & quota.spec.hard.keys()):
                    yield f"{subject} needs every container to state {', '.join(unstated)}"
                needed = min(pod_set.count, 1) if info.starts_with_one_pod else pod_set.count
                for beside, verdict in ({}, "never has enough"), (used, "has too little unused"):
                    allowed, resource = quota.allows(usage.amounts, beside)
                    if allowed < needed:
                        yield f"{subject} {verdict} {resource} for {needed} pod{'s' * (needed > 1)}"
                used.update({name: amount * pod_set.count for name, amount in usage.amounts.items()})

    def _check_nodes(self, info: WorkloadInfo) -> FitFailure | None:
        self._assumed.settle()
        if not (refusal := self._refusals.get(info)):
            lack = self._lack(info)
            if not (refusal := Refusal(FitFailure(lack), Change.NODE) if lack else self._refusal(info)):
                return None
            self._refusals.add(info, refusal)
        return refusal.failure

    def _refusal(self, info: WorkloadInfo) -> Refusal | None:
        self._looseness = {info: (0, 0)}
        if not (pod_sets := self.pod_sets(info)):
            return None
        scheduler = self.scheduler(pod_sets[0].template)
        if (alike := likeness(scheduler, pod_sets)) and (known := self._refusals.get(alike)):
            return known
        if (answer := fit.check(scheduler, pod_sets)).fits:
            self._looseness = {info: answer.looseness}
            return None
        reason, retry_on = in_words(answer, pod_sets), answer.retry_on
        when_empty = self._refusal_when_empty(info)
        failure = FitFailure(
            reason if when_empty in ("", reason, _TOO_FEW_RESOURCES) else f"even when empty, {when_empty}",
            depends_on_pods=bool(retry_on & _OF_PODS),
            more_nodes_may_help=True,
            needs_unknown_nodes=not all(self._capacity(pod) for pod, _ in pod_sets),
            is_too_large=bool(when_empty),
            lacks_room=Change.POD_LEFT in retry_on,
        )
        if alike:
            self._refusals.add(alike, Refusal(failure, retry_on))
        return Refusal(failure, retry_on)

    def _refusal_when_empty(self, info: WorkloadInfo) -> str:
        """Empty unless it is certain that the job would not fit if nothing ran here."""
        pod_sets = self.pod_sets(info)
        if pod_sets and (info.has_claims or info.has_topology):
            self._empty = self._empty or EmptyCluster(self.cluster, lambda pod: self.scheduler(pod).profile)
            return self._empty.refusal(info, pod_sets)
        for pod, size in pod_sets:
            if self._capacity(pod, self.scheduler(pod).limits(pod, rules_only=True)[1] > 0) < size:
                return _TOO_FEW_RESOURCES
        return ""

    def _lack(self, info: WorkloadInfo) -> str:
        namespace = info.namespace
        if not self.is_open(namespace):
            return f"its owner has not opened namespace {namespace} to the hub's Jobs"
        if not self._exists(Namespace.resource.kind, namespace):
            return f"namespace {namespace} does not exist"
        _, problem = self.dependencies.names(namespace, info.references, may_rename=info.may_rename)
        missing = []
        for spec in (pod_set.spec for pod_set in info.pod_sets):
            if (name := spec.runtime_class_name) and name not in self._policies[RuntimeClass]:
                missing.append(f"RuntimeClass {name}")
            if (name := spec.priority_class_name) and not self._admission.knows_priority(name):
                missing.append(f"PriorityClass {name}")
            for claim in (volume.persistent_volume_claim for volume in spec.volumes):
                if claim and object_key(namespace, claim.claim_name) not in self.cluster.storage.claims:
                    missing.append(f"PersistentVolumeClaim {claim.claim_name}")
            missing += filter(None, (self._missing_for(namespace, each) for each in spec.resource_claims))
        return "; ".join(filter(None, (problem, do_not_exist(dict.fromkeys(missing)))))

    def _missing_for(self, namespace: str, claim: PodResourceClaim) -> str:
        devices = self.cluster.devices
        if name := claim.resource_claim_template_name:
            exists = isinstance(claim, InlineClaim) or object_key(namespace, name) in devices.templates
            return "" if exists else f"ResourceClaimTemplate {name}"
        name = claim.resource_claim_name
        return "" if object_key(namespace, name) in devices.claims else f"ResourceClaim {name}"

    def _exists(self, kind: str, key: str) -> bool:
        return kind in self._unchecked or (kind, key) in self._existing

    def scheduler(self, pod: Pod) -> Scheduler:
        name = (
            SCHEDULER_NAME if pod.spec.scheduler_name in REPLACEABLE_SCHEDULERS else pod.spec.scheduler_name
        )
        if name not in self._schedulers:
            self._schedulers[name] = Scheduler(self.cluster, profile_for(filter(None, [self._lease]), name))
        return self._schedulers[name]

    def _capacity(self, pod: Pod, among: Mask | None = None) -> int:
        """Of empty nodes, by resources alone, so an upper bound."""
        amounts = self.nodes.allocatable
        pods = amounts["pods"] * (self.nodes.present if among is None else among)
        for resource, amount in pod_requests(pod).amounts:
            if resource == GPU_SHARE and GPU in amounts:
                pods = np.minimum(pods, amounts[GPU].clip(max=MAX_AMOUNT // WHOLE) * (WHOLE // amount))
            elif resource not in amounts or amount > np.iinfo(np.int64).max:
                return 0
            else:
                pods = np.minimum(pods, amounts[resource] // amount)
        return int(pods.clip(min=0).sum())

    def _read_offers(self) -> None:
        offers = [offer for _, each in sorted(self._node_groups.items()) for offer in each.offers]
        if offers != self.offers:
            self.offers = offers
            self._changed(Change.NODE)

    def _pod(self, namespace: str, pod_set: PodSetInfo) -> Pod:
        is_plain = not pod_set.spec.runtime_class_name and not self._admission.limits(namespace)
        return _admitted(API_DEFAULTS if is_plain else self._admission, namespace, pod_set)

    def _usage(self, namespace: str, pod_set: PodSetInfo) -> PodUsage:
        return PodUsage.of(self._pod(namespace, pod_set).spec, has_deadline=pod_set.has_deadline)

    def _pod_changed(self, key: str, pod: Pod | None) -> None:
        placed = self.cluster.placed_pods.get(key)
        node = self.nodes.names[placed.row] if placed else ""
        change = self.cluster.put_pod(pod) if pod else self.cluster.delete(Pod, key)
        if change is Change.NOTHING:
            return
        if placed and (claims := placed.footprint.device_claims) and key not in self.cluster.placed_pods:
            self.cluster.devices.pod_left(claims)
        elif not placed and pod and pod.spec.node_name and (claims := DeviceClaims.of(pod)):
            self.cluster.devices.vacate(claims, is_gone=False)  # It may have the name of one that has left.
        if Change.POD_LEFT in change:
            if placed and not (placed.footprint.terms or placed.footprint.claims):
                self._freed(node)
            else:  # It may have kept pods off other nodes than its own.
                self._changed(Change.NODE)
        if Change.POD_ARRIVED in change:
            self._changes.of_pods = True
            self._refusals.forget(Change.POD_ARRIVED)

    def _set_claim(self, key: str, claim: ResourceClaim | None) -> None:
        """A pod's own claim comes and goes with the pod, so it is news only for the nodes of its devices."""
        devices = self.cluster.devices
        before, known = devices.allocation(key), claim or devices.claims.get(key)
        change = self.cluster.put(claim) if claim else self.cluster.delete(ResourceClaim, key)
        after, owner = devices.allocation(key), known and known.metadata.controller
        if after and after != before and devices.is_contested(after):
            for node in devices.nodes_of(after):
                self._assumed.node_changed(node)
        freed = devices.nodes_of(before) if before and before != after else set()
        if "" in freed or not (owner and owner.kind == Pod.resource.kind):
            self._changed(change)
        for node in freed - {""}:
            self._freed(node)

    def _freed(self, node: str) -> None:
        self._changes.freed_nodes[node], self._changes.of_pods = None, True
        self._assumed.room_grew()
        self._refusals.forget(Change.POD_LEFT)

    def _changed(self, change: Change) -> None:
        if change:
            self.layout, self._planner = self.layout + 1, None
            self._changes.of_others = True
            self._assumed.room_grew()
            self._refusals.clear()

    def _policy_changed(self) -> None:
        vars(self).pop("_admission", None)
        self._empty = None
        self._changed(Change.NODE)

    @cached_property
    def _admission(self) -> PodAdmission:
        return PodAdmission(*(list(self._policies[kind].values()) for kind in POLICY_KINDS))


@lru_cache(maxsize=4096)
def _admitted(admission: PodAdmission, namespace: str, pod_set: PodSetInfo) -> Pod:
    spec = tolerating_its_devices(admission.admit(pod_set.spec, namespace))
    metadata = ObjectMeta(
        pod_set.name,
        namespace=namespace,
        labels=Labels(pod_set.labels | {PACKED_LABEL: "true"}),
        annotations=dict(pod_set.topology),
    )
    return Pod(metadata, with_label_keys(spec, pod_set.labels))
