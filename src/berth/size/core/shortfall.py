"""Why pods still wait once the groups have grown: the condition `Sufficient`."""

from berth.api.pod import Pod, tolerated
from berth.size.core.groups import Cause, NodeGroup
from berth.size.core.plan import GroupPlan, PolicyPlan
from berth.size.core.simulation import MAX_WAITING, Simulation

_BATCHES_TRIED = 100
_GROUPS_NAMED = 3


def note_limits(plan: PolicyPlan, simulation: Simulation) -> None:
    """For a pod that would fit on a new node, if its group could get one."""
    if simulation.overflows:
        plan.shortfall = Cause("TooManyPods", f"a round finds nodes for {MAX_WAITING:,} pods, and more wait")
        return
    left = [batch for batch in simulation.batches if batch.pods]
    # The largest come first, and are the likeliest to fit nowhere.
    for batch in left[:_BATCHES_TRIED] + left[_BATCHES_TRIED:][-_BATCHES_TRIED:]:
        pods = [part.pods[0] for part in batch.parts()] if batch.is_gang else batch.pods[:1]
        holders = {
            pod.key: [each for each in plan.group_plans if _holds(simulation, each, pod)] for pod in pods
        }
        if all(holders.values()):
            pairs = [(key, group_plan) for key, some in holders.items() for group_plan in some]
            causes = [limit(group_plan, f"pod {key} waits", batch.is_gang) for key, group_plan in pairs]
            plan.shortfall = min(causes, key=lambda each: each.reason != "MachinesFailed")
            return


def note_unserved(plan: PolicyPlan, simulation: Simulation) -> None:
    """For a pod that no number of nodes would help. A cause that the policy can mend comes first."""
    if plan.shortfall:
        return
    if batch := next((each for each in simulation.batches if each.pods), None):
        pods = [part.pods[0] for part in batch.parts()]
        pod = next(
            (pod for pod in pods if not any(_holds(simulation, each, pod) for each in plan.group_plans)),
            pods[0],
        )
        groups = [each.group for each in plan.group_plans[:_GROUPS_NAMED]]
        whys = "; ".join(f"{each.spec.key}: {_why_not(simulation, each, pod)}" for each in groups)
        plan.shortfall = Cause("NoGroupFits", f"pod {pod.key} waits, and fits on no new node. {whys}")
    elif simulation.incomplete_gang:
        plan.shortfall = Cause("GangIncomplete", f"no node would help: {simulation.incomplete_gang}")


def limit(group_plan: GroupPlan, need: str, is_gang: bool = False) -> Cause:
    """What keeps a group from meeting a need."""
    group = group_plan.group
    key = group.spec.key
    if group.left_alone:
        return Cause("LeftAlone", f"{need}, and {key} is left alone")
    if not group_plan.may_grow and group.failure:
        group_plan.why = Cause(
            group.failure.reason, f"{need}, and {key} does not grow: {group.failure.message}"
        )
    elif not group_plan.space:
        group_plan.why = Cause("Maximum", f"{need}, and {key} is at maxReplicas")
    elif group.unconfirmed_taints and not is_gang:
        taint = group.unconfirmed_taints[0].key
        return Cause("UnconfirmedTaint", f"{need} until a new node of {key} comes without the taint {taint}")
    else:
        return Cause("Maximum", f"{need}, and {key} cannot take its whole gang")
    return group_plan.why


def _holds(simulation: Simulation, group_plan: GroupPlan, pod: Pod) -> bool:
    return bool((shape := group_plan.group.shape) and simulation.fits(pod, shape))


def _why_not(simulation: Simulation, group: NodeGroup, pod: Pod) -> str:
    if not group.shape:
        return group.left_alone.message if group.left_alone else group.no_shape
    for taint in group.shape.template.taints:  # The scheduler's message does not name it.
        if taint.effect != "PreferNoSchedule" and not tolerated(taint, pod.spec.tolerations):
            return f"the pod does not tolerate the taint {taint.key}"
    why = simulation.refusal(pod, group.shape).partition(": 1 ")[2].removesuffix(".")
    return why or "its volumes, its claims or other pods rule it out"
