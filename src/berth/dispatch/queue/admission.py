"""Whether one pending Workload can start now. Quota and a cluster are found together.

So a Job that fits nowhere holds no quota, and nobody is evicted for one that would then lack either. Only
another controller's check makes it take quota first.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.kueue import Admission, Workload
from berth.api.meta import NO_LABELS
from berth.api.selectors import matches
from berth.dispatch.clusters.choice import NEEDS_A_CHANGE, choose, narrowed_to_quotas
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.queue import holds
from berth.dispatch.queue.flavors import FlavorAssignment, as_admitted, assign_flavors
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.queues import Queue
from berth.dispatch.queue.quota import flavors_of, usage_of
from berth.dispatch.queue.verdicts import (
    INADMISSIBLE,
    LACKS_QUOTA,
    NO_CLUSTER_FITS,
    AdmissionContext,
    Inadmissible,
    Nomination,
    PendingWorkload,
    Precedence,
    Verdict,
)
from berth.dispatch.queue.victims import NAMES_SHOWN, VictimSearch
from berth.text import some_of

_TOO_LARGE = "Even with all its nodes empty, no cluster would hold its pods."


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
        if isinstance(verdict, Inadmissible) and verdict.reason == LACKS_QUOTA and not verdict.preemption:
            if _is_too_large(context, pending, queue):
                return verdict._replace(message=f"{_TOO_LARGE} {NEEDS_A_CHANGE} Besides, {verdict.message}")
            if not queue.is_strict:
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


def _is_too_large(context: AdmissionContext, pending: PendingWorkload, queue: Queue) -> bool:
    """With any flavor. Then a lack of quota would hide that waiting is of no use."""
    flavors = (context.queues.flavors[name] for name in dict(queue.limits.keys()))
    tolerations = tuple(each for flavor in flavors for each in flavor.tolerations)
    pod_sets = tuple(each.with_flavor(NO_LABELS, tolerations) for each in pending.info.pod_sets)
    info = replace(pending.info, pod_sets=pod_sets) if tolerations else pending.info
    routes = filter(None, map(context.routes.get, context.queues.routing_checks(queue)))
    is_too_large = False
    for candidate in (each for route in routes for each in route.candidates):
        fit = context.look_up(candidate.name)
        if candidate.elastic or not (isinstance(fit, FitChecker) and fit.is_too_small_for(info)):
            return False
        is_too_large = True
    return is_too_large


def _find_quota_and_cluster(context: AdmissionContext, pending: PendingWorkload, queue: Queue) -> Verdict:
    if pending.info.pod_sets[0].count > 1 and context.routes:
        route = context.routes[context.queues.routing_check(queue.checks)]
        pending = pending._replace(info=narrowed_to_quotas(pending.info, route, context.look_up))
    if not (binding := _holds_that_bind(context, pending, queue)):
        return _beside(context, pending, queue, ())
    with holds.charged(context.usage, binding):
        verdict = _beside(context, pending, queue, binding)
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
    names = some_of([str(each.job) for each in held], NAMES_SHOWN)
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
        rivals = (workload.local_queue, hold.local_queue) if hold.node is node else ("", "")
        used, its_used = map(context.local_usage, rivals)
        outranks = (used, -workload.spec.priority) < (its_used, -hold.priority)
        if hold.binds(node, ends, outranks=outranks, is_owed=is_owed, reclaims=queue.reclaims):
            binding.append(hold)
    return binding


def _beside(
    context: AdmissionContext, pending: PendingWorkload, queue: Queue, binding: Sequence[Hold]
) -> Verdict:
    """`binding` are the holds that it must leave alone, and their quota is charged."""
    search = VictimSearch(context, pending, queue, binding) if queue.preempts else None
    preemptor = search.preemptor if search else None
    assignments = assign_flavors(pending.info.pod_sets, queue, context.queues, context.usage, preemptor)
    if isinstance(assignments, str):
        return Inadmissible(LACKS_QUOTA, assignments)

    verdicts = []
    for each in assignments if context.routes else assignments[:1]:
        verdict = (
            search.verdict(each)
            if search and each.contested
            else _with_quota(context, pending, each, binding)
        )
        verdicts.append(_ranked(context, queue, each, verdict))
        if not _delay(verdict):
            return verdicts[-1]
    best = min(verdicts, key=lambda each: (_delay(each), not (each.choice and each.choice.ends_may_help)))
    if search and isinstance(best, Inadmissible) and best.choice and not best.choice.premature:
        for each in (each for each in assignments if not each.contested):  # It lacks only nodes.
            if (verdict := search.verdict(each)).preemption:
                return _ranked(context, queue, each, verdict)
    return best if queue.has_one_flavor else _for_any_flavor(context, pending, queue, best)


def _for_any_flavor(
    context: AdmissionContext, pending: PendingWorkload, queue: Queue, verdict: Verdict
) -> Verdict:
    """The nodes of one flavor may be too small for it, while it waits for the quota of another."""
    if not (isinstance(verdict, Inadmissible) and (choice := verdict.choice)) or choice.ends_may_help:
        return verdict
    if _is_too_large(context, pending, queue):
        return verdict
    passed_over = tuple((name, replace(each, is_too_large=False)) for name, each in choice.passed_over)
    choice = choice._replace(passed_over=passed_over)
    return verdict._replace(message=choice.summary(), choice=choice)


def _with_quota(
    context: AdmissionContext, pending: PendingWorkload, assignment: FlavorAssignment, binding: Sequence[Hold]
) -> Verdict:
    admission = assignment.admission
    checks = context.queues.by_name[admission.cluster_queue].checks_for(flavors_of(admission))
    if not (context.routes and all(map(context.queues.is_own, checks))):
        return Nomination(admission, checks, None)
    if (own := context.holds.get(pending.workload.key)) and own.reasons:  # Preemptors can share a node.
        binding = [each for each in binding if not each.reasons]
    return _find_cluster(context, pending, admission, checks, binding)


def _ranked(
    context: AdmissionContext, queue: Queue, assignment: FlavorAssignment, verdict: Verdict
) -> Verdict:
    if verdict.choice and verdict.choice.speculative and not queue.is_strict:
        return verdict._replace(rank=(Precedence.SPECULATIVE,))
    if not assignment.height:
        return verdict
    if not context.fair_sharing:
        return verdict._replace(rank=(Precedence.BORROWING, assignment.height))
    context.usage.charge(queue.name, request := usage_of(assignment.admission))
    shares = [
        part for each in reversed(context.queues.nodes[queue.name].path) for part in context.usage.share(each)
    ]
    context.usage.charge(queue.name, request, -1)
    return verdict._replace(rank=(Precedence.BORROWING, *shares))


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
    choice = choose(info, route, context.look_up, pending.avoided, held, pending.likely_wait)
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
