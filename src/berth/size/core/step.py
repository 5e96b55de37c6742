"""The sizer without its I/O: a snapshot and the time in, actions out.

A round that removes no node is one step. A scale-in takes up to three: it asks for a current snapshot, taints
its victims, and decides again once the binds that were under way have landed.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.api.placeholders import PLACEHOLDER_LABEL
from berth.api.sizing import SizingPolicy
from berth.size.core import marks, pools
from berth.size.core.actions import (
    Action,
    DeletePlaceholders,
    KeepPlaceholders,
    Recommend,
    Scale,
    Taint,
    Unmark,
    Untaint,
    WriteStatus,
)
from berth.size.core.decide import PolicyDecision, PolicyInput, decide
from berth.size.core.plan import Forecasts, Holds, Resize
from berth.size.core.snapshot import ClusterSnapshot

TAINT_SECONDS = 3.0
"""For schedulers to see a victim's taint, and for the binds that they had begun to land."""


class Step(NamedTuple):
    actions: list[Action]
    decisions: Sequence[PolicyDecision] = ()
    again_after: float | None = None
    """If the round goes on: the seconds from the last action until the next step's current snapshot."""


class Sizer:
    """It keeps only the holds and the round under way. A new one begins the holds again from the statuses."""

    def __init__(self) -> None:
        self._holds: dict[str, Holds] = {}
        self._tainted: set[str] | None = None
        """The victims of the round under way, once it has tainted them."""

    def step(
        self,
        snapshot: ClusterSnapshot,
        policies: Sequence[SizingPolicy],
        forecasts: Mapping[str, Forecasts],
        now: float,
        clock: float,
    ) -> Step:
        """`forecasts` are by the policy's name. `now` is Unix time, and `clock` any that nobody sets."""
        tainted, self._tainted = self._tainted if snapshot.is_current else None, None
        inputs = [
            PolicyInput(each, forecasts.get(each.name, Forecasts()), self._holds.get(_identity(each), {}))
            for each in policies
        ]
        decisions = decide(snapshot, inputs, now, clock)
        if marks.scale_ins(decisions) and not snapshot.is_current:
            return Step([], again_after=0)
        at_risk = {
            name: decision
            for decision in decisions
            for resize in marks.scale_ins([decision])
            for name in sorted(resize.nodes_at_risk)
        }
        if at_risk and tainted is None:
            self._tainted = set(at_risk)
            new = (name for name in at_risk if name not in snapshot.tainted)
            return Step(
                [Taint(snapshot.nodes[name], at_risk[name]) for name in new], again_after=TAINT_SECONDS
            )
        self._holds = {_identity(each.policy): each.holds for each in decisions}
        closed = (tainted or set()) & snapshot.tainted.keys()
        actions = [action for each in decisions for action in _of_policy(snapshot, each, closed)]
        return Step([*actions, *_repairs(snapshot, decisions, now)], decisions)

    def restart(self) -> None:
        """Gives up the round under way."""
        self._tainted = None

    def failed(self, action: Action) -> None:
        """A taint whose write failed may still land, too late to have stopped a bind."""
        if isinstance(action, Taint) and self._tainted:
            self._tainted.discard(action.node.name)


def _identity(policy: SizingPolicy) -> str:
    return policy.metadata.uid or policy.name


def _of_policy(snapshot: ClusterSnapshot, decision: PolicyDecision, closed: set[str]) -> Iterator[Action]:
    """`closed` has the nodes that were tainted well before the snapshot."""
    policy = decision.policy
    if decision.status != policy.status:
        yield WriteStatus(decision)
    if policy.acts and (pool := decision.status.pool) and not pools.is_kept(snapshot, policy, pool):
        yield KeepPlaceholders(decision, pool)
    for resize in decision.resizes:
        group = resize.group
        if resize.replicas == group.replicas or not group.found:
            continue
        if not policy.acts:
            if not group.before or group.before.desired != resize.replicas:
                yield Recommend(decision, resize)
        elif not resize.shrinks:
            yield Scale(decision, resize)
        elif resize.nodes_at_risk <= closed:
            yield _scale_in(decision, resize)


def _scale_in(decision: PolicyDecision, resize: Resize) -> Action:
    """A mark on another Machine is taken back first. That changes the group, so the next round scales it."""
    found, going = (
        resize.group.found,
        {each.name for each in (*resize.victims, *resize.group.having("Leaving"))},
    )
    assert found
    spared = [each for each in found.staying if each.has_own_mark and each.name not in going]
    return Unmark(found, spared) if spared else Scale(decision, resize)


def _repairs(snapshot: ClusterSnapshot, decisions: Sequence[PolicyDecision], now: float) -> Iterator[Action]:
    """These follow from what the cluster shows, so nothing outlasts its purpose or a crash."""
    yield from (Unmark(*each) for each in marks.stale_marks(snapshot, decisions))
    yield from (
        Taint(snapshot.nodes[name]) for name in sorted(marks.missing_taints(snapshot, decisions, now))
    )
    yield from (
        Untaint(snapshot.tainted[name]) for name in sorted(marks.stale_taints(snapshot, decisions, now))
    )
    wanted = {
        (each.policy.metadata.uid, each.status.pool.kept_as)
        for each in decisions
        if each.policy.acts and each.status.pool
    }
    for found in snapshot.placeholder_sets:
        if (found.metadata.labels.get(PLACEHOLDER_LABEL), found.resource.kind) not in wanted:
            yield DeletePlaceholders(found)
