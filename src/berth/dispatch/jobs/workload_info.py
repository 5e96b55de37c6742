"""What a Workload needs of a cluster: pods, and the objects that those refer to."""

from typing import NamedTuple, Self

from msgspec.structs import replace

from berth.api.codec import FieldError, convert
from berth.api.gpu import GPU_SHARE
from berth.api.kueue import Workload
from berth.api.meta import NO_LABELS, Labels, Model, ObjectMeta
from berth.api.pod import Pod, PodSpec, Toleration, affinity_terms
from berth.api.requests import pod_requests
from berth.dispatch.jobs.references import needed_by
from berth.manifests.defaulting import PodAdmission

_JOB_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
GENERATED_LABELS = (*_JOB_NAME_LABELS, *_JOB_UID_LABELS)
"""What an API server adds to a Job's template."""

SCHEDULER_NAME = "berth"
DEFAULT_SCHEDULER = "default-scheduler"
REPLACEABLE_SCHEDULERS = (DEFAULT_SCHEDULER, SCHEDULER_NAME)
"""Pods that name one of these go to berth's scheduler wherever it runs."""

MAX_PODS = 10_000

API_DEFAULTS = PodAdmission([], [], [])


class _TemplateMeta(Model):
    labels: Labels = NO_LABELS


class _Template(Model):
    metadata: _TemplateMeta = _TemplateMeta()
    spec: PodSpec = PodSpec()


class PodSetInfo(NamedTuple):
    """Pods that are all alike."""

    name: str
    pods: int
    labels: Labels
    spec: PodSpec
    has_deadline: bool = False
    """ResourceQuotas tell pods apart by it."""

    def totals(self) -> dict[str, int]:
        """What all of them request, in thousandths. Raises FieldError."""
        requests = pod_requests(Pod(ObjectMeta(), API_DEFAULTS.admit(self.spec, "")))
        return {
            name: self.pods * amount * (1 if name == "cpu" else 1000) for name, amount in requests.amounts
        }

    @property
    def needs_berth(self) -> bool:
        """Only berth's scheduler knows a share of a GPU. One that is named otherwise may be berth's too."""
        needs = (each.resources for each in self.spec.containers + self.spec.init_containers)
        return self.spec.scheduler_name in REPLACEABLE_SCHEDULERS and any(
            GPU_SHARE in each.limits or GPU_SHARE in each.requests for each in needs
        )

    def steered(self, labels: dict[str, str], tolerations: tuple[Toleration, ...]) -> "PodSetInfo":
        """As a flavor changes it."""
        if not (labels or tolerations):
            return self
        spec = replace(
            self.spec,
            node_selector=Labels(self.spec.node_selector | labels),
            tolerations=self.spec.tolerations + tolerations,
        )
        return self._replace(spec=spec)


class WorkloadInfo(NamedTuple):
    """Equal for Jobs that any cluster would answer alike."""

    namespace: str
    parts: tuple[PodSetInfo, ...]
    references: tuple[tuple[str, str], ...]
    """Kind and name of each object without which a pod would not start. Claims are the scheduler's."""
    starts_with_one_pod: bool = False
    """It was narrowed to what a ResourceQuota allows, and takes what is left of that quota."""

    def narrowed(self, pods: int) -> Self:
        [part] = self.parts
        return self._replace(parts=(part._replace(pods=pods),), starts_with_one_pod=True)

    @classmethod
    def of(cls, workload: Workload) -> Self:
        """Raises FieldError."""
        if sum(each.count for each in workload.spec.pod_sets) > MAX_PODS:
            raise FieldError("", f"berth dispatches at most {MAX_PODS:,} pods at once; lower the parallelism")
        parts, references = [], set[tuple[str, str]]()
        for pod_set in workload.spec.pod_sets:
            template = convert(pod_set.template, _Template)
            labels = _labels(template, workload)
            has_deadline = pod_set.template.get("spec", {}).get("activeDeadlineSeconds") is not None
            parts.append(
                PodSetInfo(pod_set.name, pod_set.count, labels, _for_trial(template.spec), has_deadline)
            )
            references.update(needed_by(pod_set.template))
        return cls(workload.namespace, tuple(parts), tuple(sorted(references)))


def _for_trial(spec: PodSpec) -> PodSpec:
    """Without what exists only once the pod does: its own claims, and gates that someone will lift."""
    volumes = tuple(volume for volume in spec.volumes if volume.is_storage and not volume.ephemeral)
    return replace(spec, volumes=volumes, scheduling_gates=(), resource_claims=(), priority=None)


def _labels(template: _Template, workload: Workload) -> Labels:
    """The Job's own name matters only to pods that select one another."""
    owner, spec = workload.metadata.controller, template.spec
    if owner and workload.job_key and (spec.topology_spread_constraints or any(affinity_terms(spec))):
        own = dict.fromkeys(_JOB_NAME_LABELS, owner.name) | dict.fromkeys(_JOB_UID_LABELS, owner.uid)
        return Labels(template.metadata.labels | own)
    return template.metadata.labels
