"""Whether a node's pods may be evicted. The annotations and most rules are Cluster Autoscaler's."""

from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.foreign_groups import gang_of
from berth.schedule.core.budgets import DrainBudgets
from berth.size.core.snapshot import ClusterSnapshot, NodeView, PodView

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"
_REPLACING = {("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("", "ReplicationController")}
"""The controllers whose pods are made to be replaced. Any other may fail its run, or begin it again."""
_GROUP_LABELS = {"kueue.x-k8s.io/pod-group-name", "leaderworkerset.sigs.k8s.io/name"}
"""Such pods restart together, like a gang's."""


class Evictions:
    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        self._budgets = DrainBudgets(
            each for each in snapshot.objects if isinstance(each, PodDisruptionBudget)
        )

    def blocker(self, node: NodeView) -> str:
        if _says(node.metadata.annotations, SCALE_DOWN_DISABLED) == "true":
            return "it is annotated scale-down-disabled"
        return self.unmovable(node) or self._budgets.objection(self._snapshot.workload(node.name))

    def unmovable(self, node: NodeView) -> str:
        """A pod that must stay, whatever the budgets allow, and why."""
        for pod in self._snapshot.workload(node.name):
            if why := self._why_it_stays(pod):
                return f"pod {pod.key} {why}"
        return ""

    def spend(self, node: str) -> None:
        self._budgets.spend(self._snapshot.workload(node))

    def _why_it_stays(self, pod: PodView) -> str:
        metadata = pod.metadata
        if metadata.deletion_timestamp:
            return ""
        if (safe := _says(metadata.annotations, SAFE_TO_EVICT)) == "false":
            return "is annotated safe-to-evict: false"
        if len(budgets := self._budgets.of(pod)) > 1:
            return "has two disruption budgets, so it cannot be evicted"
        if safe == "true":
            return ""
        if not (owner := metadata.controller):
            return "has no controller"
        if (owner.api_version.rpartition("/")[0], owner.kind) not in _REPLACING:
            return f"belongs to a {owner.kind}, and would lose its work"
        in_group = gang_of(metadata, pod.spec.scheduling_group) or _GROUP_LABELS & metadata.labels.keys()
        if in_group or safe == "on-completion":
            return "would lose its work"
        dispensable = [name.strip() for name in metadata.annotations.get(_SAFE_VOLUMES, "").split(",")]
        if any(volume.is_on_node and volume.name not in dispensable for volume in pod.spec.volumes):
            return "keeps data on the node"
        if pod.namespace == "kube-system" and not budgets:
            return "is a system pod without a disruption budget"
        return ""


def _says(annotations: dict[str, str], key: str) -> str:
    return annotations.get(key, "").strip().lower()
