"""The objects that a plan is made from: typed, named, in their namespaces, and each only once."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.foreign_groups import FOREIGN_GROUP_KINDS, gang_of
from berth.api.gang import PodGroup
from berth.api.job_kinds import JOB_KINDS, RUNTIME_KINDS
from berth.api.meta import Object, ObjectMeta, Resource
from berth.api.placement import Placement
from berth.api.pod import Pod, PodSpec, PodStatus
from berth.api.pod_policies import LimitRange, PriorityClass, RuntimeClass
from berth.errors import InputError
from berth.manifests.reader import Manifest
from berth.manifests.validation import check_object
from berth.place.core import cache
from berth.plan.names import NameGenerator
from berth.plan.problems import Problems
from berth.plan.providers import is_of_gke_or_eks
from berth.plan.workloads import DaemonSet, Deployment, Job, ReplicaSet, ReplicationController, StatefulSet
from berth.schedule.core import cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.nodes import NodeWithConditions

MODELS: tuple[type[Object], ...] = (
    *cluster.KINDS,
    *cache.KINDS,
    Placement,
    PriorityClass,
    RuntimeClass,
    LimitRange,
    Deployment,
    Job,
    PodDisruptionBudget,
    PodGroup,
    # These replace the scheduler's, which have no template or no conditions.
    NodeWithConditions,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
)
KINDS = {model.resource.kind: model for model in MODELS}
FURTHER_MODELS: tuple[type[Object], ...] = (
    *FOREIGN_GROUP_KINDS,
    DaemonSet,
    *(each for each in JOB_KINDS if each.resource != Deployment.resource),
    *RUNTIME_KINDS,
)
"""A snapshot takes these too. A live cluster need not be asked for them."""
_KNOWN_DOMAINS = ("k8s.io", "open-cluster-management.io", "berth.dev")

ObjectT = TypeVar("ObjectT", bound=Object)


class Entry(NamedTuple, Generic[ObjectT]):
    item: ObjectT
    source: str
    position: int
    stored: bool
    """An API server has already admitted it, so it is taken as it is."""

    def __str__(self) -> str:
        return f"{self.source}: {self.item.resource.kind} {self.item.key}"


class SettledPod(Pod):
    """All that is kept of a stored pod that awaits no node. They are most of a large cluster."""

    footprint: Footprint | None = None
    """None once it has finished."""


class Snapshot:
    """`namespace` is that of objects that name none."""

    def __init__(
        self,
        namespace: str = "default",
        models: Iterable[type[Object]] = (*MODELS, *FURTHER_MODELS),
        findings: Problems | None = None,
    ) -> None:
        self.findings = findings or Problems()
        self._models = defaultdict[str, dict[str, type[Object]]](dict)
        """By kind in lower case, and by apiVersion."""
        for model in models:
            self.add_model(model)
        self.size = 0
        self.tolerates_devices = False
        """Whether its API server lets a new pod tolerate the taints that are named after its devices."""
        self._namespace = namespace
        self._entries: defaultdict[Resource, dict[str, Entry[Any]]] = defaultdict(dict)
        self._names = NameGenerator()

    def add_model(self, model: type[Object]) -> None:
        self._models[model.resource.kind.lower()][model.resource.api_version] = model

    def reads(self, manifest: Manifest) -> bool:
        """Whether it has a model of that kind and group, in any version."""
        models = self._models.get(manifest.kind.lower(), {}).values()
        return any(each.resource.group == manifest.group for each in models)

    def models(self) -> list[type[Object]]:
        return [model for each in self._models.values() for model in each.values()]

    def add(self, manifest: Manifest) -> None:
        """A bad object goes to `findings`, and one of no use is passed over."""
        if not (model := self._model_of(manifest)):
            return
        try:
            item = self._identified(manifest.to(model))
            check_object(item)
        except InputError as error:
            self.findings.errors.append(manifest.error(error) if isinstance(error, FieldError) else error)
            return
        if isinstance(item, NodeWithConditions) and not self.tolerates_devices:
            self.tolerates_devices = is_of_gke_or_eks(manifest.body)
        stored = _is_stored(item, manifest.body.get("status"))
        if stored and isinstance(item, Pod) and not item.awaits_node:
            item = _settled(item)
        entries, entry = self._entries[model.resource], Entry(item, manifest.source, self.size, stored)
        if earlier := entries.get(item.key):
            self.findings.warn(entry, f"already given in {earlier.source}; the last one counts")
        entries[item.key] = entry
        self.size += 1

    def add_stored(self, item: Object, source: str) -> None:
        """One that a server has given, and that so needs no checks."""
        self._entries[item.resource][item.key] = Entry(item, source, self.size, stored=True)
        self.size += 1

    def entries(self, model: type[ObjectT]) -> list[Entry[ObjectT]]:
        return list(self._entries[model.resource].values())

    def objects(self, model: type[ObjectT]) -> list[ObjectT]:
        return [entry.item for entry in self._entries[model.resource].values()]

    def fleet(self) -> cache.ClusterCache:
        """What Placements choose from."""
        return cache.ClusterCache(item for model in cache.KINDS for item in self.objects(model))

    def _model_of(self, manifest: Manifest) -> type[Object] | None:
        if not (versions := self._models.get(manifest.kind.lower())):
            return None
        if not (model := versions.get(manifest.body["apiVersion"])):
            alike = [each for each in versions.values() if each.resource.group == manifest.group]
            if not alike and is_another_products(manifest.group):
                return None
            model = next(iter(alike or versions.values()))
        for field, right in (("kind", model.resource.kind), ("apiVersion", model.resource.api_version)):
            if (written := manifest.body[field]) != right:
                self.findings.warn(
                    manifest, f"passed over, as its {field} is {written}; did you mean {right}?"
                )
                return None
        return model

    def _identified(self, item: Object) -> Object:
        metadata = item.metadata
        namespace = (metadata.namespace or self._namespace) if item.resource.namespaced else ""
        if not (name := metadata.name):
            if not metadata.generate_name:
                raise FieldError("metadata.name", "not set; add a name or a generateName")
            name = self._names.generate(namespace, metadata.generate_name, self._entries[item.resource])
        return replace(item, metadata=replace(metadata, name=name, namespace=namespace))


def is_another_products(group: str) -> bool:
    """Its kinds may have the names of those that berth reads, as Knative's Service has."""
    return "." in group and not group.endswith(_KNOWN_DOMAINS)


def _is_stored(item: Object, status: object) -> bool:
    """By what only a server writes. A dump may have been stripped of its uids."""
    written = status if isinstance(status, dict) else {}
    if isinstance(item, Pod):
        return item.spec.priority is not None and bool(item.metadata.uid or written.get("qosClass"))
    return bool(item.metadata.uid or written)


def _settled(pod: Pod) -> SettledPod:
    was = pod.metadata
    metadata = ObjectMeta(
        was.name,
        namespace=was.namespace,
        deletion_timestamp=was.deletion_timestamp,
        labels=was.labels,
        annotations=was.annotations if gang_of(was, pod.spec.scheduling_group) else {},
        owner_references=was.owner_references,
    )
    conditions = pod.status.conditions if was.deletion_timestamp else ()
    status = PodStatus(sys.intern(pod.status.phase), conditions=conditions, start_time=pod.status.start_time)
    footprint = Footprint.of(pod) if pod.spec.node_name and not pod.finished else None
    scheduler, group = sys.intern(pod.spec.scheduler_name), pod.spec.scheduling_group
    spec = PodSpec(node_name=pod.spec.node_name, scheduler_name=scheduler, scheduling_group=group)
    return SettledPod(metadata, spec, status, footprint)
