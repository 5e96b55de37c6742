"""The pods of each Job on one cluster: how many have a node, how many run, and what holds up the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from berth.api.container_states import PodWithContainerStates
from berth.api.kueue import JobKey
from berth.api.pod import Pod
from berth.dispatch.jobs.kinds import owner_of

_STARTING = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")
"""A container that waits for one of these is on its way, or has run."""


class JobPods(Struct, frozen=True, gc=False):
    """Of the pods that have not finished."""

    existing: int = 0
    bound: int = 0
    running: int = 0
    """Those that are starting count, unless they have failed to."""
    problem: str = ""
    """In the cluster's words, why the first that does not run does not."""
    examined: int = 0
    """By a scheduler."""
    has_started: bool = False
    """Whether the containers of one have been seen to run."""


class _Counted(Struct, frozen=True, gc=False):
    job: JobKey
    pod_set: str
    is_bound: bool
    is_running: bool
    is_examined: bool


@dataclass(slots=True)
class _Job:
    existing: int = 0
    running: int = 0
    has_started: bool = False
    bound: dict[str, int] = field(default_factory=dict)
    examined: dict[str, int] = field(default_factory=dict)
    """Bound, or found unschedulable. Both are by pod set."""
    problems: dict[str, str] = field(default_factory=dict)
    keys: dict[str, None] = field(default_factory=dict)


_NO_PODS = JobPods()


class PodTracker:
    def __init__(self) -> None:
        self._pods: dict[str, _Counted] = {}
        self._jobs: dict[JobKey, _Job] = {}

    def of(self, job: JobKey) -> JobPods:
        if not (found := self._jobs.get(job)):
            return _NO_PODS
        problem = next(iter(found.problems.values()), "")
        bound, examined = sum(found.bound.values()), sum(found.examined.values())
        return JobPods(found.existing, bound, found.running, problem, examined, found.has_started)

    def keys(self, job: JobKey) -> Iterable[str]:
        return self._jobs[job].keys if job in self._jobs else ()

    def bound(self, job: JobKey) -> Mapping[str, int]:
        return self._jobs[job].bound if job in self._jobs else {}

    def examined(self, job: JobKey) -> Mapping[str, int]:
        return self._jobs[job].examined if job in self._jobs else {}

    def put(self, pod: Pod) -> JobKey | None:
        """Gives the job that it is of, or was."""
        before = self.delete(key := pod.key)
        if pod.finished or not (owner := owner_of(pod)):
            return before
        is_bound = bool(pod.spec.node_name)
        problem = _start_failure(pod) if is_bound else _scheduling_failure(pod)
        is_running = is_bound and (not problem or _has_running_container(pod))
        if pod.metadata.deletion_timestamp and (loss := _loss_of_node(pod)):
            problem, is_running = loss, False
        is_examined = is_bound or pod.status.condition("PodScheduled") is not None
        counted = self._pods[key] = _Counted(*owner, is_bound, is_running, is_examined)
        job = self._count(counted, 1)
        job.keys[key] = None
        job.has_started |= pod.status.phase == "Running"
        if problem:
            job.problems[key] = problem
        return counted.job

    def delete(self, pod: str) -> JobKey | None:
        if not (counted := self._pods.pop(pod, None)):
            return None
        job = self._count(counted, -1)
        job.problems.pop(pod, None)
        del job.keys[pod]
        if not job.existing:
            del self._jobs[counted.job]
        return counted.job

    def _count(self, pod: _Counted, sign: int) -> _Job:
        job = self._jobs.get(pod.job) or self._jobs.setdefault(pod.job, _Job())
        job.existing += sign
        job.running += sign * pod.is_running
        job.bound[pod.pod_set] = job.bound.get(pod.pod_set, 0) + sign * pod.is_bound
        job.examined[pod.pod_set] = job.examined.get(pod.pod_set, 0) + sign * pod.is_examined
        return job


def _scheduling_failure(pod: Pod) -> str:
    condition = pod.status.condition("PodScheduled")
    reason = condition.message if condition else ""
    return f"a pod has no node: {reason or f'scheduler {pod.spec.scheduler_name} has not looked at it'}"


def _start_failure(pod: Pod) -> str:
    if isinstance(pod, PodWithContainerStates):
        for container in pod.container_states:
            if (waiting := container.state.waiting).reason not in _STARTING:
                return f"container {container.name} cannot start: {waiting.reason}: {waiting.message}"
    return ""


def _loss_of_node(pod: Pod) -> str:
    """Such a pod never ends by itself, and is not replaced until it has."""
    disruption, ready = pod.status.condition("DisruptionTarget"), pod.status.condition("Ready")
    if (
        disruption
        and disruption.reason == "DeletionByTaintManager"
        and not (ready and ready.status == "True")
    ):
        return f"a pod cannot end on node {pod.spec.node_name}; if that is gone, delete its Node there"
    return ""


def _has_running_container(pod: Pod) -> bool:
    return isinstance(pod, PodWithContainerStates) and any(
        each.state.running for each in pod.status.container_statuses
    )
