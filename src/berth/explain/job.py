"""Why a Job is where it is: its quota, the clusters, its nodes, and what would let it run."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from berth.api.kueue import Workload
from berth.api.pod import Pod
from berth.api.quantity import spell
from berth.api.sizing import SizingPolicy
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.choice import Unavailable, recorded_summary
from berth.dispatch.dry_run import dry_run
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle.external import cluster_of_copy
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.queue.flavors import as_admitted
from berth.dispatch.queue.quota import usage_of
from berth.dispatch.queue.verdicts import (
    LACKS_QUOTA,
    AdmissionContext,
    Inadmissible,
    Nomination,
    PendingWorkload,
    Verdict,
)
from berth.explain import advice, groups, nodes, ranking
from berth.explain.explanation import Cell, Explanation, Section, tabled
from berth.place.core.decision import PlacementResult
from berth.score.hub.listing import ScoreRow
from berth.text import span


class JobInputs(NamedTuple):
    summary: JobSummary
    workload: Workload | None
    cache: DispatchCache
    """If the Job has a cluster, as if it had just been submitted."""
    decision: PlacementResult | None = None
    pods: Sequence[Pod] = ()
    score_rows: Sequence[ScoreRow] = ()
    queries: Mapping[str, str] = {}
    sizers: Mapping[str, Sequence[SizingPolicy]] = {}
    """By cluster."""


def explanation(inputs: JobInputs, now: datetime) -> Explanation:
    summary = inputs.summary
    where = f" on {summary.cluster}" if summary.cluster else ""
    recorded = _recorded(inputs)
    sections, changes = list[Section](), list[str]()
    if turn := _in_its_turn(inputs.cache, summary, now):
        (pending, verdict), context = turn, inputs.cache.queue.context
        sections = [Section("Decision", [_summary(verdict)]), _quota(context, pending)]
        if isinstance(verdict, Inadmissible) and verdict.reason == LACKS_QUOTA:
            sections += _holders(context, pending, now)
        if inputs.decision:
            sections.append(
                ranking.clusters(inputs.decision, _fit(context, pending, verdict, inputs.decision))
            )
            sections += ranking.scores(inputs.decision, inputs.score_rows, inputs.queries, now)
        if isinstance(verdict, Inadmissible) and summary.state == "Waiting":
            changes = advice.changes(context, pending, verdict)
    if summary.state in ("Waiting", "Starting", "Degraded"):
        for cluster, policies in inputs.sizers.items():
            changes += [f"On {cluster}: {each}" for each in groups.scale_ups(policies)]
    if summary.state in ("Degraded", "Unreachable"):
        changes += [f"{each[0].upper()}{each[1:]}." for each in remedies(summary, inputs.workload)]
    start = f" {summary.estimate.in_words()}" if summary.estimate else ""
    return Explanation(
        "job",
        summary.namespace,
        summary.argument,
        f"{summary.state}{where}.{start}",
        recorded,
        sections,
        changes,
    )


def remedies(job: JobSummary, workload: Workload | None) -> list[str]:
    """For a Job that is Degraded or Unreachable."""
    cluster = job.cluster or (cluster_of_copy(workload) if workload else "")
    if job.state == "Unreachable":
        return [
            f"restore the hub's connection to {cluster}, where the Job may well be running",
            f"if {cluster} is gone for good, run `berth failover {cluster}` to start its Jobs elsewhere",
        ]
    name = f"{job.argument} -n {job.namespace}"
    return [
        f"put right on {cluster} what holds up its other pods, and those that run lose nothing",
        f"to stop them and start it again where it fits, run `berth pause {name}` and `berth resume {name}`",
    ]


def _recorded(inputs: JobInputs) -> list[Section]:
    summary, workload = inputs.summary, inputs.workload
    text = [each for each in [summary.reason] if each]
    if not workload:
        return [Section("Decision", text)]
    text = list(dict.fromkeys(filter(None, [recorded_summary(workload), *text])))
    text += [f"Earlier: {each.message}" for each in workload.status.conditions if each.type == "Requeued"]
    queue = f"LocalQueue {workload.local_queue}, at priority {workload.spec.priority}."
    held: list[list[Cell]] = []
    if admission := workload.status.admission:
        queue += f" It got quota in ClusterQueue {admission.cluster_queue}."
        held = [
            [resource, flavor, spell(amount)] for (flavor, resource), amount in usage_of(admission).items()
        ]
    sections = [Section("Decision", text), tabled("Queue", ["Resource", "Flavor", "Amount"], held, queue)]
    remote = inputs.cache.remotes.get(summary.cluster)
    if remote and remote.unavailable:
        unknown = f"{summary.cluster} cannot be read, so its pods are not known: {remote.unavailable.reason}"
        return [*sections, Section("Nodes", [unknown])]
    return [*sections, nodes.recorded(inputs.pods)] if summary.cluster else sections


def _in_its_turn(
    cache: DispatchCache, job: JobSummary, now: datetime
) -> tuple[PendingWorkload, Verdict] | None:
    """Those ahead of it keep their quota and room, and it keeps nothing."""
    for state in dry_run(cache, now):
        verdict = state.nomination or state.reason
        if state.job == job.key and verdict and isinstance(state.info, WorkloadInfo):
            cache.assume(state, None)
            return state.as_pending(), verdict
    return None


def _summary(verdict: Verdict) -> str:
    if isinstance(verdict, Inadmissible):
        return f"It would wait. {verdict.message}"
    if not verdict.choice:
        return "It would get quota, and then wait for the checks of other controllers."
    purpose = ", to make it grow" if verdict.choice.after_scale_up else ""
    return f"It would go to {verdict.choice.chosen}{purpose}. {verdict.choice.weighed()}".rstrip()


def _quota(context: AdmissionContext, pending: PendingWorkload) -> Section:
    if not (queue := context.queues.behind(pending.workload.local_queue)):
        return Section("Quota", [context.queues.local_activity(pending.workload.local_queue).message])
    totals = pending.info.totals()
    node = context.queues.nodes[queue.name]
    rows: list[list[Cell]] = [
        [
            resource,
            flavor,
            spell(totals[resource]),
            spell(max(context.usage.available(node, (flavor, resource)), 0)),
            spell(limits.nominal),
        ]
        for (flavor, resource), limits in queue.limits.items()
        if resource in totals
    ]
    return tabled(
        f"Quota of ClusterQueue {queue.name}", ["Resource", "Flavor", "Needed", "Available", "Nominal"], rows
    )


def _holders(context: AdmissionContext, pending: PendingWorkload, now: datetime) -> list[Section]:
    """Its own queue's Jobs, and those of the queues that borrow. The largest come first."""
    if not (queue := context.queues.behind(pending.workload.local_queue)):
        return []
    own = context.queues.nodes[queue.name]
    borrowers = [
        each for each in own.root.queues if any(context.usage.unused(each, slot) < 0 for slot in queue.limits)
    ]
    holders = [holder for node in dict.fromkeys([own, *borrowers]) for holder in context.holders(node)]
    rows: list[list[Cell]] = [
        [
            str(each.job),
            each.node.name + " (borrows)" * (each.node in borrowers),
            ", ".join(f"{spell(amount)} {resource}" for (_, resource), amount in each.usage.items()),
            each.priority,
            span(timedelta(seconds=now.timestamp() - each.reserved)),
        ]
        for each in sorted(holders, key=lambda each: -each.devices)
    ]
    return [tabled("Who holds it", ["Job", "ClusterQueue", "Amount", "Priority", "For"], rows)] * bool(rows)


def _fit(
    context: AdmissionContext, pending: PendingWorkload, verdict: Verdict, decision: PlacementResult
) -> dict[str, str]:
    info, answers = pending.info, {}
    if isinstance(verdict, Nomination):
        info = as_admitted(info, verdict.admission, context.queues)
    for cluster, _ in decision.ranking:
        fit = context.look_up(cluster)
        failure = fit if isinstance(fit, Unavailable) else fit.check(info)
        answers[cluster] = pending.avoided.get(cluster) or (failure.reason if failure else "fits")
    return answers
