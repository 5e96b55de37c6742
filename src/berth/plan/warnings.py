"""Input that is valid, and yet seldom what its writer meant."""

from datetime import datetime

from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.node import HOSTNAME, Node
from berth.api.pod import Pod, affinity_terms
from berth.api.pod_policies import LimitRange
from berth.api.resource_quota import ResourceQuota
from berth.plan.snapshot import Snapshot


def warn_of_nodes(snapshot: Snapshot, pending: list[Pod]) -> None:
    """A kubelet reports these of a real node. People leave them out."""
    by_host = any(map(_goes_by_host, pending))
    for entry in snapshot.entries(Node) if pending else ():
        node = entry.item
        if "pods" not in (node.status.allocatable or node.status.capacity):
            snapshot.findings.warn(entry, 'no pod fits, as status.allocatable has no pods; add `pods: "110"`')
        if by_host and HOSTNAME not in node.metadata.labels:
            snapshot.findings.warn(entry, f"no label {HOSTNAME}, which a pod has as its topologyKey; add it")


def warn_of_limits(snapshot: Snapshot, namespaces: set[str]) -> None:
    """In `namespaces` the plan makes pods, which the API server might refuse for these."""
    outcome = "so the new pods of its namespace are decided as if it allowed them"
    for quota in snapshot.entries(ResourceQuota):
        if quota.item.namespace in namespaces:
            snapshot.findings.name(quota, f"passed over, {outcome}")
    for entry in snapshot.entries(LimitRange):
        kinds = sorted({limit.type for limit in entry.item.spec.limits} & {"Pod", "PersistentVolumeClaim"})
        if kinds and entry.item.namespace in namespaces:
            snapshot.findings.name(entry, f"its limits for a {' or '.join(kinds)} are passed over, {outcome}")


def warn_of_scores(snapshot: Snapshot, now: datetime, said: list[str]) -> None:
    """`said` are the warnings of Placements, which tell more about the scores that they use."""
    text = "\n".join(set(said))
    for entry in snapshot.entries(AddOnPlacementScore):
        status = entry.item.status
        if not status.scores:
            problem, fix = "has no status.scores", "dump it with its status, or add one"
        elif status.valid_until and status.valid_until < now:
            problem, fix = "has expired", "renew status.validUntil, or plan for another time with --now"
        else:
            continue
        if f"{entry.item.name!r} {problem}" not in text:
            snapshot.findings.warn(entry, f"{problem}; {fix}")


def _goes_by_host(pod: Pod) -> bool:
    keys = [term.topology_key for term in affinity_terms(pod.spec)]
    return HOSTNAME in keys + [each.topology_key for each in pod.spec.topology_spread_constraints]
