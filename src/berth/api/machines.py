"""The machine APIs, as far as sizing reads them."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field

from berth.api.meta import NO_LABELS, Labels, Model, Object, ObjectMeta, Resource
from berth.api.node import Taint
from berth.api.pod import Named
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.selectors import LabelSelector

OWN_MARK = "berth.dev/scale-in"
"""Beside a delete-machine annotation that berth wrote, and so may take back."""
DEPLOYMENT_LABEL = "cluster.x-k8s.io/deployment-name"


class MachineApi(NamedTuple):
    prefix: str
    kind: str
    """Of what is scaled."""
    versions: tuple[str, ...]
    """Newest first."""
    label: str = ""
    """On a Machine, with the name of its group."""

    @property
    def delete_mark(self) -> str:
        return f"{self.prefix}/delete-machine"

    def resource(self, kind: str, version: str = "") -> Resource:
        return Resource(f"{self.prefix}/{version or self.versions[0]}", kind, f"{kind.lower()}s")


OPENSHIFT = MachineApi("machine.openshift.io", "MachineSet", ("v1beta1",))
CLUSTER_API = MachineApi("cluster.x-k8s.io", "MachineDeployment", ("v1beta2", "v1beta1"), DEPLOYMENT_LABEL)
MACHINE_POOLS = CLUSTER_API._replace(kind="MachinePool", label="cluster.x-k8s.io/pool-name")
APIS = OPENSHIFT, CLUSTER_API
SCALED = (*APIS, MACHINE_POOLS)


class Labelled(Model):
    labels: Labels = NO_LABELS


class InfrastructureRef(Model):
    """v1beta1 has the apiVersion, and v1beta2 the apiGroup."""

    api_group: str = ""
    api_version: str = ""
    kind: str = ""
    name: str = ""


class _NodeInfo(Model):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Model):
    capacity: ResourceList = NO_RESOURCES
    node_info: _NodeInfo = _NodeInfo()


class InfrastructureTemplate(Object):
    """A provider's machine template, of any kind."""

    status: InfrastructureStatus = InfrastructureStatus()


class MachineSpec(Model):
    infrastructure_ref: InfrastructureRef = InfrastructureRef()
    provider_id: str = field(default="", name="providerID")
    metadata: Labelled = Labelled()
    """OpenShift's, for the node."""
    taints: tuple[Taint, ...] = ()


class MachineStatus(Model):
    node_ref: Named = Named()
    phase: str = ""
    error_message: str = ""
    """OpenShift's."""


class Machine(Object):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()

    def is_marked(self, api: MachineApi) -> bool:
        mark = self.metadata.annotations.get(api.delete_mark)
        return bool(mark) if api is OPENSHIFT else mark is not None

    @property
    def has_own_mark(self) -> bool:
        return OWN_MARK in self.metadata.annotations


class MachineTemplate(Model):
    metadata: Labelled = Labelled()
    spec: MachineSpec = MachineSpec()


class ScalableSpec(Model):
    replicas: int = 0
    paused: bool = False
    selector: LabelSelector = LabelSelector()
    template: MachineTemplate = MachineTemplate()
    provider_ids: tuple[str, ...] = field(default=(), name="providerIDList")
    """A MachinePool's."""


class ScalableStatus(Model):
    observed_generation: int = 0
    node_refs: tuple[Named, ...] = ()
    """A MachinePool's."""


class _ManagedSpec(Model):
    replicas: Model | None = field(default=None, name="f:replicas")


class _ManagedFields(Model):
    spec: _ManagedSpec = field(default=_ManagedSpec(), name="f:spec")


class _Manager(Model):
    manager: str = ""
    fields: _ManagedFields = field(default=_ManagedFields(), name="fieldsV1")


class _ManagedMeta(ObjectMeta):
    managed_fields: tuple[_Manager, ...] = ()


class Scalable(Object):
    """A MachineSet, a MachineDeployment or a MachinePool."""

    metadata: _ManagedMeta
    spec: ScalableSpec = ScalableSpec()
    status: ScalableStatus = ScalableStatus()

    @property
    def awaits_controller(self) -> bool:
        return 0 < self.status.observed_generation < self.metadata.generation

    @property
    def replica_managers(self) -> list[str]:
        managers = self.metadata.managed_fields
        return [each.manager for each in managers if each.fields.spec.replicas is not None]


class Inventory(NamedTuple):
    """What a cluster has of one API."""

    api: MachineApi
    version: str
    groups: list[Scalable]
    machines: list[Machine]
    sets: list[Scalable]
    """Cluster API's MachineSets, which stand between a group and its Machines."""
    infrastructure: Mapping[str, InfrastructureStatus | str] = {}
    """By a group's key: the status of its machine template, or why that cannot be read."""
