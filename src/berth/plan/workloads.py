"""Workloads, and the pods that their controllers would make first."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from typing import NamedTuple, TypeAlias

from msgspec import field
from msgspec.structs import replace

from berth.api import apps as owners
from berth.api import batch
from berth.api.codec import FieldError
from berth.api.meta import NO_LABELS, Int32, Labels, Model, Object, ObjectMeta, Resource
from berth.api.node import Node
from berth.api.pod import PodSpec, Toleration, tolerated
from berth.api.selectors import LabelSelector, NodeSelectorTerm, equal_to, matches
from berth.api.storage import ClaimTemplate
from berth.plan.names import digest

TEMPLATE_HASH = "pod-template-hash"
JOB_NAME = "job-name"

_BATCH = "batch.kubernetes.io/"
_OF_DAEMONS = (
    *((key, "NoExecute") for key in ("not-ready", "unreachable")),
    *((key, "NoSchedule") for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
)


class Replica(NamedTuple):
    """What sets one pod apart from its template."""

    name: str
    """If it ends in a hyphen, it is only the prefix."""
    labels: dict[str, str]
    annotations: Mapping[str, str] = NO_LABELS
    node: str = ""
    """The only one that it may have."""


class PodTemplate(batch.Template):
    spec: PodSpec = PodSpec()


class ReplicatedSpec(owners.SelectsBySelector):
    replicas: Int32 = 1
    template: PodTemplate = field(default_factory=PodTemplate)

    def validate(self) -> None:
        _check_count("spec.replicas", self.replicas)
        self.selector.validate("spec.selector")
        if not self.selector.requirements:
            raise FieldError("spec.selector", "not set; add matchLabels with the template's labels")
        if not matches(self.selector.requirements, self.template.metadata.labels):
            raise FieldError("spec.template.metadata.labels", "spec.selector does not match; make them agree")


class ReplicaSet(owners.ReplicaSet):
    spec: ReplicatedSpec = field(default_factory=ReplicatedSpec)

    @property
    def wanted(self) -> int:
        return self.spec.replicas

    def replicas(self) -> Iterator[Replica]:
        return (Replica(f"{self.name}-", {}) for _ in range(self.wanted))


class ControllerSpec(owners.SelectsByLabels):
    replicas: Int32 = 1
    template: PodTemplate = field(default_factory=PodTemplate)

    def validate(self) -> None:
        _check_count("spec.replicas", self.replicas)
        if not matches(equal_to(self.selector), self.template.metadata.labels):
            raise FieldError("spec.template.metadata.labels", "spec.selector does not match; make them agree")


class ReplicationController(owners.ReplicationController):
    spec: ControllerSpec = field(default_factory=ControllerSpec)

    @property
    def wanted(self) -> int:
        return self.spec.replicas

    def replicas(self) -> Iterator[Replica]:
        return (Replica(f"{self.name}-", {}) for _ in range(self.wanted))


class DaemonSet(Object):
    resource = Resource("apps/v1", "DaemonSet", "daemonsets")
    spec: ReplicatedSpec = field(default_factory=ReplicatedSpec)
    nodes: tuple[str, ...] = field(default=(), name="its nodes")

    @property
    def wanted(self) -> int:
        return len(self.nodes)

    def on(self, nodes: Iterable[Node]) -> "DaemonSet":
        """With the tolerations that its controller adds, and those of the nodes that it then runs on."""
        pod = self.spec.template.spec
        taints = (*_OF_DAEMONS, *[("network-unavailable", "NoSchedule")] * pod.host_network)
        added = tuple(Toleration(f"node.kubernetes.io/{key}", "Exists", "", effect) for key, effect in taints)
        pod = replace(pod, tolerations=pod.tolerations + added)
        spec = replace(self.spec, template=replace(self.spec.template, spec=pod))
        return DaemonSet(self.metadata, spec, tuple(each.name for each in nodes if _runs_on(pod, each)))

    def replicas(self) -> Iterator[Replica]:
        return (Replica(f"{self.name}-", {}, node=node) for node in self.nodes)


class DeploymentSpec(ReplicatedSpec):
    paused: bool = False


class Deployment(Object):
    resource = Resource("apps/v1", "Deployment", "deployments")
    spec: DeploymentSpec = field(default_factory=DeploymentSpec)

    @property
    def wanted(self) -> int:
        return 0 if self.spec.paused else self.spec.replicas

    def replica_set(self) -> ReplicaSet:
        selector, template = self.spec.selector, self.spec.template
        revision = _revision(self)
        stamp = {TEMPLATE_HASH: revision}
        labelled = replace(template.metadata, labels=Labels(template.metadata.labels | stamp))
        return ReplicaSet(
            ObjectMeta(f"{self.name}-{revision}", namespace=self.namespace),
            ReplicatedSpec(
                LabelSelector(Labels(selector.match_labels | stamp), selector.match_expressions),
                self.wanted,
                PodTemplate(labelled, template.spec),
            ),
        )


class Ordinals(Model):
    start: Int32 = 0


class StatefulSetSpec(ReplicatedSpec):
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()

    def validate(self) -> None:
        super().validate()
        _check_count("spec.ordinals.start", self.ordinals.start)
        for index, claim in enumerate(self.volume_claim_templates):
            if not claim.metadata.name:
                raise FieldError(f"spec.volumeClaimTemplates[{index}].metadata.name", "not set; add it")


class StatefulSet(owners.StatefulSet):
    spec: StatefulSetSpec = field(default_factory=StatefulSetSpec)

    @property
    def wanted(self) -> int:
        return self.spec.replicas

    def replicas(self) -> Iterator[Replica]:
        revision = f"{self.name}-{_revision(self)}"
        for ordinal in islice(count(self.spec.ordinals.start), self.wanted):
            labels = {
                "statefulset.kubernetes.io/pod-name": f"{self.name}-{ordinal}",
                "apps.kubernetes.io/pod-index": str(ordinal),
                "controller-revision-hash": revision,
            }
            yield Replica(f"{self.name}-{ordinal}", labels)


class JobSpec(batch.JobSpec):
    template: PodTemplate = field(default_factory=PodTemplate)
    completion_mode: str = "NonIndexed"
    manual_selector: bool = False

    def validate(self) -> None:
        _check_count("spec.parallelism", self.parallelism)
        _check_count("spec.completions", self.completions or 0)
        if self.completion_mode not in ("NonIndexed", "Indexed"):
            raise FieldError("spec.completionMode", f"{self.completion_mode!r} is not NonIndexed or Indexed")
        if self.completion_mode == "Indexed" and self.completions is None:
            raise FieldError("spec.completions", "not set; an Indexed Job needs it")


class Job(batch.JobView):
    spec: JobSpec = field(default_factory=JobSpec)

    def replicas(self) -> Iterator[Replica]:
        own = {JOB_NAME: self.name, "controller-uid": self.metadata.uid or digest(self.key.encode(), 32)}
        labels = {} if self.spec.manual_selector else own | {_BATCH + key: own[key] for key in own}
        if self.spec.completion_mode != "Indexed":
            return (Replica(f"{self.name}-", labels) for _ in range(self.wanted))
        return (
            Replica(f"{self.name}-{index}-", labels | {f"{_BATCH}job-completion-index": str(index)})
            for index in islice(self.status.open_indexes(self.spec.completions or 0), self.wanted)
        )


Workload: TypeAlias = Deployment | ReplicaSet | ReplicationController | DaemonSet | StatefulSet | Job


def _runs_on(pod: PodSpec, node: Node) -> bool:
    def selects(term: NodeSelectorTerm) -> bool:
        is_named = matches(term.match_fields, {"metadata.name": node.name})
        return (
            bool(term.match_fields or term.match_expressions)
            and is_named
            and matches(term.match_expressions, labels)
        )

    labels, required = node.metadata.labels, pod.affinity.node_affinity.required
    return (
        pod.node_name in ("", node.name)
        and pod.node_selector.items() <= labels.items()
        and (required is None or any(map(selects, required.node_selector_terms)))
        and all(
            each.effect == "PreferNoSchedule" or tolerated(each, pod.tolerations) for each in node.spec.taints
        )
    )


def _revision(workload: Object) -> str:
    """A plan sees one template of each workload, so its name tells revisions apart."""
    return digest(workload.key.encode(), 10)


def _check_count(field: str, value: int) -> None:
    if value < 0:
        raise FieldError(field, f"{value} is negative; write 0 or more")
