"""The scheduler's loop: objects and the time in, actions out. It writes nothing, and reads no clock.

A pod that is given a node is assumed to be there. That lasts until `put` or `delete` shows another version of
the pod, after which its Binding cannot land; or until the performer reports that none will. A time-out is
not such a report.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.resource import ResourceClaim
from berth.schedule.core.cluster import Change, Cluster, NominatedPod
from berth.schedule.core.decision import Ranked
from berth.schedule.core.footprint import DeviceClaims, PodTopology
from berth.schedule.core.framework import Profile
from berth.schedule.core.queue import SchedulingQueue, backoff
from berth.schedule.core.schedule_one import PodDecision, schedule_one
from berth.schedule.core.scheduler import Scheduler

UNSCHEDULABLE, SCHEDULER_ERROR = "Unschedulable", "SchedulerError"


class Bind(NamedTuple):
    """Bind all of these pods or none, each at the version that it has here."""

    pods: list[PodDecision]


class Evict(NamedTuple):
    key: str
    uid: str
    node: str
    preemptor: Pod


class Report(NamedTuple):
    """Tell a pod why it waits."""

    key: str
    reason: str
    message: str
    nominated_node: str = ""
    error: Exception | None = None
    """The fault of a plugin, or of berth, that kept the pod from being decided."""


class Deallocate(NamedTuple):
    """Take back the allocation of a claim, if it is still at this version."""

    claim: ResourceClaim


Action: TypeAlias = Bind | Evict | Report | Deallocate


class SchedulingLoop:
    """`profiles` are by schedulerName. Without `knows_jobs`, gangs wait until `jobs_listed` is called."""

    def __init__(
        self,
        profiles: Mapping[str, Profile],
        seed: int = 0,
        backoff: Callable[[int], float] = backoff,
        *,
        knows_jobs: bool = True,
        cluster: Cluster | None = None,
    ) -> None:
        self.cluster = cluster or Cluster()
        self.cluster.devices.makes_claims = cluster is not None  # Then no controller manager makes them.
        self.queue = SchedulingQueue(self.cluster.gangs.urgency, backoff)
        self.assumed: dict[str, PodDecision] = {}
        self.needs_jobs = False
        """Whether a gang has had to wait for them."""
        self._schedulers = {name: Scheduler(self.cluster, each, seed) for name, each in profiles.items()}
        self._knows_jobs = knows_jobs
        self._now = 0.0
        self._bound_with: dict[str, str] = {}
        """The gang of each assumed pod that is bound together with others."""
        self._starting: dict[str, set[str]] = {}
        """By gang, such pods while none of them is bound. They may yet fail, so further members wait."""

    def put(self, item: Object) -> bool:
        """Add or update an object of any kind. True if the loop may be due sooner."""
        if not isinstance(item, Pod):
            return self.queue.notice(self.cluster.put(item))
        key, queue = item.key, self.queue
        if (assumed := self.assumed.get(key)) and assumed.pod == item:
            return False
        ours = item.spec.scheduler_name in self._schedulers
        change = self.cluster.put_pod(item, keep_nomination=ours and queue.get(key) is not None)
        if waits := ours and item.awaits_node:
            if assumed and key in self._bound_with:
                self.cluster.nominate(item, assumed.decision.node or "")
            queue.put(item)
            if assumed:
                queue.retry(key)
        else:
            queue.remove(key)
        woke = assumed is not None and self._forget(key, bound=bool(item.spec.node_name))
        return queue.notice(change) or woke or waits

    def delete(self, kind: type[Object], key: str) -> bool:
        change, woke = self.cluster.delete(kind, key), False
        if kind is Pod:
            self.queue.remove(key)
            woke = key in self.assumed and self._forget(key)
        return self.queue.notice(change) or woke

    def jobs_listed(self) -> None:
        self._knows_jobs = True
        self.queue.notice(Change.GANG)

    def retry_gangs(self) -> None:
        """For the end of the first list: only then is it known which gangs were left half bound."""
        for gang in self.cluster.gangs.by_key:
            self._retry_gang(gang)

    def due(self) -> float:
        """When `step` may next have work, unless news comes first. It can be in the past, or infinite."""
        return self.queue.due()

    def step(self, now: float) -> list[Action] | None:
        """Decide the next pod, with its gang. None if no pod is due. `now` is Unix time."""
        self.set_time(now, now)
        pod = self.queue.pop(now)
        return None if pod is None else self.schedule(pod)

    def set_time(self, now: float, unix_time: float) -> None:
        """For a performer that pops the queue itself. `now` times the queue, and may be any clock."""
        self._now, self.cluster.now = now, unix_time

    def schedule(self, pod: Pod, scheduler: Scheduler | None = None) -> list[Action]:
        """Decide a pod that the queue gave. `scheduler` takes the place of the one that the pod names."""
        cluster, queue = self.cluster, self.queue
        gang = cluster.gangs.of(pod)
        if (gang and gang.key in self._starting) or (not self._knows_jobs and (gang or PodTopology.of(pod))):
            self.needs_jobs |= not self._knows_jobs
            queue.park(pod.key, Change.GANG)
            return []
        if (claims := DeviceClaims.of(pod)) and cluster.devices.awaits_claims(claims):
            queue.park(pod.key, Change.CLAIM)  # It is a matter of moments, and not worth a write.
            return []
        nominated = cluster.nominated_pods.copy()
        try:
            decided = schedule_one(scheduler or self._schedulers[pod.spec.scheduler_name], pod)
        except Exception as error:  # A bug that one pod brings out must not stop the others.
            return [self._fail(pod.key, f"berth failed to decide this pod: {error!r}", self._now, error)]
        actions, placed = list[Action](), []
        for each in decided:
            if each.pod is not pod:
                queue.take(each.pod.key)
            if each.decision.chosen:
                placed.append(each)
            else:
                actions += self._park(each)
        if placed:
            actions.append(self._assume(placed, gang.key if gang else ""))
        if gang and not placed and cluster.quorum(pod).expires:
            queue.back_off(pod.key, self._now)
        elif gang and len(placed) == 1 and cluster.gangs.shortfall(gang) == 0:
            self._retry_gang(gang.key)
        if nominated:
            self._notice_lapsed(nominated, decided)
        return actions

    def accept(self, pod: Pod, proposed: Sequence[Ranked], scheduler: Scheduler | None = None) -> Bind | None:
        """For a pod of no gang that the queue gave: the first of these nodes that passes every filter."""
        try:
            decision = (scheduler or self._schedulers[pod.spec.scheduler_name]).accept(pod, proposed)
        except Exception:  # `schedule` then tells the pod.
            return None
        return self._assume([PodDecision(pod, decision)], "") if decision else None

    def may_take_long(self, pod: Pod) -> bool:
        """Whether `schedule` would walk a gang, many volumes, or the nodes for devices or victims."""
        cluster, priority = self.cluster, pod.spec.priority or 0
        if cluster.gangs.of(pod):
            return True
        scheduler = self._schedulers[pod.spec.scheduler_name]
        has_victims = scheduler.profile.preemption and min(cluster.priorities, default=priority) < priority
        try:
            if (cluster.devices.classes or cluster.storage.volumes) and scheduler.may_take_long(pod):
                return True
            return bool(has_victims) and not scheduler.filter(pod).chosen
        except Exception:  # `schedule` then tells the pod.
            return False

    def still_fits(self, key: str) -> bool:
        """For an assumed pod whose Binding has waited. Raises what a plugin raises."""
        pod, decision = self.assumed[key]
        scheduler = self._schedulers[pod.spec.scheduler_name]
        placed, node = self.cluster.placed_pods[key], decision.node or ""
        self.cluster.remove(key)
        try:
            again = scheduler.filter(replace(pod, spec=replace(pod.spec, node_name=node)))
        finally:
            self.cluster.restore(key, placed, node)
        return again.chosen is not None and all(each.is_written for each in again.reservations)

    def bind_failed(self, pods: Iterable[PodDecision], problem: str, now: float) -> list[Action]:
        """It is certain that these Bindings will not land. A gang that is partly bound keeps their nodes."""
        cluster, failed = self.cluster, self._release(pods)
        for pod, decision in failed:
            if (gang := cluster.gangs.of(pod)) and cluster.gangs.is_partial(gang):
                cluster.nominate(pod, decision.node or "")
        return [self._fail(pod.key, problem, now) for pod, _ in failed]

    def bind_cancelled(self, pods: Iterable[PodDecision]) -> None:
        """One pod of a `Bind` changed before any Binding was sent. The others keep their nodes."""
        for pod, decision in self._release(pods):
            self.cluster.nominate(pod, decision.node or "")
            self.queue.retry(pod.key)

    def eviction_failed(self, eviction: Evict, problem: str, now: float) -> list[Action]:
        self.cluster.evicting.discard(eviction.key)
        key = eviction.preemptor.key
        return [self._fail(key, problem, now)] if self.queue.get(key) and key not in self.assumed else []

    def _assume(self, placed: list[PodDecision], gang: str) -> Bind:
        for each in placed:
            self.assumed[each.pod.key] = each
        if len(placed) > 1:
            keys = self._starting[gang] = {each.pod.key for each in placed}
            self._bound_with.update(dict.fromkeys(keys, gang))
        self.queue.notice(Change.POD_ARRIVED)
        return Bind(placed)

    def _release(self, pods: Iterable[PodDecision]) -> list[PodDecision]:
        """Gives those that were still assumed."""
        current = [each for each in pods if self.assumed.get(each.pod.key) is each]
        for pod, _ in current:
            self._forget(pod.key)
            self.queue.notice(self.cluster.remove(pod.key))
        return current

    def _forget(self, key: str, *, bound: bool = False) -> bool:
        """The pod is assumed no longer. True if that wakes another."""
        woke = False
        for reservation in self.assumed.pop(key).decision.reservations:
            woke |= self.queue.notice(reservation.unreserve(self.cluster))
        gang = self._bound_with.pop(key, "")
        if key in (starting := self._starting.get(gang, set())):
            starting.remove(key)
            if bound or not starting:
                del self._starting[gang]
                woke |= self._retry_gang(gang) if bound else self.queue.notice(Change.GANG)
        return woke

    def _park(self, refused: PodDecision) -> list[Action]:
        pod, decision = refused
        self.queue.park(pod.key, decision.retry_on)
        if pod.spec.scheduling_gates:  # The API server reports those.
            return []
        reason = SCHEDULER_ERROR if decision.is_error else UNSCHEDULABLE
        actions: list[Action] = [self._report(pod.key, reason, decision.condition)]
        actions += [Deallocate(self.cluster.devices.claims[key]) for key in decision.deallocate or ()]
        for victim in decision.preemption.victims if decision.preemption else ():
            assumed = self.assumed.get(victim.key)
            uid = assumed.pod.metadata.uid if assumed else self.cluster.placed_pods[victim.key].uid
            actions.append(Evict(victim.key, uid, victim.node, pod))
        return actions

    def _fail(self, key: str, problem: str, now: float, error: Exception | None = None) -> Report:
        self.queue.back_off(key, now)
        return self._report(key, SCHEDULER_ERROR, problem, error)

    def _report(self, key: str, reason: str, message: str, error: Exception | None = None) -> Report:
        nominated = self.cluster.nominated_pods.get(key)
        return Report(key, reason, message, nominated.node if nominated else "", error)

    def _notice_lapsed(self, before: dict[str, NominatedPod], decided: list[PodDecision]) -> None:
        """A nomination that has ended frees its node, and its pod must look again."""
        after, keys = self.cluster.nominated_pods, {pod.key for pod, _ in decided}
        for key, nominated in before.items():
            if key not in after or after[key].node != nominated.node:
                self.queue.notice(Change.POD_LEFT)
                if key not in keys and self.queue.get(key):
                    self.queue.retry(key)

    def _retry_gang(self, key: str) -> bool:
        gang = self.cluster.gangs.by_key.get(key)
        queued = [pod.key for pod in gang.pending if self.queue.get(pod.key)] if gang else []
        for each in queued:
            self.queue.retry(each)
        return bool(queued)
