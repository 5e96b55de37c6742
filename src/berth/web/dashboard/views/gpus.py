"""One cluster: its GPUs by rack and node, who has them, and its scores."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from berth.api.gpu import GPU_SHARE, WHOLE, whole_gpus
from berth.api.managed_clusters import ManagedCluster
from berth.api.meta import Object
from berth.api.node import HOSTNAME, ZONE, Node
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.api.topology import Topology
from berth.dispatch.jobs.kinds import owner_of
from berth.explain.idle import IDLE_MINUTES, IDLE_PERCENT, idle_gpus
from berth.prometheus.client import Series
from berth.score.hub.listing import WrittenScore, rows_of
from berth.web.dashboard.figures import Figures
from berth.web.dashboard.watches import Watches

_NO_SERIES = "Prometheus has no DCGM_FI_DEV_GPU_UTIL for these nodes"


def nodes(
    cluster: str, figures: Figures, series: Sequence[Series] | str, *, names_pods: bool
) -> dict[str, object]:
    """`series` may be the reason why there are none. Without `names_pods`, only queued jobs are named."""
    objects = reading.objects if (reading := figures.inputs.readings.get(cluster)) else ()
    pods = [each for each in objects if isinstance(each, Pod) and each.spec.node_name]
    idle = {} if isinstance(series, str) else idle_gpus(series, pods, figures.inputs.now)
    users = defaultdict[str, list[dict[str, object]]](list)
    for pod in pods:
        amounts = dict(pod_requests(pod).amounts)
        if (gpus := whole_gpus(amounts) + amounts.get(GPU_SHARE, 0) / WHOLE) or pod.spec.resource_claims:
            owner, node = owner_of(pod), pod.spec.node_name
            job = owner[0] if owner and owner[0] in figures.jobs else None
            name = pod.key if names_pods else str(job or "another pod")
            who = {"pod": name, "job": job and job._asdict(), "gpus": gpus or None}
            users[node].append(who | {"idle": idle.get(node, {}).get(pod.key, 0)})
    racks = _racks(objects)
    rows = [
        {
            "name": each.name,
            "rack": racks[each.name],
            "gpus": each.gpus._asdict(),
            "shared": each.shared,
            "idle": min(sum(idle[each.name].values()), each.gpus.used) if each.name in idle else None,
            "problem": each.problem,
            "heldFor": each.held_for,
            "users": users[each.name],
        }
        for each in figures.nodes.get(cluster, ())
    ]
    is_measured = any(each["idle"] is not None for each in rows)
    return {
        "rows": rows,
        "idleUnknown": series if isinstance(series, str) else "" if is_measured else _NO_SERIES,
        "idleMeans": f"under {IDLE_PERCENT}% busy for {IDLE_MINUTES} minutes",
    }


def _racks(objects: Sequence[Object]) -> dict[str, str]:
    """By the levels of the first Topology that the node has all labels of, or else by its zone."""
    topologies = sorted((each for each in objects if isinstance(each, Topology)), key=lambda each: each.name)
    choices = [
        [level.node_label for level in each.spec.levels if level.node_label != HOSTNAME]
        for each in topologies
    ]
    found = {}
    for node in (each for each in objects if isinstance(each, Node)):
        labels = node.metadata.labels
        keys = next((keys for keys in (*choices, [ZONE]) if keys and labels.keys() >= set(keys)), [])
        found[node.name] = " / ".join(labels[key] for key in keys)
    return found


def details(cluster: str, watches: Watches, now: datetime) -> dict[str, object]:
    managed = watches.all(ManagedCluster).get(cluster)
    published = (each for each in watches.all(WrittenScore).values() if each.namespace == cluster)
    scores = [
        {
            "name": (name := "/".join(filter(None, (row.resource_name, row.score_name)))),
            "value": row.value,
            "updated": row.updated,
            "problem": "expired" if row.expired else row.problem or "",
            "trend": list(watches.trends.get((cluster, name), ())),
        }
        for each in sorted(published, key=lambda each: each.name)
        for row in rows_of(each, now)
    ]
    return {
        "scores": scores,
        "labels": [f"{key}={value}" for key, value in managed.metadata.labels.items()] if managed else [],
        "taints": list(map(str, managed.spec.taints)) if managed else [],
    }
