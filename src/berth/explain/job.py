"""A Job's story: its queue and quota, the clusters, the fit check, its nodes, and what would let it run."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from berth.api.kueue import Workload
from berth.api.pod import Pod
from berth.api.quantity import spell
from berth.api.sizing import SizingPolicy
from berth.dispatch.clusters.choice import Unavailable, recorded_summary
from berth.dispatch.lifecycle.external import cluster_of_copy
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.queue.cycle import Cycle, Inadmissible, Nomination, PendingWorkload, steered
from berth.dispatch.queue.quota import usage_of
from berth.explain import advice, groups, nodes, ranking
from berth.explain.explanation import Cell, Explanation, Section, tabled
from berth.place.core.decision import PlacementResult
from berth.plan.jobs import Stage
from berth.score.hub.listing import ScoreRow


class JobInputs(NamedTuple):
    standing: JobSummary
    workload: Workload | None
    stage: Stage
    """The fleet as if this Job had just been submitted."""
    decision: PlacementResult | None = None
    pods: Sequence[Pod] = ()
    board: Sequence[ScoreRow] = ()
    queries: Mapping[str, str] = {}
    sizers: Mapping[str, Sequence[SizingPolicy]] = {}
    """By cluster."""


def story(evidence: JobInputs, now: datetime) -> Explanation:
    standing, turn = evidence.standing, evidence.stage.turn
    where = f" on {standing.cluster}" if standing.cluster else ""
    recorded = _recorded(evidence)
    sections, changes = list[Section](), list[str]()
    key = f"{standing.namespace}/{standing.name}"
    if applicant := next((each for each in evidence.stage.waiting if each.workload.job_key == key), None):
        verdict = _in_its_turn(evidence.stage, applicant)
        sections = [Section("Decision", [_summary(verdict)]), _quota(turn, applicant)]
        if evidence.decision:
            sections.append(
                ranking.clusters(evidence.decision, _fit(turn, applicant, verdict, evidence.decision))
            )
            sections += ranking.scores(evidence.decision, evidence.board, evidence.queries, now)
        if isinstance(verdict, Inadmissible) and standing.state == "Waiting":
            changes = advice.changes(turn, applicant, verdict)
    if standing.state in ("Waiting", "Starting", "Degraded"):
        for cluster, policies in evidence.sizers.items():
            changes += [f"On {cluster}: {each}" for each in groups.growth(policies)]
    if standing.state in ("Degraded", "Unreachable"):
        changes += [f"{each[0].upper()}{each[1:]}." for each in remedies(standing, evidence.workload)]
    return Explanation(
        "job", standing.namespace, standing.name, f"{standing.state}{where}.", recorded, sections, changes
    )


def remedies(job: JobSummary, workload: Workload | None) -> list[str]:
    """For a Job that is Degraded or Unreachable."""
    cluster = job.cluster or (cluster_of_copy(workload) if workload else "")
    if job.state == "Unreachable":
        return [
            f"restore the hub's connection to {cluster}, where the Job may well be running",
            f"if {cluster} is gone for good, run `berth failover {cluster}` to start its Jobs elsewhere",
        ]
    name = f"{job.name} -n {job.namespace}"
    return [
        f"put right on {cluster} what holds up its other pods, and those that run lose nothing",
        f"to stop them and start it again where it fits, run `berth pause {name}` and `berth resume {name}`",
    ]


def _recorded(evidence: JobInputs) -> list[Section]:
    standing, workload = evidence.standing, evidence.workload
    text = [each for each in [standing.reason] if each]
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
    return [*sections, nodes.recorded(evidence.pods)] if standing.cluster else sections


def _in_its_turn(stage: Stage, applicant: PendingWorkload) -> Nomination | Inadmissible:
    """Those ahead of it keep what they are granted, and it keeps nothing."""
    for workload, verdict in stage.turn.verdicts(stage.waiting):
        if workload is applicant.workload:
            advice.give_back(stage.turn, applicant, verdict)
            return verdict
    raise AssertionError("every applicant gets a verdict")


def _summary(verdict: Nomination | Inadmissible) -> str:
    if isinstance(verdict, Inadmissible):
        return f"It would wait. {verdict.message}"
    if not verdict.choice:
        return "It would get quota, and then wait for the checks of other controllers."
    purpose = ", to make it grow" if verdict.choice.after_scale_up else ""
    return f"It would go to {verdict.choice.chosen}{purpose}."


def _quota(turn: Cycle, applicant: PendingWorkload) -> Section:
    if not (queue := turn.queues.behind(applicant.workload.local_queue)):
        return Section("Quota", [turn.queues.local_activity(applicant.workload.local_queue).message])
    totals = applicant.demand.parts[0].totals()
    cohort = turn.queues.cohort(queue)
    rows: list[list[Cell]] = [
        [
            resource,
            flavor,
            spell(totals[resource]),
            spell(max(turn.ledger.available(queue, (flavor, resource), cohort), 0)),
            spell(limits.nominal),
        ]
        for (flavor, resource), limits in queue.limits.items()
        if resource in totals
    ]
    return tabled(
        f"Quota of ClusterQueue {queue.name}", ["Resource", "Flavor", "Needed", "Available", "Nominal"], rows
    )


def _fit(
    turn: Cycle, applicant: PendingWorkload, verdict: Nomination | Inadmissible, decision: PlacementResult
) -> dict[str, str]:
    demand = (
        steered(applicant.demand, verdict.admission, turn.queues)
        if isinstance(verdict, Nomination)
        else applicant.demand
    )
    answers = {}
    for cluster, _ in decision.ranking:
        room = turn.look_up(cluster)
        misfit = room if isinstance(room, Unavailable) else room.misfit(demand)
        answers[cluster] = misfit.reason if misfit else "fits"
    return answers
