"""PreFilter and PreScore: the part of a decision that pods which are alike share."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from berth.api.foreign_groups import GROUP_KEYS, KUEUE_GROUP, ONE_BY_ONE
from berth.api.meta import NO_LABELS, Labels, ObjectMeta, OwnerReference
from berth.api.pod import Pod, PodSpec
from berth.api.topology import TOPOLOGY_ANNOTATIONS, WORKLOAD_ANNOTATION
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import POD_SET_OWNER, Footprint
from berth.schedule.core.framework import (
    FilterPlugin,
    Need,
    Profile,
    ResourceFilter,
    ScorePlugin,
    Unschedulable,
)
from berth.schedule.core.nodes import CACHE_SIZE

_TELLING = TOPOLOGY_ANNOTATIONS | GROUP_KEYS
"""Only a pod with one of these is told apart by its annotations."""
_READ_ANNOTATIONS = {*_TELLING, *ONE_BY_ONE, WORKLOAD_ANNOTATION, POD_SET_OWNER}


class Prepared(Struct):
    """The plugins that have something to say about a pod, each with its state."""

    footprint: Footprint
    filters: list[tuple[FilterPlugin[Any], Any]] = field(default_factory=list)
    scorers: list[tuple[ScorePlugin[Any], Any, int]] = field(default_factory=list)
    refusal: tuple[FilterPlugin[Any], str] | None = None
    resource_filter: ResourceFilter | None = None
    needs: tuple[Need, ...] = ()


class Preparer:
    def __init__(self, cluster: Cluster, profile: Profile) -> None:
        plugins: dict[Any, Any] = {
            kind: kind(cluster, profile.args_of(kind)) if kind.Args else kind(cluster)
            for kind in {*profile.filters, *profile.weights}
        }
        self._filters = [plugins[kind] for kind in profile.filters]
        self.reads_any_label = any(each.reads_any_label for each in self._filters)
        self._resource_filter = next(
            (each for each in self._filters if isinstance(each, ResourceFilter)), None
        )
        self._scorers = [(plugins[kind], weight) for kind, weight in profile.weights.items()]
        self._shared = cluster.nodes.cached(self._prepare_alike, size=2 * CACHE_SIZE)

    def prepare(self, pod: Pod) -> Prepared:
        meta, spec = pod.metadata, pod.spec
        if spec.resource_claims or pod.status.extended_resource_claim_status:
            return self._prepare(pod)
        if not _TELLING.isdisjoint(meta.annotations) or KUEUE_GROUP in meta.labels:
            asked = Labels({key: text for key, text in meta.annotations.items() if key in _READ_ANNOTATIONS})
        else:
            asked = NO_LABELS
        if spec.volumes:
            if any(volume.is_storage for volume in spec.volumes):
                return self._prepare(pod)
            spec = replace(spec, volumes=())  # Each pod's token volume has a name of its own.
        return self._shared(meta.namespace, meta.labels, meta.owner_references, spec, asked)

    def _prepare_alike(
        self,
        namespace: str,
        labels: Labels,
        owners: tuple[OwnerReference, ...],
        spec: PodSpec,
        annotations: Labels,
    ) -> Prepared:
        return self._prepare(
            Pod(
                ObjectMeta(
                    namespace=namespace, labels=labels, owner_references=owners, annotations=annotations
                ),
                spec,
            )
        )

    def _prepare(self, pod: Pod) -> Prepared:
        prepared = Prepared(footprint := Footprint.of(pod))
        for plugin in self._filters:
            try:
                if (state := plugin.pre_filter(pod, footprint)) is not None:
                    prepared.filters.append((plugin, state))
                    if plugin is self._resource_filter:
                        prepared.resource_filter, prepared.needs = plugin, state
            except Unschedulable as reason:
                return Prepared(footprint, refusal=(plugin, str(reason)))
        for scorer, weight in self._scorers:
            if (state := scorer.pre_score(pod, footprint)) is not None:
                prepared.scorers.append((scorer, state, weight))
        return prepared
