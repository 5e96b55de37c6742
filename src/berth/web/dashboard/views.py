"""The data of the views that need only the hub."""

from collections import Counter
from datetime import datetime
from heapq import nlargest

from berth.api.batch import Job
from berth.api.kueue import ClusterQueue, MultiKueueCluster, Workload
from berth.api.managed_clusters import ManagedCluster
from berth.api.placement import Placement
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.lifecycle.states import summary_of
from berth.explain.ranking import scores_of
from berth.place.core.decide import decide
from berth.place.core.published import selected_clusters
from berth.score.hub.listing import WrittenScore, rows_of
from berth.text import span
from berth.web.dashboard.watches import Watches

MAX_SCORES = 5
MAX_JOBS = 5000
_RANKS = 5
_DECIDED_BY_OCM = "OCM decides this Placement, and its selection differs from berth's."


def clusters(watches: Watches, now: datetime) -> dict[str, object]:
    """With the scores that Placements use, and then the commonest."""
    known, published = watches.all(ManagedCluster), watches.all(WrittenScore).values()
    names = Counter(
        (each.name, score.name)
        for each in published
        if each.namespace in known
        for score in each.status.scores
    )
    used = {
        (each.resource_name, each.score_name)
        for item in watches.all(Placement).values()
        for each in scores_of(item)
    }
    shown = sorted(names, key=lambda name: (name not in used, -names[name], name))[:MAX_SCORES]
    resources = {resource for resource, _ in shown}
    cells: dict[str, dict[str, object]] = {name: {} for name in known}
    for row in (
        row
        for each in published
        if each.name in resources and each.namespace in known
        for row in rows_of(each, now)
    ):
        if (row.resource_name, row.score_name) in shown:
            name = f"{row.resource_name}/{row.score_name}"
            cells[row.cluster][name] = {
                "value": row.value,
                "age": span(now - row.updated) if row.updated else "",
                "problem": "expired" if row.expired else row.problem or "",
                "trend": list(watches.trends.get((row.cluster, name), ())),
            }
    rows = [
        {
            "name": name,
            "taints": [taint.key.rpartition("/")[2] for taint in cluster.spec.taints],
            "labels": [
                f"{key}={value}"
                for key, value in cluster.metadata.labels.items()
                if "/" not in key and key != "name"
            ],
            "scores": cells[name],
        }
        for name, cluster in sorted(known.items())
    ]
    return {"rows": rows, "scores": list(map("/".join, shown)), "hidden": len(names) - len(shown)}


def placements(watches: Watches, now: datetime) -> dict[str, object]:
    rows = []
    for _, placement in sorted(watches.all(Placement).items()):
        decision = decide(placement, watches.fleet, now)
        selected = set(selected_clusters(decision, watches.fleet))
        message = decision.message if selected == set(decision.clusters) else _DECIDED_BY_OCM
        best = [
            {"cluster": name, "total": total, "selected": name in selected}
            for name, total in decision.ranking[:_RANKS]
        ]
        rows.append(
            {
                "namespace": placement.namespace,
                "name": placement.name,
                "satisfied": decision.satisfied,
                "message": decision.misconfiguration or message,
                "selected": len(selected),
                "ranked": len(decision.ranking),
                "ranking": best,
            }
        )
    return {"rows": rows}


def jobs(watches: Watches, now: datetime) -> dict[str, object]:
    """The newest."""
    workloads, accesses, every_job = watches.all(Workload), watches.all(MultiKueueCluster), watches.all(Job)
    rows = []
    newest = nlargest(MAX_JOBS, every_job.values(), key=lambda job: job.metadata.creation_timestamp or now)
    for job in map(adapted, newest):
        found = summary_of(job, workloads.get(job.workload_key), accesses)
        rows.append(found._asdict() | {"age": span(now - (found.created or now))})
    queues = []
    for name, queue in sorted(watches.all(ClusterQueue).items()):
        status, active = queue.status, queue.status.condition("Active")
        used = [f"{each.total} {each.name}" for flavor in status.flavors_usage for each in flavor.resources]
        queues.append(
            {
                "name": name,
                "active": status.holds("Active"),
                "message": active.message if active else "No controller has looked at it.",
                "pending": status.pending_workloads,
                "admitted": status.admitted_workloads,
                "used": used,
            }
        )
    return {"rows": rows, "queues": queues, "hidden": len(every_job) - len(rows)}
