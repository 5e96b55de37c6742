"""The free volumes that suit one kind of claim, by the nodes that reach them."""

from bisect import insort
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from heapq import merge

import numpy as np
from numpy.typing import NDArray

from berth.api.meta import NO_LABELS, ObjectMeta
from berth.api.selectors import NodeSelector
from berth.api.storage import ClaimSpec, PersistentVolumeClaim, VolumeMatch
from berth.schedule.core.nodes import Nodes
from berth.schedule.core.storage import Storage

_FEW_ROWS = 8


@dataclass(slots=True)
class _Place:
    """The volumes that have one node affinity."""

    rows: NDArray[np.intp]
    volumes: list[tuple[int, str]] = field(default_factory=list)
    """Size and name, in order."""


class FreeVolumes:
    """It is of use until a node changes."""

    def __init__(self, storage: Storage, nodes: Nodes, wanted: ClaimSpec) -> None:
        self.counts = np.zeros(nodes.width, np.int32)
        """How many each node reaches."""
        self._storage, self._nodes = storage, nodes
        self._match = VolumeMatch(PersistentVolumeClaim(ObjectMeta(), wanted))
        self._places: dict[NodeSelector | None, _Place] = {}
        self._near: dict[int, list[_Place]] = {}
        """By row, the places of few nodes."""
        self._wide: list[tuple[NodeSelector | None, _Place]] = []
        self._filed: dict[str, tuple[_Place, int]] = {}
        self._version: int | None = None

    def pending(self) -> list[str]:
        """The volumes that `update` must look at."""
        changed = None if self._version is None else self._storage.changed_since(self._version)
        return list({**self._filed, **self._storage.volumes}) if changed is None else changed

    def update(self) -> None:
        storage = self._storage
        for name in self.pending():
            if filed := self._filed.pop(name, None):
                filed[0].volumes.remove((filed[1], name))
                self.counts[filed[0].rows] -= 1
            volume = storage.volumes.get(name)
            if volume and storage.is_free(volume) and self._match.selects(volume):
                place = self._place(volume.spec.node_affinity.required)
                self._filed[name] = place, volume.size
                insort(place.volumes, (volume.size, name))
                self.counts[place.rows] += 1
        self._version = storage.volume_version

    def smallest(self, row: int, taken: Container[str]) -> str:
        """Empty if there is none but those."""
        return next((name for _, name in merge(*self._reached(row)) if name not in taken), "")

    def _reached(self, row: int) -> Iterator[list[tuple[int, str]]]:
        yield from (each.volumes for each in self._near.get(row, ()))
        yield from (
            each.volumes for affinity, each in self._wide if self._nodes.matching(NO_LABELS, affinity)[row]
        )

    def _place(self, affinity: NodeSelector | None) -> _Place:
        if (place := self._places.get(affinity)) is None:
            place = self._places[affinity] = _Place(self._nodes.matching(NO_LABELS, affinity).nonzero()[0])
            if len(place.rows) > _FEW_ROWS:
                self._wide.append((affinity, place))
            else:
                for row in place.rows.tolist():
                    self._near.setdefault(row, []).append(place)
        return place
