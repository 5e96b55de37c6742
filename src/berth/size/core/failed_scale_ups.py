"""Noticing nodes that did not help: they never started, are not as expected, or their pods do not come."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from berth.api.node_groups import NodeTemplate
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.api.sizing import Backoff, SizingPolicy, Unscheduled
from berth.size.core import backoff, templates
from berth.size.core.groups import Cause, NodeGroup
from berth.size.core.plan import PolicyPlan
from berth.size.core.simulation import PodBatch, Simulation
from berth.size.core.templates import NodeShape

MAX_UNSCHEDULED = 500
_LEAST_WAIT_SECONDS = 60
_NODES_COMPARED = 3
_SAME_ROUND_SECONDS = 30


def review_groups(plan: PolicyPlan, simulation: Simulation, now: float) -> None:
    """Starts and ends back-offs. It comes before any pod is placed."""
    for group_plan in plan.group_plans:
        if (group := group_plan.group).left_alone:
            continue
        group.backoff = current = _reviewed(plan, simulation, group, now)
        if current and backoff.lasts(current, now):
            group.failure = Cause(current.reason, backoff.describe(current))
            if current.template:
                group.shape = templates.shape_of(current.template, plan.snapshot.daemon_sets)
            else:
                group_plan.may_grow = False
        elif failed := group.having("Failed"):
            group.failure = Cause("MachinesFailed", f"{failed[0].name or 'a replica'} {failed[0].lack}")


def _reviewed(plan: PolicyPlan, simulation: Simulation, group: NodeGroup, now: float) -> Backoff | None:
    spec, earlier, failed = plan.policy.spec, group.backoff, group.having("Failed")
    started = [each for each in group.members if each.has_just_started]
    timeout, lasts = spec.boot_timeout_seconds, backoff.lasts(earlier, now)
    if earlier and lasts and not earlier.template:
        was_only_slow = not failed and any(now - each.since >= timeout for each in started)
        return None if was_only_slow else earlier
    # An older one has had its back-off, and stays only because it cannot be removed.
    if news := [each for each in failed if now - each.since < 2 * timeout]:
        first = news[0]
        late = f" after {timeout} s" if now - first.since >= timeout else ""
        message = f"{first.name or 'a replica'} {first.lack}{late}"
        return backoff.extended(earlier, spec, now, "MachinesFailed", message)
    if earlier and lasts:
        return _while_nodes_differ(plan, group, earlier)
    predicted = group.before.template if group.before else None
    for node in [each.node for each in started if each.node][:_NODES_COMPARED]:
        actual, is_unhealthy = templates.of_node(node), templates.has_unhealthy_devices(node)
        if not predicted or (is_unhealthy and not _is_mostly_unhealthy(group)):
            continue
        if pod := _pod_that_does_not_fit(plan, simulation, predicted, actual, alone=is_unhealthy):
            how = ", ".join(_differences(pod, predicted, actual)) or "is not as expected"
            message = f"the new node {node.name} {how}, so pod {pod.key} does not fit on it"
            extended = backoff.extended(earlier, spec, now, "NodesDiffer", message)
            return replace(extended, node=node.name, pod=pod.key, template=actual)
    return None if started and not group.having("Booting") else earlier


def abandon_gangs(plans: Sequence[PolicyPlan], simulation: Simulation) -> None:
    """If a gang cannot be whole since a machine has failed, the nodes that came for it need no hold."""
    group_plans = [each for plan in plans for each in plan.group_plans]
    if not (failed := [member for each in group_plans for member in each.group.having("Failed")]):
        return
    gangs = (batch for batch in simulation.batches if batch.is_gang and batch.at_least)
    pods = [part.pods[0] for gang in gangs for part in gang.parts()]
    for group_plan in group_plans:
        if (shape := group_plan.group.shape) and any(not simulation.refusal(pod, shape) for pod in pods):
            group_plan.abandoned_since = max(each.since for each in failed) - _SAME_ROUND_SECONDS


def _is_mostly_unhealthy(group: NodeGroup) -> bool:
    """One broken device says little of the next machine."""
    nodes = [each.node for each in group.having("Ready") if each.node]
    unhealthy = sum(map(templates.has_unhealthy_devices, nodes))
    return 2 * unhealthy > len(nodes) + bool(group.having("Booting"))


def _while_nodes_differ(plan: PolicyPlan, group: NodeGroup, earlier: Backoff) -> Backoff | None:
    """Some labels come minutes after a node is Ready."""
    for member in group.having("Ready"):
        if member.node and member.node.name == earlier.node:
            waits = any(pod.key == earlier.pod for pod in plan.snapshot.workload(""))
            if plan.snapshot.workload(earlier.node) and not waits:
                return None
            return replace(earlier, template=templates.of_node(member.node))
    return earlier


def _pod_that_does_not_fit(
    plan: PolicyPlan, simulation: Simulation, predicted: NodeTemplate, actual: NodeTemplate, *, alone: bool
) -> Pod | None:
    """A waiting pod that needs a new node, and would fit on the one that was expected, but not on this.

    With `alone`, room on the nodes that still boot is no excuse: they are taken to be healthy.
    """
    if predicted == actual or not simulation.batches:
        return None
    expected, got = (templates.shape_of(each, plan.snapshot.daemon_sets) for each in (predicted, actual))

    def fits(pod: Pod, shape: NodeShape) -> bool:
        return not simulation.refusal(pod, shape) if alone else simulation.fits(pod, shape)

    pods = {simulation.kind_of(batch): batch.pods[0] for batch in simulation.batches}.values()
    return next((pod for pod in pods if fits(pod, expected) and not fits(pod, got)), None)


def _differences(pod: Pod, predicted: NodeTemplate, actual: NodeTemplate) -> Iterator[str]:
    required = pod.spec.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    selected = {*pod.spec.node_selector, *(each.key for term in terms for each in term.match_expressions)}
    for key in sorted(selected & predicted.labels.keys()):
        if actual.labels.get(key) != predicted.labels[key]:
            yield f"lacks the label {key}={predicted.labels[key]}"
    yield from (f"has the taint {taint.key}" for taint in actual.taints if taint not in predicted.taints)
    for name, _ in pod_requests(pod).amounts:
        if actual.allocatable.get(name, 0) < predicted.allocatable.get(name, 0):
            yield f"has less {name} than expected"


def passed_over(policy: SizingPolicy, now: float) -> set[str]:
    """The pods that are no demand for now. Nor are those like them."""
    return {each.pod for each in _recalled(policy, now) if backoff.lasts(each.backoff, now)}


def review_pods(plan: PolicyPlan, simulation: Simulation, now: float) -> None:
    """Times the pods that have room on the policy's Ready nodes, and that their scheduler leaves waiting."""
    spec, groups = plan.policy.spec, [group_plan.group for group_plan in plan.group_plans]
    ready = {each.node.name for group in groups for each in group.having("Ready") if each.node}
    is_quiet = not any(group.having("Booting") for group in groups)
    wait = min(max(spec.hold_seconds, _LEAST_WAIT_SECONDS), spec.boot_timeout_seconds)
    earlier = {each.pod: each for each in _recalled(plan.policy, now)}
    entries = []
    for batch in (*simulation.passed_over, *simulation.batches):
        if not (pod := next((each for each in batch.unbound if each.key in earlier), None) or _oldest(batch)):
            continue
        entry = earlier.get(pod.key) or Unscheduled(pod.key)
        if ready.isdisjoint(batch.nodes) or not batch.nodes.isdisjoint(simulation.new_nodes):
            entry = replace(entry, since=None)
        elif not entry.since:
            entry = replace(entry, since=datetime.fromtimestamp(int(now), UTC))
        elif is_quiet and now - entry.since.timestamp() >= wait:
            scheduler = pod.spec.scheduler_name
            message = f"pod {pod.key} had room for {wait} s, and scheduler {scheduler} did not bind it"
            paused = backoff.extended(entry.backoff, spec, now, "PodsNotScheduled", message)
            entry = Unscheduled(pod.key, backoff=paused)
        if entry.since or entry.backoff:
            entries.append(entry)
    plan.unscheduled = tuple(sorted(entries, key=lambda each: (not each.backoff, each.pod))[:MAX_UNSCHEDULED])


def note_waiting(plan: PolicyPlan, simulation: Simulation, now: float) -> None:
    """Pods that wait because of a back-off fit no group as it is now, so nothing else would name them."""
    waiting = {pod.key for batch in simulation.batches for pod in batch.pods}
    groups = (group_plan.group.backoff for group_plan in plan.group_plans)
    causes = [each for each in groups if each and each.pod in waiting]
    causes += [each.backoff for each in plan.unscheduled if each.backoff]
    if cause := next((each for each in causes if backoff.lasts(each, now)), None):
        plan.shortfall = plan.shortfall or Cause(cause.reason, backoff.describe(cause))


def _recalled(policy: SizingPolicy, now: float) -> list[Unscheduled]:
    return [
        replace(each, backoff=backoff.remembered(each.backoff, policy.spec, now))
        for each in (() if policy.is_edited else policy.status.unscheduled)
    ]


def _oldest(batch: PodBatch) -> Pod | None:
    def age(pod: Pod) -> tuple[float, str]:
        created = pod.metadata.creation_timestamp
        return created.timestamp() if created else 0, pod.key

    return min(batch.unbound, key=age, default=None)
