"""AddOnPlacementScores as columns, and what is wrong with those that cannot be used."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from berth.api.managed_clusters import AddOnPlacementScore
from berth.text import some_of

NAMES_IN_A_WARNING = 3
_EFFECTS = {
    "Last": "such a cluster ranks last",
    "Exclude": "such a cluster is not selected",
    "Hold": "such a cluster is neither newly selected nor dropped",
}


class State(IntEnum):
    USABLE = 0
    MISSING = 1
    NO_STATUS = 2
    NO_ENTRY = 3
    EXPIRED = 4


class ScoreColumn:
    """The entry `entry` of each cluster's AddOnPlacementScore `resource`. With None, any entry will do."""

    def __init__(
        self, resource: str, entry: str | None, scores: Sequence[AddOnPlacementScore | None]
    ) -> None:
        self.resource = resource
        self.entry = entry
        self.values = np.zeros(len(scores), np.int64)
        self.valid_until = np.full(len(scores), np.inf)
        self._states = np.zeros(len(scores), np.int8)
        for row, score in enumerate(scores):
            self[row] = score

    def __setitem__(self, row: int, score: AddOnPlacementScore | None) -> None:
        self._states[row], self.values[row], self.valid_until[row] = self._read(score)
        vars(self).pop("all_usable_until", None)

    @cached_property
    def all_usable_until(self) -> float:
        """Up to this moment no row has a problem, which is usual, and spares looking at each."""
        return -np.inf if self._states.any() else float(self.valid_until.min(initial=np.inf))

    def _read(self, score: AddOnPlacementScore | None) -> tuple[State, int, float]:
        if score is None:
            return State.MISSING, 0, np.inf
        if not score.status.scores:
            return State.NO_STATUS, 0, np.inf
        for item in score.status.scores:
            if self.entry in (item.name, None):
                until = score.status.valid_until
                return State.USABLE, item.value, until.timestamp() if until else np.inf
        return State.NO_ENTRY, 0, np.inf

    def states(self, rows: NDArray[np.intp], now: float) -> NDArray[np.int8]:
        states = self._states[rows]
        states[self.valid_until[rows] < now] = State.EXPIRED
        return states

    def problem(self, state: int) -> str:
        problem = {
            State.MISSING: "is missing",
            State.NO_STATUS: "has no status.scores",
            State.NO_ENTRY: f"has no entry {self.entry!r}",
            State.EXPIRED: "has expired",
        }[State(state)]
        return f"AddOnPlacementScore {self.resource!r} {problem}"

    def warnings(
        self,
        states: NDArray[np.int8],
        names: NDArray[np.object_],
        rows: NDArray[np.intp],
        policy: str = "Zero",
    ) -> Iterator[str]:
        """One for each kind of problem, however many clusters have it. `states` are those of `rows`."""
        for state in np.unique(states[states > 0]).tolist():
            clusters = some_of(names[rows[states == state]], NAMES_IN_A_WARNING)
            yield f"{self.problem(state)} for {clusters}: {self._advice(state, policy)}"

    def _advice(self, state: int, policy: str) -> str:
        if self.entry is not None:
            effect = _EFFECTS.get(policy) or f"{self.entry!r} counts as 0"
        elif state == State.MISSING:
            effect = "scores() is an error in CEL"
        else:
            effect = "CEL still reads it" if state == State.EXPIRED else "scores() is empty in CEL"
        if state == State.NO_STATUS:
            return f"{effect}. `kubectl apply` drops a status; use `kubectl patch --subresource=status`"
        return effect
