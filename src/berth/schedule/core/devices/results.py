"""From the devices that a search chose to what is written on a claim."""

import uuid
from collections.abc import Mapping, Sequence

from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.resource import (
    AllocatedDevices,
    Allocation,
    DeviceClaim,
    DeviceClass,
    DeviceConfig,
    DeviceResult,
    applies,
)
from berth.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from berth.schedule.core.devices.allocator import Choice


def result_of(choice: Choice, unique: str = "") -> DeviceResult:
    """`unique` tells this claim's shares from those of others."""
    alternative, candidate, consumed = choice
    spec, share = alternative.spec, ""
    if candidate.device.allow_multiple_allocations and not spec.admin_access:
        share = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{unique} {alternative.name} {candidate.id}"))
    capacity = ResourceList(consumed) if consumed else NO_RESOURCES
    return DeviceResult(alternative.name, *candidate.id, spec.admin_access, spec.tolerations, share, capacity)


def allocation_of(
    claim: DeviceClaim, chosen: Sequence[Choice], classes: Mapping[str, DeviceClass], unique: str
) -> Allocation:
    by_class: dict[str, dict[str, None]] = {}
    for alternative, _, _ in chosen:
        by_class.setdefault(alternative.spec.device_class_name, {})[alternative.name] = None
    config = [
        DeviceConfig("FromClass", tuple(requests), each.opaque)
        for name, requests in by_class.items()
        for each in classes[name].spec.config
    ]
    config += [
        DeviceConfig("FromClaim", each.requests, each.opaque)
        for each in claim.config
        if not each.requests or any(applies(each.requests, choice.alternative.name) for choice in chosen)
    ]
    results = tuple([result_of(each, unique) for each in chosen])
    return Allocation(AllocatedDevices(results, tuple(config)), _node_selector(chosen))


def _node_selector(chosen: Sequence[Choice]) -> NodeSelector | None:
    reaches = [each.candidate.reach for each in chosen]
    if node := next((each.node_name for each in reaches if each.node_name), ""):
        return NodeSelector((NodeSelectorTerm((), (Requirement("metadata.name", "In", (node,)),)),))
    terms = [
        term for each in reaches if each.node_selector for term in each.node_selector.node_selector_terms
    ]
    labels = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return NodeSelector((NodeSelectorTerm(labels, fields),)) if labels or fields else None
