"""Each ClusterQueue's guarantee, use, borrowing and waits, now and over time."""

from collections import defaultdict

from berth.api.gpu import GPUS
from berth.api.quantity import spell
from berth.explain.overview import Quota
from berth.usage.prices import Prices
from berth.usage.report import Report
from berth.web.dashboard.figures import Figures
from berth.web.dashboard.views import series

_BINS = 60


def view(figures: Figures, hours: int) -> dict[str, object]:
    now = int(figures.inputs.now.timestamp())
    bounds = series.edges(since := now - 3600 * hours, now, _BINS)
    used, waited = (defaultdict[str, list[tuple[float, float, float]]](list) for _ in range(2))
    free_since: dict[str, float] = {}  # A job waits from its submission, and again from each eviction.
    for run in figures.runs:
        if run.end >= since:
            used[run.cluster_queue].append((run.start, run.end, run.gpus))
            waited[run.cluster_queue].append(
                (min(free_since.get(run.uid, run.submit), run.start), run.start, 1)
            )
        free_since[run.uid] = run.end
    oldest: dict[str, float] = {}
    for summary, _, workload, _ in figures.jobs.values():
        if summary.state == "Waiting" and workload and workload.spec.active and summary.created:
            queue = figures.queue_of.get(workload.local_queue, "")
            start = min(free_since.get(workload.metadata.uid, summary.created.timestamp()), now)
            waited[queue].append((start, now, 1))
            oldest[queue] = min(start, oldest.get(queue, start))
    totals = {names[0]: each for names, each in Report(figures.runs, since, now + 1, Prices()).by(["queue"])}
    has_records = all(each.is_berths for each in figures.inputs.workloads)
    rows = [
        team._asdict()
        | {
            "quotas": list(map(_quota, team.quotas)),
            "waitingSince": oldest.get(team.name),
            "totals": totals.get(team.name),
            "gpuHistory": series.means(used[team.name], bounds) if has_records else None,
            "waitHistory": series.means(waited[team.name], bounds) if has_records else None,
        }
        for team in figures.teams
    ]
    return {"rows": rows, "times": bounds}


def _quota(quota: Quota) -> dict[str, object]:
    amounts = {name: getattr(quota, name) for name in ("guarantee", "used", "borrowed", "available")}
    return {
        "flavor": quota.flavor,
        "resource": quota.resource,
        "isGpu": quota.resource in GPUS,
        "isUnlimited": quota.is_unlimited,
        **{name: amount / 1000 for name, amount in amounts.items()},
        "spelt": {name: spell(amount) for name, amount in amounts.items()},
    }
