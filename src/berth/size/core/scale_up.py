"""Adding nodes: for the minimum, for the pods that wait, and then for the amounts that the rule wants."""

import math
from collections import Counter

from msgspec.structs import replace

from berth.api.sizing import GPU
from berth.size.core import rule
from berth.size.core.groups import GroupProblem
from berth.size.core.plan import SCALE, GroupPlan, PolicyPlan, ResourceDemand, served
from berth.size.core.simulation import PodBatch, Simulation
from berth.size.core.snapshot import Amounts, ClusterSnapshot, NodeView, amounts, requested, total

_IDLE_SHARE = 0.1
_MOST = 1e18


def cancel_scale_ins(plan: PolicyPlan) -> None:
    """A taint does not stop a pod that names its node, tolerates everything, or comes once it is lifted."""
    for group_plan in plan.group_plans:
        if (group := group_plan.group).late_pod and group.found and not group.left_alone:
            group_plan.added = max(group.found.surplus, group.unchosen)
            group_plan.why = GroupProblem("Pods", f"the scale-in is cancelled: {group.late_pod}")


def grow_to_minimum(plan: PolicyPlan, simulation: Simulation) -> None:
    for group_plan in plan.group_plans:
        group = group_plan.group
        if not group.left_alone and (lack := group.spec.min_replicas - group_plan.wanted) > 0:
            group_plan.added += lack
            group_plan.why = GroupProblem("Minimum", f"minReplicas is {group.spec.min_replicas}")
            if group.shape and simulation.batches:
                group_plan.new_nodes += [simulation.add_node(group.shape) for _ in range(lack)]


def place_waiting(simulation: Simulation, batch: PodBatch) -> None:
    """On the nodes that there are or will be."""
    if (fit := simulation.pack(batch)).fits:
        simulation.keep(batch, fit)


def grow_for_pods(plan: PolicyPlan, simulation: Simulation, batch: PodBatch) -> None:
    """Each time, the group that takes them at the least cost a pod."""
    while batch.pods:
        options: list[tuple[float, int, int]] = []
        for index, group_plan in enumerate(plan.group_plans):
            if group_plan.group.shape and group_plan.space:
                with simulation.pack(batch, group_plan.group.shape, group_plan.space) as fit:
                    if fit.fits and fit.new_nodes:
                        options.append((group_plan.cost * len(fit.new_nodes) / fit.found, -fit.found, index))
        if not options:
            return
        group_plan, first = plan.group_plans[min(options)[2]], batch.pods[0]
        fit = simulation.pack(batch, group_plan.group.shape, group_plan.space)
        simulation.keep(batch, fit)
        group_plan.added += len(fit.new_nodes)
        group_plan.new_nodes += fit.new_nodes
        group_plan.why = GroupProblem(
            "Pods", f"waiting pods, such as {first.key}, fit on no node that there is"
        )


def note_unplaced(plan: PolicyPlan, simulation: Simulation) -> None:
    """A pod that fits no group of the policy is not its concern."""
    for batch in simulation.batches:
        for group_plan in plan.group_plans if batch.pods and not plan.shortfall else ():
            if group_plan.group.shape and simulation.fits(batch.pods[0], group_plan.group.shape):
                plan.shortfall = _limit(group_plan, f"pod {batch.pods[0].key} waits")


def measure(plan: PolicyPlan, simulation: Simulation) -> None:
    """The rule, for each resource. Daemons are no demand: they make each node smaller."""
    snapshot, running, used, waiting = plan.snapshot, Counter[str](), Counter[str](), Counter[str]()
    measured = False
    for group_plan in plan.group_plans:
        members = [member for member in group_plan.group.members if member.state != "Leaving"]
        nodes = [member.node for member in members if member.node]
        names = [node.name for node in nodes]
        running += served(group_plan, requested(pod for name in names for pod in snapshot.workload(name)))
        used += served(group_plan, total(_use(snapshot, node) for node in nodes))
        measured |= any(name in snapshot.usage for name in names)
        names += [simulation.upcoming_nodes[each] for each in members if each in simulation.upcoming_nodes]
        arriving = (
            pod for name in (*names, *group_plan.new_nodes) for pod in simulation.arrivals.get(name, ())
        )
        waiting += served(group_plan, requested(arriving))
    settings = replace(plan.policy.spec, hold_seconds=0)  # The hold applies to each group's replicas.
    for name in plan.resources:
        latest, forecast = (
            plan.forecasts.latest.get(name, 0),
            plan.forecasts.peaks.get(name, rule.NO_HISTORY),
        )
        if forecast.peak is not None:
            peak = min(forecast.peak * SCALE[name], _MOST) if 0 <= forecast.peak < math.inf else None
            forecast = replace(forecast, peak=peak)
        current: float = max(running[name], used[name]) + waiting[name]
        if 0 <= latest < math.inf:
            current = max(current, min(latest * SCALE[name], _MOST))
        need = rule.need(settings, rule.Bounds(), current, forecast, (), 0)
        assert need.wanted is not None
        # Or 5% on top of one full node's GPUs would buy a second node.
        wanted = max(math.floor(need.wanted + 1e-6), math.ceil(current)) if name == GPU else need.wanted
        use = used[name] if measured and name != GPU else None
        plan.demand[name] = ResourceDemand(
            running[name], use, waiting[name], current, forecast, wanted, need.decided_by
        )


def grow_for_amounts(plan: PolicyPlan) -> None:
    """Each time, the group that covers the lack at the least cost. For GPUs, a model in use comes first."""
    while short := plan.short_of(plan.ready() + plan.booting() + plan.added()):
        options = []
        for index, group_plan in enumerate(plan.group_plans):
            if group_plan.space and (nodes := rule.nodes_for(short, plan.capacity(group_plan))):
                options.append(
                    (
                        GPU in group_plan.serves and not group_plan.wanted,
                        group_plan.cost * nodes,
                        index,
                        nodes,
                    )
                )
        if not options:
            name = next(iter(short))
            for group_plan in plan.group_plans:
                if name in group_plan.serves and group_plan.group.shape:
                    plan.shortfall = _limit(group_plan, f"more {name} is wanted")
            return
        *_, index, nodes = min(options)
        group_plan = plan.group_plans[index]
        capacity = plan.capacity(group_plan)
        group_plan.added += min(nodes, group_plan.space)
        group_plan.why = because_of(
            plan, max(short.keys() & capacity.keys(), key=lambda each: short[each] / capacity[each])
        )


def because_of(plan: PolicyPlan, name: str) -> GroupProblem:
    decided_by = plan.demand[name].decided_by
    return GroupProblem(decided_by, f"the {decided_by.lower()} of {name} needs that many")


def _limit(group_plan: GroupPlan, need: str) -> GroupProblem:
    key = group_plan.group.spec.key
    if group_plan.group.left_alone:
        return GroupProblem("LeftAlone", f"{need}, and {key} is left alone")
    if not group_plan.may_grow and (failure := group_plan.group.failure):
        group_plan.why = GroupProblem(failure.reason, f"{need}, and {key} does not grow: {failure.message}")
    elif group_plan.space:
        return GroupProblem("Maximum", f"{need}, and {key} cannot take its whole gang")
    else:
        group_plan.why = GroupProblem("Maximum", f"{need}, and {key} is at maxReplicas")
    return group_plan.why


def _use(snapshot: ClusterSnapshot, node: NodeView) -> Amounts:
    """What an empty node's own system uses is no demand, or the last node could never go."""
    if node.name not in snapshot.usage:
        return Counter()
    use = amounts(snapshot.usage[node.name]) - snapshot.overhead(node)
    if snapshot.workload(node.name):
        return use
    size = amounts(node.allocatable)
    reserved = amounts(node.status.capacity) - size
    return Counter({name: n for name, n in use.items() if n - reserved[name] > _IDLE_SHARE * size[name]})
