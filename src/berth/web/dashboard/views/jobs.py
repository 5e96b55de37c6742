"""One page of the jobs. The server filters and sorts them, since there may be tens of thousands."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from berth.api.kueue import Workload
from berth.dispatch import other_namespaces
from berth.dispatch.lifecycle.states import JobSummary
from berth.web.dashboard.figures import Figures, JobRow

PAGE = 50
Order: TypeAlias = Literal["age", "name", "state", "place", "gpus", "cluster"]
_KEYS: dict[Order, Callable[[JobRow], Any]] = {
    "name": lambda row: (row.summary.name, row.summary.namespace),
    "state": lambda row: row.summary.state,
    "place": lambda row: row.summary.estimate.place if row.summary.estimate else math.inf,
    "gpus": lambda row: -(row.gpus or 0),
    "cluster": lambda row: (not row.summary.cluster, row.summary.cluster),
}


@dataclass(frozen=True)
class Selection:
    namespace: str = ""
    name: str = ""
    """A part of it."""
    state: str = ""
    team: str = ""
    cluster: str = ""
    order: Order = "age"
    reverse: bool = False
    page: int = 0


@dataclass(frozen=True)
class Rights:
    sees_all: bool
    """Then a reason names the jobs of other namespaces."""
    sees_places: bool


def view(figures: Figures, wanted: Selection, rights: Rights) -> dict[str, object]:
    needle = wanted.name.strip().lower()

    def matches(job: JobSummary) -> bool:
        return (
            needle in job.name
            and wanted.namespace in ("", job.namespace)
            and wanted.cluster in ("", job.cluster)
            and (not wanted.team or figures.queue_of.get(f"{job.namespace}/{job.queue}") == wanted.team)
        )

    found = [each for each in figures.jobs.values() if matches(each.summary)]
    states = Counter(each.summary.state for each in found)
    found = [each for each in found if wanted.state in ("", each.summary.state)]
    if wanted.order != "age" and (rights.sees_places or wanted.order != "place"):
        found.sort(key=_KEYS[wanted.order])
    if wanted.reverse:
        found.reverse()
    page = max(min(wanted.page, (len(found) - 1) // PAGE), 0)
    shown = found[page * PAGE : (page + 1) * PAGE]
    names = by_uid(figures) if rights.sees_all and any(map(_hides_a_name, shown)) else {}
    rows = [row_of(each, rights, names) for each in shown]
    return {"rows": rows, "total": len(found), "page": page, "pageSize": PAGE, "states": states}


def by_uid(figures: Figures) -> dict[str, Workload]:
    return {each.metadata.uid: each for each in figures.inputs.workloads}


def row_of(row: JobRow, rights: Rights, names: Mapping[str, Workload]) -> dict[str, object]:
    summary, estimate = row.summary, row.summary.estimate if rights.sees_places else None
    return summary._asdict() | {
        "reason": other_namespaces.named(summary.reason, names),
        "gpus": row.gpus,
        "estimate": estimate,
        "startsIn": estimate and estimate.in_brief(),
    }


def _hides_a_name(row: JobRow) -> bool:
    return other_namespaces.UNNAMED in row.summary.reason
