"""A size for each group of each policy.

Policies that act share one simulation, in the order of their names. So a waiting pod gets one new node, and
no two policies remove the nodes that each other's pods were to move to. One that recommends has its own.
"""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.sizing import RESOURCES, PolicyStatus, SizingPolicy
from berth.size.core import failed_scale_ups, pools, rule, scale_up, shortfall
from berth.size.core import status as report
from berth.size.core.groups import Cause, GroupStates, NodeGroup
from berth.size.core.plan import SCALE, Forecasts, GroupPlan, Holds, PolicyPlan, Resize
from berth.size.core.replicas import Replica
from berth.size.core.rule import Recommendation
from berth.size.core.scale_down import shrink
from berth.size.core.simulation import Simulation
from berth.size.core.snapshot import ClusterSnapshot


class PolicyInput(NamedTuple):
    policy: SizingPolicy
    forecasts: Forecasts = Forecasts()
    holds: Holds = MappingProxyType({})
    """From the last decision. For a group that has none, the hold of its stored size starts again."""


class PolicyDecision(NamedTuple):
    policy: SizingPolicy
    resizes: list[Resize]
    status: PolicyStatus
    holds: Holds
    observed: dict[str, float]
    """The demand that was seen, for the history."""


def decide(
    snapshot: ClusterSnapshot, inputs: Sequence[PolicyInput], now: float, clock: float
) -> list[PolicyDecision]:
    """`now` is Unix time. `clock` times the holds, and may be any that nobody sets."""
    inputs = sorted(inputs, key=lambda each: each.policy.name)
    states = GroupStates(snapshot, [each.policy for each in inputs], now)
    plans = [
        PolicyPlan(snapshot, policy, [states.group(policy, spec) for spec in policy.spec.groups], forecasts)
        for policy, forecasts, _ in inputs
    ]
    groups = [group_plan.group for plan in plans for group_plan in plan.group_plans]
    with_groups = [plan for plan in plans if plan.group_plans]
    acting = [plan for plan in with_groups if plan.policy.acts]
    for together in (acting, *([plan] for plan in with_groups if not plan.policy.acts)):
        if together:
            passed_over = {key for plan in together for key in failed_scale_ups.passed_over(plan.policy, now)}
            distinct = list({each.spec.key: each for each in groups}.values())
            simulation = Simulation(snapshot, distinct, passed_over, now)
            relevant = (group_plan.group for plan in (*together, *acting) for group_plan in plan.group_plans)
            simulation.shrinking = next((group for group in relevant if group.loses_nodes), None)
            _simulate(together, simulation, now)
    return [_concluded(plan, each.holds, now, clock) for plan, each in zip(plans, inputs, strict=True)]


def _simulate(plans: Sequence[PolicyPlan], simulation: Simulation, now: float) -> None:
    for plan in plans:
        failed_scale_ups.review_groups(plan, simulation, now)
    for plan in plans:
        scale_up.cancel_scale_ins(plan)
        scale_up.grow_to_minimum(plan, simulation)
    unserved = set()
    for batch in simulation.batches:
        if simulation.has_budget and (kind := simulation.kind_of(batch)) not in unserved:
            scale_up.grow_for_pods(plans, simulation, batch)
            if batch.pods:
                unserved.add(kind)
    for plan in plans:
        shortfall.note_limits(plan, simulation)
        scale_up.measure(plan, simulation)
        scale_up.grow_for_amounts(plan)
        failed_scale_ups.review_pods(plan, simulation, now)
        failed_scale_ups.note_waiting(plan, simulation, now)
        shortfall.note_unserved(plan, simulation)
    failed_scale_ups.abandon_gangs(plans, simulation)
    simulation.close_new_nodes()
    for plan in plans:
        shrink(plan, simulation)


def _concluded(plan: PolicyPlan, earlier: Holds, now: float, clock: float) -> PolicyDecision:
    pool, resizes = plan.policy.spec.pool, []
    holds = dict(pools.size_pool(plan, pool, earlier, now, clock)) if pool else {}
    for group_plan in plan.group_plans:
        key = group_plan.group.spec.key
        resize, holds[key] = _held(
            plan, group_plan, earlier.get(key) or _first_recommendations(plan, group_plan.group, clock), clock
        )
        resizes.append(resize)
    # With those that no group serves, whose histories would otherwise go stale and stop every scale-in.
    observed = dict.fromkeys(RESOURCES, 0.0) | {
        name: (max(each.requested, each.used or 0) + each.waiting) / SCALE[name]
        for name, each in plan.demand.items()
    }
    return PolicyDecision(plan.policy, resizes, report.status(plan, resizes, now), holds, observed)


def _first_recommendations(plan: PolicyPlan, group: NodeGroup, clock: float) -> tuple[Recommendation, ...]:
    """Someone may have wanted the replicas that a policy finds, so one that acts holds them too."""
    if group.before and group.before.decided_by != "LeftAlone":
        return (Recommendation(clock, min(group.before.desired, group.replicas)),)
    return (Recommendation(clock, group.replicas),) if plan.policy.acts else ()


def _held(
    plan: PolicyPlan, group_plan: GroupPlan, recommendations: tuple[Recommendation, ...], clock: float
) -> tuple[Resize, tuple[Recommendation, ...]]:
    group, spec = group_plan.group, plan.policy.spec
    if group.left_alone:
        return Resize(
            group, group.replicas, group.replicas, Cause("LeftAlone", group.left_alone.message), []
        ), ()
    # A size that is kept only for want of knowledge was not wanted.
    unknown = (
        not group_plan.added
        and group_plan.why is not None
        and group_plan.why.reason in ("Unknown", "Settling")
    )
    failed = sum(member.state == "Failed" for member in group_plan.removable)
    useless = sum(group_plan.is_useless(member) for member in group_plan.removable)
    if useless or not group_plan.may_grow:  # No hold keeps such a machine, or asks for another.
        recommendations = tuple(
            Recommendation(each.time, min(each.amount, group.replicas - useless)) for each in recommendations
        )
    bounds = rule.Bounds(0, max(group.spec.max_replicas, group_plan.wanted))
    need = rule.need(
        replace(spec, headroom=0),
        bounds,
        None if unknown else group_plan.wanted,
        rule.DISABLED,
        recommendations,
        clock,
    )
    replicas = group_plan.wanted if need.provide is None else round(need.provide)
    why = group_plan.why or Cause("Demand", "no more are needed")
    if failed and group.failure:
        why = group.failure
    elif useless:
        why = Cause("MachinesFailed", "the other nodes of their gang did not start")
    elif replicas > group_plan.wanted:
        why = Cause("Hold", f"that many were wanted within the last {spec.hold_seconds} s")
    if group_plan.one_at_a_time and replicas < group.replicas - 1:
        replicas, why = (
            group.replicas - 1,
            Cause("Settling", "nodes without Machines go one at a time"),
        )
    victims: list[Replica] = group_plan.removable[: max(group.replicas - replicas, 0)]
    return Resize(group, group_plan.wanted, replicas, why, victims), need.recommendations
