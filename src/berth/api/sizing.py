"""SizingPolicy. Amounts are in millicores, MiB and GPUs."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from berth.api.managed_clusters import Conditions
from berth.api.meta import NO_LABELS, Labels, Model, Object, OwnerReference, Time
from berth.api.node_groups import SIZING_POLICIES, NodeTemplate, ScaleUpOffer
from berth.api.pod import Toleration
from berth.api.quantity import ResourceList
from berth.api.schema import NamespaceName, keyed_by

CPU, MEMORY, GPU = RESOURCES = "cpu", "memory", "gpu"
UNITS = {CPU: "millicores", MEMORY: "MiB", GPU: "GPUs"}
SIZER_NAME = "berth-sizer"
"""Of its Lease, and in its Events."""
MAX_REPLICAS = 5000
DAY = 86_400
_ONE_TARGET = "give either groups or pool"

_Replicas = Annotated[int, Meta(ge=0, le=MAX_REPLICAS)]
_TaintKey = Annotated[str, Meta(min_length=1, max_length=317)]
_Query = Annotated[str, Meta(max_length=4096)]


def _checked(rule: str, message: str) -> Meta:
    return Meta(extra_json_schema={"x-kubernetes-validations": [{"rule": rule, "message": message}]})


class GroupKey(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class GroupName(Model):
    kind: Literal["MachineSet", "MachineDeployment", "MachinePool"]
    namespace: NamespaceName
    name: Annotated[str, Meta(min_length=1, max_length=253)]

    @property
    def key(self) -> GroupKey:
        return GroupKey(self.kind, self.namespace, self.name)


class GroupSpec(GroupName):
    """An OpenShift MachineSet, or a Cluster API MachineDeployment or MachinePool. The price is of one node
    for an hour. The nodeSelector finds its nodes where no Machine names them."""

    max_replicas: _Replicas
    min_replicas: _Replicas = 0
    price: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    node_selector: Labels = NO_LABELS

    def __post_init__(self) -> None:
        if self.min_replicas > self.max_replicas:
            raise ValueError("minReplicas is above maxReplicas; lower it")


class PoolSpec(Model):
    """The nodes with these labels, which another autoscaler adds and removes. requests are those of one
    placeholder. Unless keptAs says otherwise, placeholders are a CapacityBuffer where that is served."""

    node_selector: Labels
    requests: ResourceList
    max_placeholders: _Replicas
    tolerations: Annotated[tuple[Toleration, ...], Meta(max_length=64)] = ()
    priority: Annotated[int, Meta(ge=-1_000_000, le=-1)] = -10
    scheduler_name: Annotated[str, Meta(min_length=1, max_length=253)] = "default-scheduler"
    kept_as: Literal["CapacityBuffer", "Deployment"] | None = None


class Queries(Model):
    """PromQL for the sizer's Prometheus. Each gives one series: cores, bytes and GPUs."""

    cpu: _Query = ""
    memory: _Query = ""
    gpu: _Query = ""


class HistorySpec(Model):
    """Where past demand comes from. What is not named here, the sizer observes itself. The file is in the
    sizer's --history-dir, with the columns cpu (millicores), memory (MiB) and gpu."""

    step_seconds: Annotated[int, Meta(ge=1, le=DAY)] = 300
    file: Annotated[str, Meta(max_length=253, pattern=r"^([A-Za-z0-9][-A-Za-z0-9_.]*)?$")] = ""
    queries: Queries = Queries()


class Predictor(Model):
    """A prediction server that forecasts CPU and memory in berth's place. It is sent no credential."""

    url: Annotated[str, Meta(max_length=2048, pattern=r"^https?://[^@?#\s]+$")]


_ORDERED = _checked(
    "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas", "minReplicas is above maxReplicas"
)


class RuleSettings(Model):
    boot_seconds: Annotated[int, Meta(ge=0, le=DAY)] = 600
    """From asking for a node until it is Ready."""
    hold_seconds: Annotated[int, Meta(ge=0, le=7 * DAY)] = 600
    """How long capacity is kept after it was last wanted."""
    quantile: Annotated[float, Meta(ge=0.5, le=0.9999)] = 0.95
    headroom: Annotated[float, Meta(ge=0, le=100)] = 0.05
    """The share that is added."""
    forecast: bool = True
    """Without it, the rule is reactive."""


class PolicySpec(RuleSettings, kw_only=True):
    groups: Annotated[
        tuple[Annotated[GroupSpec, _ORDERED], ...],
        Meta(min_length=1, max_length=64),
        keyed_by("kind", "namespace", "name"),
    ] = ()
    pool: PoolSpec | None = None
    mode: Literal["Recommend", "Act"] = "Recommend"
    boot_timeout_seconds: Annotated[int, Meta(ge=1, le=DAY)] = 1800
    """A machine without a usable node after this long has failed."""
    startup_taints: Annotated[tuple[_TaintKey, ...], Meta(max_length=64)] = ()
    """The keys, or their beginnings, of further taints that a node has only while it starts."""
    history: HistorySpec = HistorySpec()
    predictor: Predictor | None = None

    def __post_init__(self) -> None:
        if bool(self.groups) == bool(self.pool):
            raise ValueError(_ONE_TARGET)


class ResourceStatus(Model):
    """wanted is the higher of current and forecast, with headroom. ready and booting are capacity."""

    name: str
    unit: str
    requested: float
    waiting: float
    current: float
    outlook: str
    wanted: float
    ready: float
    booting: float
    used: float | None = None
    forecast: float | None = None
    message: str = ""


class Starting(Model):
    """A replica that has no usable node yet. It has no name until it has a Machine."""

    since: Time
    name: str = ""


class Backoff(Model):
    """Nodes did not help. If one was not as expected, new nodes are taken to be like its template."""

    reason: str
    message: str
    until: Time
    failures: int
    node: str = ""
    pod: str = ""
    template: NodeTemplate | None = None


class Unscheduled(Model):
    """The oldest of some pods that are alike, and since when they have had room on a Ready node."""

    pod: str
    since: Time | None = None
    backoff: Backoff | None = None


class Write(Model):
    """The replicas that the sizer set, the group's generation before that, and how many it removed."""

    replicas: int
    generation: int
    removed: int = 0


class ReplicasReset(Model):
    """How often something else has replaced the sizer's replicas with these, and when it last did."""

    replicas: int
    times: int
    time: Time


class GroupStatus(GroupName):
    """wanted is the size that is needed now, and desired is that after the hold time and the bounds."""

    replicas: int
    ready: int
    booting: int
    failed: int
    unusable: int
    leaving: int
    wanted: int
    desired: int
    decided_by: str
    message: str
    nodes_found_by: str = ""
    victims: tuple[str, ...] = ()
    template: NodeTemplate | None = None
    """What a new node is taken to be like, if that is known."""
    last_node: NodeTemplate | None = None
    devices: tuple[dict[str, Any], ...] = ()
    """The specs of the ResourceSlices that a new node is taken to have."""
    lasting_taints: tuple[str, ...] = ()
    """The keys of the taints that its latest new node came with."""
    last_scale_time: Time | None = None
    last_write: Write | None = None
    reset: ReplicasReset | None = None
    starting: tuple[Starting, ...] = ()
    backoff: Backoff | None = None
    boot_seconds: tuple[int, ...] = ()
    """How long its latest scale-ups took."""
    offer: ScaleUpOffer | None = None


class PoolStatus(Model):
    """The pool's Ready nodes, and how many placeholders there are and should be."""

    nodes: int
    placeholders: int
    desired: int
    kept_as: str
    decided_by: str


class PolicyStatus(Model):
    observed_generation: int = 0
    replicas: int | None = None
    desired: int | None = None
    resources: tuple[ResourceStatus, ...] = ()
    groups: tuple[GroupStatus, ...] = ()
    unscheduled: tuple[Unscheduled, ...] = ()
    conditions: Conditions = ()
    pool: PoolStatus | None = None

    def group(self, key: GroupKey) -> GroupStatus | None:
        return next((each for each in self.groups if each.key == key), None)


class SizingPolicy(Object):
    """Node groups that are sized together, or the headroom of a pool, for the demand now and its forecast."""

    resource = SIZING_POLICIES
    spec: Annotated[PolicySpec, _checked("has(self.groups) != has(self.pool)", _ONE_TARGET)]
    status: PolicyStatus = PolicyStatus()

    @property
    def as_owner(self) -> OwnerReference:
        return OwnerReference(self.resource.api_version, self.resource.kind, self.name, self.metadata.uid)

    @property
    def acts(self) -> bool:
        return self.spec.mode == "Act"

    @property
    def is_edited(self) -> bool:
        """Since its status was written. That ends its back-offs: the owner may have mended their cause."""
        return self.status.observed_generation != self.metadata.generation
