"""Who is in each gang, and how many more must be placed at once."""

import math
import re
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.batch import JobView
from berth.api.foreign_groups import gang_of, size_said_by, why_no_size
from berth.api.meta import Model, Object, OwnerReference, object_key
from berth.api.pod import Pod, SchedulingGroup
from berth.schedule.core.counts import bump, discard
from berth.schedule.core.queue import urgency
from berth.schedule.core.quorum import MemberCounts

_SIZE = re.compile(r"[0-9]{1,9}")


class EndedSpec(Model):
    scheduling_group: SchedulingGroup | None = None


class SucceededPod(Object):
    """It takes no room, but still counts towards its gang."""

    resource = Pod.resource
    spec: EndedSpec = EndedSpec()


class FailedPod(Object):
    """One that had a node, and so shows that its gang has started."""

    resource = Pod.resource
    spec: EndedSpec = EndedSpec()


class _Member(NamedTuple):
    """What one member says of its gang."""

    waits: bool
    size: str | None
    controller: OwnerReference | None
    scheduler: str


@dataclass(slots=True)
class Gang:
    key: str
    members: dict[str, _Member] = field(default_factory=dict)
    """Bound or waiting, and not terminating. A transaction leaves them alone."""
    distinct: dict[_Member, int] = field(default_factory=dict)
    """How many of them say the same."""
    unbound: dict[str, Pod] = field(default_factory=dict)
    placed: set[str] = field(default_factory=set)
    """Bound or assumed, and not terminating."""
    succeeded: dict[str, OwnerReference | None] = field(default_factory=dict)
    failed: dict[str, OwnerReference | None] = field(default_factory=dict)
    """Both with the controller of each pod."""

    @property
    def pending(self) -> list[Pod]:
        unplaced = (pod for key, pod in self.unbound.items() if key not in self.placed)
        return [pod for pod in unplaced if not pod.spec.scheduling_gates]

    @property
    def declared_size(self) -> str | None:
        """Members that wait outrank those that are bound. Then a mistake goes first, then the largest."""
        said = [(member.waits, member.size) for member in self.distinct if member.size is not None]
        if len(said) == 1:
            return said[0][1]
        return max(said, key=lambda each: (each[0], _rank(each[1]), each[1]))[1] if said else None


class Gangs:
    def __init__(self, evicting: set[str]) -> None:
        self.by_key: dict[str, Gang] = {}
        self._evicting = evicting
        self._groups: dict[str, int] = {}
        self._member_in: dict[str, Gang] = {}
        self._ended_in: dict[str, Gang] = {}
        self._jobs: dict[str, JobView] = {}
        self._jobs_of: dict[str, set[str]] = {}
        """By the gang that their template names."""

    def of(self, pod: Pod) -> Gang | None:
        return self.by_key.get(gang_of(pod.metadata, pod.spec.scheduling_group)) if self.by_key else None

    def size(self, gang: Gang) -> int | None:
        """None while nothing says it."""
        if gang.key in self._groups:
            return self._groups[gang.key]
        size = gang.declared_size
        return int(size) if size and _SIZE.fullmatch(size) else None

    def why_no_size(self, gang: Gang) -> str:
        if gang.declared_size is not None:
            return f"gang {gang.key} cannot have the size {gang.declared_size[:40]!r}; write a whole number."
        return why_no_size(gang.key)

    def running(self, gang: Gang) -> Set[str]:
        """Copy it before the cluster changes."""
        return gang.placed if self._evicting.isdisjoint(gang.placed) else gang.placed - self._evicting

    def shortfall(self, gang: Gang) -> int:
        """How many members the gang lacks. Below zero it has some to spare."""
        size, running = self.size(gang) or 0, self.running(gang)
        own, counted = self._done(gang)
        size -= max(0, counted - len(own))  # Those that no pod shows any more.
        # Another controller's pods may be an earlier use of the name, so they only stand in for absent ones.
        absent = max(0, size - len(own.union(gang.members))) if running and gang.succeeded else 0
        return size - len(running) - len(own - running) - min(absent, len(gang.succeeded) - len(own))

    def is_finishing(self, gang: Gang) -> bool:
        """Whether some members are done for good, so that the others work without the full size."""
        return any(self._done(gang))

    def peers(self, gang: Gang, pod: Pod) -> list[Pod]:
        """The pending members that are placed with this one, itself included."""
        run = self._run_of(gang, pod)
        return [
            each
            for each in gang.pending
            if each.spec.scheduler_name == pod.spec.scheduler_name and run in (None, each.metadata.controller)
        ]

    def member_counts(self, gang: Gang, pod: Pod, now: float) -> MemberCounts:
        """Of the run that this pending pod belongs to. What another scheduler has bound is no start."""
        run, size = self._run_of(gang, pod), self.size(gang) or 0
        distinct = {
            member
            for member in gang.distinct
            if member.scheduler == pod.spec.scheduler_name and run in (None, member.controller)
        }
        controllers = {member.controller for member in distinct}
        jobs = [job for each in controllers if (job := self._job(gang, each))]
        running = sum(gang.members.get(key) in distinct for key in self.running(gang))
        succeeded, failed = (
            sum(each in controllers for each in ended.values()) for ended in (gang.succeeded, gang.failed)
        )
        lacking = size - running if run else self.shortfall(gang)
        if controllers == {None} and not running and max(succeeded, len(gang.unbound)) >= size:
            # Bare pods have nothing else to tell a new run by.
            lacking, succeeded, failed = size, 0, succeeded + failed
        wanted = None
        if len(jobs) == len(controllers):
            keys = {job.key for job in jobs}.union(() if run else self._jobs_of.get(gang.key, ()))
            wanted = sum(self._jobs[key].wanted for key in keys)
        created = pod.metadata.creation_timestamp
        return MemberCounts(
            lacking,
            waiting=len(self.peers(gang, pod)) if running or failed else len(gang.unbound),
            running=running,
            done=max(succeeded, sum(job.status.done for job in jobs)),
            failed=max(failed, sum(job.status.failed for job in jobs)),
            wanted=wanted,
            waited=now - created.timestamp() if created else math.inf,
        )

    def wanted_by_job(self, pod: Pod) -> int | None:
        """How many pods its Job keeps in being. None if it has no Job that is known."""
        job = self._job(Gang(f"{pod.namespace}/"), pod.metadata.controller)
        return max(job.wanted, 1) if job else None

    def is_partial(self, gang: Gang) -> bool:
        """Whether it holds room that it cannot use yet."""
        return bool(self.running(gang)) and self.shortfall(gang) > 0

    def urgency(self, pod: Pod) -> tuple[float, float]:
        """Sorts higher priorities first, then what a partial gang lacks, then older pods."""
        if self.by_key and (gang := self.of(pod)) and self.is_partial(gang):
            return urgency(pod)[0], -math.inf
        return urgency(pod)

    def put_group(self, key: str, size: int) -> bool:
        """True if that is news."""
        before, self._groups[key] = self._groups.get(key), size
        return before != size

    def delete_group(self, key: str) -> None:
        self._groups.pop(key, None)

    def put_job(self, job: JobView) -> bool:
        """True if it bears on a gang that waits."""
        self.delete_job(job.key)
        self._jobs[job.key] = job
        if key := _gang_of(job):
            self._jobs_of.setdefault(key, set()).add(job.key)
        return self._waits(key)

    def delete_job(self, key: str) -> bool:
        """True if it bears on a gang that waits."""
        if not ((job := self._jobs.pop(key, None)) and (gang := _gang_of(job))):
            return False
        discard(self._jobs_of, gang, key)
        return self._waits(gang)

    def put_pod(self, key: str, pod: Pod) -> bool:
        """`key` is empty for a pod of no gang. True if it bears on gangs that wait."""
        if not key or pod.metadata.deletion_timestamp:
            return self.forget_pod(pod.key)
        before = self.by_key[key].declared_size if key in self.by_key else None
        left_another = self._member_in.get(pod.key) is not self.by_key.get(key)
        resized_another = self.forget_pod(pod.key) and left_another
        gang = self._member_in[pod.key] = self._gang(key)
        member = gang.members[pod.key] = _Member(
            pod.awaits_node, size_said_by(pod.metadata, key), pod.metadata.controller, pod.spec.scheduler_name
        )
        bump(gang.distinct, member, 1)
        if pod.awaits_node:
            gang.unbound[pod.key] = pod
        return resized_another or gang.declared_size != before or (pod.awaits_node and bool(gang.placed))

    def forget_pod(self, pod_key: str) -> bool:
        """True if the size of its gang changes with that."""
        if not (gang := self._member_in.pop(pod_key, None)):
            return False
        before = gang.declared_size
        gang.unbound.pop(pod_key, None)
        bump(gang.distinct, gang.members.pop(pod_key), -1)
        self._drop_if_empty(gang)
        return gang.declared_size != before

    def put_ended(self, pod: SucceededPod | FailedPod) -> None:
        self.forget_ended(pod.key)
        failed = isinstance(pod, FailedPod)
        if failed and pod.metadata.deletion_timestamp:  # Any pod that is deleted fails on its way out.
            return
        if key := gang_of(pod.metadata, pod.spec.scheduling_group):
            gang = self._ended_in[pod.key] = self._gang(key)
            (gang.failed if failed else gang.succeeded)[pod.key] = pod.metadata.controller

    def forget_ended(self, pod_key: str) -> None:
        if gang := self._ended_in.pop(pod_key, None):
            gang.succeeded.pop(pod_key, None)
            gang.failed.pop(pod_key, None)
            self._drop_if_empty(gang)

    def count(self, key: str, pod_key: str, pods: int) -> None:
        """Count a placed member in (1) or out (-1)."""
        gang = self._gang(key)
        (gang.placed.add if pods > 0 else gang.placed.discard)(pod_key)
        self._drop_if_empty(gang)

    def _done(self, gang: Gang) -> tuple[set[str], int]:
        """Of its members' controllers: their pods that have succeeded, and what their Jobs count as done."""
        controllers = {member.controller for member in gang.distinct}
        pods = {key for key, controller in gang.succeeded.items() if controller in controllers}
        return pods, sum(job.status.done for each in controllers if (job := self._job(gang, each)))

    def _job(self, gang: Gang, controller: OwnerReference | None) -> JobView | None:
        """A manifest has no uid, and stands for the Job of its name."""
        if not controller or (controller.api_version, controller.kind) != ("batch/v1", "Job"):
            return None
        job = self._jobs.get(object_key(gang.key.partition("/")[0], controller.name))
        return job if job and job.metadata.uid in ("", controller.uid or job.metadata.uid) else None

    def _run_of(self, gang: Gang, pod: Pod) -> OwnerReference | None:
        """Its Job, if that alone fills the gang. Others under the name are then other runs."""
        job = self._job(gang, pod.metadata.controller)
        return pod.metadata.controller if job and job.spec.width >= (self.size(gang) or 0) else None

    def _waits(self, key: str) -> bool:
        return key in self.by_key and bool(self.by_key[key].unbound)

    def _gang(self, key: str) -> Gang:
        return self.by_key.get(key) or self.by_key.setdefault(key, Gang(key))

    def _drop_if_empty(self, gang: Gang) -> None:
        if not (gang.members or gang.placed or gang.succeeded or gang.failed):
            del self.by_key[gang.key]


def _rank(size: str) -> float:
    return int(size) if _SIZE.fullmatch(size) else math.inf


def _gang_of(job: JobView) -> str:
    marks = job.spec.template.metadata
    return gang_of(replace(marks, namespace=job.namespace)) if marks.labels or marks.annotations else ""
