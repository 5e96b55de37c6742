"""Whether one pending Workload can start now. Quota and a cluster are found together.

So a Job that fits nowhere holds no quota, and nobody is evicted for one that would then lack either. Only
another controller's check makes it take quota first.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.kueue import Admission, Workload
from berth.api.selectors import matches
from berth.dispatch.clusters.choice import Choice, Route, Unavailable, allowed, choose, narrowed_to_quotas
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.in_the_way import JobsInTheWay
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue import holds
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.flavors import FlavorAssignment, assign_flavors
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.preemption import Holder, Preemptor
from berth.dispatch.queue.queues import Queue, Queues
from berth.dispatch.queue.quota import QuotaUsage, flavors_of, usage_of
from berth.text import some_of

INADMISSIBLE, LACKS_QUOTA, NO_CLUSTER_FITS = "Inadmissible", "Pending", "NoClusterFits"
_NAMES_SHOWN = 3


class Precedence(IntEnum):
    """Every queue uses its own quota before any borrows, and a speculative Workload takes what is left."""

    OWN_QUOTA = 0
    BORROWING = 1
    SPECULATIVE = 2


Rank: TypeAlias = tuple[float, ...]
"""A Precedence, and what orders borrowers: the height of the cohort, or the shares from the root down."""
FIRST: Rank = (Precedence.OWN_QUOTA,)


class PendingWorkload(NamedTuple):
    workload: Workload
    info: WorkloadInfo
    avoided: Mapping[str, str] = {}
    """The clusters that lately failed it, each with the reason."""
    seconds: float = math.inf
    """How long it should run."""


class Nomination(NamedTuple):
    admission: Admission
    checks: list[str]
    choice: Choice | None
    """None while checks of other controllers must pass first."""
    rank: Rank = FIRST


class Inadmissible(NamedTuple):
    reason: str
    message: str
    choice: Choice | None = None
    displaces: tuple[str, ...] = ()
    """The speculative Workloads with whose quota it would start now."""
    preemption: Hold | None = None
    """Whom to evict, and what to hold for it meanwhile."""
    rank: Rank = FIRST


Verdict: TypeAlias = Nomination | Inadmissible


@dataclass(frozen=True)
class AdmissionContext:
    """All that a verdict depends on. Asking for one changes nothing."""

    queues: Queues
    usage: QuotaUsage
    routes: Mapping[str, Route]
    """By admission check. Without any, quota alone decides."""
    look_up: Callable[[str], FitChecker | Unavailable]
    namespace_labels: Callable[[str], Mapping[str, str]]
    speculative: Callable[[], Mapping[str, Admission]] = dict
    """The Workloads that hold quota for nodes that may never come. They give it up to any that can start."""
    holders: Callable[[QuotaNode], Iterable[Holder]] = lambda _: ()
    """Of one ClusterQueue: those that berth can stop, or see to end."""
    holds: Mapping[str, Hold] = field(default_factory=dict)
    now: Callable[[], float] = float
    fair_sharing: bool = False


def evaluate(context: AdmissionContext, pending: PendingWorkload) -> Verdict:
    workload = pending.workload
    if admission := workload.status.admission:
        return _find_cluster(
            context, pending, admission, [each.name for each in workload.status.admission_checks], ()
        )
    queue = queue_of(context, workload)
    if isinstance(queue, Inadmissible):
        return queue
    try:
        verdict = _find_quota_and_cluster(context, pending, queue)
        if not _is_enough(verdict) and any(each.min_count for each in pending.info.pod_sets):
            verdict = _admit_partly(context, pending, queue) or verdict
        if (
            isinstance(verdict, Inadmissible)
            and verdict.reason == LACKS_QUOTA
            and not (queue.is_strict or verdict.preemption)
        ):
            return verdict._replace(displaces=_speculative_in_its_way(context, pending, queue))
    except FieldError as error:
        return Inadmissible(INADMISSIBLE, f"its pods would be refused: {error}")
    return verdict


def queue_of(context: AdmissionContext, workload: Workload) -> Queue | Inadmissible:
    """The ClusterQueue in which it has a place."""
    key = workload.local_queue
    queue, activity = context.queues.behind(key), context.queues.local_activity(key)
    if not (queue and activity.active):
        return Inadmissible(INADMISSIBLE, activity.message)
    selector = queue.spec.namespace_selector
    if selector is None or not matches(selector.requirements, context.namespace_labels(workload.namespace)):
        fix = "; write `namespaceSelector: {}` to allow all" if selector is None else ""
        problem = f"the namespaceSelector of ClusterQueue {queue.name} excludes {workload.namespace}{fix}"
        return Inadmissible(INADMISSIBLE, problem)
    return queue


def as_admitted(info: WorkloadInfo, admission: Admission, queues: Queues) -> WorkloadInfo:
    """With the node labels and tolerations of its flavors, and perhaps fewer pods."""
    if 0 < admission.pods < sum(each.count for each in info.pod_sets):
        if any(each.min_count for each in info.pod_sets):
            admitted = {each.name: each.count for each in admission.pod_set_assignments}
            info = info.with_counts([admitted.get(each.name) or each.count for each in info.pod_sets])
        elif len(info.pod_sets) == 1:
            info = info.narrowed(admission.pods)
    if not queues.flavors_change_pods:
        return info
    pod_sets = []
    for pod_set in info.pod_sets:
        for name in flavors_of(admission, pod_set.name):
            if flavor := queues.flavors.get(name):
                pod_set = pod_set.with_flavor(flavor.node_labels, flavor.tolerations)
        pod_sets.append(pod_set)
    return replace(info, pod_sets=tuple(pod_sets))


def _find_quota_and_cluster(context: AdmissionContext, pending: PendingWorkload, queue: Queue) -> Verdict:
    if pending.info.pod_sets[0].count > 1 and context.routes:
        route = context.routes[context.queues.routing_check(queue.checks)]
        pending = pending._replace(info=narrowed_to_quotas(pending.info, route, context.look_up))
    if not (binding := _holds_that_bind(context, pending, queue)):
        return _Attempt(context, pending, queue, ()).verdict()
    with holds.charged(context.usage, binding):
        verdict = _Attempt(context, pending, queue, binding).verdict()
    node = context.queues.nodes[queue.name]
    if isinstance(verdict, Nomination) and not context.usage.fits(node, usage_of(verdict.admission)):
        verdict = Inadmissible(LACKS_QUOTA, f"ClusterQueue {queue.name} has insufficient unused quota")
    if isinstance(verdict, Nomination) or verdict.preemption:
        return verdict
    if verdict.choice:
        held = [each for each in binding if each.nodes and each.cluster in verdict.choice.reasons]
    else:
        held = [each for each in binding if each.node.root is node.root]
    if not held:
        return verdict
    names = some_of([str(each.job) for each in held], _NAMES_SHOWN)
    what = "Some nodes are" if verdict.choice else "Some quota is"
    return verdict._replace(message=f"{verdict.message.rstrip('.')}. {what} held for {names}.")


def _holds_that_bind(context: AdmissionContext, pending: PendingWorkload, queue: Queue) -> list[Hold]:
    workload, node = pending.workload, context.queues.nodes[queue.name]
    if not context.holds:
        return []
    totals = pending.info.totals() if node.parent else {}
    owed = {slot[1] for slot in queue.limits if totals.get(slot[1], 0) <= context.usage.unused(node, slot)}
    is_owed = totals.keys() <= owed
    ends, binding = context.now() + pending.seconds, []
    own = context.holds.get(workload.key)
    for hold in context.holds.values():
        if hold is own or (own and not hold.reasons and (own.reasons or own.order <= hold.order)):
            continue
        if hold.binds(node, workload.spec.priority, ends, is_owed=is_owed, reclaims=queue.reclaims):
            binding.append(hold)
    return binding


class _Attempt:
    """At one size. `binding` are the holds that it must leave alone, and their quota is charged."""

    def __init__(
        self, context: AdmissionContext, pending: PendingWorkload, queue: Queue, binding: Sequence[Hold]
    ) -> None:
        self._context, self._pending, self._queue, self._binding = context, pending, queue, binding
        self._node = context.queues.nodes[queue.name]
        self._preemptor = self._as_preemptor() if queue.preempts else None

    def verdict(self) -> Verdict:
        context, pending = self._context, self._pending
        assignments = assign_flavors(
            pending.info.pod_sets, self._queue, context.queues, context.usage, self._preemptor
        )
        if isinstance(assignments, str):
            return Inadmissible(LACKS_QUOTA, assignments)
        verdicts, without_nodes = [], []
        for each in assignments if context.routes else assignments[:1]:
            verdict = self._by_preemption(each) if each.contested else self._as_it_is(each)
            if not _delay(verdict):
                return verdict
            verdicts.append(verdict)
            without_nodes += [] if each.contested else [each]
        best = min(verdicts, key=_delay)
        if self._preemptor and isinstance(best, Inadmissible) and not (best.choice and best.choice.premature):
            return next(filter(_is_enough, map(self._by_preemption, without_nodes)), best)
        return best

    def _as_it_is(self, assignment: FlavorAssignment) -> Verdict:
        admission, checks = assignment.admission, self._queue.checks_for(flavors_of(assignment.admission))
        if not self._needs_nodes(checks):
            return Nomination(admission, checks, None, self._rank(assignment))
        verdict = _find_cluster(self._context, self._pending, admission, checks, self._binding)
        if (
            isinstance(verdict, Nomination)
            and verdict.choice
            and verdict.choice.speculative
            and not self._queue.is_strict
        ):
            return verdict._replace(rank=(Precedence.SPECULATIVE,))
        return verdict._replace(rank=self._rank(assignment)) if assignment.height else verdict

    def _by_preemption(self, assignment: FlavorAssignment) -> Inadmissible:
        """On the cluster where that stops the lowest priority, and then loses the least work."""
        context, workload, preemptor = self._context, self._pending.workload, self._preemptor
        assert preemptor
        request, checks = (
            usage_of(assignment.admission),
            self._queue.checks_for(flavors_of(assignment.admission)),
        )
        contested = assignment.contested or [slot for slot in request if "/" in slot[1]] or list(request)
        clusters: Sequence[JobsInTheWay | None] = (
            self._clusters(assignment, checks) if context.routes else [None]
        )
        options = [
            (self._cost([each.holder for each in victims]), index, victims)
            for index, victims in preemptor.victims(request, contested, clusters)
        ]
        if not options:
            lack = f"ClusterQueue {self._queue.name} has insufficient unused quota"
            return Inadmissible(LACKS_QUOTA, f"{lack}, and no preemption would give it both quota and nodes")
        _, index, victims = min(options)
        cluster, awaited = clusters[index], {each.holder.key: each.holder for each in victims}
        hold = Hold(
            workload.key,
            workload.job_key,
            self._node,
            request,
            workload.spec.priority,
            bool(assignment.height),
            context.now(),
        )
        hold.awaited, hold.reasons = awaited, {each.holder.key: each.reason for each in victims}
        if cluster:
            hold.cluster, hold.nodes = cluster.name, cluster.nodes_without(awaited.values())
        return awaiting_victims(hold)._replace(preemption=hold, rank=self._rank(assignment))

    def _clusters(self, assignment: FlavorAssignment, checks: list[str]) -> list[JobsInTheWay]:
        """Those on which it fits, or lacks only room."""
        context, found = self._context, []
        info = as_admitted(self._pending.info, assignment.admission, context.queues)
        for candidate, fit in allowed(context.routes[context.queues.routing_check(checks)], context.look_up):
            if isinstance(fit, FitChecker) and candidate.name not in self._pending.avoided and info.pods:
                here = info.avoiding(holds.nodes_of(self._binding, candidate.name))
                if not (failure := fit.check(here)) or failure.lacks_room:
                    found.append(JobsInTheWay(candidate.name, fit, here, self._cost))
        return found

    def _needs_nodes(self, checks: list[str]) -> bool:
        return bool(self._context.routes) and all(map(self._context.queues.is_own, checks))

    def _as_preemptor(self) -> Preemptor:
        context, workload, now = self._context, self._pending.workload, self._context.now()
        spoken_for = holds.awaited_by(self._binding)

        def evictable(node: QuotaNode) -> Iterable[Holder]:
            latest = now - context.queues.by_name[node.name].min_run_seconds
            found = (
                each for each in context.holders(node) if not (each.is_assumed or each.key in spoken_for)
            )
            return (
                found
                if latest == now
                else (each for each in found if each.is_evicted or each.reserved <= latest)
            )

        created = workload.metadata.creation_timestamp
        rank = workload.spec.priority, created.timestamp() if created else math.inf
        policy = self._queue.spec.preemption
        return Preemptor(
            self._node, policy, rank, context.usage, evictable, self._loss, fair_sharing=context.fair_sharing
        )

    def _loss(self, holder: Holder) -> float:
        """In device-seconds. By quota alone it is Kueue's order: the latest to get quota loses least."""
        if not self._context.routes:
            return -holder.reserved
        return (
            0.0
            if holder.is_evicted
            else (holder.devices or 1e-3) * max(self._context.now() - holder.reserved, 1.0)
        )

    def _cost(self, holders: list[Holder]) -> tuple[object, ...]:
        stopped = [each for each in holders if not each.is_evicted]
        worst = max(((each.node is self._node, each.priority) for each in stopped), default=())
        return worst, sum(map(self._loss, stopped)), len(stopped)

    def _rank(self, assignment: FlavorAssignment) -> Rank:
        if not (assignment.height and self._context.fair_sharing):
            return (Precedence.BORROWING, assignment.height) if assignment.height else FIRST
        usage, request = self._context.usage, usage_of(assignment.admission)
        usage.charge(self._node.name, request)
        shares = [part for each in reversed(self._node.path) for part in usage.share(each)]
        usage.charge(self._node.name, request, -1)
        return Precedence.BORROWING, *shares


def awaiting_victims(hold: Hold) -> Inadmissible:
    names = some_of([str(each.job) for each in hold.awaited.values()], _NAMES_SHOWN)
    where = f", to start on {hold.cluster}" if hold.cluster else ""
    return Inadmissible(
        LACKS_QUOTA, f"Pending the preemption of {len(hold.awaited)} workload(s){where}: {names}"
    )


def _find_cluster(
    context: AdmissionContext,
    pending: PendingWorkload,
    admission: Admission,
    checks: list[str],
    binding: Sequence[Hold],
) -> Verdict:
    info, route = (
        as_admitted(pending.info, admission, context.queues),
        context.routes[context.queues.routing_check(checks)],
    )
    held = {each.cluster: holds.nodes_of(binding, each.cluster) for each in binding}
    choice = choose(info, route, context.look_up, pending.avoided, held)
    if not choice.chosen:
        return Inadmissible(NO_CLUSTER_FITS, choice.summary(), choice)
    return Nomination(admission, checks, choice)


def _admit_partly(context: AdmissionContext, pending: PendingWorkload, queue: Queue) -> Verdict | None:
    """With as many pods as can start, each pod set giving up the same part of what it may."""
    spare = [each.count - (each.min_count or each.count) for each in pending.info.pod_sets]
    low, high, best = 1, sum(spare), None
    while low <= high:
        cut = (low + high) // 2
        counts = [
            each.count - most * cut // sum(spare)
            for each, most in zip(pending.info.pod_sets, spare, strict=True)
        ]
        if _is_enough(
            verdict := _find_quota_and_cluster(
                context, pending._replace(info=pending.info.with_counts(counts)), queue
            )
        ):
            best, high = verdict, cut - 1
        else:
            low = cut + 1
    return best


def _speculative_in_its_way(
    context: AdmissionContext, pending: PendingWorkload, queue: Queue
) -> tuple[str, ...]:
    """The fewest, in their order, without whose quota it would start now."""
    if not (speculative := context.speculative()):
        return ()
    members, released = {each.name for each in context.queues.nodes[queue.name].root.queues}, []
    try:
        for key, admission in speculative.items():
            if admission.cluster_queue in members:
                released.append(key)
                context.usage.record(key, None)
                if not _delay(_find_quota_and_cluster(context, pending, queue)):
                    return tuple(released)
        return ()
    finally:
        for key in released:
            context.usage.record(key, speculative[key])


def _is_enough(verdict: Verdict) -> bool:
    return isinstance(verdict, Nomination) or verdict.preemption is not None


def _delay(verdict: Verdict) -> int:
    """A flavor that fits now is better than one whose nodes are yet to come, and that is better than none."""
    if isinstance(verdict, Inadmissible):
        return 0 if verdict.preemption else 3 + (verdict.choice is None)
    return verdict.choice.after_scale_up + verdict.choice.speculative if verdict.choice else 0
