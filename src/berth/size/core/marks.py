"""Which nodes should have the sizer's taint, and which Machines should lose its mark."""

from collections.abc import Iterator, Sequence

from berth.api.machines import Machine
from berth.size.core.decide import PolicyDecision
from berth.size.core.groups import FoundGroup, NodeGroup, find
from berth.size.core.plan import Resize
from berth.size.core.snapshot import ClusterSnapshot

_CHOICE_SECONDS = 120
"""How long a whole group stays tainted while its provider chooses a victim."""


def scale_ins(decisions: Sequence[PolicyDecision]) -> list[Resize]:
    acting = (decision for decision in decisions if decision.policy.acts)
    return [resize for decision in acting for resize in decision.resizes if resize.shrinks]


def stale_marks(
    snapshot: ClusterSnapshot, decisions: Sequence[PolicyDecision]
) -> Iterator[tuple[FoundGroup, list[Machine]]]:
    """Marks of berth's that no scale-in is going to use, as after a restart between marking and scaling."""
    shrinking = {resize.group.spec.key for resize in scale_ins(decisions)}
    for key, found in find(snapshot.inventories).items():
        marked = [machine for machine in found.staying if machine.has_own_mark]
        if marked and found.surplus <= 0 and key not in shrinking:
            yield found, marked


def missing_taints(snapshot: ClusterSnapshot, decisions: Sequence[PolicyDecision], now: float) -> set[str]:
    return _at_risk(decisions, now) - snapshot.tainted.keys()


def stale_taints(snapshot: ClusterSnapshot, decisions: Sequence[PolicyDecision], now: float) -> set[str]:
    """A taint outlasts its Machine's mark, since the provider may act on the mark until that is gone."""
    going = {
        machine.status.node_ref.name
        for found in (find(snapshot.inventories).values() if snapshot.tainted else ())
        for machine in found.machines
        if machine.metadata.deletion_timestamp
        or machine.has_own_mark
        or (found.surplus > 0 and machine.is_marked(found.inventory.api))
    }
    return snapshot.tainted.keys() - going - _at_risk(decisions, now)


def _at_risk(decisions: Sequence[PolicyDecision], now: float) -> set[str]:
    """The nodes that a scale-in may take, whether it is about to be written or waits for the provider."""
    names = {name for resize in scale_ins(decisions) for name in resize.nodes_at_risk}
    for group in (resize.group for each in decisions if each.policy.acts for resize in each.resizes):
        marked = [each for each in group.having("Leaving") if each.machine and each.machine.has_own_mark]
        members = group.members if _awaits_choice(group, now) else marked
        names.update(each.node.name for each in members if each.node)
    return names


def _awaits_choice(group: NodeGroup, now: float) -> bool:
    """The pods of a node that is being drained need the others."""
    scaled = group.before.last_scale_time if group.before and group.unchosen else None
    return scaled is not None and 0 <= now - scaled.timestamp() < _CHOICE_SECONDS
