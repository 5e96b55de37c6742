"""What the optimiser is asked, and the OCM kinds that it reads and writes."""

from collections import Counter
from typing import Annotated

from msgspec import Meta

from berth.api.meta import Model, Object, Resource
from berth.api.schema import DNS_LABEL, check_shape

GENERATED_LABEL = "dynamic-scoring-framework-mcp/generated"
POLICY_GROUP = "policy.open-cluster-management.io"
MAX_PAIRS = 10_000_000
MAX_REQUEST_BYTES = 64 << 20

Name = Annotated[str, Meta(min_length=1, max_length=253)]


class Named(Model, forbid_unknown_fields=True):
    name: Name


class ClusterOffer(Model, forbid_unknown_fields=True):
    name: Name
    available_policies: tuple[Named, ...] = ()


class Preference(Model, forbid_unknown_fields=True):
    add_on_placement_score: Name
    score_dimension_format: Name = "${app};${device}"


class OptimizeRequest(Model, forbid_unknown_fields=True):
    clusters: tuple[ClusterOffer, ...]
    target_workloads: tuple[Named, ...]
    preference: Preference
    namespace: str = ""

    def __post_init__(self) -> None:
        if self.namespace:
            check_shape("namespace", self.namespace, DNS_LABEL, "lower-case letters, digits and '-'")
        for field, entries in (("clusters", self.clusters), ("targetWorkloads", self.target_workloads)):
            for name, count in Counter(each.name for each in entries).most_common(1):
                if count > 1:
                    raise ValueError(f"{field} has {name} {count} times; list it once")
        if (
            len(self.target_workloads) * sum(len(each.available_policies) for each in self.clusters)
            > MAX_PAIRS
        ):
            raise ValueError(f"workloads times policies is over {MAX_PAIRS:,}; split the request")


class Policy(Object):
    """A device profile. Its labels say what a cluster has once it is applied."""

    resource = Resource(f"{POLICY_GROUP}/v1", "Policy", "policies")


class _PlacementRef(Model):
    name: str = ""


class _ReplicaSetSpec(Model):
    placement_refs: tuple[_PlacementRef, ...] = ()


class ManifestWorkReplicaSet(Object):
    """A workload. Its labels say what it needs."""

    resource = Resource(
        "work.open-cluster-management.io/v1alpha1", "ManifestWorkReplicaSet", "manifestworkreplicasets"
    )
    spec: _ReplicaSetSpec = _ReplicaSetSpec()


class PlacementBinding(Object):
    resource = Resource(f"{POLICY_GROUP}/v1", "PlacementBinding", "placementbindings")
    placement_ref: _PlacementRef = _PlacementRef()
    subjects: tuple[_PlacementRef, ...] = ()
