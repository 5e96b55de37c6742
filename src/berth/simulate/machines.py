"""The node groups of a dump, and a provider whose machines boot on time and never fail."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.gpu import whole_gpus
from berth.api.machines import SCALED, Inventory, Machine, MachineStatus, Scalable
from berth.api.meta import Labels, ObjectMeta, OwnerReference
from berth.api.node import HOSTNAME
from berth.api.node_groups import NodeTemplate
from berth.api.pod import Named
from berth.api.sizing import GroupSpec, GroupStatus, SizingPolicy
from berth.errors import InputError
from berth.simulate.clock import Clock
from berth.simulate.store import Store
from berth.size.core import offers, templates
from berth.size.core.groups import FoundGroup
from berth.size.core.snapshot import DaemonSet, NodeView


@dataclass(slots=True)
class MachineRun:
    """It is paid for from when it is asked for."""

    asked: float
    ready: float
    gone: float = math.inf


class GroupUse(NamedTuple):
    name: str
    """With its cluster."""
    price: float | None
    gpus: int
    """Of one node."""
    runs: list[MachineRun]

    def earlier_by(self, seconds: float) -> "GroupUse":
        return self._replace(
            runs=[MachineRun(*(time - seconds for time in astuple(each))) for each in self.runs]
        )

    def hours(self, until: float, *, ready: bool = False) -> float:
        """Of all its nodes, for which it pays or in which they are Ready."""
        periods = (min(each.gone, until) - (each.ready if ready else each.asked) for each in self.runs)
        return sum(max(each, 0) for each in periods) / 3600

    def most_nodes(self) -> int:
        changes = sorted(change for each in self.runs for change in ((each.asked, 1), (each.gone, -1)))
        return max(itertools.accumulate(step for _, step in changes), default=0)


class SimulatedGroup:
    """`nodes` are those of the dump that no other group has taken. Raises InputError."""

    def __init__(
        self,
        clock: Clock,
        store: Store,
        policy: SizingPolicy,
        spec: GroupSpec,
        found: FoundGroup | None,
        nodes: Sequence[NodeView],
        daemon_sets: Iterable[DaemonSet],
        serials: Iterator[int],
    ) -> None:
        self.spec, self._clock, self._store, self._serials = spec, clock, store, serials
        status, self._generation = policy.status.group(spec.key), 1
        self.given = _members(spec, status, found, nodes)
        self.template = _template(spec, status, found, self.given, daemon_sets)
        boots = status.boot_seconds if status else ()
        self.boot_seconds = statistics.median_low(boots) if boots else policy.spec.boot_seconds
        self.use = GroupUse(
            f"{store.name}/{spec.name}", spec.price, whole_gpus(self.template.allocatable) // 1000, []
        )
        self._machines: dict[str, tuple[Machine, MachineRun]] = {}
        for node in self.given:
            self._boot(self._add(node.name, 0), node)
        for _ in range((found.object.spec.replicas if found else 0) - len(self.given)):
            self._boot(self._add(self._new_name(), 0))

    @property
    def inventory(self) -> Inventory:
        api = next(each for each in SCALED if each.kind == self.spec.kind)
        metadata = {"name": self.spec.name, "namespace": self.spec.namespace, "generation": self._generation}
        group = convert({"metadata": metadata, "spec": {"replicas": len(self._machines)}}, Scalable)
        return Inventory(api, api.versions[0], [group], [each for each, _ in self._machines.values()], [])

    def scale(self, replicas: int, victims: Iterable[str]) -> None:
        self._generation += 1
        for name in list(dict.fromkeys([*victims, *reversed(self._machines)]))[
            : max(len(self._machines) - replicas, 0)
        ]:
            self._machines.pop(name)[1].gone = self._clock.now
            if node := self._store.objects.get((NodeView, name)):
                self._store.remove(node)
        while len(self._machines) < replicas:
            name = self._add(self._new_name(), self.boot_seconds)
            self._clock.at(self._clock.now + self.boot_seconds, partial(self._boot, name))

    def _new_name(self) -> str:
        return f"{self.spec.name}-new-{next(self._serials)}"

    def _add(self, name: str, seconds: float) -> str:
        owner = OwnerReference("", self.spec.kind, self.spec.name, "", True)
        metadata = ObjectMeta(
            name,
            namespace=self.spec.namespace,
            creation_timestamp=self._clock.date,
            owner_references=(owner,),
        )
        self.use.runs.append(run := MachineRun(self._clock.now, self._clock.now + seconds))
        self._machines[name] = Machine(metadata), run
        return name

    def _boot(self, name: str, given: NodeView | None = None) -> None:
        if name in self._machines:
            machine, run = self._machines[name]
            self._machines[name] = replace(machine, status=MachineStatus(Named(name))), run
            self._store.create(given or _node_like(self.template, name))


def _node_like(template: NodeTemplate, name: str) -> NodeView:
    node = NodeView(ObjectMeta(name, labels=Labels(template.labels | {HOSTNAME: name})))
    spec, status = (
        replace(node.spec, taints=template.taints),
        replace(node.status, allocatable=template.allocatable),
    )
    return replace(node, spec=spec, status=status)


def _members(
    spec: GroupSpec, status: GroupStatus | None, found: FoundGroup | None, nodes: Sequence[NodeView]
) -> list[NodeView]:
    """A snapshot has no Machines. Then they are the nodes that are like the template in the status."""
    if found and (named := {each.status.node_ref.name for each in found.machines}):
        return [each for each in nodes if each.name in named]
    if spec.node_selector:
        return [each for each in nodes if spec.node_selector.items() <= each.metadata.labels.items()]
    if not (status and (template := status.template)):
        return []
    alike = (each for each in nodes if template.labels.keys() <= each.metadata.labels.keys())
    same = [each for each in alike if each.allocatable == template.allocatable]
    same.sort(key=lambda each: len(template.labels.items() - each.metadata.labels.items()))
    return same[: status.ready]


def _template(
    spec: GroupSpec,
    status: GroupStatus | None,
    found: FoundGroup | None,
    members: Sequence[NodeView],
    daemon_sets: Iterable[DaemonSet],
) -> NodeTemplate:
    """A new node runs no daemons here, and is smaller by what they would take."""
    if status and status.template and status.offer:
        return replace(status.template, allocatable=status.offer.free)
    try:
        declared = templates.declared(found.object) if found else None
    except ValueError as error:
        raise InputError(f"{spec.key}: a capacity annotation cannot be read: {error}") from None
    known = templates.observed(members, declared) if members else declared or (status and status.template)
    if not known:
        fix = "add it to the dump with its capacity annotations, or give it a nodeSelector that finds a node"
        raise InputError(f"nothing tells what the nodes of {spec.key} are like; {fix}")
    return replace(known, allocatable=offers.free(templates.shape_of(known, daemon_sets)))
