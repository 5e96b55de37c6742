"""ClusterQueues with their flavors and checks looked up, and what stops each from admitting."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from berth.api.codec import FieldError, convert
from berth.api.kueue import (
    MULTIKUEUE,
    PLACEMENT_CONTROLLER,
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
)
from berth.dispatch.queue.cohorts import FlavorResource, Limits, QuotaNode
from berth.dispatch.queue.specs import (
    CohortSpec,
    Flavor,
    LocalQueueSpec,
    Policies,
    QueueSpec,
    policies_of,
    unhonoured,
)

ALL_CLUSTERS = ""
"""Stands for the admission check of a queue that has none to name clusters."""
MAX_COHORT_DEPTH = 50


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
    limits: dict[FlavorResource, Limits] = field(default_factory=dict)
    policies: Policies = field(default_factory=Policies)

    @cached_property
    def reclaims(self) -> bool:
        return bool(self.spec.cohort_name) and self.spec.preemption.reclaim_within_cohort != "Never"

    @cached_property
    def preempts(self) -> bool:
        return self.reclaims or self.spec.preemption.within_cluster_queue != "Never"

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

    @property
    def has_one_flavor(self) -> bool:
        """For each resource."""
        return len(self.limits) == len(self.resources)

    def checks_for(self, flavors: Iterable[str]) -> list[str]:
        rules = self.spec.admission_checks_strategy.admission_checks
        return [
            rule.name for rule in rules if not rule.on_flavors or set(rule.on_flavors).intersection(flavors)
        ]


class Queues:
    """A snapshot. `own_checks` has the state of each check that berth itself keeps.

    Beside Kueue a queue `needs_checks`, or its Jobs stay on the hub. A plan by quota alone `ignores_checks`.
    """

    def __init__(
        self,
        cluster_queues: Mapping[str, ClusterQueue],
        local_queues: Mapping[str, LocalQueue],
        flavors: Mapping[str, ResourceFlavor],
        checks: Mapping[str, AdmissionCheck],
        own_checks: Mapping[str, ActiveCondition],
        cohorts: Mapping[str, Cohort],
        *,
        needs_checks: bool = False,
        ignores_checks: bool = False,
    ) -> None:
        self.local = dict(local_queues)
        self.checks = dict(checks)
        self.flavors: dict[str, Flavor] = {}
        self._flavor_objects = flavors
        self._own_checks, self._needs_checks, self._ignores_checks = own_checks, needs_checks, ignores_checks
        self._cohorts = {name: _cohort_spec(each) for name, each in cohorts.items()}
        self.by_name = {name: self._resolve(queue) for name, queue in cluster_queues.items()}
        self.flavors_change_pods = any(each.node_labels or each.tolerations for each in self.flavors.values())
        self._routing_checks: dict[str, list[str]] = {}
        self.nodes = self._tree()
        """Of each ClusterQueue."""
        self.any_preempts = any(each.preempts for each in self.by_name.values())
        self.local_weights: dict[str, float] = {}
        self._local_activity = {key: self._resolve_local(key, local) for key, local in self.local.items()}

    def admits_like(self, other: "Queues") -> bool:
        """Whether the two would give every Workload the same verdict."""

        def all_that_counts(queues: Queues) -> object:
            behind = {key: each.spec.get("clusterQueue") for key, each in queues.local.items()}
            own = {name: each.spec for name, each in queues.checks.items()}
            return queues.by_name, queues.flavors, queues._local_activity, queues._cohorts, behind, own

        return all_that_counts(self) == all_that_counts(other)

    def with_queue(self, queue: Queue) -> "Queues":
        """For a trial: a copy that has it in place of the one of its name."""
        changed = copy(self)
        changed.by_name = self.by_name | {queue.name: queue}
        changed.nodes = changed._tree()
        return changed

    def behind(self, local_queue: str) -> Queue | None:
        local = self.local.get(local_queue)
        return self.by_name.get(str(local.spec.get("clusterQueue"))) if local else None

    def local_activity(self, key: str) -> ActiveCondition:
        found = self._local_activity.get(key)
        return found or ActiveCondition(False, "Inadmissible", f"LocalQueue {key} does not exist")

    def is_own(self, check: str) -> bool:
        return check in self._own_checks

    def routing_check(self, names: Iterable[str]) -> str:
        """The one among them that says which clusters there are to choose from."""
        own = [name for name in names if name in self._own_checks]
        return min(
            own, key=lambda name: self.checks[name].spec.controller_name == MULTIKUEUE, default=ALL_CLUSTERS
        )

    def routing_checks(self, queue: Queue) -> list[str]:
        """For each of its flavors."""
        if (found := self._routing_checks.get(queue.name)) is None:
            checks = (self.routing_check(queue.checks_for([flavor])) for flavor, _ in queue.limits)
            found = self._routing_checks[queue.name] = list(
                dict.fromkeys([self.routing_check(queue.checks), *checks])
            )
        return found

    def _tree(self) -> dict[str, QuotaNode]:
        cohorts: dict[str, QuotaNode] = {}

        def cohort(name: str) -> QuotaNode | None:
            if name and name not in cohorts and not isinstance(above := self._cohorts_from(name), str):
                spec = above[name]
                cohorts[name] = QuotaNode(name, spec.limits(), spec.fair_sharing.value, is_queue=False)
                if parent := cohort(spec.parent_name):
                    parent.adopt(cohorts[name])
            return cohorts.get(name)

        nodes = {}
        for name, queue in sorted(self.by_name.items()):
            nodes[name] = QuotaNode(
                name, queue.limits, queue.spec.fair_sharing.value, lends=queue.activity.active
            )
            if parent := cohort(queue.spec.cohort_name):
                parent.adopt(nodes[name])
        for name in sorted(self._cohorts):  # One without queues still lends its own quota.
            cohort(name)
        return nodes

    def _cohorts_from(self, name: str) -> dict[str, CohortSpec] | str:
        """Up to the root, or else what is wrong on the way."""
        found: dict[str, CohortSpec] = {}
        while name:
            if isinstance(spec := self._cohorts.get(name, CohortSpec()), str):
                return spec
            if name in found or len(found) == MAX_COHORT_DEPTH:
                return f"Cohort {name}: spec.parentName leads in a cycle, or over {MAX_COHORT_DEPTH} levels"
            found[name], name = spec, spec.parent_name
        return found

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
        try:
            self.local_weights[key] = convert(local.spec, LocalQueueSpec).fair_sharing.value
        except FieldError as error:
            return ActiveCondition(False, "InvalidSpec", f"LocalQueue {key}: spec: {error}")
        return _ready("Can submit new workloads to localQueue", unhonoured("LocalQueue", local.spec))

    def _resolve(self, queue: ClusterQueue) -> Queue:
        try:
            spec = convert(queue.spec, QueueSpec)
            if spec.namespace_selector:
                spec.namespace_selector.validate("namespaceSelector")
        except FieldError as error:
            return Queue(queue.name, QueueSpec(), ActiveCondition(False, "InvalidSpec", f"spec: {error}"))
        limits, policies = spec.limits(), policies_of(queue.metadata.annotations, spec)
        flavors = list(dict.fromkeys(flavor for flavor, _ in limits))
        if problems := list(self._problems(spec, flavors)):
            message = "; ".join(message for _, message in problems)
            return Queue(queue.name, spec, ActiveCondition(False, problems[0][0], message), limits, policies)
        ignored = unhonoured("ClusterQueue", queue.spec)
        for name in flavors:
            fields = unhonoured("ResourceFlavor", self._flavor_objects[name].spec)
            ignored += [f"{each} of ResourceFlavor {name}" for each in fields]
        activity = _ready("Can admit new workloads", [*ignored, *policies.ignored])
        return Queue(queue.name, spec, activity, limits, policies)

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
        if isinstance(problem := self._cohorts_from(spec.cohort_name), str):
            yield "InvalidCohort", problem
        if self._ignores_checks:
            return
        names = [rule.name for rule in spec.admission_checks_strategy.admission_checks]
        for name in names:
            if name not in self.checks:
                yield "AdmissionCheckNotFound", f"AdmissionCheck {name} does not exist"
            elif not (state := self._check_activity(name)).active:
                yield "AdmissionCheckInactive", f"AdmissionCheck {name} is inactive: {state.message}"
        if (
            self._needs_checks
            and all(name in self.checks for name in names)
            and not self.routing_check(names)
        ):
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


def _cohort_spec(cohort: Cohort) -> CohortSpec | str:
    try:
        return convert(cohort.spec, CohortSpec)
    except FieldError as error:
        return f"Cohort {cohort.name}: spec: {error}"


def _ready(message: str, ignored: list[str]) -> ActiveCondition:
    return ActiveCondition(
        True, "Ready", f"{message}. berth does not honour {', '.join(ignored)}" if ignored else message
    )
