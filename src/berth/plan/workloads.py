"""Workloads, and the pods that their controllers would make first."""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple, TypeAlias

from msgspec import field
from msgspec.structs import replace

from berth.api import apps as owners
from berth.api import batch
from berth.api.codec import FieldError
from berth.api.meta import Int32, Labels, Model, Object, ObjectMeta, Resource
from berth.api.pod import PodSpec
from berth.api.selectors import LabelSelector, matches
from berth.api.storage import ClaimTemplate
from berth.plan.names import digest

TEMPLATE_HASH = "pod-template-hash"
JOB_NAME = "job-name"

_BATCH = "batch.kubernetes.io/"


class Replica(NamedTuple):
    """What sets one pod apart from its template."""

    name: str
    """If it ends in a hyphen, it is only the prefix."""
    labels: dict[str, str]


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


Workload: TypeAlias = Deployment | ReplicaSet | StatefulSet | Job


def _revision(workload: Object) -> str:
    """A plan sees one template of each workload, so its name tells revisions apart."""
    return digest(workload.key.encode(), 10)


def _check_count(field: str, value: int) -> None:
    if value < 0:
        raise FieldError(field, f"{value} is negative; write 0 or more")
