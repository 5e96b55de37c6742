"""ClusterQueues with their flavors and checks looked up, and what stops each from admitting."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from berth.api.codec import FieldError, convert
from berth.api.kueue import (
    MULTIKUEUE,
    PLACEMENT_CONTROLLER,
    AdmissionCheck,
    ClusterQueue,
    Document,
    LocalQueue,
    ResourceFlavor,
)
from berth.api.meta import NO_LABELS, Labels, Model
from berth.api.node import Taint
from berth.api.pod import Toleration
from berth.api.quantity import ResourceList
from berth.api.schema import check_choice
from berth.api.selectors import LabelSelector

STOP_POLICIES = ("None", "Hold", "HoldAndDrain")

_FOLLOWED = "any value"
# Every other field is named as not honoured, and so is one of these with a value that is not listed.
_HONOURED: dict[str, Any] = {
    "ClusterQueue": {
        **dict.fromkeys(
            ("namespaceSelector", "cohortName", "admissionChecksStrategy", "queueingStrategy", "stopPolicy"),
            _FOLLOWED,
        ),
        "resourceGroups": _FOLLOWED,
        "flavorFungibility": {"whenCanBorrow": _FOLLOWED, "whenCanPreempt": _FOLLOWED},
        "preemption": {
            "withinClusterQueue": ["Never"],
            "reclaimWithinCohort": ["Never"],
            "borrowWithinCohort": {"policy": ["Never"]},
        },
        "admissionScope": {"admissionMode": ["NoAdmissionFairSharing"]},
    },
    "LocalQueue": {"clusterQueue": _FOLLOWED, "stopPolicy": _FOLLOWED},
    "ResourceFlavor": dict.fromkeys(("nodeLabels", "nodeTaints", "tolerations"), _FOLLOWED),
    "MultiKueueConfig": {"clusters": _FOLLOWED, "quotaManagement": ["Manual"]},
}


class Limits(NamedTuple):
    """In thousandths. None is no limit."""

    nominal: int
    borrowing: int | None
    lending: int | None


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


class QueueSpec(Model):
    namespace_selector: LabelSelector | None = None
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    admission_checks_strategy: _CheckStrategy = _CheckStrategy()
    flavor_fungibility: _Fungibility = _Fungibility()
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


class ActiveCondition(NamedTuple):
    """The condition Active."""

    active: bool
    reason: str
    message: str


@dataclass(frozen=True)
class Queue:
    name: str
    spec: QueueSpec
    activity: ActiveCondition
    limits: dict[tuple[str, str], Limits] = field(default_factory=dict)
    """By flavor and resource."""

    @cached_property
    def resources(self) -> set[str]:
        return {resource for _, resource in self.limits}

    @cached_property
    def checks(self) -> list[str]:
        """For any of its flavors."""
        return self.checks_for([flavor for flavor, _ in self.limits])

    @property
    def is_strict(self) -> bool:
        return self.spec.queueing_strategy == "StrictFIFO"

    def checks_for(self, flavors: Iterable[str]) -> list[str]:
        rules = self.spec.admission_checks_strategy.admission_checks
        return [
            rule.name for rule in rules if not rule.on_flavors or set(rule.on_flavors).intersection(flavors)
        ]


class Queues:
    """A snapshot. `own_checks` has the state of each check that berth itself keeps."""

    def __init__(
        self,
        cluster_queues: Mapping[str, ClusterQueue],
        local_queues: Mapping[str, LocalQueue],
        flavors: Mapping[str, ResourceFlavor],
        checks: Mapping[str, AdmissionCheck],
        own_checks: Mapping[str, ActiveCondition],
    ) -> None:
        self.local = dict(local_queues)
        self.checks = dict(checks)
        self.flavors: dict[str, Flavor] = {}
        self._flavor_objects = flavors
        self._own_checks = own_checks
        self.by_name = {name: self._resolve(queue) for name, queue in cluster_queues.items()}
        self.flavors_change_pods = any(each.node_labels or each.tolerations for each in self.flavors.values())
        self._cohorts: dict[str, list[Queue]] = {}
        for queue in self.by_name.values():
            self._cohorts.setdefault(queue.spec.cohort_name, []).append(queue)
        self._local_activity = {key: self._resolve_local(key, local) for key, local in self.local.items()}

    def admits_like(self, other: "Queues") -> bool:
        """Whether the two would give every Workload the same verdict."""

        def all_that_counts(queues: Queues) -> object:
            behind = {key: each.spec.get("clusterQueue") for key, each in queues.local.items()}
            own = {name: each.spec for name, each in queues.checks.items()}
            return queues.by_name, queues.flavors, queues._local_activity, behind, own

        return all_that_counts(self) == all_that_counts(other)

    def behind(self, local_queue: str) -> Queue | None:
        local = self.local.get(local_queue)
        return self.by_name.get(str(local.spec.get("clusterQueue"))) if local else None

    def cohort(self, queue: Queue) -> list[Queue]:
        """With the queue itself."""
        return self._cohorts[queue.spec.cohort_name] if queue.spec.cohort_name else [queue]

    def local_activity(self, key: str) -> ActiveCondition:
        found = self._local_activity.get(key)
        return found or ActiveCondition(False, "Inadmissible", f"LocalQueue {key} does not exist")

    def is_own(self, check: str) -> bool:
        return check in self._own_checks

    def routing_check(self, names: Iterable[str]) -> str:
        """The one among them that says which clusters there are to choose from. Empty if none does."""
        own = [name for name in names if name in self._own_checks]
        return min(own, key=lambda name: self.checks[name].spec.controller_name == MULTIKUEUE, default="")

    def routing_check_of(self, queue: Queue | None) -> str:
        return self.routing_check(queue.checks) if queue else ""

    def _resolve_local(self, key: str, local: LocalQueue) -> ActiveCondition:
        if (policy := local.spec.get("stopPolicy") or "None") != "None":
            return ActiveCondition(
                False, "Stopped", f"LocalQueue {key} is stopped: its stopPolicy is {policy}"
            )
        if not (queue := self.behind(key)):
            problem = f"ClusterQueue {local.spec.get('clusterQueue') or '(not named)'} does not exist"
            return ActiveCondition(False, "ClusterQueueDoesNotExist", problem)
        if not queue.activity.active:
            problem = f"ClusterQueue {queue.name} is inactive: {queue.activity.message}"
            return ActiveCondition(False, "ClusterQueueIsInactive", problem)
        return _ready("Can submit new workloads to localQueue", unhonoured("LocalQueue", local.spec))

    def _resolve(self, queue: ClusterQueue) -> Queue:
        try:
            spec = convert(queue.spec, QueueSpec)
            if spec.namespace_selector:
                spec.namespace_selector.validate("namespaceSelector")
        except FieldError as error:
            return Queue(queue.name, QueueSpec(), ActiveCondition(False, "InvalidSpec", f"spec: {error}"))
        limits = {
            (flavor.name, quota.name): quota.limits()
            for group in spec.resource_groups
            for flavor in group.flavors
            for quota in flavor.resources
        }
        flavors = list(dict.fromkeys(flavor for flavor, _ in limits))
        if problems := list(self._problems(spec, flavors)):
            message = "; ".join(message for _, message in problems)
            return Queue(queue.name, spec, ActiveCondition(False, problems[0][0], message), limits)
        ignored = unhonoured("ClusterQueue", queue.spec)
        for name in flavors:
            fields = unhonoured("ResourceFlavor", self._flavor_objects[name].spec)
            ignored += [f"{each} of ResourceFlavor {name}" for each in fields]
        return Queue(queue.name, spec, _ready("Can admit new workloads", ignored), limits)

    def _problems(self, spec: QueueSpec, flavors: list[str]) -> Iterator[tuple[str, str]]:
        if spec.stop_policy != "None":
            yield "Stopped", f"its stopPolicy is {spec.stop_policy}"
        for name in flavors:
            if name not in self._flavor_objects:
                yield "FlavorNotFound", f"ResourceFlavor {name} does not exist"
                continue
            try:
                self.flavors[name] = convert(self._flavor_objects[name].spec, Flavor)
            except FieldError as error:
                yield "InvalidFlavor", f"ResourceFlavor {name}: spec: {error}"
        names = [rule.name for rule in spec.admission_checks_strategy.admission_checks]
        for name in names:
            if name not in self.checks:
                yield "AdmissionCheckNotFound", f"AdmissionCheck {name} does not exist"
            elif not (state := self._check_activity(name)).active:
                yield "AdmissionCheckInactive", f"AdmissionCheck {name} is inactive: {state.message}"
        if all(name in self.checks for name in names) and not self.routing_check(names):
            fix = f"add an AdmissionCheck of {PLACEMENT_CONTROLLER} or {MULTIKUEUE}"
            yield "NoMultiKueueCheck", f"berth runs no Job on the hub itself; {fix}"

    def _check_activity(self, name: str) -> ActiveCondition:
        if name in self._own_checks:
            return self._own_checks[name]
        if condition := self.checks[name].status.condition("Active"):
            return ActiveCondition(condition.status == "True", condition.reason, condition.message)
        return ActiveCondition(
            False, "", f"its controller {self.checks[name].spec.controller_name} has not marked it Active"
        )


def unhonoured(kind: str, spec: Document | None) -> list[str]:
    """The fields of a v1beta2 spec that berth does not act on."""
    return _unhonoured(spec, _HONOURED[kind]) if spec and kind in _HONOURED else []


def _ready(message: str, ignored: list[str]) -> ActiveCondition:
    return ActiveCondition(
        True, "Ready", f"{message}. berth does not honour {', '.join(ignored)}" if ignored else message
    )


def _unhonoured(written: Document, honoured: Mapping[str, Any], path: str = "spec") -> list[str]:
    found = []
    for name, value in written.items():
        rule = honoured.get(name, {} if isinstance(value, dict) else [])
        if isinstance(rule, dict) and isinstance(value, dict):
            found += _unhonoured(value, rule, f"{path}.{name}")
        elif rule is not _FOLLOWED and value is not None and value not in list(rule):
            found.append(f"{path}.{name}")
    return found
