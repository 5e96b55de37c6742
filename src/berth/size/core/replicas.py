"""The state of each replica of a group, and since when it has been awaited."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from berth.api.machines import Machine
from berth.api.node_groups import NodeTemplate
from berth.api.quantity import NO_RESOURCES
from berth.api.sizing import GPU, GroupStatus, PolicySpec, Starting
from berth.size.core import taints
from berth.size.core.snapshot import ClusterSnapshot, NodeView, amounts

State = Literal["Ready", "Booting", "Failed", "Unusable", "Leaving"]
MAX_STARTING = 100
"""In a group's status. Further ones are timed by their own age."""
_SKEW_SECONDS = 5


@dataclass(eq=False)
class Replica:
    """A replica. It may have a Machine, a Node, both or neither."""

    machine: Machine | None
    node: NodeView | None
    since: float
    """When it was asked for, or the machine that it replaces if that never started."""
    state: State = "Booting"
    awaited: bool = False
    """It had not started by the last round."""
    lack: str = ""
    """Why it is not Ready."""

    @classmethod
    def of(cls, machine: Machine | None, node: NodeView | None, now: float) -> "Replica":
        if not (owner := machine or node):
            return cls(None, None, now)
        created, deleted = owner.metadata.creation_timestamp, owner.metadata.deletion_timestamp
        return cls(
            machine, node, created.timestamp() if created else now, "Leaving" if deleted else "Booting"
        )

    @property
    def name(self) -> str:
        return self.machine.name if self.machine else self.node.name if self.node else ""

    @property
    def has_just_started(self) -> bool:
        return self.awaited and self.state == "Ready"


def recall(staying: Sequence[Replica], before: GroupStatus, replicas: int) -> None:
    """A machine that went before it started leaves its time to the next, so replacing it hides nothing."""
    named = {each.name: each for each in staying if each.name}
    of_deleted = []
    for entry in before.starting:
        if member := named.get(entry.name):
            member.since, member.awaited = entry.since.timestamp(), True
        else:
            of_deleted.append(entry.since.timestamp())
    of_deleted = sorted(of_deleted)[
        max(before.replicas - replicas, 0) :
    ]  # What was given back has no replacement.
    replacements = sorted(
        (each for each in staying if not each.awaited),
        key=lambda each: (bool(each.node), bool(each.node and each.node.ready), -each.since),
    )
    for since, replacement in zip(of_deleted, replacements, strict=False):
        if replacement.since >= since - _SKEW_SECONDS:
            replacement.since, replacement.awaited = min(replacement.since, since), True


def to_remember(members: Iterable[Replica], added: int, now: float) -> tuple[Starting, ...]:
    """With the replicas that are about to be added, whose nodes may be there by the next round."""
    entries = [(each.since, each.name) for each in members if each.state in ("Booting", "Failed")]
    entries += [(now, "")] * min(added, MAX_STARTING)
    return tuple(
        Starting(datetime.fromtimestamp(int(since), UTC), name)
        for since, name in sorted(entries)[:MAX_STARTING]
    )


class Expectation(NamedTuple):
    """What a node of one group must be like, to count as started."""

    snapshot: ClusterSnapshot
    spec: PolicySpec
    now: float
    gpus: bool
    lasting: set[str]
    """The keys of the taints that its nodes are known to keep."""
    devices: list[str]
    """Those that its nodes should have, and that waiting pods ask for."""
    drivers: set[str]
    """Those that publish devices on any of its nodes or, while claims wait, that should."""
    tracks_all: bool
    """Whether the status had room for every replica that had not started."""

    @classmethod
    def of(
        cls,
        snapshot: ClusterSnapshot,
        spec: PolicySpec,
        now: float,
        template: NodeTemplate | None,
        members: Sequence[Replica],
        before: GroupStatus | None,
    ) -> "Expectation":
        """A taint lasts if the template or a settled node has it, or if pods name it in a toleration."""
        nodes = [(each, each.node) for each in sorted(members, key=lambda each: each.since) if each.node]
        settled = [
            node for each, node in nodes if not each.awaited and now - each.since >= spec.boot_timeout_seconds
        ]
        if not template:
            settled += [node for _, node in nodes[:1]]
        lasting = {key for node in settled for key in taints.hard_keys(node)}
        lasting.update(taint.key for taint in (template.taints if template else ()))
        lasting.update(taint.key for each in members if each.machine for taint in each.machine.spec.taints)
        if {key for _, node in nodes for key in taints.hard_keys(node)} - lasting:
            for name in ("", *(node.name for _, node in nodes)):
                lasting.update(each.key for pod in snapshot.workload(name) for each in pod.spec.tolerations)
        resources = template.allocatable if template else NO_RESOURCES
        devices = sorted(name for name in snapshot.wanted_devices if resources.get(name))
        drivers = {driver for _, node in nodes for driver in snapshot.drivers(node.name)}
        if before and any(pod.spec.resource_claims for pod in snapshot.workload("")):
            drivers.update(str(each.get("driver")) for each in before.devices)
        tracks_all = not before or len(before.starting) < MAX_STARTING
        return cls(snapshot, spec, now, bool(amounts(resources)[GPU]), lasting, devices, drivers, tracks_all)

    def state_of(self, member: Replica) -> tuple[State, str]:
        """Its state, and what it lacks."""
        young = self.now - member.since < self.spec.boot_timeout_seconds
        unstarted: State = "Booting" if young else "Failed"
        if member.node:
            return self._state_of_node(member, member.node, unstarted)
        status = member.machine.status if member.machine else None
        if status and status.phase == "Failed":
            return "Failed", f"is in phase Failed: {status.error_message[:200]}".removesuffix(": ")
        has_served = status and status.node_ref.name and not (young or member.awaited)
        return "Unusable" if has_served else unstarted, "has no node"

    def _state_of_node(self, member: Replica, node: NodeView, unstarted: State) -> tuple[State, str]:
        young, in_use = unstarted == "Booting", bool(self.snapshot.workload(node.name))
        keys = taints.hard_keys(node)
        if node.metadata.deletion_timestamp:
            return "Unusable", "is being deleted"
        if node.spec.unschedulable:
            return unstarted if member.awaited else "Unusable", "is cordoned"
        if (key := next(filter(taints.is_for_health, keys), "")) or not node.ready:
            is_new = member.awaited or (not in_use and (young or self._was_never_ready(member, node)))
            return (
                unstarted if is_new else "Unusable",
                f"has the taint {key}" if node.ready else "is not Ready",
            )
        for key in keys:
            if taints.is_for_startup(key, self.spec.startup_taints):
                has_served = in_use and not (young or member.awaited)
                return "Unusable" if has_served else unstarted, f"still has the taint {key}"
        if not (young or (member.awaited and not in_use)):
            return "Ready", ""
        # A node is Ready before its device plugin has reported the GPUs.
        if self.gpus and not amounts(node.allocatable)[GPU]:
            return unstarted, "reports no GPUs"
        if not (member.awaited or not (self.tracks_all or in_use)):
            return "Ready", ""  # What it lacks now, it has lost since it started.
        if absent := [name for name in self.devices if not node.allocatable.get(name)]:
            return unstarted, f"reports no {absent[0]}"
        if absent := sorted(self.drivers - self.snapshot.drivers(node.name)):
            return unstarted, f"has no devices of {absent[0]}"
        if unknown := [key for key in keys if key not in self.lasting]:
            return unstarted, f"still has the taint {unknown[0]}, which its group does not declare"
        return "Ready", ""

    def _was_never_ready(self, member: Replica, node: NodeView) -> bool:
        since = node.unready_since
        return since is not None and since.timestamp() - member.since < self.spec.boot_timeout_seconds
