"""Open Cluster Management's clusters, their sets and their scores. Every field of the CRDs is declared."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from berth.api.meta import Condition, Int32, Model, Object, ObjectMeta, Resource, Time
from berth.api.quantity import ResourceList
from berth.api.schema import (
    REQUIRED,
    Key,
    NamespaceName,
    Quantity,
    Value,
    check_choice,
    check_key,
    check_within,
    defaulting_to,
    keyed_by,
    one_of,
    within,
)
from berth.api.selectors import LabelSelector, Selector, equal_to

GROUP = "cluster.open-cluster-management.io"
CLUSTER_SET_LABEL = f"{GROUP}/clusterset"

EFFECTS = ("NoSelect", "PreferNoSelect", "NoSelectIfNew")
SELECTOR_TYPES = ("ExclusiveClusterSetLabel", "LabelSelector")
MAX_SCORE = 100

Effect: TypeAlias = Annotated[str, one_of(EFFECTS)]


class ObservedCondition(Condition):
    message: Annotated[str, REQUIRED] = ""
    observed_generation: int = 0


Conditions: TypeAlias = Annotated[tuple[ObservedCondition, ...], keyed_by("type")]


class ClusterTaint(Model):
    key: Key
    effect: Effect
    value: Value = ""
    time_added: Annotated[Time | None, Meta(extra_json_schema={"nullable": True})] = None

    def __post_init__(self) -> None:
        check_key("key", self.key)
        check_choice("effect", self.effect, EFFECTS)

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class ClientConfig(Model):
    url: str
    ca_bundle: Annotated[str, Meta(extra_json_schema={"format": "byte"})] = ""


class ManagedClusterSpec(Model):
    hub_accepts_client: bool = False
    lease_duration_seconds: Int32 = 60
    managed_cluster_client_configs: tuple[ClientConfig, ...] = ()
    taints: tuple[ClusterTaint, ...] = ()


class Claim(Model):
    name: Annotated[str, Meta(min_length=1, max_length=253)] = ""
    value: Annotated[str, Meta(min_length=1, max_length=1024)] = ""


class ClusterVersion(Model):
    kubernetes: str = ""


class ManagedNamespaceStatus(Model):
    cluster_set: str
    name: NamespaceName
    conditions: Conditions = ()


class ManagedClusterStatus(Model):
    # Not ResourceLists, because CEL reads the quantities as they are spelled.
    allocatable: dict[str, Quantity] = msgspec.field(default_factory=dict)
    capacity: dict[str, Quantity] = msgspec.field(default_factory=dict)
    cluster_claims: tuple[Claim, ...] = ()
    conditions: Conditions = ()
    managed_namespaces: Annotated[tuple[ManagedNamespaceStatus, ...], keyed_by("clusterSet", "name")] = ()
    version: ClusterVersion = ClusterVersion()

    def __post_init__(self) -> None:
        for field, quantities in ("allocatable", self.allocatable), ("capacity", self.capacity):
            try:
                ResourceList.from_json(quantities)
            except ValueError as error:
                raise ValueError(f"{field}.{error}") from None


class ClusterMeta(ObjectMeta):
    finalizers: tuple[str, ...] = ()


class ManagedCluster(Object):
    resource = Resource(f"{GROUP}/v1", "ManagedCluster", "managedclusters", namespaced=False)
    metadata: ClusterMeta
    spec: ManagedClusterSpec = ManagedClusterSpec()
    status: ManagedClusterStatus = ManagedClusterStatus()

    @property
    def claims(self) -> Mapping[str, str]:
        return {claim.name: claim.value for claim in self.status.cluster_claims}


class ClusterClaimSpec(Model):
    value: Annotated[str, Meta(min_length=1, max_length=1024)] = ""


class ClusterClaim(Object):
    """A fact about the cluster that holds it. The agent copies it into the ManagedCluster's status."""

    resource = Resource(f"{GROUP}/v1alpha1", "ClusterClaim", "clusterclaims", namespaced=False)
    spec: ClusterClaimSpec = ClusterClaimSpec()


class SetSelector(Model):
    selector_type: Annotated[str, one_of(SELECTOR_TYPES), REQUIRED] = "ExclusiveClusterSetLabel"
    label_selector: LabelSelector | None = None

    def __post_init__(self) -> None:
        check_choice("selectorType", self.selector_type, SELECTOR_TYPES)


class ManagedNamespace(Model):
    name: NamespaceName


_BY_SET_LABEL = {"selectorType": "ExclusiveClusterSetLabel"}


class ManagedClusterSetSpec(Model):
    cluster_selector: Annotated[SetSelector, defaulting_to(_BY_SET_LABEL)] = SetSelector()
    managed_namespaces: Annotated[tuple[ManagedNamespace, ...], keyed_by("name")] = ()


class ConditionsStatus(Model):
    conditions: tuple[ObservedCondition, ...] = ()


class ManagedClusterSet(Object):
    resource = Resource(f"{GROUP}/v1beta2", "ManagedClusterSet", "managedclustersets", namespaced=False)
    spec: Annotated[ManagedClusterSetSpec, defaulting_to({"clusterSelector": _BY_SET_LABEL})] = (
        ManagedClusterSetSpec()
    )
    status: ConditionsStatus = ConditionsStatus()

    def selector(self) -> Selector | None:
        """What the labels of a member match, or None if there can be no member. Raises FieldError."""
        selector = self.spec.cluster_selector
        if selector.selector_type == "ExclusiveClusterSetLabel":
            return equal_to({CLUSTER_SET_LABEL: self.name})
        if selector.label_selector is None:
            return None
        selector.label_selector.validate("spec.clusterSelector.labelSelector")
        return selector.label_selector.requirements


class BindingSpec(Model):
    cluster_set: Annotated[str, Meta(min_length=1)] = ""


class ManagedClusterSetBinding(Object):
    """Lets the Placements of its namespace use the set that has its name."""

    resource = Resource(f"{GROUP}/v1beta2", "ManagedClusterSetBinding", "managedclustersetbindings")
    spec: BindingSpec = BindingSpec()
    status: ConditionsStatus = ConditionsStatus()


class ScoreItem(Model):
    name: str
    value: Annotated[int, within(MAX_SCORE)]

    def __post_init__(self) -> None:
        check_within("value", self.value, MAX_SCORE)


class ScoreStatus(Model):
    conditions: Conditions = ()
    scores: Annotated[tuple[ScoreItem, ...], keyed_by("name")] = ()
    valid_until: Time | None = None

    def __post_init__(self) -> None:
        if len({score.name for score in self.scores}) < len(self.scores):
            [(name, _)] = Counter(score.name for score in self.scores).most_common(1)
            raise ValueError(f"scores has {name!r} more than once; keep one")


class AddOnPlacementScore(Object):
    """Scores of the cluster that has the name of its namespace."""

    resource = Resource(f"{GROUP}/v1alpha1", "AddOnPlacementScore", "addonplacementscores")
    status: ScoreStatus = ScoreStatus()
