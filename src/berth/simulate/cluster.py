"""One cluster: berth's scheduler, with models of the Job controller and the kubelets."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from berth.api.batch import Job, JobSpec, JobStatus, JobView
from berth.api.codec import convert, decode
from berth.api.gang import GANG_LABEL
from berth.api.meta import NO_LABELS, Condition, Labels, Object, ObjectMeta, OwnerReference
from berth.api.pod import Pod, PodSpec, PodStatus
from berth.dispatch.jobs.workload_info import API_DEFAULTS
from berth.schedule.core.loop import Bind, SchedulingLoop
from berth.simulate.clock import Clock, Timer
from berth.simulate.store import FOREGROUND, Store

Ending: TypeAlias = Literal["", "Succeeded", "Failed", "Deleted"]

_RUNNING = PodStatus("Running")
_DEFAULT_BACKOFF_LIMIT = 6


@dataclass(slots=True)
class PodRun:
    """A pod's time on its node."""

    job: Job
    """The copy that made the pod."""
    cluster: str
    node: str
    start: float
    end: float = float("inf")
    ending: Ending = ""


@dataclass(slots=True, eq=False)
class _Job:
    job: Job
    exists: bool = True
    pods: dict[str, PodRun | None] = field(default_factory=dict)
    """By key. None while it has no node."""
    succeeded: int = 0
    failed: int = 0
    is_late: bool = False


class SimulatedCluster:
    """A pod succeeds `seconds_of` its Job after it is bound. One that has ended is collected at once."""

    grace_seconds = 0.0
    """What a deleted pod takes to stop."""

    def __init__(
        self,
        clock: Clock,
        name: str,
        loop: SchedulingLoop,
        seconds_of: Callable[[Job], float],
        on_start: Callable[[PodRun], object],
    ) -> None:
        self.store, self.loop = Store(clock, name), loop
        self._clock, self._seconds_of, self._on_start = clock, seconds_of, on_start
        self._jobs: dict[str, _Job] = {}
        """By uid."""
        self._job_of: dict[str, _Job] = {}
        """By pod."""
        self._due: dict[_Job, None] = {}
        self._timer, self._serials = Timer(clock, self._work, rank=1), itertools.count()
        self.store.watchers.append(self._see)

    def end_pod(self, key: str, ending: Ending) -> None:
        if not (owner := self._job_of.pop(key, None)):
            return
        if run := owner.pods.pop(key):
            run.end, run.ending = self._clock.now, ending
        owner.succeeded += ending == "Succeeded"
        owner.failed += ending == "Failed"
        self._due[owner] = None
        self.store.remove(self.store.objects[Pod, key])

    def _see(self, item: Object, exists: bool) -> None:
        if isinstance(item, Job):
            uid = item.metadata.uid
            owner = self._jobs.get(uid) or self._jobs.setdefault(uid, _Job(item))
            owner.job, owner.exists, self._due[owner] = item, exists, None
            if GANG_LABEL not in item.spec["template"].get("metadata", {}).get("labels", ()):
                self._timer.set(self._clock.now)
                return
            item = JobView(item.metadata, convert(item.spec, JobSpec), item.status)
        elif isinstance(item, Pod) and GANG_LABEL not in item.metadata.labels:
            # The scheduler reads a Job only for a gang. Without their owners, pods share its preparation.
            item = replace(item, metadata=replace(item.metadata, owner_references=()))
        if exists:
            self.loop.put(item)
        else:
            self.loop.delete(type(item), item.key)
        self._timer.set(self._clock.now)

    def _work(self) -> None:
        while self._due or self.loop.due() <= self._clock.now:
            for owner in list(self._due):
                self._sync_pods(owner)
            while (actions := self.loop.step(self._clock.now)) is not None:
                for pod, decision in (
                    each for action in actions if isinstance(action, Bind) for each in action.pods
                ):
                    self._bind(pod, decision.node or "")
            for owner in list(self._due):
                self._sync_status(owner)
                del self._due[owner]
        self._timer.set(self.loop.due())

    def _sync_pods(self, owner: _Job) -> None:
        job = owner.job
        is_over = owner.is_late or owner.failed > job.spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT)
        if is_over or not owner.exists or job.spec.get("suspend") or FOREGROUND in job.metadata.finalizers:
            for key in list(owner.pods):
                self._delete_pod(owner, key)
        elif not (job.metadata.deletion_timestamp or job.status.outcome):
            wanted = min(job.spec["parallelism"], job.spec["completions"] - owner.succeeded)
            for _ in range(wanted - len(owner.pods)):
                self._create_pod(owner)

    def _sync_status(self, owner: _Job) -> None:
        job, now = owner.job, self._clock.date.replace(microsecond=0)
        if not owner.exists:
            if not owner.pods:
                self._jobs.pop(job.metadata.uid, None)
            return
        if FOREGROUND in job.metadata.finalizers and not owner.pods:
            self.store.put(
                job, finalizers=tuple(each for each in job.metadata.finalizers if each != FOREGROUND)
            )
            self._sync_status(owner)
            return
        if job.status.outcome or job.spec.get("suspend"):
            return
        if not job.status.start_time and (deadline := job.spec.get("activeDeadlineSeconds")):
            self._clock.at(self._clock.now + deadline, partial(self._expire, owner), rank=1)
        is_complete = owner.succeeded >= job.spec["completions"]
        has_failed = owner.is_late or owner.failed > job.spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT)
        outcome = "Complete" if is_complete else "Failed" if has_failed and not owner.pods else ""
        status = JobStatus(
            (Condition(outcome, "True", last_transition_time=now),) if outcome else (),
            active=len(owner.pods),
            ready=sum(map(bool, owner.pods.values())),
            succeeded=owner.succeeded,
            failed=owner.failed,
            start_time=job.status.start_time or now,
            completion_time=now if is_complete else None,
        )
        if status != job.status:
            self.store.put(replace(job, status=status))

    def _expire(self, owner: _Job) -> None:
        if owner.pods:
            owner.is_late, self._due[owner] = True, None
            self._timer.set(self._clock.now)

    def _create_pod(self, owner: _Job) -> None:
        job = owner.job.metadata
        template = owner.job.spec["template"]
        marks = template.get("metadata", {})
        metadata = ObjectMeta(
            f"{job.name}-{next(self._serials)}",
            namespace=job.namespace,
            labels=Labels(marks["labels"]) if marks.get("labels") else NO_LABELS,
            annotations=marks.get("annotations", {}),
            owner_references=(OwnerReference("batch/v1", "Job", job.name, job.uid, True),),
        )
        pod = Pod(metadata, _pod_spec(msgspec.json.encode(template["spec"])))
        owner.pods[pod.key], self._job_of[pod.key] = None, owner
        self.store.create(pod)

    def _bind(self, pod: Pod, node: str) -> None:
        owner, now = self._job_of[pod.key], self._clock.now
        owner.pods[pod.key] = run = PodRun(owner.job, self.store.name, node, now)
        self._due[owner] = None
        self.store.put(
            Pod(self.store.objects[Pod, pod.key].metadata, replace(pod.spec, node_name=node), _RUNNING)
        )
        self._clock.at(now + self._seconds_of(owner.job), partial(self._succeed, pod.key))
        self._on_start(run)

    def _succeed(self, key: str) -> None:
        if (pod := self.store.objects.get((Pod, key))) and not pod.metadata.deletion_timestamp:
            self.end_pod(key, "Succeeded")

    def _delete_pod(self, owner: _Job, key: str) -> None:
        pod = self.store.objects[Pod, key]
        if not (owner.pods[key] and self.grace_seconds):
            self.end_pod(key, "Deleted")
        elif not pod.metadata.deletion_timestamp:
            self.store.put(pod, deletion_timestamp=self._clock.date)
            self._clock.at(self._clock.now + self.grace_seconds, partial(self.end_pod, key, "Deleted"))


@lru_cache(maxsize=4096)
def _pod_spec(text: bytes) -> PodSpec:
    return API_DEFAULTS.admit(decode(text, PodSpec), "")
