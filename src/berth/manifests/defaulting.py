"""What the API server makes of a new pod: its defaults, then its admission plugins, then its checks."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.meta import Labels, ObjectMeta
from berth.api.pod import (
    Container,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    PodSpec,
    Resources,
    Toleration,
    affinity_terms,
)
from berth.api.pod_policies import LimitRange, PriorityClass, RuntimeClass
from berth.api.quantity import ResourceList
from berth.api.requests import is_extended, pod_requests
from berth.api.selectors import Requirement
from berth.manifests.validation import check_pod, containers_of, spelled

_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_TOLERATED_AT_FIRST = tuple(
    Toleration(f"node.kubernetes.io/{state}", "Exists", effect="NoExecute")
    for state in ("not-ready", "unreachable")
)


class PodAdmission:
    def __init__(
        self,
        priority_classes: list[PriorityClass],
        runtime_classes: Iterable[RuntimeClass],
        limit_ranges: Iterable[LimitRange],
    ) -> None:
        self._priorities = _SYSTEM_PRIORITIES | {each.name: each.value for each in priority_classes}
        self._usual_priority = min(
            (each.value for each in priority_classes if each.global_default), default=0
        )
        defaults = sorted(
            (each for each in priority_classes if each.global_default), key=lambda each: each.value
        )
        self._policies = {each.name: each.preemption_policy for each in priority_classes}
        self._policies[""] = defaults[0].preemption_policy if defaults else ""
        self._runtimes = {each.name: each for each in runtime_classes}
        self._limit_ranges: dict[str, list[LimitRange]] = {}
        for each in sorted(limit_ranges, key=lambda each: each.name):
            self._limit_ranges.setdefault(each.namespace, []).append(each)
        self._admit_shared = lru_cache(maxsize=4096)(self._admit)

    def admit(self, spec: PodSpec, namespace: str) -> PodSpec:
        """All but `with_label_keys`, which differs between replicas. Raises FieldError."""
        hashable = not any(volume.ephemeral for volume in spec.volumes)
        return (self._admit_shared if hashable else self._admit)(spec, namespace)

    def _admit(self, spec: PodSpec, namespace: str) -> PodSpec:
        ranges = self._limit_ranges.get(namespace, [])
        spec = _with_pod_requests(_with_resources(spec, Resources()))
        for limit_range in ranges:
            spec = _with_resources(spec, limit_range.defaults)
        check_pod(spec)
        for limit_range in ranges:
            _check_within(spec, limit_range)
        spec = replace(
            spec,
            priority=self._priority(spec),
            preemption_policy=self._policies.get(spec.priority_class_name) or spec.preemption_policy,
            tolerations=_with_defaults(spec.tolerations),
        )
        runtime = self._runtimes.get(spec.runtime_class_name)
        return _with_runtime(spec, runtime) if runtime else spec

    def doubts(self, spec: PodSpec) -> Iterator[str]:
        """The server would refuse these, but the input may be only a part of the cluster."""
        if (name := spec.priority_class_name) and name not in self._priorities and spec.priority is None:
            yield f"PriorityClass {name!r} is not in the input, so the priority counts as 0; add it"
        if (name := spec.runtime_class_name) and name not in self._runtimes:
            yield f"RuntimeClass {name!r} is not in the input, so its overhead and nodes are unknown; add it"

    def limits(self, namespace: str) -> bool:
        return namespace in self._limit_ranges

    def knows_priority(self, name: str) -> bool:
        return name in self._priorities

    def _priority(self, spec: PodSpec) -> int:
        name = spec.priority_class_name
        if spec.priority is None:
            return self._priorities.get(name, 0) if name else self._usual_priority
        if self._priorities.get(name, spec.priority) != spec.priority:
            raise FieldError("spec.priority", f"PriorityClass {name!r} has another value; remove this one")
        return spec.priority


def device_tolerations(spec: PodSpec) -> tuple[Toleration, ...]:
    """What the admission plugin ExtendedResourceToleration adds, as it does on GKE and EKS."""
    needs = (each.resources for each in spec.containers + spec.init_containers)
    devices = {name for each in needs for name in (*each.requests, *each.limits) if is_extended(name)}
    wanted = (Toleration(name, "Exists", effect="NoSchedule") for name in sorted(devices))
    return tuple(each for each in wanted if each not in spec.tolerations)


@lru_cache(maxsize=4096)
def tolerating_its_devices(spec: PodSpec) -> PodSpec:
    added = device_tolerations(spec)
    return replace(spec, tolerations=spec.tolerations + added) if added else spec


def with_label_keys(spec: PodSpec, labels: Labels) -> PodSpec:
    """Narrows each affinity term by the pod's own values of matchLabelKeys and mismatchLabelKeys."""

    def narrow(term: PodAffinityTerm) -> PodAffinityTerm:
        if term.label_selector is None:
            return term
        expressions = term.label_selector.match_expressions + tuple(
            Requirement(key, operator, (labels[key],))
            for operator, keys in (("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys))
            for key in keys
            if key in labels
        )
        return replace(term, label_selector=replace(term.label_selector, match_expressions=expressions))

    def narrow_all(terms: PodAffinity) -> PodAffinity:
        preferred = (
            replace(each, pod_affinity_term=narrow(each.pod_affinity_term)) for each in terms.preferred
        )
        return PodAffinity(tuple(map(narrow, terms.required)), tuple(preferred))

    if not any(term.match_label_keys or term.mismatch_label_keys for term in affinity_terms(spec)):
        return spec
    together, apart = narrow_all(spec.affinity.pod_affinity), narrow_all(spec.affinity.pod_anti_affinity)
    return replace(spec, affinity=replace(spec.affinity, pod_affinity=together, pod_anti_affinity=apart))


def _with_resources(spec: PodSpec, defaults: Resources) -> PodSpec:
    """A missing request is the container's own limit, or else the default."""

    def fill(container: Container) -> Container:
        own = container.resources
        requests = ResourceList({**defaults.requests, **own.limits, **own.requests})
        return replace(
            container, resources=Resources(requests, ResourceList({**defaults.limits, **own.limits}))
        )

    containers, init_containers = tuple(map(fill, spec.containers)), tuple(map(fill, spec.init_containers))
    return replace(spec, containers=containers, init_containers=init_containers)


def _with_pod_requests(spec: PodSpec) -> PodSpec:
    """With limits for the whole pod, a missing request is that of its containers, or else the limit."""
    if not (limits := spec.resources.limits):
        return spec
    totals = dict(pod_requests(Pod(ObjectMeta(), PodSpec(spec.containers, spec.init_containers))).amounts)
    of_containers = {
        name: totals.get(name, 0) * thousandths
        for name, thousandths in (("cpu", 1), ("memory", 1000))
        if any(name in container.resources.requests for container in spec.containers + spec.init_containers)
    }
    requests = ResourceList({**limits, **of_containers, **spec.resources.requests})
    return replace(spec, resources=Resources(requests, limits))


def _check_within(spec: PodSpec, limit_range: LimitRange) -> None:
    allowed, fix = limit_range.for_containers, f"of LimitRange {limit_range.name!r}"
    for field, container in containers_of(spec):
        for name, least in allowed.min.items():
            if container.resources.requests[name] < least:
                problem = f"{name} is below the min {fix}; write {spelled(allowed.min, name)} or more"
                raise FieldError(f"{field}.resources.requests", problem)
        for name, most in allowed.max.items():
            if container.resources.limits[name] > most:
                problem = f"{name} is above the max {fix}; write {spelled(allowed.max, name)} or less"
                raise FieldError(f"{field}.resources.limits", problem)


def _with_defaults(tolerations: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    covered = {each.key for each in tolerations if each.effect in ("", "NoExecute")}
    return tolerations + tuple([each for each in _TOLERATED_AT_FIRST if not covered & {"", each.key}])


def _with_runtime(spec: PodSpec, runtime: RuntimeClass) -> PodSpec:
    overhead, scheduling = runtime.overhead.pod_fixed, runtime.scheduling
    if spec.overhead and spec.overhead != overhead:
        raise FieldError("spec.overhead", f"RuntimeClass {runtime.name!r} has another; remove this one")
    for key, value in scheduling.node_selector.items():
        if spec.node_selector.get(key, value) != value:
            problem = f"{key}: RuntimeClass {runtime.name!r} needs {value!r}; remove this one"
            raise FieldError("spec.nodeSelector", problem)
    return replace(
        spec,
        overhead=overhead,
        node_selector=Labels(spec.node_selector | scheduling.node_selector),
        tolerations=spec.tolerations + scheduling.tolerations,
    )
