"""Quota by flavor: what each queue holds, what it may still take, and which flavors a Workload can have."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from typing import NamedTuple, TypeAlias

from berth.api.kueue import Admission, PodSetAssignment
from berth.api.pod import tolerated
from berth.api.quantity import ResourceList, spell
from berth.dispatch.jobs.workload_info import PodSetInfo
from berth.dispatch.queue.queues import Flavor, Queue, Queues, ResourceGroup

Usage: TypeAlias = Counter[tuple[str, str]]
"""Thousandths, by flavor and resource."""

MAX_OFFERS = 16


class FlavorAssignment(NamedTuple):
    """One flavor for each resource group, all with quota to spare."""

    admission: Admission
    borrows: bool


def usage_of(admission: Admission) -> Usage:
    usage: Usage = Counter()
    for assignment in admission.pod_set_assignments:
        for resource, amount in assignment.resource_usage.items():
            usage[assignment.flavors.get(resource, ""), resource] += amount
    return usage


def flavors_of(admission: Admission, part: str = "") -> list[str]:
    assignments = (each for each in admission.pod_set_assignments if part in ("", each.name))
    return sorted({flavor for each in assignments for flavor in each.flavors.values()})


class QuotaUsage:
    def __init__(self) -> None:
        self._held: dict[str, Admission] = {}
        self._usage: defaultdict[str, Usage] = defaultdict(Counter)

    def record(self, workload: str, admission: Admission | None) -> None:
        """What a Workload holds from now on."""
        if (before := self._held.pop(workload, None)) is not None:
            self._usage[before.cluster_queue] -= usage_of(before)
        if admission is not None:
            self._held[workload] = admission
            self._usage[admission.cluster_queue] += usage_of(admission)

    def unused(self, queue: Queue, slot: tuple[str, str]) -> int:
        """Of its own nominal quota. Negative while it borrows."""
        return queue.limits[slot].nominal - self._usage[queue.name][slot]

    def available(self, queue: Queue, slot: tuple[str, str], cohort: Iterable[Queue]) -> int:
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


def offers(
    part: PodSetInfo, totals: Mapping[str, int], queue: Queue, queues: Queues, ledger: QuotaUsage
) -> list[FlavorAssignment] | str:
    """In order of preference, or else why there is none."""
    groups = queue.spec.resource_groups
    covered = {name for group in groups for name in group.covered_resources}
    if uncovered := sorted(totals.keys() - covered):
        return (
            f"ClusterQueue {queue.name} has no quota for {', '.join(uncovered)}; add it to coveredResources"
        )
    needs = {**totals, "pods": 1000 * part.pods} if "pods" in covered else totals
    cohort = queues.cohort(queue)

    choices = []
    for group in groups:
        if wanted := {name: needs[name] for name in group.covered_resources if name in needs}:
            usable, objections = [], []
            for name in (flavor.name for flavor in group.flavors):
                objection = _mismatch(part, queues.flavors[name], _label_keys(group, queues)) or next(
                    _shortages(wanted, name, queue, cohort, ledger), ""
                )
                if objection:
                    objections.append(f"flavor {name}: {objection}")
                else:
                    usable.append(dict.fromkeys(wanted, name))
            if not usable:
                return f"ClusterQueue {queue.name}, {'; '.join(objections)}"
            choices.append(usable)

    found = []
    for choice in islice(product(*choices), MAX_OFFERS):
        flavors = {resource: flavor for each in choice for resource, flavor in each.items()}
        assignment = PodSetAssignment(part.name, flavors, ResourceList(needs), part.pods)
        borrows = any(needs[name] > ledger.unused(queue, (flavor, name)) for name, flavor in flavors.items())
        found.append(FlavorAssignment(Admission(queue.name, (assignment,)), borrows))
    if queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor":
        found.sort(key=lambda offer: offer.borrows)
    return found


def _shortages(
    wanted: Mapping[str, int], flavor: str, queue: Queue, cohort: list[Queue], ledger: QuotaUsage
) -> Iterator[str]:
    """They name no amount that is free, or each finished Job would rewrite every waiting one."""
    for resource, amount in wanted.items():
        if amount > ledger.available(queue, (flavor, resource), cohort):
            asked = spell(amount)
            if amount > QuotaUsage().available(queue, (flavor, resource), cohort):
                yield f"{asked} {resource} is more than the queue can ever have"
            else:
                yield f"insufficient unused quota for {asked} {resource}"


def _label_keys(group: ResourceGroup, queues: Queues) -> set[str]:
    return {key for flavor in group.flavors for key in queues.flavors[flavor.name].node_labels}


def _mismatch(part: PodSetInfo, flavor: Flavor, keys: set[str]) -> str:
    """Only the labels that tell the group's flavors apart are compared. The rest is for the nodes."""
    spec, labels = part.spec, flavor.node_labels
    for taint in flavor.node_taints:
        if taint.effect != "PreferNoSchedule" and not tolerated(taint, spec.tolerations + flavor.tolerations):
            return f"the pods do not tolerate its taint {taint.key}"
    for key in keys & spec.node_selector.keys():
        if labels.get(key) != spec.node_selector[key]:
            return f"it does not match the pods' nodeSelector on {key}"
    required = spec.affinity.node_affinity.required
    if required and not any(
        all(each.accepts(labels.get(each.key)) for each in term.match_expressions if each.key in keys)
        for term in required.node_selector_terms
    ):
        return "it does not match the pods' node affinity"
    return ""
