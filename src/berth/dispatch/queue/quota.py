"""Quota by flavor: what each queue holds, what it may still take, and which flavors a Workload can have."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple, TypeAlias

from berth.api.kueue import Admission, PodSetAssignment
from berth.api.pod import tolerated
from berth.api.quantity import ResourceList, spell
from berth.dispatch.jobs.workload_info import PodSetInfo
from berth.dispatch.queue.queues import Flavor, Queue, Queues, ResourceGroup

FlavorResource: TypeAlias = tuple[str, str]
Usage: TypeAlias = defaultdict[FlavorResource, int]
"""In thousandths."""

MAX_ASSIGNMENTS = 16


class FlavorAssignment(NamedTuple):
    """One flavor for each pod set and resource group, all with quota to spare."""

    admission: Admission
    borrows: bool


def add_usage(usage: Usage, assignments: Sequence[PodSetAssignment], sign: int = 1) -> Usage:
    for each in assignments:
        for resource in each.resource_usage:
            usage[each.flavors.get(resource, ""), resource] += sign * each.resource_usage[resource]
    return usage


def usage_of(admission: Admission) -> Usage:
    return add_usage(defaultdict(int), admission.pod_set_assignments)


def flavors_of(admission: Admission, pod_set: str = "") -> list[str]:
    assignments = [each for each in admission.pod_set_assignments if pod_set in ("", each.name)]
    return sorted({flavor for each in assignments for flavor in each.flavors.values()})


class QuotaUsage:
    def __init__(self) -> None:
        self.held: dict[str, Admission] = {}
        """By Workload."""
        self._usage: defaultdict[str, Usage] = defaultdict(lambda: defaultdict(int))

    def record(self, workload: str, admission: Admission | None) -> bool:
        """What a Workload holds from now on. True if it gave some back."""
        if (before := self.held.get(workload)) == admission:
            return False
        if before:
            add_usage(self._usage[before.cluster_queue], self.held.pop(workload).pod_set_assignments, -1)
        if admission:
            self.held[workload] = admission
            add_usage(self._usage[admission.cluster_queue], admission.pod_set_assignments)
        return before is not None

    def unused(self, queue: Queue, slot: FlavorResource) -> int:
        """Of its own nominal quota. Negative while it borrows."""
        return queue.limits[slot].nominal - self._usage[queue.name][slot]

    def available(self, queue: Queue, slot: FlavorResource, cohort: Sequence[Queue]) -> int:
        """`cohort` includes the queue. An inactive member lends nothing, but what it borrowed counts."""
        limits, unused = queue.limits[slot], self.unused(queue, slot)
        if not queue.spec.cohort_name:
            return unused
        others = 0
        for member in cohort:
            if member is not queue and slot in member.limits:
                lendable = member.limits[slot].lending if member.activity.active else 0
                spare = self.unused(member, slot)
                others += spare if lendable is None else min(spare, lendable)
        if limits.lending is not None:  # What it does not lend is its own, whatever the others hold.
            others = max(others, -limits.lending)
        return unused + (others if limits.borrowing is None else min(others, limits.borrowing))

    def is_overdrawn(self, admission: Admission, queues: Queues) -> bool:
        """Whether more is held than there is, of anything that this admission holds."""
        queue = queues.by_name.get(admission.cluster_queue)
        return queue is not None and any(
            slot in queue.limits and self.available(queue, slot, queues.cohort(queue)) < 0
            for slot in usage_of(admission)
        )


def assign_flavors(
    pod_sets: Sequence[PodSetInfo], queue: Queue, queues: Queues, usage: QuotaUsage
) -> list[FlavorAssignment] | str:
    """In order of preference, or else why there is none. Raises FieldError."""
    partial: list[tuple[PodSetAssignment, ...]] = [()]
    for pod_set in pod_sets:
        extended, objection = list[tuple[PodSetAssignment, ...]](), ""
        for earlier in partial:
            found = _for_pod_set(pod_set, add_usage(defaultdict(int), earlier), queue, queues, usage)
            if isinstance(found, str):
                objection = objection or found
            else:
                extended += [(*earlier, each) for each in found]
        if not extended:
            return objection
        partial = extended[:MAX_ASSIGNMENTS]

    assignments = []
    for each in partial:
        admission = Admission(queue.name, each)
        borrows = bool(queue.spec.cohort_name) and any(
            amount > usage.unused(queue, slot) for slot, amount in usage_of(admission).items()
        )
        assignments.append(FlavorAssignment(admission, borrows))
    if queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor":
        assignments.sort(key=lambda each: each.borrows)
    return assignments


def charged(pod_set: PodSetInfo, queue: Queue) -> dict[str, int]:
    """What all of its pods take, in thousandths."""
    needs = {name: amount * pod_set.count for name, amount in pod_set.requests().items()}
    return needs | {"pods": 1000 * pod_set.count} if "pods" in queue.resources else needs


def _for_pod_set(
    pod_set: PodSetInfo, taken: Usage, queue: Queue, queues: Queues, usage: QuotaUsage
) -> list[PodSetAssignment] | str:
    """`taken` is what the Workload's earlier pod sets have."""
    needs, choices = charged(pod_set, queue), []
    if not needs.keys() <= queue.resources:
        uncovered = ", ".join(sorted(needs.keys() - queue.resources))
        return f"ClusterQueue {queue.name} has no quota for {uncovered}; add it to coveredResources"
    for group in queue.spec.resource_groups:
        if wanted := {name: needs[name] for name in group.covered_resources if name in needs}:
            usable, objections = [], []
            for name in (flavor.name for flavor in group.flavors):
                objection = _mismatch(pod_set, queues.flavors[name], group, queues) or next(
                    _shortages(wanted, name, taken, queue, queues.cohort(queue), usage), ""
                )
                if objection:
                    objections.append(f"flavor {name}: {objection}")
                else:
                    usable.append(dict.fromkeys(wanted, name))
            if not usable:
                return f"ClusterQueue {queue.name}, {'; '.join(objections)}"
            choices.append(usable)
    return [
        PodSetAssignment(
            pod_set.name,
            {resource: flavor for each in choice for resource, flavor in each.items()},
            ResourceList(needs),
            pod_set.count,
        )
        for choice in islice(product(*choices), MAX_ASSIGNMENTS)
    ]


def _shortages(
    wanted: Mapping[str, int], flavor: str, taken: Usage, queue: Queue, cohort: list[Queue], usage: QuotaUsage
) -> Iterator[str]:
    """They name no amount that is free, which changes with each Job that ends."""
    for resource, own in wanted.items():
        if (amount := own + taken[flavor, resource]) > usage.available(queue, (flavor, resource), cohort):
            asked = spell(amount)
            if amount > QuotaUsage().available(queue, (flavor, resource), cohort):
                yield f"{asked} {resource} is more than the queue can ever have"
            else:
                yield f"insufficient unused quota for {asked} {resource}"


def _mismatch(pod_set: PodSetInfo, flavor: Flavor, group: ResourceGroup, queues: Queues) -> str:
    """Only the labels that tell the group's flavors apart are compared. The rest is for the nodes."""
    spec, labels = pod_set.spec, flavor.node_labels
    for taint in flavor.node_taints:
        if taint.effect != "PreferNoSchedule" and not tolerated(taint, spec.tolerations + flavor.tolerations):
            return f"the pods do not tolerate its taint {taint.key}"
    required = spec.affinity.node_affinity.required
    if not (spec.node_selector or required):
        return ""
    keys = {key for each in group.flavors for key in queues.flavors[each.name].node_labels}
    for key in sorted(keys & spec.node_selector.keys()):
        if labels.get(key) != spec.node_selector[key]:
            return f"it does not match the pods' nodeSelector on {key}"
    if required and not any(
        all(each.accepts(labels.get(each.key)) for each in term.match_expressions if each.key in keys)
        for term in required.node_selector_terms
    ):
        return "it does not match the pods' node affinity"
    return ""
