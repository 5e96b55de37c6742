"""The smallest changes that would let a waiting Job run. Each is tried through the dispatcher's own core."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import islice, product

from msgspec import structs

from berth.api.kueue import MIN_RUN_TIME_ANNOTATION, OVERFLOW_ANNOTATION
from berth.api.pod import Container, Resources
from berth.api.quantity import ResourceList, spell
from berth.dispatch.clusters.choice import Unavailable, choose
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.admission import evaluate
from berth.dispatch.queue.cohorts import FlavorResource, QuotaNode
from berth.dispatch.queue.preemption import Holder
from berth.dispatch.queue.queues import Queue
from berth.dispatch.queue.quota import QuotaUsage
from berth.dispatch.queue.verdicts import (
    INADMISSIBLE,
    LACKS_QUOTA,
    AdmissionContext,
    Inadmissible,
    Nomination,
    PendingWorkload,
)
from berth.text import some_of, span

_NAMES_SHOWN = 5
_RAISES_TRIED = 64


def changes(context: AdmissionContext, pending: PendingWorkload, wait: Inadmissible) -> list[str]:
    def goes_to(info: WorkloadInfo = pending.info, within: AdmissionContext = context) -> str:
        verdict = evaluate(within, pending._replace(info=info))
        choice = verdict.choice if isinstance(verdict, Nomination) else None
        return choice.cluster if choice and not choice.after_scale_up else ""

    if wait.reason == INADMISSIBLE:
        return [f"Put this right: {wait.message}."]
    if wait.preemption:
        return []
    if cluster := goes_to() or goes_to(within=replace(context, holds={})):
        priority = max((each.priority for each in context.holds.values()), default=0) + 1
        urgent = structs.replace(
            pending.workload, spec=structs.replace(pending.workload.spec, priority=priority)
        )
        is_enough = isinstance(evaluate(context, pending._replace(workload=urgent)), Nomination)
        return [
            f"It fits on {cluster}, but earlier Jobs come first." + " Give it a higher priority." * is_enough
        ]
    if found := list(_min_run_times(context, pending)):
        return found
    info = pending.info
    overflowing = {check: route._replace(overflow=True) for check, route in context.routes.items()}
    if cluster := goes_to(within=replace(context, routes=overflowing)):
        found.append(f'Annotate the Placement {OVERFLOW_ANNOTATION}: "true", and it goes to {cluster}.')
    unreferenced = tuple(structs.replace(each, references=()) for each in info.pod_sets)
    if unreferenced != info.pod_sets and (cluster := goes_to(structs.replace(info, pod_sets=unreferenced))):
        reasons = wait.choice.reasons if wait.choice else {}
        found.append(f"Create what is missing on {cluster}: {reasons.get(cluster, 'see its fit')}.")
    if wait.reason == LACKS_QUOTA:
        found += _borrowers(context, pending)
        if _has_nodes(context, pending):
            found += _more_quota(context, pending, lambda raised: goes_to(within=raised))
        else:
            found.append("More quota alone would not start it, since no cluster fits it now.")
        if cluster := goes_to(
            within=replace(context, usage=QuotaUsage(context.queues.nodes), holders=lambda _: (), holds={})
        ):
            found.append(f"Or wait for Jobs of its queue to end; it fits on {cluster} now.")
    found += _smaller(info, goes_to)
    if not found and wait.choice and wait.choice.route.candidates:
        best, sizes = wait.choice.route.candidates[0].name, []
        for pods in info.pod_sets:
            each = ", ".join(f"{spell(amount)} {name}" for name, amount in pods.requests().items())
            sizes.append(f"{pods.count} x ({each})")
        room = f"{best} would need room for {' and '.join(sizes)}"
        is_unread = isinstance(context.look_up(best), Unavailable)
        reason = (
            wait.choice.reasons.get(best, "") if is_unread or info.has_claims or info.has_topology else ""
        )
        found.append(f"Resolve the reason of one cluster. {f'{best}: {reason}' if reason else room}.")
    if wait.choice and wait.choice.ends_may_help:
        found.append("Or wait for other Jobs to end, and free their nodes.")
    return found


def _has_nodes(context: AdmissionContext, pending: PendingWorkload) -> bool:
    queue = context.queues.behind(pending.workload.local_queue)
    routes = (context.routes[check] for check in (context.queues.routing_checks(queue) if queue else ()))
    return any(choose(pending.info, route, context.look_up, pending.avoided).chosen for route in routes)


def _min_run_times(context: AdmissionContext, pending: PendingWorkload) -> Iterator[str]:
    """If only they keep it from preempting."""
    if not (queue := context.queues.behind(pending.workload.local_queue)):
        return
    cohort = (context.queues.by_name[each.name] for each in context.queues.nodes[queue.name].root.queues)
    minimums = {each.name: seconds for each in cohort if (seconds := each.policies.min_run_seconds)}
    without = context
    for each in map(context.queues.by_name.__getitem__, minimums):
        without = _with_queue(without, replace(each, policies=each.policies._replace(min_run_seconds=0)))
    if not (minimums and isinstance(verdict := evaluate(without, pending), Inadmissible)):
        return
    victims = verdict.preemption.awaited.values() if verdict.preemption else ()
    ends = ((each.reserved + minimums.get(each.node.name, 0), each.node.name) for each in victims)
    end, name = max(ends, default=(0.0, ""))
    if end == math.inf:
        yield f"Correct {MIN_RUN_TIME_ANNOTATION} on ClusterQueue {name}, and it preempts Jobs there."
    elif end > context.now():
        yield (
            f"It preempts Jobs of ClusterQueue {name} once they have run for its {MIN_RUN_TIME_ANNOTATION}, "
            f"in {span(timedelta(seconds=end - context.now()))} at most."
        )


def _borrowers(context: AdmissionContext, pending: PendingWorkload) -> Iterator[str]:
    """If its queue's own quota would cover it."""
    if not (queue := context.queues.behind(pending.workload.local_queue)):
        return
    node, totals, usage = context.queues.nodes[queue.name], pending.info.totals(), context.usage
    owed = [
        slot
        for slot in queue.limits
        if usage.available(node, slot) < totals[slot[1]] <= usage.unused(node, slot)
    ]
    borrowers = [each for each in node.root.queues if any(usage.unused(each, slot) < 0 for slot in owed)]
    if not borrowers:
        return
    jobs = [str(holder.job) for each in borrowers for holder in context.holders(each)]
    names = some_of([each.name for each in borrowers], _NAMES_SHOWN)
    said = f"ClusterQueue {names} has borrowed the quota of {queue.name}, for {some_of(jobs, _NAMES_SHOWN)}."
    policy = structs.replace(queue.spec.preemption, reclaim_within_cohort="Any")
    reclaiming = _with_queue(context, replace(queue, spec=structs.replace(queue.spec, preemption=policy)))
    if isinstance(verdict := evaluate(reclaiming, pending), Inadmissible) and verdict.preemption:
        said += f" Set preemption.reclaimWithinCohort: Any on {queue.name}, and it takes that back."
    yield said


def _more_quota(
    context: AdmissionContext, pending: PendingWorkload, goes_to: Callable[[AdmissionContext], str]
) -> Iterator[str]:
    """The least that starts it, with one flavor for each resource group."""
    if not (queue := context.queues.behind(pending.workload.local_queue)):
        return
    totals, node = pending.info.totals(), context.queues.nodes[queue.name]
    options = [
        [
            {
                slot: lack
                for name in totals.keys() & set(group.covered_resources)
                if (lack := totals[name] - context.usage.available(node, slot := (flavor.name, name))) > 0
            }
            for flavor in group.flavors
        ]
        for group in queue.spec.resource_groups
    ]
    raises = (dict(ChainMap(*each)) for each in islice(product(*options), _RAISES_TRIED))
    for more in sorted(raises, key=lambda each: sum(lack / totals[slot[1]] for slot, lack in each.items())):
        if more and goes_to(_with_more_quota(context, queue, more)):
            for flavor in dict.fromkeys(flavor for flavor, _ in more):
                amounts = [
                    f"{spell(lack)} {slot[1]}" for slot, lack in sorted(more.items()) if slot[0] == flavor
                ]
                where = f"flavor {flavor} in ClusterQueue {queue.name}"
                yield f"Add {' and '.join(amounts)} to the quota of {where}."
            return


def _with_more_quota(
    context: AdmissionContext, queue: Queue, more: dict[FlavorResource, int]
) -> AdmissionContext:
    limits = {
        slot: each._replace(nominal=each.nominal + more.get(slot, 0)) for slot, each in queue.limits.items()
    }
    return _with_queue(context, replace(queue, limits=limits))


def _with_queue(context: AdmissionContext, queue: Queue) -> AdmissionContext:
    """In place of the one of its name. The Workloads that hold quota or nodes keep them."""
    queues, usage = context.queues.with_queue(queue), copy(context.usage)
    usage.set_tree(nodes := queues.nodes)

    def holders(node: QuotaNode) -> list[Holder]:
        return [structs.replace(each, node=node) for each in context.holders(context.queues.nodes[node.name])]

    holds = {key: replace(hold, node=nodes[hold.node.name]) for key, hold in context.holds.items()}
    return replace(context, queues=queues, usage=usage, holders=cache(holders), holds=holds)


def _smaller(info: WorkloadInfo, goes_to: Callable[[WorkloadInfo], str]) -> Iterator[str]:
    """Of its largest pod set."""
    pods = max(info.pod_sets, key=lambda each: each.count)

    def changed(**fields: object) -> WorkloadInfo:
        pod_sets = (structs.replace(each, **fields) if each is pods else each for each in info.pod_sets)
        return structs.replace(info, pod_sets=tuple(pod_sets))

    if most := _largest_below(pods.count, lambda count: goes_to(changed(count=count))):
        yield f"Run {most[0]} at once, not {pods.count}, and it goes to {most[1]}."
    for index, container in enumerate(pods.spec.containers):
        for device, amount in container.resources.limits.items():

            def with_devices(count: int, index: int = index, device: str = device) -> WorkloadInfo:
                containers = list(pods.spec.containers)
                containers[index] = _asking(containers[index], device, count)
                return changed(spec=structs.replace(pods.spec, containers=tuple(containers)))

            if "/" in device and (
                most := _largest_below(amount // 1000, lambda count: goes_to(with_devices(count)))
            ):
                less = f"{most[0]} {device}, not {amount // 1000}"
                yield f"Create it again with {less}, and it goes to {most[1]}."


def _asking(container: Container, device: str, count: int) -> Container:
    requests, limits = (
        ResourceList({**each, device: 1000 * count}) for each in structs.astuple(container.resources)
    )
    return structs.replace(container, resources=Resources(requests, limits))


def _largest_below(limit: int, goes_to: Callable[[int], str]) -> tuple[int, str] | None:
    best, low, high = None, 1, limit - 1
    while low <= high:
        if cluster := goes_to(middle := (low + high) // 2):
            best, low = (middle, cluster), middle + 1
        else:
            high = middle - 1
    return best
