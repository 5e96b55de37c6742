"""Which clusters a Placement tolerates, and until when. Times are seconds since 1970."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from berth.api.managed_clusters import ClusterTaint, ManagedCluster
from berth.api.placement import PlacementToleration
from berth.columns import Mask

LONG_AGO = datetime.min.replace(tzinfo=UTC)


class TaintTable:
    """One line for each taint that can keep a Placement off a cluster or, if `soft`, rank it last."""

    def __init__(self, clusters: Sequence[ManagedCluster], *, soft: bool) -> None:
        lines = [
            (row, taint) for row, cluster in enumerate(clusters) for taint in taints_in_effect(cluster, soft)
        ]
        # In an outage many clusters get the same taint at different times. It is matched only once.
        kinds: dict[ClusterTaint, int] = {}
        codes = [kinds.setdefault(ClusterTaint(t.key, t.effect, t.value), len(kinds)) for _, t in lines]
        self._kinds = list(kinds)
        self._codes = np.array(codes, np.intp)
        self._rows = np.array([row for row, _ in lines], np.intp)
        self._added = np.array([added_at(taint) for _, taint in lines], np.float64)
        self._if_new = np.array([taint.effect == "NoSelectIfNew" for _, taint in lines], np.bool_)

    def tolerated_until(
        self, tolerations: Sequence[PlacementToleration], decided: Mask
    ) -> NDArray[np.float64]:
        """For each cluster, the first moment at which one of its taints repels the Placement."""
        until = np.full(len(decided), np.inf)
        if self._kinds:
            seconds = np.array([tolerated_for(taint, tolerations) for taint in self._kinds])
            ends = self._added + seconds[self._codes]
            ends[self._if_new & decided[self._rows]] = np.inf
            np.minimum.at(until, self._rows, ends)
        return until


def taints_in_effect(cluster: ManagedCluster, soft: bool = False) -> list[ClusterTaint]:
    return [taint for taint in cluster.spec.taints if (taint.effect == "PreferNoSelect") == soft]


def added_at(taint: ClusterTaint) -> float:
    return (taint.time_added or LONG_AGO).timestamp()


def tolerated_for(taint: ClusterTaint, tolerations: Sequence[PlacementToleration]) -> float:
    """Seconds from when the taint was added: infinite for ever, and minus infinite for not at all."""
    return max(
        (
            np.inf if toleration.toleration_seconds is None else float(toleration.toleration_seconds)
            for toleration in tolerations
            if _matches(toleration, taint)
        ),
        default=-np.inf,
    )


def _matches(toleration: PlacementToleration, taint: ClusterTaint) -> bool:
    if toleration.effect not in (None, taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Equal", ""):
        return toleration.value == taint.value
    return toleration.operator == "Exists"
