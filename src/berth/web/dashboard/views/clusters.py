"""The overview: each cluster's health and GPUs."""

from collections import Counter

from berth.api.kueue import MultiKueueCluster
from berth.api.managed_clusters import ManagedCluster
from berth.explain import overview
from berth.web.dashboard.figures import Figures
from berth.web.dashboard.members import HUB
from berth.web.dashboard.watches import Watches

_NO_ACCESS = "The hub has no credential for it. Run berth join with --job-namespace."


def names(figures: Figures, watches: Watches) -> list[str]:
    joined = watches.all(ManagedCluster).keys() | watches.all(MultiKueueCluster).keys()
    return [HUB] * bool(figures.nodes.get(HUB)) + sorted(joined)


def row(name: str, figures: Figures, watches: Watches) -> dict[str, object]:
    """`gpus` is None where they are not known, and `unknown` says why."""
    managed, access = watches.all(ManagedCluster).get(name), watches.all(MultiKueueCluster).get(name)
    reading, nodes = figures.inputs.readings.get(name), figures.nodes.get(name)
    failure = reading.failure if reading else ""
    state, reason = overview.health(managed, access, failure)
    unknown = "" if nodes is not None else failure or ("It is being read." if access else _NO_ACCESS)
    return {
        "name": name,
        "state": state,
        "reason": reason,
        "gpus": None if nodes is None else overview.total(each.gpus for each in nodes)._asdict(),
        "unknown": unknown,
        "readAt": reading.time if reading and not failure else None,
        "troubled": sum(bool(each.problem) for each in nodes or ()),
    }


def view(figures: Figures, watches: Watches) -> dict[str, object]:
    summaries = [each.summary for each in figures.jobs.values()]
    running = Counter(each.cluster for each in summaries if each.state not in ("Succeeded", "Failed"))
    rows = [row(name, figures, watches) | {"jobs": running[name]} for name in names(figures, watches)]
    known = [each.gpus for nodes in figures.nodes.values() for each in nodes]
    return {
        "rows": rows,
        "gpus": overview.total(known)._asdict() if any(each["gpus"] for each in rows) else None,
        "states": Counter(each.state for each in summaries),
    }
