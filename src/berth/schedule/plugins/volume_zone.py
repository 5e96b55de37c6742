"""A bound volume with zone or region labels keeps its pod in that zone or region."""

from collections.abc import Iterator

from berth.api.node import REGION, ZONE
from berth.api.pod import Pod
from berth.api.selectors import Requirement
from berth.schedule.core.cluster import Change
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import FilterPlugin, Rejection

_CURRENT_NAMES = {
    ZONE: ZONE,
    REGION: REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
}


class VolumeZone(FilterPlugin[list[Requirement]]):
    reads_any_label = False
    retry_on = Change.STORAGE

    def pre_filter(self, pod: Pod, footprint: Footprint) -> list[Requirement] | None:
        storage = self.cluster.storage
        places = []
        for key in footprint.claims:
            claim = storage.claims.get(key)
            if claim and (volume := storage.volumes.get(claim.spec.volume_name)):
                for label, value in volume.metadata.labels.items():
                    zones = tuple(zone.strip() for zone in value.split("__"))
                    if label in _CURRENT_NAMES and all(zones):
                        places.append(Requirement(label, "In", zones))
        return places or None

    def filter(self, places: list[Requirement]) -> Iterator[Rejection]:
        select = self.nodes.labels.select
        placed = ~select(Requirement(label, "DoesNotExist") for label in _CURRENT_NAMES)
        for place in places:
            renamed = Requirement(_CURRENT_NAMES[place.key], "In", place.values)
            inside = select([place]) | select([Requirement(place.key, "DoesNotExist"), renamed])
            yield Rejection("node(s) had no available volume zone", placed & ~inside)
