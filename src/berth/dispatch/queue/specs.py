"""The specs of ClusterQueues, Cohorts and ResourceFlavors, and which of their fields berth honours."""

import math
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from berth.api.kueue import (
    HALF_LIFE_ANNOTATION,
    MIN_RUN_TIME_ANNOTATION,
    ORDER_ANNOTATION,
    USAGE_WEIGHTS_ANNOTATION,
    Document,
)
from berth.api.meta import NO_LABELS, Labels, Model
from berth.api.node import Taint
from berth.api.pod import Toleration
from berth.api.quantity import ResourceList, parse_quantity
from berth.api.schema import check_choice
from berth.api.selectors import LabelSelector
from berth.dispatch.queue.cohorts import FlavorResource, Limits
from berth.text import seconds_in

STOP_POLICIES = ("None", "Hold", "HoldAndDrain")

_BY_USAGE = "UsageBasedAdmissionFairSharing"
_HALF_LIFE_DAYS = 7
_OF_USAGE = HALF_LIFE_ANNOTATION, USAGE_WEIGHTS_ANNOTATION
_ANNOTATIONS = ORDER_ANNOTATION, MIN_RUN_TIME_ANNOTATION, *_OF_USAGE
_WEIGHT = re.compile(r"\s*([^\s=:]+)\s*[=:]\s*([0-9]{1,12}(?:\.[0-9]+)?(?:e-?[0-9]{1,2})?)\s*")

_FOLLOWED = "any value"
# Every other field is named as not honoured, and so is one of these with a value that is not listed.
_HONOURED: dict[str, Any] = {
    "ClusterQueue": {
        **dict.fromkeys(
            ("namespaceSelector", "cohortName", "admissionChecksStrategy", "queueingStrategy", "stopPolicy"),
            _FOLLOWED,
        ),
        "resourceGroups": _FOLLOWED,
        **dict.fromkeys(("flavorFungibility", "preemption", "fairSharing"), _FOLLOWED),
        "admissionScope": {"admissionMode": ["NoAdmissionFairSharing", _BY_USAGE]},
    },
    "Cohort": dict.fromkeys(("parentName", "resourceGroups", "fairSharing"), _FOLLOWED),
    "LocalQueue": dict.fromkeys(("clusterQueue", "stopPolicy", "fairSharing"), _FOLLOWED),
    "ResourceFlavor": dict.fromkeys(("nodeLabels", "nodeTaints", "tolerations"), _FOLLOWED),
    "MultiKueueConfig": {"clusters": _FOLLOWED, "quotaManagement": ["Manual"]},
}


class _ResourceQuota(Model):
    name: str
    nominal_quota: str | float
    borrowing_limit: str | float | None = None
    lending_limit: str | float | None = None

    def __post_init__(self) -> None:
        self.limits()

    def limits(self) -> Limits:
        def amount(quantity: str | float) -> int:
            return ResourceList.from_json({self.name: quantity})[self.name]

        borrowing, lending = (
            None if each is None else amount(each) for each in (self.borrowing_limit, self.lending_limit)
        )
        return Limits(amount(self.nominal_quota), borrowing, lending)


class _FlavorQuotas(Model):
    name: str
    resources: tuple[_ResourceQuota, ...] = ()


class ResourceGroup(Model):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[_FlavorQuotas, ...] = ()

    def __post_init__(self) -> None:
        for flavor in self.flavors:
            if {each.name for each in flavor.resources} != set(self.covered_resources):
                raise ValueError(f"flavor {flavor.name} must list exactly the coveredResources")


class _CheckRule(Model):
    name: str
    on_flavors: tuple[str, ...] = ()


class _CheckStrategy(Model):
    admission_checks: tuple[_CheckRule, ...] = ()


class _Fungibility(Model):
    when_can_borrow: str = "MayStopSearch"
    when_can_preempt: str = "TryNextFlavor"
    preference: str = "BorrowingOverPreemption"

    def __post_init__(self) -> None:
        check_choice("whenCanBorrow", self.when_can_borrow, ("MayStopSearch", "TryNextFlavor"))
        check_choice("whenCanPreempt", self.when_can_preempt, ("MayStopSearch", "TryNextFlavor"))
        check_choice("preference", self.preference, ("BorrowingOverPreemption", "PreemptionOverBorrowing"))


class _BorrowWithinCohort(Model):
    policy: str = "Never"
    max_priority_threshold: int | None = None

    def __post_init__(self) -> None:
        check_choice("policy", self.policy, ("Never", "LowerPriority"))

    def covers(self, priority: int) -> bool:
        threshold = self.max_priority_threshold
        return self.policy != "Never" and (threshold is None or priority <= threshold)


class PreemptionSpec(Model):
    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"
    borrow_within_cohort: _BorrowWithinCohort = _BorrowWithinCohort()

    def __post_init__(self) -> None:
        check_choice(
            "withinClusterQueue",
            self.within_cluster_queue,
            ("Never", "LowerPriority", "LowerOrNewerEqualPriority"),
        )
        check_choice("reclaimWithinCohort", self.reclaim_within_cohort, ("Never", "LowerPriority", "Any"))


class _FairSharing(Model):
    weight: str | float = 1

    def __post_init__(self) -> None:
        if self.value < 0:
            raise ValueError("weight is negative; write 0 or more")

    @property
    def value(self) -> float:
        return float(parse_quantity(str(self.weight)))


class _WithQuota(Model):
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: _FairSharing = _FairSharing()

    def limits(self) -> dict[FlavorResource, Limits]:
        flavors = (flavor for group in self.resource_groups for flavor in group.flavors)
        return {(flavor.name, quota.name): quota.limits() for flavor in flavors for quota in flavor.resources}


class CohortSpec(_WithQuota):
    parent_name: str = ""


class LocalQueueSpec(Model):
    fair_sharing: _FairSharing = _FairSharing()


class _AdmissionScope(Model):
    admission_mode: str = ""


class QueueSpec(_WithQuota):
    admission_scope: _AdmissionScope = _AdmissionScope()
    namespace_selector: LabelSelector | None = None
    cohort_name: str = ""
    admission_checks_strategy: _CheckStrategy = _CheckStrategy()
    flavor_fungibility: _Fungibility = _Fungibility()
    preemption: PreemptionSpec = PreemptionSpec()
    queueing_strategy: str = "BestEffortFIFO"
    stop_policy: str = "None"

    def __post_init__(self) -> None:
        check_choice("queueingStrategy", self.queueing_strategy, ("BestEffortFIFO", "StrictFIFO"))
        check_choice("stopPolicy", self.stop_policy, STOP_POLICIES)
        covered = [name for group in self.resource_groups for name in group.covered_resources]
        if len(covered) != len(set(covered)):
            raise ValueError("resourceGroups: a resource is covered twice; keep it in one group")


class Flavor(Model):
    node_labels: Labels = NO_LABELS
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class FairAdmission(NamedTuple):
    half_life: float
    weights: Mapping[str, float]
    """For a core, a byte or a device of each resource. The default is 1."""


class Policies(NamedTuple):
    """What berth's annotations of a ClusterQueue choose."""

    min_run_seconds: float = 0.0
    """Its Workloads are not preempted before they have run for so long."""
    is_shortest_first: bool = False
    fair_admission: FairAdmission | None = None
    ignored: tuple[str, ...] = ()


def policies_of(annotations: Mapping[str, str], spec: QueueSpec) -> Policies:
    marks, ignored = {key: value.strip().lower() for key, value in annotations.items()}, []
    if (order := marks.get(ORDER_ANNOTATION, "age")) not in ("age", "shortest-first"):
        ignored.append(f"{ORDER_ANNOTATION}, which must be age or shortest-first")
    if (least := seconds_in(marks.get(MIN_RUN_TIME_ANNOTATION, "0s"))) is None:
        ignored.append(f"{MIN_RUN_TIME_ANNOTATION}, and preempts none of its Jobs until that is like 30m")
        least = math.inf  # Its owner meant to protect work.
    if not (half_life := seconds_in(marks.get(HALF_LIFE_ANNOTATION, f"{_HALF_LIFE_DAYS}d"))):
        ignored.append(f"{HALF_LIFE_ANNOTATION}, which must be like 7d")
        half_life = _HALF_LIFE_DAYS * 86_400
    terms = filter(str.strip, re.split("[,;]", annotations.get(USAGE_WEIGHTS_ANNOTATION, "")))
    if not all(pairs := list(map(_WEIGHT.fullmatch, terms))):
        ignored.append(f"{USAGE_WEIGHTS_ANNOTATION}, which must be like cpu=0.1,memory=0")
        pairs = []
    rule = FairAdmission(half_life, {each[1]: float(each[2]) for each in pairs if each})
    is_fair = spec.admission_scope.admission_mode == _BY_USAGE
    if not is_fair:
        needs = f"without admissionScope.admissionMode: {_BY_USAGE}"
        ignored += [f"{key} {needs}" for key in _OF_USAGE if key in annotations]
    for key in sorted(annotations.keys() - {*_ANNOTATIONS}):
        if key.startswith("berth.dev/") and (meant := get_close_matches(key, _ANNOTATIONS, 1, 0.85)):
            ignored.append(f"{key}, which may be meant as {meant[0]}")
    return Policies(least, order == "shortest-first", rule if is_fair else None, tuple(ignored))


def unhonoured(kind: str, spec: Document | None) -> list[str]:
    """The fields of a v1beta2 spec that berth does not act on."""
    return _unhonoured(spec, _HONOURED[kind]) if spec and kind in _HONOURED else []


def _unhonoured(written: Document, honoured: Mapping[str, Any], path: str = "spec") -> list[str]:
    found = []
    for name, value in written.items():
        rule = honoured.get(name, {} if isinstance(value, dict) else [])
        if isinstance(rule, dict) and isinstance(value, dict):
            found += _unhonoured(value, rule, f"{path}.{name}")
        elif rule is not _FOLLOWED and value is not None and value not in list(rule):
            found.append(f"{path}.{name}")
    return found
