"""Whether a Job fits on one cluster's nodes, beside the pods that are there and those on their way.

A pod on its way is a stand-in, placed by the scheduler core. It gives way once a real one is bound.
"""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from berth.dispatch.core.demand import API_DEFAULTS, Demand, Part
from berth.dispatch.core.jobs import Job
from berth.objects.admission.pods import Admission, with_label_keys
from berth.objects.admission.policies import RuntimeClass
from berth.objects.codec import FieldError
from berth.objects.job_access import NAMED_KINDS, POLICY_KINDS
from berth.objects.meta import Namespace, Object, ObjectMeta, object_key
from berth.objects.pod import Pod
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE

_NAMED = {kind.resource.kind for kind in NAMED_KINDS}
_REMEMBERED_MISFITS = 256


class Misfit(NamedTuple):
    reason: str
    more_nodes_may_help: bool = False


@dataclass
class _Expectation:
    demand: Demand
    pods: int | None
    """How many should run at once by now. None for all."""
    stand_ins: list[str] = field(default_factory=list)


class Room:
    """Jobs may be made in `namespaces`; None for all. Objects of the `unchecked` kinds are taken to exist."""

    def __init__(
        self,
        namespaces: Collection[str] | None = None,
        cluster: Cluster | None = None,
        unchecked: Collection[str] = (),
        berth_schedules: Callable[[], bool] = lambda: True,
    ) -> None:
        self._berth_schedules = berth_schedules
        self._open_namespaces, self._unchecked = namespaces, unchecked
        self._cluster = cluster or Cluster()
        self._scheduler = Scheduler(self._cluster, DEFAULT_PROFILE)
        self._filters = Scheduler(self._cluster, DEFAULT_PROFILE._replace(weights={}))
        self._existing: set[tuple[str, str]] = set()
        self._policies: dict[type[Object], dict[str, Any]] = {kind: {} for kind in POLICY_KINDS}
        self._job_of: dict[str, tuple[str, bool]] = {}  # pod -> its Job, and whether it is bound
        self._pods_of = Counter[tuple[str, bool]]()
        self._expected: dict[str, _Expectation] = {}
        self._unsettled: dict[str, None] = {}
        self._short: dict[str, None] = {}  # Jobs with a stand-in that found no node
        self._misfits: LRUCache[Demand, tuple[Misfit, Change]] = LRUCache(_REMEMBERED_MISFITS)

    def put(self, item: Object) -> bool:
        """Add or update an object of any kind. True if a Job that did not fit might now."""
        kind = item.resource.kind
        if isinstance(item, Pod):
            self.note_owner(item)
        elif kind in _NAMED or kind == "Namespace":
            if (kind, item.key) not in self._existing:
                self._existing.add((kind, item.key))
                self._cluster.put(item)
                return self._changed(Change.NODE)
        elif type(item) in self._policies:
            self._policies[type(item)][item.key] = item
            return self._policy_changed()
        return self._changed(self._cluster.put(item))

    def delete(self, model: type[Object], key: str) -> bool:
        if model in self._policies:
            self._policies[model].pop(key, None)
            return self._policy_changed()
        self._existing.discard((model.resource.kind, key))
        if model.resource.kind in _NAMED:
            return self._changed(Change.NODE)
        if model is Pod:
            self._forget_pod(key)
        return self._changed(self._cluster.delete(model, key))

    def note_owner(self, pod: Pod) -> None:
        """For a pod that the cluster counts already."""
        self._forget_pod(pod.key)
        owner = pod.metadata.controller
        if owner and owner.kind == "Job" and not pod.finished:
            self._count_pod(pod.key, object_key(pod.namespace, owner.name), bool(pod.spec.node_name))

    def job_of(self, pod: str) -> str:
        return self._job_of.get(pod, ("", False))[0]

    def is_stuck(self, copy: Job, *, had_all_pods: bool) -> bool:
        """Whether a Job here lacks nodes for its pods, and moving it would lose no work."""
        bound, status = self.bound_pods(copy.key), copy.status
        if bound >= copy.pods_due or status.succeeded or (bound and had_all_pods):
            return False
        never_made_one = not (status.active or status.failed)
        return never_made_one or self._pods_of[copy.key, False] > 0

    def bound_pods(self, job: str) -> int:
        return self._pods_of[job, True]

    def expect(self, job: str, demand: Demand, pods: int | None = None) -> None:
        """Keep room for the pods of a Job that are not bound yet."""
        expectation = self._expected.get(job)
        if expectation and (expectation.demand, expectation.pods) == (demand, pods):
            return
        self._expected[job] = _Expectation(demand, pods, expectation.stand_ins if expectation else [])
        self._unsettled[job] = None

    def release(self, job: str) -> None:
        self._unsettled.pop(job, None)
        self._short.pop(job, None)
        if (expectation := self._expected.pop(job, None)) and expectation.stand_ins:
            self._remove(expectation.stand_ins)
            self._changed(Change.POD_LEFT)

    def misfit(self, demand: Demand) -> Misfit | None:
        """Why the pods would not all run here now. None if they would."""
        if any(part.needs_berth for part in demand.parts) and not self._berth_schedules():
            return Misfit("a share of a GPU needs berth's scheduler, which does not run there")
        self._settle()
        if known := self._misfits.get(demand):
            return known[0]
        if lack := self._lack(demand):
            verdict: tuple[Misfit, Change] | None = Misfit(lack), Change.NODE
        else:
            verdict = self._try(demand)
        if verdict:
            self._misfits[demand] = verdict
        return verdict[0] if verdict else None

    def _lack(self, demand: Demand) -> str:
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

    def _try(self, demand: Demand) -> tuple[Misfit, Change] | None:
        placed: list[str] = []
        wanted = sum(part.pods for part in demand.parts)
        try:
            for part in demand.parts:
                pod = self._pod(demand.namespace, part)
                footprint = Footprint.of(pod) if wanted > 1 else None
                if footprint and 0 < (most := self._most(footprint)) < part.pods:
                    reason = f"its nodes have room for at most {most} of the {part.pods} pods"
                    return Misfit(reason, True), Change.NODE | Change.POD_LEFT
                for _ in range(part.pods):
                    decision = (self._scheduler if footprint else self._filters).decide(pod)
                    if not decision.node:
                        fitting = f"only {len(placed)} of the {wanted} pods fit; then " if placed else ""
                        return Misfit(fitting + decision.message.rstrip("."), True), decision.retry_on
                    if footprint:
                        placed.append(f"trial {len(placed)}")
                        self._cluster.place(placed[-1], footprint, decision.node)
        except FieldError as error:
            return Misfit(f"its API server would refuse the pods: {error}"), Change.NODE
        finally:
            self._remove(placed)
        return None

    def _most(self, footprint: Footprint) -> int:
        """By resources alone, which spares placing a large Job pod by pod only to see it fail."""
        nodes = self._cluster.nodes
        copies = nodes.free["pods"] * nodes.present
        for resource, amount in footprint.requests.amounts:
            if resource not in nodes.free or amount > np.iinfo(np.int64).max:
                return 0
            copies = np.minimum(copies, nodes.free[resource] // amount)
        return int(copies.clip(min=0).sum())

    def _settle(self) -> None:
        """Those that were sent first get their stand-ins first, once all that must give way have."""
        wanted = {job: self._unbound_parts(job) for job in self._unsettled}
        self._unsettled = {}
        for job, parts in wanted.items():
            stand_ins = self._expected[job].stand_ins
            if surplus := stand_ins[len(parts) :]:
                del stand_ins[len(parts) :]
                self._remove(surplus)
                self._changed(Change.POD_LEFT)
        for job, parts in wanted.items():
            self._short.pop(job, None)
            if not self._stand_in(job, parts):
                self._short[job] = None

    def _unbound_parts(self, job: str) -> list[Part]:
        expectation = self._expected[job]
        each_pod = [part for part in expectation.demand.parts for _ in range(part.pods)]
        return each_pod[: expectation.pods][self.bound_pods(job) :]

    def _stand_in(self, job: str, parts: list[Part]) -> bool:
        expectation = self._expected[job]
        for part in parts[len(expectation.stand_ins) :]:
            try:
                pod = self._pod(expectation.demand.namespace, part)
            except FieldError:
                return False
            if not (node := self._scheduler.decide(pod).node):
                return False
            expectation.stand_ins.append(f"{job} {len(expectation.stand_ins)}")
            self._cluster.place(expectation.stand_ins[-1], Footprint.of(pod), node)
        return True

    def _pod(self, namespace: str, part: Part) -> Pod:
        is_plain = not part.spec.runtime_class_name and not self._admission.limits(namespace)
        admission = API_DEFAULTS if is_plain else self._admission  # whose work all clusters share
        spec = with_label_keys(admission.admit(part.spec, namespace), part.labels)
        return Pod(ObjectMeta(part.name, namespace=namespace, labels=part.labels), spec)

    def _remove(self, keys: list[str]) -> None:
        for key in keys:
            self._cluster.remove(key)

    def _count_pod(self, pod: str, job: str, bound: bool) -> None:
        self._job_of[pod] = job, bound
        self._pods_of[job, bound] += 1
        if job in self._expected:
            self._unsettled[job] = None

    def _forget_pod(self, pod: str) -> None:
        if entry := self._job_of.pop(pod, None):
            self._pods_of[entry] -= 1
            if not self._pods_of[entry]:
                del self._pods_of[entry]
            if entry[0] in self._expected:
                self._unsettled[entry[0]] = None

    def _changed(self, change: Change) -> bool:
        if change & Change.STORAGE:  # A claim that was missing may be there.
            change |= Change.NODE
        if change & ~Change.POD_ARRIVED:
            self._unsettled = self._short | self._unsettled
        outdated = [demand for demand, (_, retry_on) in self._misfits.items() if retry_on & change]
        for demand in outdated:
            del self._misfits[demand]
        return bool(outdated or change & ~Change.POD_ARRIVED)

    def _policy_changed(self) -> bool:
        vars(self).pop("_admission", None)
        return self._changed(Change.NODE)

    @cached_property
    def _admission(self) -> Admission:
        return Admission(*(list(self._policies[kind].values()) for kind in POLICY_KINDS))
