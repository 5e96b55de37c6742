"""Dynamic resource allocation: the devices that drivers publish, and the claims on them."""

import math
from typing import Annotated, Any

from msgspec import Meta, field

from berth.api.meta import MetaWithFinalizers, Model, Object, Resource
from berth.api.pod import PodResourceClaim, Toleration
from berth.api.quantity import NO_RESOURCES, ResourceList, parse_quantity
from berth.api.schema import check_choice
from berth.api.selectors import NodeSelector

API_VERSION = "resource.k8s.io/v1"
FINALIZER = "resource.kubernetes.io/delete-protection"
"""The controller manager takes back only the allocations of claims that have it."""
EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With the name of a class, an extended resource that the class serves."""
MAX_DEVICES = 32
"""Of one claim."""
MAX_CONSUMERS = 256

Quantity = str | int | float


def thousandths(quantity: Quantity) -> int:
    """Raises ValueError."""
    return math.ceil(parse_quantity(str(quantity)) * 1000)


def _check_quantities(*quantities: Quantity | None) -> None:
    for each in quantities:
        if each is not None:
            thousandths(each)


class CelSelector(Model):
    expression: str = ""


class DeviceSelector(Model):
    cel: CelSelector = CelSelector()


class DeviceConfig(Model):
    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: dict[str, Any] | None = None


class DeviceClassSpec(Model):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object):
    resource = Resource(API_VERSION, "DeviceClass", "deviceclasses", namespaced=False)
    spec: DeviceClassSpec = DeviceClassSpec()


class Attribute(Model):
    """One of its fields is set."""

    number: int | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class ValidRange(Model):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None

    def __post_init__(self) -> None:
        _check_quantities(self.min, self.max, self.step)


class RequestPolicy(Model):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None

    def __post_init__(self) -> None:
        _check_quantities(self.default, *self.valid_values)


class Capacity(Model):
    """Also a counter, which has no policy."""

    value: Quantity = 0
    request_policy: RequestPolicy = RequestPolicy()

    def __post_init__(self) -> None:
        _check_quantities(self.value)

    def consumed(self, asked: int | None) -> int | None:
        """What a request takes of a shared device, in thousandths. None if the policy forbids it."""
        policy = self.request_policy
        if asked is None:
            return thousandths(self.value if policy.default is None else policy.default)
        if policy.valid_values:
            return min(
                (each for each in map(thousandths, policy.valid_values) if each >= asked), default=None
            )
        if valid := policy.valid_range:
            least, step = thousandths(valid.min), max(thousandths(valid.step or 0), 1)
            asked = least + max(-((least - asked) // step), 0) * step
            return asked if valid.max is None or asked <= thousandths(valid.max) else None
        return asked


class CounterSet(Model):
    name: str = ""
    counters: dict[str, Capacity] = field(default_factory=dict)


class CounterConsumption(Model):
    counter_set: str = ""
    counters: dict[str, Capacity] = field(default_factory=dict)


class DeviceTaint(Model):
    key: str = ""
    value: str = ""
    effect: str = ""


class Reach(Model):
    """The nodes that can use a device."""

    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class Device(Reach):
    name: str = ""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    capacity: dict[str, Capacity] = field(default_factory=dict)
    consumes_counters: tuple[CounterConsumption, ...] = ()
    allow_multiple_allocations: bool = False
    taints: tuple[DeviceTaint, ...] = ()
    binding_conditions: tuple[str, ...] = ()


class ResourcePool(Model):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(Reach):
    driver: str = ""
    pool: ResourcePool = ResourcePool()
    per_device_node_selection: bool = False
    devices: Annotated[tuple[Device, ...], Meta(max_length=128)] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object):
    resource = Resource(API_VERSION, "ResourceSlice", "resourceslices", namespaced=False)
    spec: ResourceSliceSpec = ResourceSliceSpec()


class DeviceToleration(Toleration):
    toleration_seconds: int | None = None


class CapacityRequests(Model):
    requests: ResourceList = NO_RESOURCES


class ExactRequest(Model):
    name: str = ""
    """Only of an alternative."""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequests = CapacityRequests()

    def __post_init__(self) -> None:
        check_choice("allocationMode", self.allocation_mode or "ExactCount", ("ExactCount", "All"))


class DeviceRequest(Model):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: Annotated[tuple[ExactRequest, ...], Meta(max_length=8)] = ()

    def __post_init__(self) -> None:
        if bool(self.exactly) == bool(self.first_available):
            raise ValueError("write either `exactly` or `firstAvailable`, with the deviceClassName inside")

    @property
    def alternatives(self) -> list[tuple[str, ExactRequest]]:
        """Each with the name that its results get."""
        if self.exactly:
            return [(self.name, self.exactly)]
        return [(f"{self.name}/{each.name}", each) for each in self.first_available]


class DeviceConstraint(Model):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Model):
    requests: Annotated[tuple[DeviceRequest, ...], Meta(max_length=32)] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class InlineClaim(PodResourceClaim):
    """In a pod that is only thought of: its template is not on the cluster yet, and has this in it."""

    devices: DeviceClaim = DeviceClaim()


def applies(requests: tuple[str, ...], name: str) -> bool:
    """Whether a constraint or configuration that lists these covers a request, or `request/alternative`."""
    return not requests or name in requests or name.partition("/")[0] in requests


class ResourceClaimSpec(Model):
    devices: DeviceClaim = DeviceClaim()


class DeviceResult(Model):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    share_id: str = field(default="", name="shareID")
    consumed_capacity: ResourceList = NO_RESOURCES

    @property
    def id(self) -> tuple[str, str, str]:
        return self.driver, self.pool, self.device


class AllocatedDevices(Model):
    results: tuple[DeviceResult, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class Allocation(Model):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None

    @property
    def identity(self) -> tuple[tuple[str, ...], ...]:
        """The same as it was decided and as it is stored."""
        return tuple([(*each.id, each.share_id) for each in self.devices.results])


class Consumer(Model):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""

    def is_pod(self, name: str, uid: str = "") -> bool:
        """A manifest may have no uid."""
        return (self.resource, self.name) == ("pods", name) and uid in ("", self.uid or uid)


class ResourceClaimStatus(Model):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object):
    resource = Resource(API_VERSION, "ResourceClaim", "resourceclaims")
    metadata: MetaWithFinalizers
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    def is_reserved_for(self, pod: str, uid: str = "") -> bool:
        return any(each.is_pod(pod, uid) for each in self.status.reserved_for)


class ClaimTemplateSpec(Model):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object):
    resource = Resource(API_VERSION, "ResourceClaimTemplate", "resourceclaimtemplates")
    spec: ClaimTemplateSpec = ClaimTemplateSpec()


DEVICE_KINDS: tuple[type[Object], ...] = (DeviceClass, ResourceSlice, ResourceClaimTemplate, ResourceClaim)
"""Kubernetes serves them from 1.34."""
