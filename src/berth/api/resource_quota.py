"""ResourceQuota: which pods one covers, and how many more of them it allows."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from msgspec.structs import replace

from berth.api.meta import Model, Object, ObjectMeta, Resource
from berth.api.pod import Container, Pod, PodSpec, Resources, affinity_terms
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.requests import pod_requests
from berth.api.selectors import Requirement

ONE = 1000
"""Amounts are in thousandths, counts too."""
_COMPUTE = ("cpu", "memory")
_MUST_BE_STATED = frozenset(f"{prefix}{name}" for prefix in ("", "requests.", "limits.") for name in _COMPUTE)


class PodUsage(NamedTuple):
    """What one pod is to a quota."""

    amounts: Mapping[str, int]
    """Under every name by which a quota can limit them."""
    scopes: Mapping[str, str]
    """Those that it is in, each with its value if it has one."""
    unstated: frozenset[str] = frozenset()
    """What some container leaves open. A quota that limits one of these refuses the pod."""

    @classmethod
    def of(cls, spec: PodSpec, *, has_deadline: bool) -> Self:
        """`spec` has had its defaults."""
        containers = spec.containers + spec.init_containers
        amounts = usage_of_requests(pod_requests(Pod(ObjectMeta(), spec)).amounts)
        limits = pod_requests(Pod(ObjectMeta(), _with_limits_as_requests(spec))).amounts
        amounts |= {f"limits.{name}": _thousandths(name, amount) for name, amount in limits}
        is_best_effort = not any(amounts.get(name) for name in _MUST_BE_STATED)
        scopes = {
            "Terminating" if has_deadline else "NotTerminating": "",
            "BestEffort" if is_best_effort else "NotBestEffort": "",
        }
        if spec.priority_class_name:
            scopes["PriorityClass"] = spec.priority_class_name
        if any(term.namespaces or term.namespace_selector for term in affinity_terms(spec)):
            scopes["CrossNamespacePodAffinity"] = ""
        unstated = set[str]()
        for each in () if spec.resources.requests else containers:
            for name in _COMPUTE:
                unstated.update(() if name in each.resources.requests else (name, f"requests.{name}"))
                unstated.update(() if name in each.resources.limits else (f"limits.{name}",))
        return cls(amounts, scopes, frozenset(unstated))


def usage_of_requests(requests: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Of one pod that requests these, in millicores and whole units."""
    amounts = {"pods": ONE, "count/pods": ONE}
    for name, amount in requests:
        amounts[f"requests.{name}"] = _thousandths(name, amount)
        if "/" not in name:
            amounts[name] = amounts[f"requests.{name}"]
    return amounts


class _ScopeRequirement(Model):
    scope_name: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class _ScopeSelector(Model):
    match_expressions: tuple[_ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model):
    hard: ResourceList = NO_RESOURCES
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class ResourceQuotaStatus(Model):
    used: ResourceList = NO_RESOURCES


class ResourceQuota(Object):
    resource = Resource("v1", "ResourceQuota", "resourcequotas")
    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()

    @property
    def is_scoped(self) -> bool:
        return bool(self.spec.scopes or self.spec.scope_selector.match_expressions)

    def covers(self, pod: PodUsage) -> bool:
        return all(scope in pod.scopes for scope in self.spec.scopes) and all(
            Requirement(each.scope_name, each.operator, each.values).accepts(pod.scopes.get(each.scope_name))
            for each in self.spec.scope_selector.match_expressions
        )

    def allows(self, amounts: Mapping[str, int], used: Mapping[str, int]) -> tuple[float, str]:
        """How many times `amounts` fits beside `used`, and the resource that runs out first."""
        counts = (
            (max(hard - used.get(name, 0), 0) // amounts[name], name)
            for name, hard in self.spec.hard.items()
            if amounts.get(name)
        )
        return min(counts, default=(math.inf, ""))

    def used_with(self, pods: Iterable[tuple[PodUsage, int]]) -> Counter[str]:
        """Its use once so many of each of these have been made too."""
        used = Counter(dict(self.status.used))
        for pod, count in pods:
            if self.covers(pod):
                used.update({name: amount * count for name, amount in pod.amounts.items()})
        return used


def _thousandths(resource: str, amount: int) -> int:
    return amount if resource == "cpu" else amount * ONE


def _with_limits_as_requests(spec: PodSpec) -> PodSpec:
    def limited(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(each, resources=Resources(each.resources.limits)) for each in containers)

    whole = Resources(spec.resources.limits)
    return PodSpec(limited(spec.containers), limited(spec.init_containers), whole, spec.overhead)
