"""Which clusters count as selected, when another controller may be the one that decides."""

from berth.place.core.cache import ClusterCache
from berth.place.core.decision import PlacementResult


def selected_clusters(own: PlacementResult, clusters: ClusterCache) -> tuple[str, ...]:
    """Those that OCM has published, if it decides the Placement. It ignores some of berth's fields."""
    placement = own.placement
    # Only berth says which generation a condition is about.
    if placement.status.conditions and not placement.status.observed_generation:
        return tuple(sorted({name for each in clusters.decisions(placement) for name in each.clusters}))
    return own.clusters
