"""A plan as a policy's status."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from berth.api.conditions import condition, merged
from berth.api.managed_clusters import ObservedCondition
from berth.api.sizing import UNITS, GroupStatus, PolicyStatus, ResourceStatus, SizingPolicy, Write
from berth.size.core import devices, offers
from berth.size.core.groups import Cause, NodeGroup
from berth.size.core.plan import SCALE, PolicyPlan, Resize
from berth.size.core.replicas import to_remember
from berth.size.core.rule import NO_HISTORY

_NAMED_VICTIMS = 50


def status(plan: PolicyPlan, resizes: Sequence[Resize], now: float) -> PolicyStatus:
    policy, moment = plan.policy, datetime.fromtimestamp(int(now), UTC)
    return PolicyStatus(
        policy.metadata.generation,
        plan.pool.placeholders if plan.pool else sum(each.group.replicas for each in resizes),
        plan.pool.desired if plan.pool else sum(each.replicas for each in resizes),
        tuple(_resources(plan)),
        tuple(_group(each, policy, moment) for each in resizes),
        plan.unscheduled,
        merged(policy.status.conditions, _conditions(plan), moment),
        plan.pool,
    )


def arithmetic(resources: Sequence[ResourceStatus]) -> str:
    return "; ".join(
        f"{each.name}: {each.current:.0f} now, "
        + ("" if each.forecast is None else f"{each.forecast:.0f} forecast, ")
        + f"{each.wanted:.0f} wanted, {each.ready:.0f} ready and {each.booting:.0f} booting, in {each.unit}"
        for each in resources
    )


def _resources(plan: PolicyPlan) -> Iterator[ResourceStatus]:
    ready, booting = plan.ready(), plan.booting()
    for name, demand in plan.demand.items():
        figures = {
            "requested": demand.requested,
            "used": demand.used,
            "waiting": demand.waiting,
            "current": demand.current,
            "forecast": demand.forecast.peak,
            "wanted": demand.wanted,
            "ready": ready[name],
            "booting": booting[name],
        }
        scaled = {field: round(n / SCALE[name], 1) for field, n in figures.items() if n is not None}
        forecast = demand.forecast
        yield ResourceStatus(
            name=name, unit=UNITS[name], outlook=forecast.reason, message=forecast.message, **scaled
        )


def _group(resize: Resize, policy: SizingPolicy, now: datetime) -> GroupStatus:
    group, acts = resize.group, policy.acts
    boots = offers.boot_seconds(group, now.timestamp())
    change = resize.replicas - group.replicas if acts else 0
    write = None
    if change and group.found:
        write = Write(resize.replicas, group.found.object.metadata.generation, max(-change, 0))
    earlier = group.before.last_scale_time if group.before else None
    return GroupStatus(
        group.spec.kind,
        group.spec.namespace,
        group.spec.name,
        replicas=group.replicas,
        ready=len(group.having("Ready")),
        booting=len(group.having("Booting")),
        failed=len(group.having("Failed")),
        unusable=len(group.having("Unusable")),
        leaving=len(group.having("Leaving")),
        wanted=resize.wanted,
        desired=resize.replicas,
        decided_by=resize.why.reason,
        message=resize.why.message,
        nodes_found_by=group.found_by,
        victims=tuple([each.machine.name for each in resize.victims if each.machine][:_NAMED_VICTIMS]),
        template=group.shape.template if group.shape else None,
        last_node=group.last_node,
        devices=devices.to_store(group.shape.slices) if group.shape else (),
        lasting_taints=group.lasting_taints,
        last_scale_time=now if change else earlier,
        last_write=write or (group.last_write if acts else None),
        reset=group.reset,
        starting=to_remember(group.members, change, now.timestamp()),
        backoff=group.backoff,
        boot_seconds=boots,
        offer=offers.offer(resize, policy.spec, boots, now.timestamp()) if acts else None,
    )


def _fault(group: NodeGroup) -> Cause | None:
    return (
        group.left_alone or group.failure or (None if group.shape else Cause("UnknownShape", group.no_shape))
    )


def _sufficiency(plan: PolicyPlan) -> str:
    if plan.pool:
        return "the placeholders cover what is wanted"
    held = (pod for pod in plan.snapshot.workload("") if pod.awaits_node and not pod.lacks_node)
    if pod := min(
        (each for each in held if not each.spec.scheduling_gates), key=lambda each: each.key, default=None
    ):
        why = f"scheduler {pod.spec.scheduler_name} has not said that it lacks room"
        return f"the groups can hold what is wanted; pod {pod.key} is no demand, since {why}"
    return "the groups can hold what is wanted"


def _conditions(plan: PolicyPlan) -> Iterator[ObservedCondition]:
    def unless(kind: str, blocker: Cause | None, reason: str, message: str) -> ObservedCondition:
        return condition(kind, not blocker, *blocker or (reason, message), plan.policy.metadata.generation)

    faults = [
        Cause(fault.reason, f"{group.spec.key}: {fault.message}")
        for group in (group_plan.group for group_plan in plan.group_plans)
        if (fault := _fault(group))
    ]
    joined = (
        Cause(faults[0].reason, "; ".join(each.message for each in faults)) if faults else plan.pool_fault
    )
    if plan.policy.acts:
        yield unless(
            "Ready", joined, "Acting", "placeholders are kept" if plan.pool else "the groups are resized"
        )
    else:
        yield unless("Ready", joined, "Recommending", "nothing is resized until spec.mode is Act")
    yield unless("DemandKnown", plan.unknown, "Known", "nodes that are not needed may be removed")
    peaks = {name: demand.forecast for name, demand in plan.demand.items()}
    said = "; ".join(f"{name}: {each.message}" for name, each in peaks.items())
    forecasts = any(each.peak is not None for each in peaks.values())
    reactive = (
        None if forecasts else Cause(next(iter(peaks.values()), NO_HISTORY).reason, f"reactive; {said}")
    )
    yield unless("Forecasting", reactive, "Forecast", said)
    yield unless("Sufficient", plan.shortfall, "Sufficient", _sufficiency(plan))
