"""The names by which the hub, an agent and `berth join` recognise each other's work."""

import re

from berth.api.managed_clusters import (
    GROUP,
    ClusterMeta,
    ManagedCluster,
    ManagedClusterSpec,
    ObservedCondition,
)
from berth.api.meta import Model, Object
from berth.errors import InputError

JOINED_LABEL = "berth.dev/joined"
"""On all that `berth join` made."""
JOINED = {JOINED_LABEL: "true"}
JOINED_SELECTOR = f"{JOINED_LABEL}=true"
CLUSTER_ID, HUB_ID, CLUSTER_NAME = "berth.dev/cluster-id", "berth.dev/hub-id", "berth.dev/cluster-name"

HEARTBEAT_LEASE = "managed-cluster-lease"
PROBLEM_ANNOTATION = "berth.dev/api-server-problem"
"""On the heartbeat Lease, while the agent lives and its own cluster does not answer."""

ADDON_NAME = "dynamic-scoring-framework"
DEFAULT_LEASE_SECONDS = 60


class _MemberStatus(Model):
    conditions: tuple[ObservedCondition, ...] = ()


class JoinedCluster(Object):
    """A ManagedCluster without what its agent reports, so that a bad report cannot hide it from the hub."""

    resource = ManagedCluster.resource
    metadata: ClusterMeta
    spec: ManagedClusterSpec = ManagedClusterSpec()
    status: _MemberStatus = _MemberStatus()

    def condition(self, kind: str) -> ObservedCondition | None:
        return next((each for each in self.status.conditions if each.type == kind), None)


def joined_by_berth(metadata: ClusterMeta) -> bool:
    """OCM puts a finalizer on each cluster that it manages, also on one that it takes over from berth."""
    taken_over = any(finalizer.startswith(f"{GROUP}/") for finalizer in metadata.finalizers)
    return metadata.labels.get(JOINED_LABEL) == "true" and not taken_over


def check_namespace_name(flag: str, name: str) -> None:
    if not re.fullmatch(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?", name):
        rule = "use at most 63 small letters, digits and '-', with a letter or digit at each end"
        raise InputError(f"{flag}: {name!r} cannot name a namespace; {rule}")


def lease_seconds(spec: ManagedClusterSpec) -> int:
    """How long a cluster may be silent."""
    return spec.lease_duration_seconds if spec.lease_duration_seconds > 0 else DEFAULT_LEASE_SECONDS
