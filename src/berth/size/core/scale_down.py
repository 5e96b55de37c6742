"""Finding the members that a policy can do without."""

from berth.api.sizing import CPU, GPU, MEMORY
from berth.size.core.groups import Cause, NodeGroup
from berth.size.core.plan import GroupPlan, PolicyPlan
from berth.size.core.replicas import Replica
from berth.size.core.scale_up import because_of
from berth.size.core.simulation import Simulation
from berth.size.core.snapshot import requested

MAX_REFUSALS = 200
"""Of nodes in one round, after which the fuller ones are not tried."""
_FIRST = {"Failed": 0, "Booting": 1, "Ready": 2}


def shrink(plan: PolicyPlan, simulation: Simulation) -> None:
    """Those that have not started go first, then empty nodes, then the emptiest of the dearest group."""
    group_plans = [
        group_plan
        for group_plan in plan.group_plans
        if not group_plan.added and not group_plan.group.left_alone
    ]
    for group_plan in list(group_plans):
        if group_plan.group.replicas <= group_plan.group.spec.min_replicas:
            group_plan.why = group_plan.why or Cause(
                "Minimum", f"minReplicas is {group_plan.group.spec.min_replicas}"
            )
            group_plans.remove(group_plan)
        elif blocker := _why_none_may_go(plan, simulation, group_plan):
            group_plan.why = blocker
            group_plans.remove(group_plan)

    def order(candidate: tuple[GroupPlan, Replica]) -> tuple[object, ...]:
        group_plan, member = candidate
        pods = plan.snapshot.workload(member.node.name) if member.node else []
        load, over = requested(pods), group_plan.group.replicas > group_plan.group.spec.max_replicas
        return (
            (
                bool(member.name),
                not _has_foreign_mark(group_plan.group, member),
                _FIRST[member.state],
                not over,
            ),
            (bool(pods), -group_plan.cost, group_plan.group.spec.key, load[GPU], load[CPU], load[MEMORY]),
            (not (member.machine and member.machine.has_own_mark), member.name),
        )

    ready, coming, refusals = plan.ready(), plan.booting() + plan.added(), 0
    candidates = [
        (each, member) for each in group_plans for member in each.group.members if member.state in _FIRST
    ]
    for group_plan, member in sorted(candidates, key=order):
        spec, capacity = group_plan.group.spec, plan.capacity(group_plan, member)
        if group_plan.wanted <= spec.min_replicas:
            group_plan.why = Cause("Minimum", f"minReplicas is {spec.min_replicas}")
            continue
        left = ready - capacity if member.state == "Ready" else ready + coming - capacity
        short = [name for name in plan.short_of(left) if capacity[name]]
        if short and group_plan.wanted <= spec.max_replicas:
            group_plan.why = group_plan.why or because_of(plan, short[0])
        elif refusals < MAX_REFUSALS and (why := _why_it_stays(simulation, group_plan.group, member)):
            group_plan.why = group_plan.why or Cause("Pods", f"{member.name or 'a replica'} stays: {why}")
            refusals += 1
        elif refusals < MAX_REFUSALS:
            group_plan.removable.append(member)
            (ready if member.state == "Ready" else coming).subtract(capacity)
    for group_plan in group_plans:
        _respect_foreign_marks(group_plan)
    if alone := next(
        (group_plan for group_plan in group_plans if group_plan.one_at_a_time and group_plan.removable), None
    ):
        # Any of its nodes may be the one that goes, so no other group may count on them.
        simulation.shrinking = alone.group
        for group_plan in group_plans:
            if group_plan is not alone and group_plan.removable:
                group_plan.removable, group_plan.why = (
                    [],
                    Cause("Settling", f"{alone.group.spec.key} shrinks first"),
                )


def _why_none_may_go(plan: PolicyPlan, simulation: Simulation, group_plan: GroupPlan) -> Cause | None:
    group = group_plan.group
    assert group.found
    if plan.unknown:
        return Cause("Unknown", plan.unknown.message)
    if simulation.overflows:
        return Cause("Pods", "too many pods wait to be sure of them all")
    sets = {owner.name for each in group.found.staying if (owner := each.metadata.controller)}
    if simulation.shrinking:
        return Cause("Settling", f"a scale-in of {simulation.shrinking.spec.key} has not finished")
    if len(sets) > 1:
        return Cause("Settling", "a rollout has not finished")
    for member in group.members if group.lacks_machines else ():
        if member.node and (why := simulation.drain(member.node, for_good=False)):
            return Cause("Pods", f"its nodes have no Machines to mark, and {member.name} must stay: {why}")
        group_plan.one_at_a_time |= bool(member.node and plan.snapshot.workload(member.node.name))
    return None


def _why_it_stays(simulation: Simulation, group: NodeGroup, member: Replica) -> str:
    if member.state == "Failed" and not member.node:
        return ""
    if member.state == "Booting" and (
        not group.shape or simulation.arrivals.get(simulation.upcoming_nodes.get(member, ""))
    ):
        return "pods may be waiting for it"
    if member.node:
        return simulation.drain(member.node)
    return "its node is not seen" if member.machine and member.machine.status.node_ref.name else ""


def _respect_foreign_marks(group_plan: GroupPlan) -> None:
    """The provider takes a machine that someone else has marked as readily as one of ours."""
    for member in group_plan.group.members:
        marked = member.state != "Leaving" and _has_foreign_mark(group_plan.group, member)
        if group_plan.removable and marked and member not in group_plan.removable:
            group_plan.removable = []
            group_plan.why = Cause(
                "Pods", f"{member.name} is still needed; remove its delete-machine annotation"
            )


def _has_foreign_mark(group: NodeGroup, member: Replica) -> bool:
    machine = member.machine
    return bool(
        group.found and machine and machine.is_marked(group.found.inventory.api) and not machine.has_own_mark
    )
