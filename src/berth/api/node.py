"""Nodes."""

from berth.api.meta import Model, Object, Resource
from berth.api.quantity import NO_RESOURCES, ResourceList

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"


class Taint(Model):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Model):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Image(Model):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class NodeStatus(Model):
    capacity: ResourceList = NO_RESOURCES
    allocatable: ResourceList = NO_RESOURCES
    images: tuple[Image, ...] = ()


class Node(Object):
    resource = Resource("v1", "Node", "nodes", namespaced=False)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()
