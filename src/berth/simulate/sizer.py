"""One cluster's sizer: the production step, on the groups of its dump."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from berth.api.batch import Job, JobSpec, JobView
from berth.api.codec import FieldError, convert, decode, encode
from berth.api.machines import SCALED, Inventory, Machine, Scalable
from berth.api.meta import Object
from berth.api.node_groups import NodeGroups
from berth.api.pod import Pod
from berth.api.sizing import GroupStatus, PolicyStatus, SizingPolicy
from berth.errors import InputError
from berth.manifests.reader import Manifest
from berth.simulate.clock import Clock, Timer
from berth.simulate.machines import SimulatedGroup
from berth.simulate.store import Store
from berth.size.core import actions
from berth.size.core.cache import SizingCache
from berth.size.core.eviction import SAFE_TO_EVICT
from berth.size.core.forecasts import Models
from berth.size.core.groups import find
from berth.size.core.history import Observations
from berth.size.core.plan import Forecasts
from berth.size.core.snapshot import DaemonSet, NodeView, PodView
from berth.size.core.step import Sizer
from berth.size.core.taints import SCALE_IN

T = TypeVar("T", bound=Object)

_SOON, _ROUND_SECONDS = 1.0, 60.0
"""After a pod that waits or a node that starts; and while a group may shrink."""
_BEFORE_THE_HUB = 1


class _PolicyRun:
    def __init__(self, policy: SizingPolicy) -> None:
        self.policy, self.observations = policy, Observations()
        self._models, self._forecasts, self._step = Models(policy.spec), Forecasts(), 0.0

    def forecasts(self, now: float) -> Forecasts:
        """They are made once in each step of the history."""
        spec = self.policy.spec
        if spec.forecast and self._step != (step := now // spec.history.step_seconds):
            samples = {
                name: each.until(now)
                for name, each in self.observations.samples().items()
                if each.values.any()
            }
            self._step, self._forecasts = step, Forecasts(self._models.peaks(samples, now))
        return self._forecasts


class SimulatedSizer:
    """`manifests` are the cluster's. Raises InputError."""

    def __init__(self, clock: Clock, store: Store, manifests: Sequence[Manifest]) -> None:
        self._clock, self._store, self._cache, self._sizer = clock, store, SizingCache(), Sizer()
        self._timer, self._resumes_at = Timer(clock, self._round, _BEFORE_THE_HUB), 0.0
        self.groups: list[SimulatedGroup] = []
        self._policies: dict[str, _PolicyRun] = {}
        read = _Reader(manifests)
        nodes, found = read.all(NodeView), find(list(read.inventories()))
        for item in (*nodes, *map(_staying, read.all(PodView))):
            self._cache.put(item)
        serials = itertools.count(1)
        store.watchers.append(self._see)
        for policy in read.all(SizingPolicy):
            statuses = []
            for spec in policy.spec.groups:
                if any(each.spec.key == spec.key for each in self.groups):
                    raise InputError(
                        f"--cluster {store.name}: two SizingPolicies name {spec.key}; remove it from one"
                    )
                given = found.get(spec.key), nodes, read.all(DaemonSet)
                self.groups.append(group := SimulatedGroup(clock, store, policy, spec, *given, serials))
                nodes = [each for each in nodes if each not in group.given]
                statuses.append(_first_status(group))
            if statuses:
                status = PolicyStatus(policy.metadata.generation, groups=tuple(statuses))
                self._policies[policy.name] = _PolicyRun(replace(policy, status=status))
        self._timer.set(clock.now)

    def _wake(self) -> None:
        self._timer.set(self._clock.now + _SOON)

    def _see(self, item: Object, exists: bool) -> None:
        if isinstance(item, Pod):
            item = PodView(item.metadata, item.spec, item.status)  # type: ignore[arg-type]
            self._timer.set(self._clock.now + (_SOON if exists and item.awaits_node else _ROUND_SECONDS))
        elif isinstance(item, Job):
            item = JobView(item.metadata, convert(item.spec, JobSpec), item.status)
        elif isinstance(item, NodeView):
            self._wake()
        else:
            return
        if exists:
            self._cache.put(item)
        else:
            self._cache.delete(type(item), item.key)

    def _round(self) -> None:
        if (now := self._clock.now) < self._resumes_at:
            self._timer.set(self._resumes_at)
            return
        self._cache.inventories = [each.inventory for each in self.groups]
        policies = [each.policy for each in self._policies.values()]
        forecasts = {name: each.forecasts(now) for name, each in self._policies.items()}
        step = self._sizer.step(self._cache.snapshot(is_current=True), policies, forecasts, now, now)
        for action in step.actions:
            self._perform(action)
        if step.again_after is not None:
            self._resumes_at = now + step.again_after
            self._timer.set(self._resumes_at)
        for decision in step.decisions:
            seconds = decision.policy.spec.history.step_seconds
            self._policies[decision.policy.name].observations.note(now, seconds, decision.observed)
            if any(each.wanted < each.group.replicas for each in decision.resizes):
                self._timer.set(now + _ROUND_SECONDS)
            if decision.policy.spec.forecast:
                self._timer.set((now // seconds + 1) * seconds + _SOON)

    def _perform(self, action: actions.Action) -> None:
        match action:
            case actions.WriteStatus(decision):
                run = self._policies[decision.policy.name]
                run.policy = replace(run.policy, status=decision.status)
                offered = decode(encode(run.policy), NodeGroups)
                self._store.put(offered, uid=f"policy {offered.name}")
            case actions.Scale(_, resize):
                group = next(each for each in self.groups if each.spec == resize.group.spec)
                group.scale(resize.replicas, (each.machine.name for each in resize.victims if each.machine))
                self._wake()
            case actions.Taint(node) | actions.Untaint(node):
                if stored := self._store.objects.get((NodeView, node.name)):
                    taints = tuple(each for each in stored.spec.taints if each != SCALE_IN)
                    taints += (SCALE_IN,) * isinstance(action, actions.Taint)
                    self._store.put(replace(stored, spec=replace(stored.spec, taints=taints)))


class _Reader:
    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._manifests = manifests

    def all(self, model: type[T]) -> list[T]:
        return self._of_kind(model.resource.group, model.resource.kind, model, model.resource.namespaced)

    def inventories(self) -> Iterator[Inventory]:
        for api in SCALED:
            groups, sets = (self._of_kind(api.prefix, kind, Scalable) for kind in (api.kind, "MachineSet"))
            yield Inventory(api, api.versions[0], groups, self._of_kind(api.prefix, "Machine", Machine), sets)

    def _of_kind(self, group: str, kind: str, model: type[T], namespaced: bool = True) -> list[T]:
        found = {}
        for manifest in (each for each in self._manifests if (each.group, each.kind) == (group, kind)):
            try:
                item = convert(manifest.body, model)
            except FieldError as error:
                raise manifest.error(error) from None
            if namespaced and not item.namespace:
                item = replace(item, metadata=replace(item.metadata, namespace="default"))
            found[item.key] = item
        return list(found.values())


def _staying(pod: PodView) -> PodView:
    """Nothing here would start it again elsewhere, or give a node to one that waits."""
    if not pod.spec.node_name:
        return replace(pod, status=replace(pod.status, phase="Succeeded"))
    annotations = pod.metadata.annotations | {SAFE_TO_EVICT: "false"}
    return pod if pod.is_daemon else replace(pod, metadata=replace(pod.metadata, annotations=annotations))


def _first_status(group: SimulatedGroup) -> GroupStatus:
    """It tells the sizer what the nodes are like, and how long they take."""
    spec, nodes = group.spec, len(group.use.runs)
    counts = dict.fromkeys(("replicas", "ready", "wanted", "desired"), nodes)
    counts |= dict.fromkeys(("booting", "failed", "unusable", "leaving"), 0)
    status = convert(
        {"kind": spec.kind, "namespace": spec.namespace, "name": spec.name, "decidedBy": "", "message": ""}
        | counts,
        GroupStatus,
    )
    return replace(status, last_node=group.template, boot_seconds=(group.boot_seconds,))
