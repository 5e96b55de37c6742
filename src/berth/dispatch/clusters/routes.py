"""From an AdmissionCheck to the clusters that it offers, and to its condition Active."""

from collections.abc import Collection, Mapping
from datetime import datetime

from berth.api.kueue import (
    ELASTIC_ANNOTATION,
    MULTIKUEUE,
    OVERFLOW_ANNOTATION,
    PLACEMENT_CONTROLLER,
    AdmissionCheck,
    MultiKueueConfig,
)
from berth.api.meta import Object, object_key
from berth.api.placement import Placement
from berth.dispatch.clusters.choice import Candidate, Route
from berth.dispatch.queue.queues import ALL_CLUSTERS, ActiveCondition
from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide
from berth.place.core.published import selected_clusters


class Routes:
    """A snapshot, which time alone outdates at `valid_until`. Placements are looked for in `namespace`."""

    def __init__(
        self,
        checks: Mapping[str, AdmissionCheck],
        configs: Mapping[str, MultiKueueConfig],
        placements: Mapping[str, Placement],
        fleet: ClusterCache,
        namespace: str,
        now: datetime,
        joined: Collection[str] = (),
    ) -> None:
        self.valid_until: datetime | None = None
        self.elastic = elastic_clusters(fleet)
        self.by_check: dict[str, Route] = {}
        self.activity: dict[str, ActiveCondition] = {}
        for name, check in checks.items():
            target = check.spec.parameters.name
            if check.spec.controller_name == PLACEMENT_CONTROLLER:
                key = object_key(namespace, target)
                if placement := placements.get(key):
                    self._add(name, self._decided(placement, fleet, now), "NoClustersAvailable")
                else:
                    fix = "create it there, or give the hub another --kueue-namespace"
                    self._add(
                        name, Route("", problem=f"Placement {key} does not exist; {fix}"), "PlacementNotFound"
                    )
        # The configuration that a Placement's check keeps may not be written yet.
        kept = {checks[name].spec.parameters.name: route for name, route in self.by_check.items()}
        for name, check in checks.items():
            target = check.spec.parameters.name
            if check.spec.controller_name == MULTIKUEUE:
                self._add(
                    name, kept.get(target) or _listed(target, configs.get(target), self.elastic), "BadConfig"
                )
        everywhere = tuple(Candidate(name, 0, elastic=name in self.elastic) for name in sorted(joined))
        problem = "" if joined else "No cluster takes Jobs; run `berth join --job-namespace` for one"
        self.by_check[ALL_CLUSTERS] = Route("the fleet", everywhere, problem=problem)

    def _decided(self, placement: Placement, fleet: ClusterCache, now: datetime) -> Route:
        decision = decide(placement, fleet, now)
        self.valid_until = min(filter(None, (self.valid_until, decision.look_again_at)), default=None)
        selected, scores = set(selected_clusters(decision, fleet)), dict(decision.ranking)
        names = sorted({**scores, **dict.fromkeys(sorted(selected))}, key=lambda name: name not in selected)
        source = f"Placement {placement.key}"
        if not selected:
            cause = decision.misconfiguration or decision.message
            return Route(source, problem=f"{source} selects no cluster: {cause}")
        candidates = (
            Candidate(each, scores.get(each), each in selected, each in self.elastic) for each in names
        )
        return Route(source, tuple(candidates), _is_true(placement, OVERFLOW_ANNOTATION))

    def _add(self, check: str, route: Route, reason_if_empty: str) -> None:
        self.by_check[check] = route
        if route.problem:
            self.activity[check] = ActiveCondition(False, reason_if_empty, route.problem)
        else:
            self.activity[check] = ActiveCondition(True, "Active", f"{route.source} has clusters to offer")


def _listed(name: str, config: MultiKueueConfig | None, elastic: set[str]) -> Route:
    source = f"MultiKueueConfig {name}"
    if not (config and config.spec.clusters):
        return Route(source, problem=f"{source} does not exist")
    return Route(source, tuple(Candidate(each, elastic=each in elastic) for each in config.spec.clusters))


def elastic_clusters(fleet: ClusterCache) -> set[str]:
    return {cluster.name for cluster in fleet.table.clusters if _is_true(cluster, ELASTIC_ANNOTATION)}


def _is_true(item: Object, annotation: str) -> bool:
    return item.metadata.annotations.get(annotation, "").strip().lower() == "true"
