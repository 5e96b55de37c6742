"""A Job's story: its queue and quota, the clusters, the fit check, its nodes, and what would let it run."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from berth.dispatch.api import Workload
from berth.dispatch.core.admit import Applicant, Grant, Round, Wait, steered
from berth.dispatch.core.choice import Unknown, recorded_summary
from berth.dispatch.core.quota import usage_of
from berth.dispatch.core.states import Standing
from berth.fleet.explain import advice, groups, nodes, ranking
from berth.fleet.explain.story import Cell, Section, Story, tabled
from berth.fleet.plan.jobs import Stage
from berth.objects.pod import Pod
from berth.objects.quantity import spell
from berth.place.decision import Decision
from berth.score.hub.board import Row
from berth.size.api import SizingPolicy


class Evidence(NamedTuple):
    standing: Standing
    workload: Workload | None
    stage: Stage
    """The fleet as if this Job had just been submitted."""
    decision: Decision | None = None
    pods: Sequence[Pod] = ()
    board: Sequence[Row] = ()
    queries: Mapping[str, str] = {}
    sizers: Mapping[str, Sequence[SizingPolicy]] = {}
    """By cluster."""


def story(evidence: Evidence, now: datetime) -> Story:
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
        if isinstance(verdict, Wait) and standing.state == "Waiting":
            changes = advice.changes(turn, applicant, verdict)
    if standing.state in ("Waiting", "Starting"):
        for cluster, policies in evidence.sizers.items():
            changes += [f"On {cluster}: {each}" for each in groups.growth(policies)]
    return Story(
        "job", standing.namespace, standing.name, f"{standing.state}{where}.", recorded, sections, changes
    )


def _recorded(evidence: Evidence) -> list[Section]:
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


def _in_its_turn(stage: Stage, applicant: Applicant) -> Grant | Wait:
    """Those ahead of it keep what they are granted, and it keeps nothing."""
    for workload, verdict in stage.turn.verdicts(stage.waiting):
        if workload is applicant.workload:
            advice.give_back(stage.turn, applicant, verdict)
            return verdict
    raise AssertionError("every applicant gets a verdict")


def _summary(verdict: Grant | Wait) -> str:
    if isinstance(verdict, Wait):
        return f"It would wait. {verdict.message}"
    if not verdict.choice:
        return "It would get quota, and then wait for the checks of other controllers."
    purpose = ", to make it grow" if verdict.choice.after_scale_up else ""
    return f"It would go to {verdict.choice.chosen}{purpose}."


def _quota(turn: Round, applicant: Applicant) -> Section:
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


def _fit(turn: Round, applicant: Applicant, verdict: Grant | Wait, decision: Decision) -> dict[str, str]:
    demand = (
        steered(applicant.demand, verdict.admission, turn.queues)
        if isinstance(verdict, Grant)
        else applicant.demand
    )
    answers = {}
    for cluster, _ in decision.ranking:
        room = turn.look_up(cluster)
        misfit = room if isinstance(room, Unknown) else room.misfit(demand)
        answers[cluster] = misfit.reason if misfit else "fits"
    return answers
