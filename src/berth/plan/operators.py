"""The pods that the operators of JobSets, Ray, Kubeflow and the like would make, of all stages."""

from collections.abc import Iterator
from dataclasses import dataclass

from berth.api.codec import FieldError, convert
from berth.api.meta import Object
from berth.api.topology import JOB_INDEX
from berth.dispatch.jobs.custom import CustomJob, Part
from berth.dispatch.jobs.documents import count_at, written
from berth.dispatch.jobs.job_set import JobSet, width_of
from berth.dispatch.jobs.serving import LeaderWorkerSet
from berth.plan.workloads import PodTemplate, Replica
from berth.schedule.core.footprint import POD_SET_OWNER

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_LWS = "leaderworkerset.sigs.k8s.io/"


@dataclass(frozen=True)
class OperatorPods:
    """One pod set."""

    job: CustomJob
    part: Part
    template: PodTemplate

    @property
    def owner(self) -> Object:
        return self.job.item

    @property
    def field(self) -> str:
        return written(self.part.path)

    @property
    def wanted(self) -> int:
        return self.part.pods if self.part.at_first is None else self.part.at_first

    def replicas(self) -> Iterator[Replica]:
        job, name, pod_set = self.job, self.job.key.name, self.part.name
        own = job.pod_labels(name, job.metadata.uid) | (
            {job.pod_set_label: pod_set} if job.pod_set_label else {}
        )
        for index in range(self.wanted):
            place, labels, replica = f"{pod_set}-{index}", own, 0
            if isinstance(job, JobSet):
                which, rank = divmod(index, width_of(job.job_set(), self.part))
                place = f"{pod_set}-{which}-{rank}"
                labels = own | {JOB_INDEX: str(which), _COMPLETION_INDEX: str(rank)}
            elif isinstance(job, LeaderWorkerSet):
                replica, rank = divmod(index, self.wanted // count_at(job.spec, "replicas"))
                rank += pod_set == "worker"
                place = f"{replica}-{rank}" if rank else str(replica)
                labels = own | {f"{_LWS}group-index": str(replica), f"{_LWS}worker-index": str(rank)}
            # Each replica of a LeaderWorkerSet finds a domain of its own.
            yield Replica(
                f"{name}-{place}", labels, {POD_SET_OWNER: f"{job.key.kind}/{name}/{replica} {pod_set}"}
            )


def pods_of(job: CustomJob) -> list[OperatorPods]:
    """Raises FieldError."""
    found = []
    for part, pod_set in zip(job.checked_parts(), job.pod_sets(), strict=True):
        try:
            found.append(OperatorPods(job, part, convert(pod_set.template, PodTemplate)))
        except FieldError as error:
            raise FieldError("", f"{written(part.path)}.{error}") from None
    return found
