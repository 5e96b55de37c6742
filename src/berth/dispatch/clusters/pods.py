"""The pods of each Job on one cluster: how many have a node, how many run, and what holds up the rest."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.api.meta import Model, object_key
from berth.api.pod import ContainerStatus, Pod, PodStatus

_STARTING = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")
"""A container that waits for one of these is on its way, or has run."""


class _Waiting(Model):
    reason: str = ""
    message: str = ""


class _Running(Model): ...


class _ContainerState(Model):
    waiting: _Waiting = _Waiting()
    running: _Running | None = None


class _ContainerStatus(ContainerStatus):
    state: _ContainerState = _ContainerState()


class _PodStatus(PodStatus):
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class PodWithContainerStates(Pod):
    """Read pods as this to learn why one does not start."""

    status: _PodStatus = _PodStatus()


class JobPods(NamedTuple):
    """Of the pods that have not finished."""

    existing: int = 0
    bound: int = 0
    running: int = 0
    """Those that are starting count, unless they have failed to."""
    examined: int = 0
    """Bound, or found unschedulable."""
    problem: str = ""
    """In the cluster's words, why the first that does not run does not."""


@dataclass
class _Job:
    counts: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)


class PodTracker:
    def __init__(self) -> None:
        self._pods: dict[str, tuple[str, tuple[str, ...]]] = {}
        """By pod: its Job, and the counts that it is in."""
        self._jobs: dict[str, _Job] = {}

    def of(self, job: str) -> JobPods:
        if not (found := self._jobs.get(job)):
            return JobPods()
        return JobPods(**found.counts, problem=next(iter(found.problems.values()), ""))

    def job_of(self, pod: str) -> str:
        return self._pods.get(pod, ("", ()))[0]

    def put(self, pod: Pod) -> None:
        self.delete(pod.key)
        owner = pod.metadata.controller
        if not owner or owner.kind != "Job" or pod.finished:
            return
        is_bound = bool(pod.spec.node_name)
        problem = _start_failure(pod) if is_bound else _scheduling_failure(pod)
        counted = {
            "existing": True,
            "bound": is_bound,
            "running": is_bound and (not problem or _has_running_container(pod)),
            "examined": is_bound or pod.status.condition("PodScheduled") is not None,
        }
        key, counts = object_key(pod.namespace, owner.name), tuple(filter(counted.get, counted))
        self._pods[pod.key] = key, counts
        job = self._jobs.setdefault(key, _Job())
        job.counts.update(counts)
        if problem:
            job.problems[pod.key] = problem

    def delete(self, pod: str) -> None:
        if entry := self._pods.pop(pod, None):
            key, counts = entry
            job = self._jobs[key]
            job.counts.subtract(counts)
            job.problems.pop(pod, None)
            if not job.counts["existing"]:
                del self._jobs[key]


def _scheduling_failure(pod: Pod) -> str:
    condition = pod.status.condition("PodScheduled")
    reason = condition.message if condition else ""
    return f"a pod has no node: {reason or f'scheduler {pod.spec.scheduler_name} has not looked at it'}"


def _start_failure(pod: Pod) -> str:
    if isinstance(pod, PodWithContainerStates):
        for container in pod.status.init_container_statuses + pod.status.container_statuses:
            if (waiting := container.state.waiting).reason not in _STARTING:
                return f"container {container.name} cannot start: {waiting.reason}: {waiting.message}"
    return ""


def _has_running_container(pod: Pod) -> bool:
    return isinstance(pod, PodWithContainerStates) and any(
        each.state.running for each in pod.status.container_statuses
    )
