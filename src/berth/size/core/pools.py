"""Headroom in a pool that another autoscaler sizes: placeholders for what is wanted beyond the demand now."""

import hashlib
import math

from msgspec.structs import replace

from berth.api.codec import encode
from berth.api.meta import Labels
from berth.api.placeholders import (
    PLACEHOLDER_LABEL,
    SPEC_ANNOTATION,
    CapacityBuffer,
    PlaceholderDeployment,
    PlaceholderSet,
)
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.api.sizing import GPU, RESOURCES, GroupKey, PoolSpec, PoolStatus, SizingPolicy
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.size.core import rule
from berth.size.core.demand import demand_of, usage_of
from berth.size.core.groups import Cause
from berth.size.core.plan import SCALE, Holds, PolicyPlan
from berth.size.core.rule import Recommendation
from berth.size.core.snapshot import Amounts, ClusterSnapshot, NodeView, amounts, requested, total

_ACCEPTED = "ReadyForProvisioning"
_ACCEPT_SECONDS = 120


def size_pool(plan: PolicyPlan, pool: PoolSpec, earlier: Holds, now: float, clock: float) -> Holds:
    """Fills the plan in."""
    snapshot, policy = plan.snapshot, plan.policy
    nodes = [node for node in snapshot.nodes.values() if _selects(node.metadata.labels, pool.node_selector)]
    usable = [node for node in nodes if node.ready and not node.spec.unschedulable]
    waiting = _waiting(snapshot, pool, nodes)
    plan.pool_capacity = total(amounts(node.allocatable) - snapshot.overhead(node) for node in usable)
    size = amounts(pool.requests)
    running = requested(pod for node in nodes for pod in snapshot.workload(node.name))
    used = total(usage_of(snapshot, node) for node in nodes)
    measured, wants = any(node.name in snapshot.usage for node in nodes), requested(waiting)
    counts, holds = {}, dict[GroupKey | str, tuple[Recommendation, ...]]()
    # GPUs are too dear to be bought for their CPUs.
    for name in (GPU,) if size[GPU] else (each for each in RESOURCES if size[each]):
        use = used[name] if measured else None
        demand = plan.demand[name] = demand_of(plan, name, running[name], use, wants[name])
        held = earlier.get(name) or _first_recommendations(policy, name, size, clock)
        settings = replace(policy.spec, headroom=0)
        need = rule.need(settings, rule.Bounds(), demand.wanted, rule.DISABLED, held, clock)
        holds[name], lack = need.recommendations, (need.provide or 0) - demand.current
        reason = "Hold" if need.decided_by == "Hold" else demand.decided_by
        counts[name] = max(math.ceil(lack / size[name] - 1e-9), 0), reason
    count, reason = max(counts.values(), default=(0, "Demand"))
    if plan.unknown and (before := policy.status.pool) and before.desired > count:
        count, reason = before.desired, "Unknown"
    if count > pool.max_placeholders:
        plan.shortfall = Cause("Maximum", f"more than maxPlaceholders, {pool.max_placeholders}, are wanted")
        count, reason = pool.max_placeholders, "Maximum"

    served = CapacityBuffer if snapshot.serves_buffers else PlaceholderDeployment
    kind = pool.kept_as or served.resource.kind
    found = _found(snapshot, policy, kind)
    plan.pool = PoolStatus(len(usable), found.spec.replicas if found else 0, count, kind, reason)
    plan.pool_fault = _fault(snapshot, kind, found, now)
    if not counts:
        plan.pool_fault = Cause("UnknownShape", "spec.pool.requests has no cpu, memory or GPU; add one")
    plan.shortfall = plan.shortfall or _overdue(plan, waiting, now)
    return holds


def digest(pool: PoolSpec) -> str:
    return hashlib.sha256(encode(replace(pool, max_placeholders=0))).hexdigest()[:16]


def is_kept(snapshot: ClusterSnapshot, policy: SizingPolicy, status: PoolStatus) -> bool:
    """Whether there is nothing to write, or nowhere to write it."""
    assert policy.spec.pool
    if not (found := _found(snapshot, policy, status.kept_as)):
        return status.kept_as == CapacityBuffer.resource.kind and not snapshot.serves_buffers
    is_same = found.metadata.annotations.get(SPEC_ANNOTATION) == digest(policy.spec.pool)
    return is_same and found.spec.replicas == status.desired


def _selects(labels: Labels, selector: Labels) -> bool:
    return selector.items() <= labels.items()


def _first_recommendations(
    policy: SizingPolicy, name: str, size: Amounts, clock: float
) -> tuple[Recommendation, ...]:
    """After a restart, what the status had is held again."""
    before = next((each for each in policy.status.resources if each.name == name), None)
    if not (before and policy.status.pool and not policy.is_edited):
        return ()
    return (Recommendation(clock, before.current * SCALE[name] + policy.status.pool.desired * size[name]),)


def _waiting(snapshot: ClusterSnapshot, pool: PoolSpec, nodes: list[NodeView]) -> list[Pod]:
    """The pods that an empty node of the pool would hold. Without a node, those that select the pool."""
    pods: list[Pod] = [pod for pod in snapshot.workload("") if pod.lacks_node]
    if not (nodes and pods):
        return [pod for pod in pods if _selects(pod.spec.node_selector, pool.node_selector)]
    scheduler, verdicts = Scheduler(Cluster(nodes), DEFAULT_PROFILE), dict[object, bool]()

    def fits(pod: Pod) -> bool:
        alone = Pod(pod.metadata, pod.spec.without_neighbours())
        key = pod_requests(pod), alone.spec.node_selector, alone.spec.affinity, alone.spec.tolerations
        if key not in verdicts:
            verdicts[key] = scheduler.filter(alone).chosen is not None
        return verdicts[key]

    return list(filter(fits, pods))


def _found(snapshot: ClusterSnapshot, policy: SizingPolicy, kind: str) -> PlaceholderSet | None:
    for each in snapshot.placeholder_sets:
        if (each.metadata.labels.get(PLACEHOLDER_LABEL), each.resource.kind) == (policy.metadata.uid, kind):
            return each
    return None


def _fault(snapshot: ClusterSnapshot, kind: str, found: PlaceholderSet | None, now: float) -> Cause | None:
    fix = "set spec.pool.keptAs to Deployment"
    if kind == CapacityBuffer.resource.kind and not snapshot.serves_buffers:
        return Cause("BufferNotServed", f"the cluster has no {CapacityBuffer.resource.api_version}; {fix}")
    said = {each.type: each for each in found.status.conditions} if found else {}
    if (failure := said.get("ReplicaFailure")) and failure.status == "True":
        return Cause("PlaceholdersRefused", failure.message[:300])
    if isinstance(found, CapacityBuffer) and found.spec.replicas and _age(found, now) > _ACCEPT_SECONDS:
        if not (accepted := said.get(_ACCEPTED)):
            return Cause(
                "BufferIgnored",
                f"no autoscaler has taken up CapacityBuffer {found.key}; enable that, or {fix}",
            )
        if accepted.status != "True":
            return Cause("PlaceholdersRefused", accepted.message[:300])
    return None


def _overdue(plan: PolicyPlan, waiting: list[Pod], now: float) -> Cause | None:
    """The pool's autoscaler may be at its own limit, or have no node that is large enough."""
    timeout, uid = plan.policy.spec.boot_timeout_seconds, plan.policy.metadata.uid
    own = [pod for pod in plan.snapshot.placeholders if pod.metadata.labels[PLACEHOLDER_LABEL] == uid]
    late = (pod.key for pod in (*waiting, *own) if pod.awaits_node and _age(pod, now) > timeout)
    if key := min(late, default=""):
        return Cause(
            "PodsNotScheduled", f"the pool's autoscaler has given pod {key} no node within {timeout} s"
        )
    return None


def _age(item: Pod | PlaceholderSet, now: float) -> float:
    created = item.metadata.creation_timestamp
    return now - created.timestamp() if created else 0
