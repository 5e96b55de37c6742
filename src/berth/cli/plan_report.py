"""A plan in words and tables, or as JSON or YAML. Each gives the output in pieces."""

from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from berth.cli.output import Output, print_as
from berth.cli.terminal import escaped, table
from berth.manifests import yaml
from berth.place.core.explain import ClusterResult
from berth.plan.results import PlacementResult, PodResult
from berth.schedule.core.decision import Explanation, Preemption
from berth.schedule.plugins.gpu_shares import device_of
from berth.text import some_of

if TYPE_CHECKING:
    from berth.plan.dispatched import Dispatched, JobResult
    from berth.plan.what_if import Difference

Jobs: TypeAlias = "Dispatched | None"
"""None if no cluster was given to dispatch to."""

RANKS_SHOWN = 10
NAMES_SHOWN = 5

_NONE = "<none>"
_REST = "-o json lists them all"


def as_json(pods: Iterable[PodResult], placements: list[PlacementResult], jobs: Jobs = None) -> Iterator[str]:
    for opening, (key, answers) in zip("{,,,,", _lists(pods, placements, jobs).items(), strict=False):
        yield f'{opening}\n  "{key}": ['
        separator = ""
        for answer in answers:
            text = msgspec.json.format(msgspec.json.encode(answer.to_json())).decode()
            yield f"{separator}\n{text}".replace("\n", "\n    ")
            separator = ","
        yield "\n  ]" if separator else "]"
    yield "\n}\n"


def as_yaml(pods: Iterable[PodResult], placements: list[PlacementResult], jobs: Jobs = None) -> Iterator[str]:
    for key, answers in _lists(pods, placements, jobs).items():
        pieces = (yaml.dump([answer.to_json()]) for answer in answers)
        first = next(pieces, None)
        yield f"{key}:\n{first}" if first else f"{key}: []\n"
        yield from pieces


def as_text(pods: Iterable[PodResult], placements: list[PlacementResult], jobs: Jobs = None) -> Iterator[str]:
    """Nothing comes until every pod is decided."""
    sections = [*_placement_sections(placements), *_job_sections(jobs), *_pod_sections(pods)]
    if sections:
        yield "\n\n".join(sections) + "\n"


def print_differences(differences: "list[Difference]", output: Output) -> None:
    if output:
        print_as(output, {"changes": [each._asdict() for each in differences]})
    elif differences:
        rows = ((*each[:3], each.before or _NONE, each.after or _NONE) for each in differences)
        print(*table([("KIND", "NAMESPACE", "NAME", "BEFORE", "AFTER"), *rows]), sep="\n")
    else:
        print("Nothing would change.")


def _lists(
    pods: Iterable[PodResult], placements: list[PlacementResult], jobs: Jobs
) -> "dict[str, Iterable[Any]]":
    return {"pods": pods, "placements": placements, **(jobs._asdict() if jobs else {})}


def _job_sections(jobs: Jobs) -> Iterator[str]:
    if jobs and jobs.workloads:
        decided = ((each.namespace, each.name, each.outcome, each.message) for each in jobs.workloads)
        yield "\n".join(table([("NAMESPACE", "WORKLOAD", "OUTCOME", "REASON"), *decided]))
    if jobs and jobs.jobs:
        rows = (
            (each.namespace, each.name, each.queue, each.cluster or _NONE, _with_start(each))
            for each in jobs.jobs
        )
        yield "\n".join(table([("NAMESPACE", "JOB", "QUEUE", "CLUSTER", "REASON"), *rows]))


def _with_start(job: "JobResult") -> str:
    return f"{job.message.rstrip('.')}. {job.estimate.in_words()}" if job.estimate else job.message


def _placement_sections(answers: list[PlacementResult]) -> Iterator[str]:
    rows = [("NAMESPACE", "PLACEMENT", "SATISFIED", "REASON", "CLUSTERS")]
    for namespace, name, decision, _ in answers:
        satisfied = "yes" if decision.satisfied else "no"
        rows.append((namespace, name, satisfied, decision.reason, ", ".join(decision.clusters) or _NONE))
    if answers:
        yield "\n".join(table(rows))
    for answer in answers:
        if answer.explained:
            yield "\n".join(_why_clusters(answer))


def _why_clusters(answer: PlacementResult) -> Iterator[str]:
    decision, outcomes = answer.decision, answer.decision.explain()
    yield escaped(
        f"Placement {answer.namespace}/{answer.name}: {decision.misconfiguration or decision.message}"
    )
    if ranked := [outcome for outcome in outcomes if outcome.rank]:
        names = [each.prioritizer + (f" x{each.weight}" * (each.weight != 1)) for each in ranked[0].scores]
        rows = map(_cluster_row, ranked[:RANKS_SHOWN])
        yield from table([("", "CLUSTER", "TOTAL", *names, ""), *rows], "  ")
        if rest := ranked[RANKS_SHOWN:]:
            selected = sum(not outcome.lost_at for outcome in rest)
            yield f"    and {len(rest):,} more, of which {selected:,} selected; {_REST}"
    lost: dict[tuple[str, ...], list[str]] = {}
    for outcome in outcomes:
        if not outcome.rank:
            lost.setdefault(outcome.reasons, []).append(outcome.cluster)
    commonest = sorted(lost.items(), key=lambda item: -len(item[1]))
    yield from _ruled_out([("; ".join(reasons), clusters) for reasons, clusters in commonest])
    for group in decision.groups[:RANKS_SHOWN] if len(decision.groups) > 1 else ():
        label = f"{group.index} ({group.name})" if group.name else group.index
        yield escaped(f"  Group {label}: {some_of(group.clusters, NAMES_SHOWN) or _NONE}")
    if len(decision.groups) > RANKS_SHOWN:
        yield f"    and {len(decision.groups) - RANKS_SHOWN:,} more groups; {_REST}"


def _cluster_row(outcome: ClusterResult) -> tuple[str | int, ...]:
    weighted = (each.weight * each.score for each in outcome.scores)
    notes = "; ".join([*outcome.reasons, *(each.note for each in outcome.scores if each.note)])
    return "" if outcome.lost_at else "*", outcome.cluster, outcome.total or 0, *weighted, notes


def _pod_sections(answers: Iterable[PodResult]) -> Iterator[str]:
    rows, unplaced, explanations = [("NAMESPACE", "POD", "NODE")], dict[str, list[str]](), []
    preemptions = []
    for namespace, name, decision in answers:
        device = "" if (number := device_of(decision)) is None else f" (GPU {number})"
        rows.append((namespace, name, (decision.node or _NONE) + device))
        if decision.preemption and decision.preemption.node:
            preemptions.append("\n".join(_preemption(f"{namespace}/{name}", decision.preemption)))
        if decision.node is None:
            unplaced.setdefault(decision.message, []).append(f"{namespace}/{name}")
        if decision.explanation is not None:
            fit = f"{decision.node}, of {decision.feasible:,} that fit" if decision.node else decision.message
            heading = escaped(f"Pod {namespace}/{name}: {fit}")
            explanations.append("\n".join([heading, *_why_nodes(decision.explanation)]))
    if not (count := len(rows) - 1):
        return
    yield "\n".join(table(rows))
    yield from explanations
    for message, pods in unplaced.items() if not explanations else ():
        yield f"No node for {escaped(some_of(pods, NAMES_SHOWN))}:\n{indent(escaped(message), '  ')}"
    yield from preemptions
    placed = count - sum(map(len, unplaced.values()))
    more = f", and {len(preemptions):,} more after preemption" if preemptions else ""
    yield f"{placed:,} of {count:,} pending {'pod fits' if count == 1 else 'pods fit'}{more}."


def _preemption(pod: str, preemption: Preemption) -> Iterator[str]:
    if not preemption.victims:
        yield escaped(f"Pod {pod} would go to {preemption.node} once the victims have left.")
        return
    yield escaped(f"Pod {pod} would go to {preemption.node} by evicting:")
    rows = [
        (each.key, each.node, each.priority, "beyond its disruption budget" if each.beyond_budget else "")
        for each in preemption.victims
    ]
    yield from table([("POD", "NODE", "PRIORITY", ""), *rows], "  ")


def _why_nodes(explanation: Explanation) -> Iterator[str]:
    ranked = explanation.feasible
    if len(ranked) > 1:
        rows = [
            ("" if rank else "*", each.node, each.total, *each.scores.values())
            for rank, each in enumerate(ranked[:RANKS_SHOWN])
        ]
        yield from table([("", "NODE", "TOTAL", *ranked[0].scores), *rows], "  ")
    if rest := ranked[RANKS_SHOWN:]:
        yield f"    and {len(rest):,} more, with totals from {rest[0].total} to {rest[-1].total}; {_REST}"
    commonest = sorted(explanation.rejected, key=lambda each: -len(each.nodes))
    yield from _ruled_out([(f"{each.reason} ({each.plugin})", each.nodes) for each in commonest])


def _ruled_out(groups: list[tuple[str, list[str]]]) -> Iterator[str]:
    for reason, names in groups[:RANKS_SHOWN]:
        yield escaped(f"  - {some_of(names, NAMES_SHOWN)}: {reason}")
    if len(groups) > RANKS_SHOWN:
        yield f"    and {len(groups) - RANKS_SHOWN:,} more reasons; {_REST}"
