"""Whether one pending Workload can start now. Quota and a cluster are found together.

So a Job that fits nowhere holds no quota. Only another controller's check makes it take quota first.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.kueue import Admission, Workload
from berth.api.selectors import matches
from berth.dispatch.clusters.choice import Choice, Route, Unavailable, choose, narrowed_to_quotas
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.queues import Queue, Queues
from berth.dispatch.queue.quota import QuotaUsage, assign_flavors, flavors_of

INADMISSIBLE, LACKS_QUOTA, NO_CLUSTER_FITS = "Inadmissible", "Pending", "NoClusterFits"


class Precedence(IntEnum):
    """Every queue uses its own quota before any borrows, and a speculative Workload takes what is left."""

    OWN_QUOTA = 0
    BORROWING = 1
    SPECULATIVE = 2


class PendingWorkload(NamedTuple):
    workload: Workload
    info: WorkloadInfo
    avoided: Mapping[str, str] = {}
    """The clusters that lately failed it, each with the reason."""


class Nomination(NamedTuple):
    admission: Admission
    checks: list[str]
    choice: Choice | None
    """None while checks of other controllers must pass first."""
    precedence: Precedence = Precedence.OWN_QUOTA


class Inadmissible(NamedTuple):
    reason: str
    message: str
    choice: Choice | None = None
    displaces: tuple[str, ...] = ()
    """The speculative Workloads with whose quota it would start now."""


Verdict: TypeAlias = Nomination | Inadmissible


@dataclass(frozen=True)
class AdmissionContext:
    """All that a verdict depends on. Asking for one changes nothing."""

    queues: Queues
    usage: QuotaUsage
    routes: Mapping[str, Route]
    """By admission check."""
    look_up: Callable[[str], FitChecker | Unavailable]
    namespace_labels: Callable[[str], Mapping[str, str]]
    speculative: Callable[[], Mapping[str, Admission]] = dict
    """The Workloads that hold quota for nodes that may never come. They give it up to any that can start."""


def evaluate(context: AdmissionContext, pending: PendingWorkload) -> Verdict:
    workload = pending.workload
    if admission := workload.status.admission:
        return _find_cluster(
            context, pending, admission, [each.name for each in workload.status.admission_checks]
        )
    queue = queue_of(context, workload)
    if isinstance(queue, Inadmissible):
        return queue
    verdict = _find_quota_and_cluster(context, pending, queue)
    if isinstance(verdict, Inadmissible) and verdict.reason == LACKS_QUOTA and not queue.is_strict:
        return verdict._replace(displaces=_speculative_in_its_way(context, pending, queue))
    return verdict


def queue_of(context: AdmissionContext, workload: Workload) -> Queue | Inadmissible:
    """The ClusterQueue in which it has a place."""
    queue, activity = (
        context.queues.behind(workload.local_queue),
        context.queues.local_activity(workload.local_queue),
    )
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
    if len(info.pod_sets) == 1 and 0 < (admitted := admission.pods) < info.pod_sets[0].count:
        info = info.narrowed(admitted)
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
    queues = context.queues
    if pending.info.pod_sets[0].count > 1 and (check := queues.routing_check_of(queue)):
        pending = pending._replace(
            info=narrowed_to_quotas(pending.info, context.routes[check], context.look_up)
        )
    try:
        assignments = assign_flavors(pending.info.pod_sets, queue, queues, context.usage)
    except FieldError as error:
        return Inadmissible(INADMISSIBLE, f"its pods would be refused: {error}")
    if isinstance(assignments, str):
        return Inadmissible(LACKS_QUOTA, assignments)

    verdicts: list[Verdict] = []
    for admission, borrows in assignments:
        checks = queue.checks_for(flavors_of(admission))
        verdict: Verdict = Nomination(admission, checks, None)
        if all(map(queues.is_own, checks)):
            verdict = _find_cluster(context, pending, admission, checks)
        if isinstance(verdict, Nomination):
            if verdict.choice and verdict.choice.speculative and not queue.is_strict:
                verdict = verdict._replace(precedence=Precedence.SPECULATIVE)
            elif borrows:
                verdict = verdict._replace(precedence=Precedence.BORROWING)
        if not _delay(verdict):
            return verdict
        verdicts.append(verdict)
    return min(verdicts, key=_delay)


def _find_cluster(
    context: AdmissionContext, pending: PendingWorkload, admission: Admission, checks: list[str]
) -> Verdict:
    if not (check := context.queues.routing_check(checks)):
        problem = f"no check of ClusterQueue {admission.cluster_queue} names clusters for its flavors"
        return Inadmissible(INADMISSIBLE, problem)
    info = as_admitted(pending.info, admission, context.queues)
    choice = choose(info, context.routes[check], context.look_up, pending.avoided)
    if not choice.chosen:
        return Inadmissible(NO_CLUSTER_FITS, choice.summary(), choice)
    return Nomination(admission, checks, choice)


def _speculative_in_its_way(
    context: AdmissionContext, pending: PendingWorkload, queue: Queue
) -> tuple[str, ...]:
    """The fewest, in their order, without whose quota it would start now."""
    if not (speculative := context.speculative()):
        return ()
    members, released = {each.name for each in context.queues.cohort(queue)}, []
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


def _delay(verdict: Verdict) -> int:
    """A flavor that fits now is better than one whose nodes are yet to come, and that is better than none."""
    if isinstance(verdict, Inadmissible):
        return 3
    return verdict.choice.after_scale_up + verdict.choice.speculative if verdict.choice else 0
