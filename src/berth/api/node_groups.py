"""The nodes that a cluster can add, as its SizingPolicies tell."""

from berth.api.meta import NO_LABELS, Labels, Model, Object, Resource, Time
from berth.api.node import Taint
from berth.api.quantity import ResourceList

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


class _Group(Model):
    """An entry of the spec or of the status."""

    kind: str = ""
    namespace: str = ""
    name: str = ""
    max_replicas: int = 0
    ready: int = 0
    template: NodeTemplate | None = None
    offer: ScaleUpOffer | None = None


class _Groups(Model):
    mode: str = ""
    groups: tuple[_Group, ...] = ()


class NodeGroups(Object):
    """A view of a SizingPolicy."""

    resource = SIZING_POLICIES
    spec: _Groups = _Groups()
    status: _Groups = _Groups()

    @property
    def offers(self) -> tuple[tuple[NodeTemplate, ScaleUpOffer], ...]:
        """Only an acting policy makes any."""
        groups = self.status.groups if self.spec.mode == "Act" else ()
        return tuple((each.template, each.offer) for each in groups if each.template and each.offer)

    @property
    def addable(self) -> tuple[tuple[NodeTemplate | None, int], ...]:
        """For each group that the sizer may grow: its new node, if that is known, and how many it may add."""
        observed = {(each.kind, each.namespace, each.name): each for each in self.status.groups}
        pairs = (
            (each, observed.get((each.kind, each.namespace, each.name), each)) for each in self.spec.groups
        )
        groups = tuple((seen.template, max(group.max_replicas - seen.ready, 0)) for group, seen in pairs)
        return groups if self.spec.mode == "Act" else ()
