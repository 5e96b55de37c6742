"""What the hub has to say about a scorer, and how that becomes conditions."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from berth.api.conditions import merged
from berth.api.managed_clusters import ObservedCondition
from berth.api.scoring import SCORED
from berth.text import some_of

HEALTHY = "Healthy"
DISTRIBUTED = "Distributed"

_NAMES_SHOWN = 5
_CAUSES_SHOWN = 5
_CAUSE_LENGTH = 500


class Finding(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


class Report(NamedTuple):
    """What one cluster's agent last said about one score."""

    problem: str = ""
    valid_until: datetime | None = None


def not_sent(reason: str, message: str) -> Finding:
    return Finding(DISTRIBUTED, "False", reason, message)


def scored(
    clusters: Collection[str], reports: Mapping[str, Report], now: datetime, *, publishes: bool = True
) -> Finding:
    """`clusters` are those that get the score. One that is not published is reported only when it fails."""
    problems, silent = {}, []
    for cluster in clusters:
        if (report := reports.get(cluster)) is None:
            silent.append(cluster)
        elif report.problem:
            problems[cluster] = report.problem
        elif report.valid_until and report.valid_until <= now:
            problems[cluster] = "Expired: the agent has stopped renewing the score; check that it runs"
    if problems:
        message = f"Failing in {len(problems):,} of {len(clusters):,} clusters.\n{by_cause(problems)}"
        return Finding(SCORED, "False", "ClustersFailing", message)
    if not clusters:
        return Finding(SCORED, "Unknown", "NoClusters", "No cluster has joined, or masks exclude them all.")
    if not publishes:
        message = "No cluster reports a failure. Placements see it only if scoreDestination is set for them."
        return Finding(SCORED, "Unknown", "NotPublished", message)
    if len(silent) == len(clusters):
        return Finding(SCORED, "Unknown", "NoReports", "No cluster has reported. Only `berth agent` does.")
    message = f"Scored in {len(clusters) - len(silent):,} of {len(clusters):,} clusters."
    return Finding(
        SCORED, "True", "Published", f"{message} No report from {some(silent)}." if silent else message
    )


def by_cause(problems: Mapping[str, str]) -> str:
    """A line for each of the commonest causes, with its clusters. Its length does not grow with the fleet."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for cluster, cause in problems.items():
        groups[cause[:_CAUSE_LENGTH]].append(cluster)
    causes = sorted(groups, key=lambda cause: (-len(groups[cause]), min(groups[cause])))
    lines = [f"{some(groups[cause])}: {cause}" for cause in causes[:_CAUSES_SHOWN]]
    if rest := [cluster for cause in causes[_CAUSES_SHOWN:] for cluster in groups[cause]]:
        lines.append(f"{some(rest)}: other causes")
    return "\n".join(lines)


def some(names: Collection[str]) -> str:
    return some_of(sorted(names), _NAMES_SHOWN)


def conditions_with(
    current: Sequence[ObservedCondition],
    owned: Collection[str],
    findings: Sequence[Finding],
    generation: int,
    now: datetime,
) -> tuple[ObservedCondition, ...]:
    """`findings` replace the conditions of the `owned` types. Equal to `current` if there is no news."""
    types = {finding.type for finding in findings}
    kept = [each for each in current if each.type in types or each.type not in owned]
    return merged(kept, (ObservedCondition(*finding, None, generation) for finding in findings), now)
