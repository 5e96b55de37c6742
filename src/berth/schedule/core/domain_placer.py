"""Placing a gang whose pods belong in domains. Each group gets the tightest that holds it."""

from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.groups import Group, Part
from berth.schedule.core.nodes import Amounts
from berth.schedule.core.placer import Placer
from berth.schedule.core.shapes import Shape, limits, shapes_of
from berth.schedule.core.topology import Levels, tightest_first

MAX_COMBINATIONS = 64
"""Of domains for the groups of one gang."""


class DomainPlacer:
    def __init__(self, placer: Placer, groups: list[Group], others: list[Pod], needed: int) -> None:
        self.looseness = 0, 0
        """As in a `Fit`."""
        self.refusal: tuple[Pod, int, str] | None = None
        """For the group that found no domain: a pod, how many fit at best, and the message."""
        self._placer, self._groups, self._others, self._needed = placer, groups, others, needed
        self._spare = len(others) + sum(each.size for each in groups) - needed

    def group_by_group(self) -> bool:
        placer, spare, widened, slack = self._placer, self._spare, 0, 0
        for group in self._groups:
            rooms, start = self._rooms(group), len(placer.placed)
            for domain in group.domains(rooms, group.size - spare):
                if not placer.gives_up and self._fill(group, domain.rows, max(group.size - spare, 1)):
                    widened, slack = widened + domain.widened, slack + max(domain.spare, 0)
                    break
            spare -= group.size - (len(placer.placed) - start)
            if spare < 0:
                best, message = group.why_no_domain(rooms)
                self.refusal = group.shapes[0].pod, start + best, message
                break
        else:
            needed = len(self._others) - spare
            if placer.one_by_one(self._others, needed) or placer.exactly(self._others, needed):
                self.looseness = widened, slack
                return True
        placer.rewind(0)
        return False

    def all_at_once(self) -> bool:
        """For when one group may have taken what another needed. Only required levels count here."""
        placer, needed = self._placer, self._needed
        if any(each.has_slices for each in self._groups):
            return False
        shapes = [shape for each in self._groups for shape in each.shapes] + shapes_of(
            placer.cluster, self._others
        )
        required = [each for each in self._groups if each.request.is_required]
        choices = [self._choices(each) for each in required]
        is_settled = np.prod([float(len(each)) for each in choices]) <= MAX_COMBINATIONS
        for combination in islice(product(*choices), MAX_COMBINATIONS):
            within = {
                shape: rows for each, rows in zip(required, combination, strict=True) for shape in each.shapes
            }
            if placer.gives_up or (packed := placer.packed(shapes, needed, within)):
                return len(placer.placed) >= needed
            is_settled &= packed is not None
        return not is_settled and placer.searched(shapes, needed)

    def _choices(self, group: Group) -> list[Mask]:
        domains = islice(group.domains(self._rooms(group), group.size - self._spare), MAX_COMBINATIONS + 1)
        choices = [each.rows for each in domains]
        return choices or [np.zeros_like(self._placer.cluster.nodes.present)] * (group.size <= self._spare)

    def _rooms(self, group: Group) -> dict[Shape, Amounts]:
        return {each: self._room(each.pod) for each in group.shapes}

    def _room(self, pod: Pod) -> Amounts:
        return limits(self._placer.scheduler, pod).room()

    def _fill(self, group: Group, within: Mask, needed: int) -> bool:
        placer, start = self._placer, len(self._placer.placed)
        pods = [pod for each in group.shapes for pod in each.pods]
        if not group.by_affinity:
            for parts in (group.parts, group.parts[::-1])[: len(group.parts)]:
                for part in parts:
                    self._fill_part(part, group, within)
                if len(placer.placed) - start >= needed:
                    return True
                placer.rewind(start)
        if group.has_slices:
            return False
        return placer.one_by_one(pods, needed, within) or placer.exactly(pods, needed, within)

    def _fill_part(self, part: Part, group: Group, within: Mask) -> None:
        levels, fill_gaps = group.levels, not group.request.level
        if not part.request.slice_level:
            for shape in part.shapes:
                self._pack(Part(part.request, [shape]).pods, levels, within, fill_gaps=fill_gaps)
            return
        placer, depth, slices = self._placer, levels.depth(part.request.slice_level), part.slices()
        whole = levels.whole_slices(depth, self._room(slices[0][0]) * within, len(slices[0]))
        planned = levels.assign(whole, len(slices), depth, fill_gaps=fill_gaps)
        for index, pods in enumerate(slices):
            totals, start = levels.totals(depth, self._room(pods[0]) * within), len(placer.placed)
            for code in dict.fromkeys((*planned[index : index + 1], *tightest_first(totals, len(pods), 1))):
                for shape in shapes_of(placer.cluster, pods):
                    self._pack(shape.pods, levels, within & (levels.codes[depth] == code))
                if len(placer.placed) - start == len(pods):
                    break
                placer.rewind(start)
                if placer.gives_up:
                    return

    def _pack(self, pods: Sequence[Pod], levels: Levels, within: Mask, *, fill_gaps: bool = False) -> None:
        """Pods of one shape, by rank."""
        depth = len(levels.codes) - 1
        row_of = np.argsort(levels.codes[depth])[np.count_nonzero(levels.codes[depth] == 0) :]
        planned = levels.assign(self._room(pods[0]) * within, len(pods), depth, fill_gaps=fill_gaps)
        self._placer.on_rows(pods, [row_of.item(code - 1) for code in planned], within)
