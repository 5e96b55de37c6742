"""Kueue's kinds, from v1beta1 to v1beta2 and back.

Where the way back would not give what was written, as for a field that only one version has, the original
goes into an annotation. It is restored for as long as it still means what the object says.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

import msgspec

from berth.api.kueue import GROUP
from berth.errors import InputError

OLD, NEW = "v1beta1", "v1beta2"
MAX_DOMAINS = 100_000

Fields: TypeAlias = dict[str, Any]

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_WORKLOAD_PRIORITY = {"group": GROUP, "kind": "WorkloadPriorityClass"}
_POD_PRIORITY = {"group": "scheduling.k8s.io", "kind": "PriorityClass"}


class _Side(NamedTuple):
    keys: tuple[str, ...]
    translate: Callable[[Fields], Fields] = lambda _: {}
    """From those of `keys` that are present, to the other version's."""


class _Difference(NamedTuple):
    path: str
    """To the object that holds the fields. `*` is each item of a list."""
    old: _Side = _Side(())
    new: _Side = _Side(())


def convert(document: Fields, api_version: str) -> Fields:
    """Fields that are the same in both versions, or unknown, are kept as they are. Raises InputError."""
    source, target = (_version(each) for each in (document.get("apiVersion"), api_version))
    if source == target:
        return document
    converted: Fields = deepcopy(document) | {"apiVersion": api_version}
    metadata = converted.setdefault("metadata", {})
    annotations = metadata.pop("annotations", None) or {}
    remembered, to_remember = _read(annotations.pop(_annotation(target), "{}")), {}
    for path, old, new in _DIFFERENCES.get(document.get("kind", ""), ()):
        here, there = (old, new) if source == OLD else (new, old)
        for place, holder in _holders(converted, path.split("."), ""):
            name = f"{place}{(old.keys or new.keys)[0]}"
            with suppress(*_MALFORMED):  # Left as it is: one odd object must not fail a whole list.
                if (original := _translate(holder, here, there, remembered.get(name))) is not None:
                    to_remember[name] = original
    annotations.pop(_annotation(source), None)
    if to_remember:
        annotations[_annotation(source)] = msgspec.json.encode(to_remember, order="sorted").decode()
    if annotations:
        metadata["annotations"] = annotations
    return converted


def _translate(holder: Fields, here: _Side, there: _Side, remembered: Fields | None) -> Fields | None:
    """Rewrites `holder`. Gives the fields that it had, if they cannot be told from those that it has now."""
    fields = _pick(holder, here.keys)
    translated = here.translate(fields) if fields else {}
    with suppress(*_MALFORMED):
        if remembered and there.translate(remembered := _pick(remembered, there.keys)) == fields:
            translated = remembered
    is_reversible = (there.translate(translated) if translated else {}) == fields
    for key in fields:
        del holder[key]
    holder.update(translated)
    return None if is_reversible or not fields else fields


def _version(api_version: object) -> str:
    if api_version not in (f"{GROUP}/{OLD}", f"{GROUP}/{NEW}"):
        raise InputError(f"apiVersion {api_version!r} cannot be converted; use {GROUP}/{OLD} or {NEW}")
    return str(api_version).partition("/")[2]


def _annotation(version: str) -> str:
    return f"berth.dev/{version}-fields"


def _read(annotation: str) -> dict[str, Fields]:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(annotation, type=dict[str, Fields])
    return {}


def _holders(value: Any, path: list[str], place: str) -> Iterator[tuple[str, Fields]]:
    match value, path:
        case dict(), []:
            yield place, value
        case dict(), [key, *rest]:
            yield from _holders(value.get(key), rest, f"{place}{key}.")
        case list(), ["*", *rest]:
            for index, item in enumerate(value):
                if isinstance(item, dict):
                    yield from _holders(item, rest, f"{place}{item.get('name', index)}.")


def _pick(fields: Fields, keys: tuple[str, ...]) -> Fields:
    return {key: fields[key] for key in keys if key in fields}


def _renamed(path: str, old: str, new: str) -> _Difference:
    return _Difference(
        path, _Side((old,), lambda it: {new: it[old]}), _Side((new,), lambda it: {old: it[new]})
    )


def _may_stop_search(key: str, old_value: str) -> _Difference:
    def up(fields: Fields) -> Fields:
        return {key: "MayStopSearch"} if fields[key] == old_value else fields

    return _Difference("spec.flavorFungibility", _Side((key,), up), _Side((key,), dict))


def _checks_up(fields: Fields) -> Fields:
    strategy = fields.get("admissionChecksStrategy", {})
    rules = strategy.get("admissionChecks", [])
    named = {rule["name"] for rule in rules}
    listed = [
        {"name": name} for name in dict.fromkeys(fields.get("admissionChecks", ())) if name not in named
    ]
    return (
        {"admissionChecksStrategy": strategy | {"admissionChecks": rules + listed}} if rules or listed else {}
    )


def _priority_up(fields: Fields) -> Fields:
    if not fields.get("priorityClassName"):
        return {}
    is_kueues = fields.get("priorityClassSource") == f"{GROUP}/workloadpriorityclass"
    kind = _WORKLOAD_PRIORITY if is_kueues else _POD_PRIORITY
    return {"priorityClassRef": kind | {"name": fields["priorityClassName"]}}


def _priority_down(fields: Fields) -> Fields:
    reference = fields["priorityClassRef"]
    source = f"{reference['group']}/{reference['kind'].lower()}"
    return {"priorityClassName": reference["name"], "priorityClassSource": source}


def _domains_up(fields: Fields) -> Fields:
    if not (domains := fields["domains"]):
        return {"slices": []}
    levels = zip(*(domain["values"] for domain in domains), strict=True)
    whole = {
        "domainCount": len(domains),
        "podCounts": {"individual": [domain["count"] for domain in domains]},
        "valuesPerLevel": [{"individual": {"roots": list(values)}} for values in levels],
    }
    return {"slices": [whole]}


def _domains_down(fields: Fields) -> Fields:
    domains: list[Fields] = []
    for piece in fields["slices"]:
        if len(domains) + (size := piece["domainCount"]) > MAX_DOMAINS:
            raise ValueError
        for index in range(size):
            counts = piece["podCounts"]
            count = counts["universal"] if "universal" in counts else counts["individual"][index]
            domains.append(
                {"values": [_value(level, index) for level in piece["valuesPerLevel"]], "count": count}
            )
    return {"domains": domains}


def _value(level: Fields, index: int) -> Any:
    if "universal" in level:
        return level["universal"]
    values = level["individual"]
    return values.get("prefix", "") + values["roots"][index] + values.get("suffix", "")


_SOURCES = ("kubeConfig", "clusterProfileRef")
_DIFFERENCES = {
    "AdmissionCheck": (_Difference("spec", old=_Side(("retryDelayMinutes",))),),
    "ClusterQueue": (
        _renamed("spec", "cohort", "cohortName"),
        _Difference(
            "spec",
            _Side(("admissionChecks", "admissionChecksStrategy"), _checks_up),
            _Side(("admissionChecksStrategy",), dict),
        ),
        _may_stop_search("whenCanBorrow", "Borrow"),
        _may_stop_search("whenCanPreempt", "Preempt"),
        _Difference("spec", new=_Side(("concurrentAdmissionPolicy",))),
        _Difference("status", old=_Side(("pendingWorkloadsStatus",))),
        _Difference("status.fairSharing", old=_Side(("admissionFairSharingStatus",))),
    ),
    "Cohort": (_Difference("status.fairSharing", old=_Side(("admissionFairSharingStatus",))),),
    "LocalQueue": (
        _renamed("status", "flavorUsage", "flavorsUsage"),
        _Difference("status", old=_Side(("flavors",))),
    ),
    "MultiKueueCluster": (
        _Difference(
            "spec",
            _Side(_SOURCES, lambda fields: {"clusterSource": fields}),
            _Side(("clusterSource",), lambda fields: _pick(fields["clusterSource"], _SOURCES)),
        ),
    ),
    "MultiKueueConfig": (_Difference("spec", new=_Side(("quotaManagement",))),),
    "Workload": (
        _Difference(
            "spec",
            _Side(("priorityClassName", "priorityClassSource"), _priority_up),
            _Side(("priorityClassRef",), _priority_down),
        ),
        _Difference("spec", new=_Side(("preemptionGates",))),
        _Difference("spec.podSets.*.topologyRequest", new=_Side(("podsetSliceRequiredTopologyConstraints",))),
        _Difference("status", new=_Side(("preemptionGates",))),
        _renamed("status", "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds"),
        _Difference(
            "status.admission.podSetAssignments.*.topologyAssignment",
            _Side(("domains",), _domains_up),
            _Side(("slices",), _domains_down),
        ),
    ),
}
