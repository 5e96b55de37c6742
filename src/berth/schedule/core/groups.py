"""The pods of a gang that belong in one domain: by Kueue's annotations, or by their own affinity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from berth.api.pod import Pod
from berth.api.topology import TopologyRequest, rank
from berth.columns import Mask
from berth.schedule.core.footprint import Footprint, PodTopology
from berth.schedule.core.nodes import Amounts
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.shapes import Shape, shapes_of
from berth.schedule.core.topology import Levels, tightest_first


class Domain(NamedTuple):
    rows: Mask
    widened: int
    """By how many levels it is wider than was asked for."""
    spare: int
    """The pods that it holds beyond the group's. Below zero if it holds too few."""


@dataclass(eq=False)
class Part:
    """One pod set of a group."""

    request: TopologyRequest
    shapes: list[Shape] = field(default_factory=list)

    @property
    def pods(self) -> list[Pod]:
        """By rank."""
        return sorted((pod for each in self.shapes for pod in each.pods), key=_rank)

    def slices(self) -> list[list[Pod]]:
        pods, size = self.pods, self.request.slice_size
        if not size:
            return [list(each) for _, each in groupby(pods, key=lambda pod: rank(pod.metadata.labels)[0])]
        names = [topology.slice if (topology := PodTopology.of(pod)) else "" for pod in pods]
        if all(names):
            by_name = groupby(zip(names, pods, strict=True), key=lambda each: each[0])
            return [[pod for _, pod in each] for _, each in by_name]
        return [pods[start : start + size] for start in range(0, len(pods), size)]


@dataclass(eq=False)
class Group:
    request: TopologyRequest
    levels: Levels
    parts: list[Part]
    by_affinity: bool = False
    """Then the domain is only a good guess, and scores choose the nodes in it."""

    @property
    def shapes(self) -> list[Shape]:
        return [shape for part in self.parts for shape in part.shapes]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.shapes)

    @property
    def has_slices(self) -> bool:
        return any(each.request.slice_level for each in self.parts)

    def totals(self, depth: int, rooms: dict[Shape, Amounts]) -> tuple[Amounts, Amounts]:
        """For each domain: at most how many of the pods it holds, and how many of the commonest shape."""
        levels, totals = self.levels, {}
        for part in self.parts:
            label = part.request.slice_level
            sizes = set(map(len, part.slices())) if label and len(part.shapes) == 1 else set()
            for shape in part.shapes:
                room = rooms[shape]
                if len(sizes) == 1 and levels.depth(label) >= depth:
                    room = levels.whole_slices(levels.depth(label), room, min(sizes)) * min(sizes)
                totals[shape] = (
                    levels.totals(depth, room) if depth >= 0 else np.array([0, levels.totals(0, room).sum()])
                )
        held: Amounts = np.sum([np.minimum(each, shape.size) for shape, each in totals.items()], axis=0)
        return held, totals[max(totals, key=lambda shape: shape.size)]

    def domains(self, rooms: dict[Shape, Amounts], at_least: int) -> Iterator[Domain]:
        """Best first. A level that is only preferred gives way to wider ones, and then to all nodes."""
        request, levels, size = self.request, self.levels, self.size
        asked = levels.depth(request.level) if request.level else -1
        widest = asked if request.is_required or self.by_affinity else -1
        commonest = max(each.size for each in self.shapes)
        for depth in range(asked, widest - 1, -1):
            held, room = self.totals(depth, rooms)
            spare = np.where(held < size, held - size, room - commonest)
            for code in tightest_first(
                (spare + size) * (held > 0), size, at_least if depth == widest else size
            ):
                rows = levels.codes[depth] == code if depth >= 0 else levels.codes[0] > 0
                yield Domain(rows, asked - depth, spare.item(code))

    def why_no_domain(self, rooms: dict[Shape, Amounts]) -> tuple[int, str]:
        """How many fit at best, and Kueue's message."""
        depth = self.levels.depth(self.request.level) if self.request.is_required else -1
        best, subject = int(self.totals(depth, rooms)[0].max()), f'topology "{self.levels.name}"'
        if not best:
            return 0, f"{subject} doesn't allow to fit any of {self.size} pod(s)"
        if best < self.size:
            return best, f"{subject} allows to fit only {best} out of {self.size} pod(s)"
        return 0, f"{subject} has no domain that fits all {self.size} pod(s) together"


def may_have_groups(pods: Sequence[Pod]) -> bool:
    return any(
        (len(pods) > 1 and pod.spec.affinity.pod_affinity.required) or PodTopology.of(pod) for pod in pods
    )


def groups_of(scheduler: Scheduler, pods: Sequence[Pod]) -> tuple[list[Group], list[Pod]]:
    """And the pods that are in none."""
    cluster, others = scheduler.cluster, []
    parts: dict[object, dict[str, Part]] = {}
    for shape in shapes_of(cluster, pods):
        topology = PodTopology.of(shape.pod) if scheduler.profile.has_filter("PodSetTopology") else None
        if not topology or topology.request.problem:
            others.append(shape)
            continue
        for each in [shape] if topology.group else [Shape([pod], 1) for pod in shape.pods]:
            own = parts.setdefault(topology.group or each, {})
            own.setdefault(topology.pod_set, Part(topology.request)).shapes.append(each)
    groups = []
    for own in parts.values():
        requests = [each.request for each in own.values()]
        request = max(requests, key=lambda each: (each.is_required, bool(each.level)))
        levels = cluster.topologies.levels(request.level, *sorted({each.slice_level for each in requests}))
        groups.append(Group(request, levels, list(own.values())))
    if scheduler.profile.has_filter("InterPodAffinity"):
        groups += _by_affinity(scheduler, others)
    return groups, [pod for each in others for pod in each.pods]


def _by_affinity(scheduler: Scheduler, shapes: list[Shape]) -> list[Group]:
    """Takes their shapes out of the list."""
    cluster, groups = scheduler.cluster, []
    footprints = {each: Footprint.of(each.pod) for each in shapes}
    for term in dict.fromkeys(
        term for each in footprints.values() for term in each.terms if term.kind == "affinity"
    ):
        selected = [each for each in shapes if cluster.selects(term.query, footprints[each].label_class)]
        linked = [each for each in shapes if each in selected or term in footprints[each].terms]
        if selected and sum(each.size for each in linked) > 1:
            request, levels = (
                TopologyRequest(term.topology_key),
                cluster.topologies.levels(term.topology_key, alone=True),
            )
            groups.append(Group(request, levels, [Part(request, linked)], by_affinity=True))
            shapes[:] = [each for each in shapes if each not in linked]
    return groups


def _rank(pod: Pod) -> tuple[int, int, int, str]:
    job, index = rank(pod.metadata.labels)
    return job or 0, index or 0, len(pod.name), pod.name
