"""Why a pod is on its node, as recorded and as the scheduler would decide now."""

from collections.abc import Iterable

import msgspec

from berth.api.codec import FieldError, decode
from berth.api.meta import Model
from berth.api.pod import Pod
from berth.explain.explanation import Cell, Section, tabled
from berth.schedule.core.decision import DECISION_ANNOTATION, Decision
from berth.text import some_of

_NAMES_SHOWN = 5


class _RunnerUp(Model):
    node: str
    total: int


class _Recorded(Model):
    nodes: int
    feasible: int
    scores: dict[str, int] = msgspec.field(default_factory=dict)
    runner_up: _RunnerUp | None = None


def recorded(pods: Iterable[Pod]) -> Section:
    rows: list[list[Cell]] = [[pod.name, pod.status.phase, pod.spec.node_name, _why(pod)] for pod in pods]
    return tabled("Nodes", ["Pod", "Phase", "Node", "Why"], rows, *(() if rows else ["There is no pod."]))


def decided(decision: Decision) -> list[Section]:
    """Of a decision that was asked to explain itself."""
    assert decision.explanation
    ranked, rejected = decision.explanation
    verdict = (
        f"It would go to {decision.node}, of {decision.feasible:,} that fit."
        if decision.node
        else decision.condition
    )
    plugins = list(ranked[0].scores) if ranked else []
    rows: list[list[Cell]] = [[each.node, each.total, *each.scores.values()] for each in ranked]
    sections = [tabled("Nodes that fit", ["Node", "Total", *plugins], rows, verdict)]
    rows = [
        [each.reason, each.plugin, len(each.nodes), some_of(each.nodes, _NAMES_SHOWN)] for each in rejected
    ]
    if rows:
        sections.append(tabled("Nodes that do not", ["Reason", "Plugin", "Count", "Nodes"], rows))
    if decision.preemption and decision.preemption.victims:
        rows = [[each.key, each.node, each.priority] for each in decision.preemption.victims]
        sections.append(tabled(f"Victims, for {decision.preemption.node}", ["Pod", "Node", "Priority"], rows))
    return sections


def _why(pod: Pod) -> str:
    if not pod.spec.node_name:
        said = pod.status.condition("PodScheduled")
        return said.message if said else f"its scheduler, {pod.spec.scheduler_name}, has said nothing"
    try:
        kept = decode(pod.metadata.annotations.get(DECISION_ANNOTATION, "").encode(), _Recorded)
    except (FieldError, msgspec.DecodeError):
        return "berth did not bind it, so no reason was recorded"
    why = f"{kept.feasible:,} of {kept.nodes:,} nodes fitted"
    if kept.runner_up:
        why += f"; it scored {sum(kept.scores.values())}, and {kept.runner_up.node} {kept.runner_up.total}"
    return why
