"""Why jobs did not fit on one cluster, remembered until a change that could alter it."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from berth.api.meta import ObjectMeta
from berth.api.pod import Pod, PodSpec, Resources, affinity_terms
from berth.api.requests import pod_requests
from berth.schedule.core.cluster import Change
from berth.schedule.core.fit import PodSet
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.nodes import MAX_AMOUNT
from berth.schedule.core.scheduler import Scheduler

_REMEMBERED = 256
_DIVISIBLE = "cpu", "memory"


class FitFailure(msgspec.Struct, frozen=True, gc=False):
    reason: str
    depends_on_pods: bool = False
    """Whether it may pass as pods come and go."""
    more_nodes_may_help: bool = False
    needs_unknown_nodes: bool = False
    """No node there would hold a pod even when empty."""
    lacks_room: bool = False
    """Whether it may pass once other pods have left the nodes."""
    is_too_large: bool = False
    """Its nodes would not hold the pods even if they were empty."""


class Refusal(NamedTuple):
    failure: FitFailure
    retry_on: Change


class Refusals:
    """By a job's WorkloadInfo, and by its `likeness`. Forgetting walks nothing, as every pod causes it."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Refusal, int]] = {}
        self._clock, self._last_at = 0, dict[Change, int]()

    def get(self, key: Hashable) -> Refusal | None:
        if not (known := self._known.get(key)):
            return None
        refusal, made_at = known
        for change, last_at in self._last_at.items():
            if last_at > made_at and change in refusal.retry_on:
                return None
        return refusal

    def add(self, key: Hashable, refusal: Refusal) -> None:
        if len(self._known) >= _REMEMBERED:
            del self._known[next(iter(self._known))]
        self._known[key] = refusal, self._clock

    def forget(self, change: Change) -> None:
        self._clock = self._last_at[change] = self._clock + 1

    def clear(self) -> None:
        self._known.clear()


def likeness(scheduler: Scheduler, pod_sets: Sequence[PodSet]) -> Hashable | None:
    """Equal for jobs that the nodes refuse alike now, although their labels, CPU or memory differ.

    None for one whose pods may mind each other, or need more of a node than its resources and ports.
    """
    if len(pod_sets) != 1 or scheduler.reads_any_label:
        return None
    [(pod, size)], cluster = pod_sets, scheduler.cluster
    if pod.metadata.annotations or not (parts := _parts(pod.spec)):
        return None
    rest, divisible = parts
    nodes, held = cluster.nodes, list[str | bytes]()
    for resource, amount in divisible:
        if resource not in nodes.free:
            return None
        if nodes.short_of(resource, amount * size) is None:  # It plays no part.
            continue
        for column in nodes.free[resource], nodes.allocatable[resource]:
            held += resource, np.minimum(column // amount, size).tobytes()
    terms = cluster.terms_selecting(Footprint.of(pod).label_class) if cluster.terms.rows else ()
    return pod.namespace, rest, size, hash(tuple(held)), *terms


@lru_cache(maxsize=256)
def _parts(spec: PodSpec) -> tuple[Hashable, list[tuple[str, int]]] | None:
    """All that a filter reads of it but CPU and memory, and then those."""
    if spec.volumes or spec.resource_claims or spec.topology_spread_constraints or any(affinity_terms(spec)):
        return None
    amounts = pod_requests(Pod(ObjectMeta(), spec)).amounts
    containers, init_containers = (
        tuple(replace(each, name="", image="", resources=Resources()) for each in group)
        for group in (spec.containers, spec.init_containers)
    )
    bare = replace(spec, containers=containers, init_containers=init_containers, resources=Resources())
    rest = bare, *(each for each in amounts if each[0] not in _DIVISIBLE)
    return rest, [(name, min(amount, MAX_AMOUNT)) for name, amount in amounts if name in _DIVISIBLE]
