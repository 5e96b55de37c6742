"""Which machines and nodes belong to a group, and whether it may be sized."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.machines import APIS, CLUSTER_API, MACHINE_POOLS, Inventory, Machine, Scalable
from berth.api.meta import object_key
from berth.api.node import Taint
from berth.api.node_groups import NodeTemplate
from berth.api.selectors import equal_to, matches
from berth.api.sizing import (
    GPU,
    MAX_REPLICAS,
    Backoff,
    GroupKey,
    GroupSpec,
    GroupStatus,
    ReplicasReset,
    SizingPolicy,
    Write,
)
from berth.size.core import backoff, devices, ownership, templates
from berth.size.core.eviction import Evictions
from berth.size.core.replicas import Expectation, Replica, State, recall
from berth.size.core.snapshot import ClusterSnapshot, NodeView, amounts

_CONTROL_PLANE = {"node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"}


class FoundGroup(NamedTuple):
    """A group as the cluster has it, whether or not a policy names it."""

    inventory: Inventory
    object: Scalable
    machines: list[Machine]

    @property
    def staying(self) -> list[Machine]:
        return [machine for machine in self.machines if not machine.metadata.deletion_timestamp]

    @property
    def surplus(self) -> int:
        """How many machines its controller has yet to delete. Negative if it has yet to make some."""
        return len(self.staying) - self.object.spec.replicas

    @property
    def deferred(self) -> int:
        """Cluster API counts a Machine that is being deleted as a replica, and replaces it afterwards."""
        return len(self.machines) - len(self.staying) if self.inventory.api is CLUSTER_API else 0


class Cause(NamedTuple):
    reason: str
    message: str


@dataclass(eq=False)
class NodeGroup:
    spec: GroupSpec
    before: GroupStatus | None
    found: FoundGroup | None
    members: list[Replica] = field(default_factory=list)
    found_by: str = ""
    last_node: NodeTemplate | None = None
    shape: templates.NodeShape | None = None
    no_shape: str = "it has no Ready node, and no capacity annotations"
    lasting_taints: tuple[str, ...] = ()
    unconfirmed_taints: tuple[Taint, ...] = ()
    """Its nodes have them, but perhaps by hand. So they are not in its shape."""
    left_alone: Cause | None = None
    last_write: Write | None = None
    reset: ReplicasReset | None = None
    backoff: Backoff | None = None
    """The last one, which may have ended."""
    failure: Cause | None = None
    """How its nodes fail to help."""
    late_pod: str = ""
    """One that must stay, and has reached a node that the provider may take and has not taken yet."""

    @property
    def replicas(self) -> int:
        return self.found.object.spec.replicas if self.found else 0

    @property
    def has_gpus(self) -> bool:
        return bool(self.shape and amounts(self.shape.template.allocatable)[GPU])

    @property
    def excess(self) -> int:
        """Members that are about to go, and it is not known which."""
        return max(len(self.members) - len(self.having("Leaving")) - self.replicas, 0)

    @property
    def unseen_excess(self) -> int:
        """Less the cordoned nodes without Machines, which the provider is taken to be draining."""
        nodes = (
            each.node for each in self.members if each.node and each.state != "Leaving" and not each.machine
        )
        return max(self.excess - sum(node.spec.unschedulable for node in nodes), 0)

    @property
    def loses_nodes(self) -> bool:
        return bool(self.excess or (self.found and self.found.object.metadata.deletion_timestamp))

    @property
    def lacks_machines(self) -> bool:
        """Some node has no Machine to mark, so the provider would choose which one goes."""
        return any(member.node and not member.machine for member in self.members)

    @property
    def unchosen(self) -> int:
        """How many nodes without Machines the provider has yet to choose for the sizer's scale-in."""
        return (
            min(self.unseen_excess, self.last_write.removed) if self.lacks_machines and self.last_write else 0
        )

    def having(self, state: State) -> list[Replica]:
        return [member for member in self.members if member.state == state]


def find(inventories: Sequence[Inventory]) -> dict[GroupKey, FoundGroup]:
    found = {}
    for inventory in inventories:
        owned = defaultdict(list)
        for machine, group in _owners(inventory):
            owned[machine.namespace, group].append(machine)
        for each in inventory.groups:
            key = GroupKey(inventory.api.kind, each.namespace, each.name)
            found[key] = FoundGroup(inventory, each, owned[each.namespace, each.name])
    return found


def _owners(inventory: Inventory) -> Iterator[tuple[Machine, str]]:
    def owner(item: Machine | Scalable, kind: str) -> str:
        return next((each.name for each in item.metadata.owner_references if each.kind == kind), "")

    kind = inventory.api.kind
    above = {each.key: owner(each, kind) for each in inventory.sets}
    for machine in inventory.machines:
        labels = machine.metadata.labels
        name = (
            owner(machine, kind)
            or above.get(object_key(machine.namespace, owner(machine, "MachineSet")))
            or labels.get(inventory.api.label)
        )
        if not (name or machine.metadata.owner_references):  # A group adopts the orphans that it selects.
            selecting = (
                each.name
                for each in inventory.groups
                if each.namespace == machine.namespace
                and (selector := each.spec.selector.requirements)
                and matches(selector, labels)
            )
            name = next(selecting, "")
        if name:
            yield machine, name


class GroupStates:
    def __init__(self, snapshot: ClusterSnapshot, policies: Sequence[SizingPolicy], now: float) -> None:
        self._snapshot, self._now = snapshot, now
        self._found = find(snapshot.inventories)
        self._evictions = Evictions(snapshot)
        self._claims = Counter(group.key for policy in policies for group in policy.spec.groups)
        self._selectors = [
            equal_to(group.node_selector)
            for policy in policies
            for group in policy.spec.groups
            if group.node_selector
        ]
        self._by_link: dict[str, NodeView] = {}
        for node in snapshot.nodes.values():
            self._by_link |= dict.fromkeys(_links(node), node)
        linked = {
            machine_node.name
            for inventory in snapshot.inventories
            for machine in inventory.machines
            if (machine_node := self._node_of(machine))
        }
        pooled = (each for found in self._found.values() for each in found.object.spec.provider_ids)
        self._pooled = {self._by_link[each].name for each in pooled if each in self._by_link}
        self._unlinked = [node for node in snapshot.nodes.values() if node.name not in linked]

    def group(self, policy: SizingPolicy, spec: GroupSpec) -> NodeGroup:
        group = NodeGroup(spec, policy.status.group(spec.key), self._found.get(spec.key))
        group.last_node = group.before.last_node if group.before else None
        if not (found := group.found):
            group.left_alone = Cause("GroupNotFound", "it does not exist")
            return group
        annotated = _declared(group, found)
        if template := templates.without_nodes(found.object, annotated, group.last_node):
            template = templates.once_started(template, policy.spec.startup_taints)
        self._find_members(group, found)
        self._set_states(group, policy, template)
        if ready := [member.node for member in group.having("Ready") if member.node]:
            template = templates.observed(ready, annotated)
            if group.found_by != "Elimination":
                group.last_node = template
        kept = None if policy.is_edited else group.before
        template = template and self._without_unconfirmed_taints(group, kept, template, annotated)
        group.last_write, group.reset = ownership.follow(found.object, kept, self._now)
        nodes = [each.node for each in group.members if each.node] if group.unchosen else []
        # A node that is not Ready may be one that the provider has taken without a cordon.
        if not group.late_pod and sum(not node.ready for node in nodes) < group.unchosen:
            group.late_pod = next(filter(None, map(self._evictions.unmovable, nodes)), "")
        group.backoff = backoff.remembered(kept.backoff if kept else None, policy.spec, self._now)
        if group.backoff and backoff.lasts(group.backoff, self._now):
            template = group.backoff.template or template
        if template:
            published = [each for node in ready if (each := self._snapshot.slices.get(node.name))]
            slices = (
                () if ready and not published else devices.of_new_node(published, found.object, group.before)
            )
            group.shape = templates.shape_of(template, self._snapshot.daemon_sets)._replace(slices=slices)
        group.left_alone = self._why_left_alone(group, found)
        return group

    def _without_unconfirmed_taints(
        self, group: NodeGroup, kept: GroupStatus | None, seen: NodeTemplate, annotated: NodeTemplate | None
    ) -> NodeTemplate:
        """A new node gets a taint that is declared, that the last one came with, or that its pods expect."""
        assert group.found
        group.lasting_taints = kept.lasting_taints if kept else ()
        if started := [each.node for each in group.members if each.node and each.has_just_started]:
            group.lasting_taints = tuple(sorted({each.key for each in started[0].spec.taints}))
        declared = (*group.found.object.spec.template.spec.taints, *(annotated.taints if annotated else ()))
        lasting = {*group.lasting_taints, *seen.allocatable, *(each.key for each in declared)}
        if any(each.key not in lasting for each in seen.taints):
            pods = (
                pod for one in group.members if one.node for pod in self._snapshot.workload(one.node.name)
            )
            lasting.update(each.key for pod in pods for each in pod.spec.tolerations)
        unconfirmed = (each for each in seen.taints if each.key not in lasting)
        group.unconfirmed_taints = tuple(each for each in unconfirmed if each.effect != "PreferNoSchedule")
        return replace(seen, taints=tuple(each for each in seen.taints if each.key in lasting))

    def _find_members(self, group: NodeGroup, found: FoundGroup) -> None:
        members = [Replica.of(each, self._node_of(each), self._now) for each in found.machines]
        marked = [
            each
            for each in members
            if each.state != "Leaving" and each.machine and each.machine.is_marked(found.inventory.api)
        ]
        if found.surplus > 0:
            victims = [
                each.node for each in marked if each.node and each.machine and each.machine.has_own_mark
            ]
            group.late_pod = next(filter(None, map(self._evictions.unmovable, victims)), "")
        if len(marked) <= found.surplus and not group.late_pod:
            for each in marked:
                each.state = "Leaving"
        group.found_by, nodes = self._without_machines(group, found)
        members += [Replica.of(None, node, self._now) for node in nodes]
        missing = group.replicas - sum(each.state != "Leaving" for each in members)
        # A Machine that names no node may well be that of a node that names no Machine.
        twice = [each for each in members if not each.node and each.state != "Leaving"]
        twice = twice[: min(max(-missing, 0), len(nodes))]
        group.members = [each for each in members if each not in twice] + [
            Replica.of(None, None, self._now) for _ in range(min(missing - found.deferred, 2 * MAX_REPLICAS))
        ]

    def _set_states(self, group: NodeGroup, policy: SizingPolicy, template: NodeTemplate | None) -> None:
        staying = [each for each in group.members if each.state != "Leaving"]
        if group.before:
            recall(staying, group.before, group.replicas)
        expectation = Expectation.of(self._snapshot, policy.spec, self._now, template, staying, group.before)
        for member in staying:
            member.state, member.lack = expectation.state_of(member)

    def _without_machines(self, group: NodeGroup, found: FoundGroup) -> tuple[str, list[NodeView]]:
        if found.inventory.api is MACHINE_POOLS:
            ids = set(found.object.spec.provider_ids)
            nodes = [node for node in self._unlinked if node.spec.provider_id in ids]
            return "ProviderIDs" if nodes else "Machines", nodes
        if selector := equal_to(group.spec.node_selector):
            nodes = [node for node in self._unlinked if matches(selector, node.metadata.labels)]
            return "Selector" if nodes else "Machines", nodes
        others = (each for each in self._found.values() if each.inventory.api is not MACHINE_POOLS)
        lacking = [each for each in others if each.surplus + each.deferred < 0]
        if len(lacking) != 1 or lacking[0] is not found or found.object.awaits_controller:
            return "Machines", []
        nodes = [
            node
            for node in self._unlinked
            if not _CONTROL_PLANE & node.metadata.labels.keys()
            and node.name not in self._pooled
            and not any(matches(other, node.metadata.labels) for other in self._selectors)
        ]
        return "Elimination" if nodes else "Machines", nodes

    def _node_of(self, machine: Machine) -> NodeView | None:
        if name := machine.status.node_ref.name:
            node = self._snapshot.nodes.get(name)
            # A node of another cluster may have the same name.
            ids = {machine.spec.provider_id, node.spec.provider_id if node else ""} - {""}
            return node if len(ids) < 2 else None
        return self._by_link.get(machine.spec.provider_id) or self._by_link.get(machine.key)

    def _why_left_alone(self, group: NodeGroup, found: FoundGroup) -> Cause | None:
        metadata = found.object.metadata
        if other := ownership.autoscaler(found.object):
            return Cause("AnotherAutoscaler", f"another autoscaler sizes it; remove {other} to end that")
        if owner := ownership.owner(found.object, group.reset):
            return Cause("AnotherController", owner)
        if self._claims[group.spec.key] > 1:
            return Cause("ClaimedTwice", "another SizingPolicy names it too; remove it from one")
        if found.object.spec.paused or "cluster.x-k8s.io/paused" in metadata.annotations:
            return Cause("Paused", "it is paused")
        if metadata.deletion_timestamp:
            return Cause("Deleting", "it is being deleted")
        names_nodes = (
            any(each.status.node_ref.name for each in found.staying) or found.object.status.node_refs
        )
        if names_nodes and group.replicas and not any(member.node for member in group.members):
            return Cause("NodesNotFound", "the nodes that its Machines name are not in this cluster")
        return None


def _declared(group: NodeGroup, found: FoundGroup) -> NodeTemplate | None:
    infrastructure = found.inventory.infrastructure.get(found.object.key)
    if isinstance(infrastructure, str):
        group.no_shape += f", and its machine template cannot be read: {infrastructure}"
        infrastructure = None
    try:
        return templates.declared(found.object, infrastructure)
    except ValueError as error:
        group.no_shape = f"a capacity annotation cannot be read: {error}"
        return None


def _links(node: NodeView) -> Iterator[str]:
    notes = node.metadata.annotations
    if node.spec.provider_id:
        yield node.spec.provider_id
    for api in APIS:
        if name := notes.get(f"{api.prefix}/machine"):
            yield object_key(notes.get(f"{api.prefix}/cluster-namespace", ""), name)
