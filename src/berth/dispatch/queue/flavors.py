"""Which flavors a Workload can have, now or after preemption. The first that is offered is Kueue's choice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import islice, product
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.kueue import Admission, PodSetAssignment
from berth.api.pod import tolerated
from berth.api.quantity import ResourceList, spell
from berth.dispatch.jobs.workload_info import PodSetInfo, WorkloadInfo
from berth.dispatch.queue.cohorts import FlavorResource
from berth.dispatch.queue.preemption import IN_QUEUE, Preemptor
from berth.dispatch.queue.queues import Queue, Queues
from berth.dispatch.queue.quota import QuotaUsage, Usage, add_usage, flavors_of
from berth.dispatch.queue.specs import Flavor, ResourceGroup

MAX_ASSIGNMENTS = 16


class FlavorAssignment(NamedTuple):
    """One flavor for each pod set and resource group."""

    admission: Admission
    height: int = 0
    """Of the cohort from which it would borrow. 0 if it would not."""
    contested: frozenset[FlavorResource] = frozenset()
    """What is available only after preemption."""


class _Mode(IntEnum):
    FIT = 0
    RECLAIM = 1
    PREEMPT = 2
    """Unlike a reclaim, it takes a victim from the queue itself."""


class _Offer(NamedTuple):
    """Of one flavor, for the resources of one group."""

    flavors: dict[str, str]
    mode: _Mode
    height: int
    contested: frozenset[FlavorResource]


def assign_flavors(
    pod_sets: Sequence[PodSetInfo],
    queue: Queue,
    queues: Queues,
    usage: QuotaUsage,
    preemptor: Preemptor | None = None,
) -> list[FlavorAssignment] | str:
    """In order of preference, or else why there is none. Raises FieldError."""
    assigner, partial = _Assigner(queue, queues, usage, preemptor), [FlavorAssignment(Admission(queue.name))]
    for pod_set in pod_sets:
        extended, objection = list[FlavorAssignment](), ""
        for earlier in partial:
            if isinstance(found := assigner.extend(earlier, pod_set), str):
                objection = objection or found
            else:
                extended += found
        if not extended:
            return objection
        partial = extended[:MAX_ASSIGNMENTS]
    return partial


def charged(pod_set: PodSetInfo, queue: Queue) -> dict[str, int]:
    """What all of its pods take, in thousandths."""
    needs = {name: amount * pod_set.count for name, amount in pod_set.charges(queue.resources).items()}
    return needs | {"pods": 1000 * pod_set.count} if "pods" in queue.resources else needs


class _Assigner:
    def __init__(self, queue: Queue, queues: Queues, usage: QuotaUsage, preemptor: Preemptor | None) -> None:
        self._queue, self._queues, self._usage, self._preemptor = queue, queues, usage, preemptor
        self._node, self._fungibility = queues.nodes[queue.name], queue.spec.flavor_fungibility

    def extend(self, earlier: FlavorAssignment, pod_set: PodSetInfo) -> list[FlavorAssignment] | str:
        queue, before = self._queue, earlier.admission.pod_set_assignments
        needs, taken, choices = charged(pod_set, queue), add_usage(defaultdict(int), before), []
        if not needs.keys() <= queue.resources:
            uncovered = ", ".join(sorted(needs.keys() - queue.resources))
            return f"ClusterQueue {queue.name} has no quota for {uncovered}; add it to coveredResources"
        for group in queue.spec.resource_groups:
            if wanted := {name: needs[name] for name in group.covered_resources if name in needs}:
                offers, objections = [], []
                for name in (flavor.name for flavor in group.flavors):
                    mismatch = _mismatch(pod_set, self._queues.flavors[name], group, self._queues)
                    if isinstance(offer := mismatch or self._offer(name, wanted, taken), str):
                        objections.append(f"flavor {name}: {offer}")
                    else:
                        offers.append(offer)
                if not offers:
                    return f"ClusterQueue {queue.name}, {'; '.join(objections)}"
                choices.append(sorted(offers, key=self._turn) if len(offers) > 1 else offers)
        found = []
        for choice in islice(product(*choices), MAX_ASSIGNMENTS):
            flavors, (_, height, contested) = dict[str, str](), earlier
            for offer in choice:
                flavors |= offer.flavors
                height, contested = max(height, offer.height), contested | offer.contested
            assignment = PodSetAssignment(pod_set.name, flavors, ResourceList(needs), pod_set.count)
            found.append(FlavorAssignment(Admission(queue.name, (*before, assignment)), height, contested))
        return found

    def _offer(self, flavor: str, wanted: Mapping[str, int], taken: Usage) -> _Offer | str:
        """An objection names no amount that is free, which changes with each Job that ends."""
        node, usage, worst, contested = self._node, self._usage, (_Mode.FIT, 0), []
        for resource, own in wanted.items():
            amount = own + taken[slot := (flavor, resource)]
            if amount <= usage.available(node, slot):
                found = _Mode.FIT, usage.settles_at(node, slot, amount).height
            elif amount > node.potential(slot):
                return f"{spell(amount)} {resource} is more than the queue can ever have"
            elif after_preemption := self._after_preemption(slot, amount):
                found = after_preemption
                contested.append(slot)
            else:
                return f"insufficient unused quota for {spell(amount)} {resource}"
            if found != worst:
                worst = max(worst, found, key=self._preference)
        return _Offer(dict.fromkeys(wanted, flavor), *worst, frozenset(contested))

    def _after_preemption(self, slot: FlavorResource, amount: int) -> tuple[_Mode, int] | None:
        node, usage, preemptor = self._node, self._usage, self._preemptor
        if not preemptor or not (
            amount <= node.quota[slot] or usage.settles_at(node, slot, amount).parent or preemptor.may_borrow
        ):
            return None
        for _, victims in preemptor.victims(defaultdict(int, {slot: amount}), [slot]):
            for holder, _ in victims:
                usage.charge(holder.node.name, holder.usage, -1)
            height = usage.settles_at(node, slot, amount).height
            for holder, _ in victims:
                usage.charge(holder.node.name, holder.usage)
            return _Mode.PREEMPT if any(
                each.reason == IN_QUEUE for each in victims
            ) else _Mode.RECLAIM, height
        return None

    def _preference(self, outcome: tuple[_Mode, int]) -> tuple[int, int]:
        mode, height = outcome
        return (height, mode) if self._fungibility.preference == "PreemptionOverBorrowing" else (mode, height)

    def _turn(self, offer: _Offer) -> tuple[int, ...]:
        """Those at which the search would stop come in the queue's order, and then the rest, best first."""
        fungibility = self._fungibility
        goes_on = (offer.mode and fungibility.when_can_preempt == "TryNextFlavor") or (
            offer.height and fungibility.when_can_borrow == "TryNextFlavor"
        )
        return self._preference((offer.mode, offer.height)) if goes_on else ()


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


def as_admitted(info: WorkloadInfo, admission: Admission, queues: Queues) -> WorkloadInfo:
    """With the node labels and tolerations of its flavors, and perhaps fewer pods."""
    if 0 < admission.pods < sum(each.count for each in info.pod_sets):
        if any(each.min_count for each in info.pod_sets):
            admitted = {each.name: each.count for each in admission.pod_set_assignments}
            info = info.with_counts([admitted.get(each.name) or each.count for each in info.pod_sets])
        elif len(info.pod_sets) == 1:
            info = info.narrowed(admission.pods)
    if not queues.flavors_change_pods:
        return info
    pod_sets = []
    for pod_set in info.pod_sets:
        for name in flavors_of(admission, pod_set.name):
            if flavor := queues.flavors.get(name):
                pod_set = pod_set.with_flavor(flavor.node_labels, flavor.tolerations)
        pod_sets.append(pod_set)
    return replace(info, pod_sets=tuple(pod_sets))
