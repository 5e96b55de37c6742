"""Whether another controller owns a group's replicas. It would undo writes, and take any node."""

from datetime import UTC, datetime

from berth.api.machines import Scalable
from berth.api.sizing import GroupStatus, ReplicasReset, Write
from berth.forecast.history import DAY

_MANAGED_BY = "cluster.x-k8s.io/replicas-managed-by"
_HIVE = "hive.openshift.io/managed"
_TOPOLOGY = "topology.cluster.x-k8s.io/owned"
_TOPOLOGY_MANAGER = "capi-topology"


def autoscaler(group: Scalable) -> str:
    """The annotation that hands it to another autoscaler, if it has one."""
    for key, value in group.metadata.annotations.items():
        if key == _MANAGED_BY and value != "false":
            return key
        if "/cluster-api-autoscaler-node-group-" in key or key.endswith("/machineautoscaler"):
            return key
    return ""


def owner(group: Scalable, reset: ReplicasReset | None) -> str:
    """Who sets its replicas, and how to end that. Empty if nobody does."""
    if group.metadata.labels.get(_HIVE) == "true":
        return f"Hive sets its replicas, as the label {_HIVE} says; name a MachineSet of no MachinePool"
    if _TOPOLOGY_MANAGER in group.replica_managers:
        return "its Cluster's topology sets its replicas; remove them from spec.topology.workers"
    if reset and _is_repeated(group, reset):
        who = ", ".join(group.replica_managers) or "something"
        return (
            f"{who} sets its replicas back to {reset.replicas}; stop that, and then edit this policy's spec"
        )
    return ""


def follow(
    group: Scalable, before: GroupStatus | None, now: float
) -> tuple[Write | None, ReplicasReset | None]:
    """The sizer's last write if it still stands, and the resets so far."""
    write, reset = (before.last_write, before.reset) if before else (None, None)
    if reset and not _is_repeated(group, reset) and now - reset.time.timestamp() > DAY:
        reset = None
    replicas = group.spec.replicas
    if not write or replicas == write.replicas:
        return write, reset
    if group.metadata.generation < write.generation + 2:  # The write never landed.
        return None, reset
    times = reset.times + 1 if reset and reset.replicas == replicas else 1
    return None, ReplicasReset(replicas, times, datetime.fromtimestamp(int(now), UTC))


def _is_repeated(group: Scalable, reset: ReplicasReset) -> bool:
    """Once may be a person, with kubectl scale."""
    return reset.times >= (1 if _TOPOLOGY in group.metadata.labels else 2)
