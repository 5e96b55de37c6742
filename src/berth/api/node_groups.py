"""The nodes that a cluster can add, as its SizingPolicies tell."""

from typing import NamedTuple

from berth.api.meta import NO_LABELS, Labels, Model, Object, Resource, Time
from berth.api.node import Taint
from berth.api.quantity import ResourceList
from berth.api.resource import ResourceSliceSpec

SIZING_POLICIES = Resource("berth.dev/v1alpha1", "SizingPolicy", "sizingpolicies", namespaced=False)


class NodeTemplate(Model):
    """What a new node of a group is like."""

    allocatable: ResourceList
    labels: Labels = NO_LABELS
    taints: tuple[Taint, ...] = ()


class ScaleUpOffer(Model):
    """How many more nodes of its template a group would get if pods waited for them. The price is of one for
    an hour. free is what its daemons leave of it. readySeconds count from the request, which is not made
    before notBefore."""

    nodes: int
    ready_seconds: int
    free: ResourceList
    price: float | None = None
    not_before: Time | None = None


class GroupOffer(NamedTuple):
    policy: str
    template: NodeTemplate
    offer: ScaleUpOffer
    upcoming: int
    """The nodes that have been asked for, and are not Ready yet."""
    devices: tuple[ResourceSliceSpec, ...]


class _Group(Model):
    ready: int = 0
    desired: int = 0
    devices: tuple[ResourceSliceSpec, ...] = ()
    template: NodeTemplate | None = None
    offer: ScaleUpOffer | None = None


class _Spec(Model):
    mode: str = ""
    pool: Model | None = None


class _Status(Model):
    groups: tuple[_Group, ...] = ()


class NodeGroups(Object):
    """A view of a SizingPolicy."""

    resource = SIZING_POLICIES
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def offers(self) -> tuple[GroupOffer, ...]:
        """Only an acting policy makes any."""
        return tuple(
            GroupOffer(self.name, each.template, each.offer, max(each.desired - each.ready, 0), each.devices)
            for each in (self.status.groups if self.spec.mode == "Act" else ())
            if each.template and each.offer
        )
