"""Adding nodes: for the minimum, for the pods that wait, and then for the amounts that the rule wants."""

from collections import Counter
from collections.abc import Sequence

from berth.api.pod import tolerated
from berth.api.sizing import GPU
from berth.size.core import rule, shortfall
from berth.size.core.demand import demand_of, usage_of
from berth.size.core.groups import Cause
from berth.size.core.plan import GroupPlan, PolicyPlan, served
from berth.size.core.simulation import PodBatch, Simulation
from berth.size.core.snapshot import requested, total


def cancel_scale_ins(plan: PolicyPlan) -> None:
    """A taint does not stop a pod that names its node, tolerates everything, or comes once it is lifted."""
    for group_plan in plan.group_plans:
        if (group := group_plan.group).late_pod and group.found and not group.left_alone:
            group_plan.added = max(group.found.surplus, group.unchosen)
            group_plan.why = Cause("Pods", f"the scale-in is cancelled: {group.late_pod}")


def grow_to_minimum(plan: PolicyPlan, simulation: Simulation) -> None:
    for group_plan in plan.group_plans:
        group = group_plan.group
        if not group.left_alone and (lack := group.spec.min_replicas - group_plan.wanted) > 0:
            group_plan.added += lack
            group_plan.why = Cause("Minimum", f"minReplicas is {group.spec.min_replicas}")
            if group.shape and simulation.batches:
                group_plan.new_nodes += [simulation.add_node(group.shape) for _ in range(lack)]


def grow_for_pods(plans: Sequence[PolicyPlan], simulation: Simulation, batch: PodBatch) -> None:
    """After the nodes that there are or will be, policies are tried in order. A gang may need several."""
    if (fit := simulation.pack(batch)).fits:
        simulation.keep(batch, fit)
    _grow_one_at_a_time(plans, simulation, batch)
    if batch.is_gang and batch.at_least:
        _grow_together([each for plan in plans for each in plan.group_plans], simulation, batch)


def _grow_one_at_a_time(plans: Sequence[PolicyPlan], simulation: Simulation, batch: PodBatch) -> None:
    for plan in plans:
        while batch.pods and simulation.has_budget:
            spaces = {each: _space_for(each, batch) for each in plan.group_plans}
            if not (group_plan := _cheapest(spaces, simulation, batch)):
                break
            fit = simulation.pack(batch, group_plan.group.shape, spaces[group_plan])
            _add(group_plan, batch, fit.new_nodes)
            simulation.keep(batch, fit)


def _grow_together(group_plans: Sequence[GroupPlan], simulation: Simulation, gang: PodBatch) -> None:
    """Each kind of member chooses its groups. They grow only if the whole gang then fits."""
    spaces, parts = {each: each.space for each in group_plans}, gang.parts()
    with simulation.transaction() as trial:
        for part in parts * 2:  # One may need the company of a later one.
            if part.pods:
                trial.include(fit := simulation.pack(part))
                part.remove(fit)
            while part.pods and (group_plan := _cheapest(spaces, simulation, part)):
                trial.include(fit := simulation.pack(part, group_plan.group.shape, spaces[group_plan]))
                part.remove(fit)
                spaces[group_plan] -= len(fit.new_nodes)
    if len(gang.pods) - sum(len(part.pods) for part in parts) < gang.at_least:
        return
    growth = simulation.transaction()
    nodes = {
        each: [simulation.try_node(each.group.shape, growth) for _ in range(each.space - left)]
        for each, left in spaces.items()
        if each.group.shape and left < each.space
    }
    if not (fit := simulation.pack(gang)).fits:
        growth.undo()
        return
    for group_plan, names in nodes.items():
        _add(group_plan, gang, names)
        simulation.new_nodes += names
    simulation.keep(gang, fit)


def _cheapest(spaces: dict[GroupPlan, int], simulation: Simulation, batch: PodBatch) -> GroupPlan | None:
    """The group that takes the pods at the least cost a pod."""
    options = {}
    for group_plan, space in spaces.items():
        if group_plan.group.shape and space > 0:
            with simulation.pack(batch, group_plan.group.shape, space) as fit:
                if fit.fits and fit.new_nodes:
                    cost = group_plan.cost * len(fit.new_nodes) / fit.found
                    options[group_plan] = _may_be_tainted(group_plan, batch), cost, -fit.found
    return min(options, key=options.__getitem__, default=None)


def _space_for(group_plan: GroupPlan, batch: PodBatch) -> int:
    """One node is enough to show whether new ones have a taint."""
    if batch.is_gang or not _may_be_tainted(group_plan, batch):
        return group_plan.space
    return min(group_plan.space, 1 - group_plan.added - len(group_plan.group.having("Booting")))


def _may_be_tainted(group_plan: GroupPlan, batch: PodBatch) -> bool:
    tolerations = batch.pods[0].spec.tolerations
    return not all(tolerated(taint, tolerations) for taint in group_plan.group.unconfirmed_taints)


def _add(group_plan: GroupPlan, batch: PodBatch, nodes: list[str]) -> None:
    group_plan.added += len(nodes)
    group_plan.new_nodes += nodes
    group_plan.why = Cause("Pods", f"waiting pods, such as {batch.pods[0].key}, fit on no node that there is")


def measure(plan: PolicyPlan, simulation: Simulation) -> None:
    """The rule, for each resource. Daemons are no demand: they make each node smaller."""
    snapshot, running, used, waiting = plan.snapshot, Counter[str](), Counter[str](), Counter[str]()
    measured = False
    for group_plan in plan.group_plans:
        members = [member for member in group_plan.group.members if member.state != "Leaving"]
        nodes = [member.node for member in members if member.node]
        names = [node.name for node in nodes]
        running += served(group_plan, requested(pod for name in names for pod in snapshot.workload(name)))
        used += served(group_plan, total(usage_of(snapshot, node) for node in nodes))
        measured |= any(name in snapshot.usage for name in names)
        names += [simulation.upcoming_nodes[each] for each in members if each in simulation.upcoming_nodes]
        arriving = (
            pod for name in (*names, *group_plan.new_nodes) for pod in simulation.arrivals.get(name, ())
        )
        waiting += served(group_plan, requested(arriving))
    for name in plan.resources:
        use = used[name] if measured else None
        plan.demand[name] = demand_of(plan, name, running[name], use, waiting[name])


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
                    plan.shortfall = shortfall.limit(group_plan, f"more {name} is wanted")
            return
        *_, index, nodes = min(options)
        group_plan = plan.group_plans[index]
        capacity = plan.capacity(group_plan)
        group_plan.added += min(nodes, group_plan.space)
        group_plan.why = because_of(
            plan, max(short.keys() & capacity.keys(), key=lambda each: short[each] / capacity[each])
        )


def because_of(plan: PolicyPlan, name: str) -> Cause:
    decided_by = plan.demand[name].decided_by
    return Cause(decided_by, f"the {decided_by.lower()} of {name} needs that many")
