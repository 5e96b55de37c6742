"""What the API server would refuse, as far as it bears on the answer. Each check raises FieldError."""

import re
from collections.abc import Iterator

from berth.api.codec import FieldError
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.pod import (
    Container,
    NodeAffinity,
    PodAffinity,
    PodAffinityTerm,
    PodSpec,
    Resources,
    SpreadConstraint,
    Toleration,
)
from berth.api.quantity import ResourceList
from berth.api.schema import check_choice
from berth.api.selectors import NODE_OPERATORS, LabelSelector, NodeSelector, NodeSelectorTerm, equal_to
from berth.api.storage import ClaimSpec, PersistentVolume, PersistentVolumeClaim, StorageClass

_NAMESPACE = re.compile(r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
_BUILT_IN_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def check_object(item: Object) -> None:
    """Pods and workloads are checked later, once their defaults are known."""
    if not _NAMESPACE.fullmatch(item.namespace):
        rule = "use at most 63 lower-case letters, digits and '-', with no '-' at either end"
        raise FieldError("metadata.namespace", f"cannot be {item.namespace!r}; {rule}")
    match item:
        case Node():
            for index, taint in enumerate(item.spec.taints):
                _check_set(f"spec.taints[{index}].key", taint.key)
                check_choice(f"spec.taints[{index}].effect", taint.effect, _EFFECTS)
        case StorageClass():
            check_choice("volumeBindingMode", item.volume_binding_mode, ("Immediate", "WaitForFirstConsumer"))
        case PersistentVolume():
            _check_access_modes("spec", item.spec.access_modes)
            _check_node_selector("spec.nodeAffinity.required", item.spec.node_affinity.required)
        case PersistentVolumeClaim():
            check_claim("spec", item.spec)


def check_claim(field: str, spec: ClaimSpec) -> None:
    _check_access_modes(field, spec.access_modes)
    _check_selector(f"{field}.selector", spec.selector)


def check_pod(spec: PodSpec) -> None:
    if not spec.containers:
        raise FieldError("spec.containers", "not set; add at least one container")
    for field, container in containers_of(spec):
        _check_resources(f"{field}.resources", container.resources)
        for index, port in enumerate(container.ports):
            _check_range(f"{field}.ports[{index}].hostPort", port.host_port, 0, 65535)
            check_choice(f"{field}.ports[{index}].protocol", port.protocol or "TCP", ("TCP", "UDP", "SCTP"))
    _check_resources("spec.resources", spec.resources)
    if spec.preemption_policy:
        check_choice("spec.preemptionPolicy", spec.preemption_policy, ("PreemptLowerPriority", "Never"))
    for requirement in equal_to(spec.node_selector):
        requirement.validate("spec.nodeSelector")
    for index, toleration in enumerate(spec.tolerations):
        _check_toleration(f"spec.tolerations[{index}]", toleration)
    check_node_affinity("spec.affinity.nodeAffinity", spec.affinity.node_affinity)
    _check_pod_affinity("spec.affinity.podAffinity", spec.affinity.pod_affinity)
    _check_pod_affinity("spec.affinity.podAntiAffinity", spec.affinity.pod_anti_affinity)
    for index, constraint in enumerate(spec.topology_spread_constraints):
        _check_spread(f"spec.topologySpreadConstraints[{index}]", constraint)
    for index, volume in enumerate(spec.volumes):
        if claim := volume.persistent_volume_claim:
            _check_set(f"spec.volumes[{index}].persistentVolumeClaim.claimName", claim.claim_name)
        if volume.ephemeral:
            field = f"spec.volumes[{index}].ephemeral.volumeClaimTemplate.spec"
            check_claim(field, volume.ephemeral.volume_claim_template.spec)


def containers_of(spec: PodSpec) -> Iterator[tuple[str, Container]]:
    """Each with its field."""
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(containers):
            yield f"spec.{field}[{index}]", container


def spelled(resources: ResourceList, name: str) -> str:
    return resources.to_json()[name]


def _check_resources(field: str, resources: Resources) -> None:
    requests, limits = resources.requests, resources.limits
    for name, amount in requests.items():
        is_extended = "/" in name and "kubernetes.io/" not in name
        if "/" not in name and name not in _BUILT_IN_RESOURCES and not name.startswith("hugepages-"):
            choices = ", ".join(_BUILT_IN_RESOURCES)
            raise FieldError(
                field, f"{name!r} is no resource; write {choices}, or a name like nvidia.com/gpu"
            )
        if is_extended and amount % 1000:
            raise FieldError(field, f"{name}: {amount / 1000} is part of a device; write a whole number")
        limit = limits.get(name, amount)
        if amount > limit or (is_extended and amount != limit):
            relation, fix = (
                ("is above", "raise the limit") if amount > limit else ("is not", "make them equal")
            )
            problem = f"{name}: {spelled(requests, name)} {relation} the limit of {spelled(limits, name)}"
            raise FieldError(f"{field}.requests", f"{problem}; {fix}")


def _check_toleration(field: str, toleration: Toleration) -> None:
    check_choice(f"{field}.operator", toleration.operator or "Equal", ("Equal", "Exists"))
    if toleration.effect:
        check_choice(f"{field}.effect", toleration.effect, _EFFECTS)
    if toleration.operator != "Exists" and not toleration.key:
        raise FieldError(f"{field}.key", "not set; add it, or write `operator: Exists` to tolerate any key")
    if toleration.operator == "Exists" and toleration.value:
        raise FieldError(f"{field}.value", "Exists takes no value; remove it, or write `operator: Equal`")


def check_node_affinity(field: str, affinity: NodeAffinity) -> None:
    _check_node_selector(f"{field}.{_REQUIRED}", affinity.required)
    for index, term in enumerate(affinity.preferred):
        _check_range(f"{field}.{_PREFERRED}[{index}].weight", term.weight, 1, 100)
        _check_node_term(f"{field}.{_PREFERRED}[{index}].preference", term.preference)


def _check_node_selector(field: str, selector: NodeSelector | None) -> None:
    if selector is not None:
        _check_set(f"{field}.nodeSelectorTerms", selector.node_selector_terms)
        for index, term in enumerate(selector.node_selector_terms):
            _check_node_term(f"{field}.nodeSelectorTerms[{index}]", term)


def _check_node_term(field: str, term: NodeSelectorTerm) -> None:
    for index, requirement in enumerate(term.match_expressions):
        # The server takes any one value here. One that is no number matches no node.
        if not (requirement.operator in ("Gt", "Lt") and len(requirement.values) == 1):
            requirement.validate(f"{field}.matchExpressions[{index}]", NODE_OPERATORS)
    for index, requirement in enumerate(term.match_fields):
        check_choice(f"{field}.matchFields[{index}].key", requirement.key, ("metadata.name",))
        check_choice(f"{field}.matchFields[{index}].operator", requirement.operator, ("In", "NotIn"))
        if len(requirement.values) != 1:
            raise FieldError(
                f"{field}.matchFields[{index}].values", "write one name, and a term for each node"
            )


def _check_pod_affinity(field: str, affinity: PodAffinity) -> None:
    for index, term in enumerate(affinity.required):
        _check_pod_term(f"{field}.{_REQUIRED}[{index}]", term)
    for index, weighted in enumerate(affinity.preferred):
        _check_range(f"{field}.{_PREFERRED}[{index}].weight", weighted.weight, 1, 100)
        _check_pod_term(f"{field}.{_PREFERRED}[{index}].podAffinityTerm", weighted.pod_affinity_term)


def _check_pod_term(field: str, term: PodAffinityTerm) -> None:
    _check_set(f"{field}.topologyKey", term.topology_key)
    _check_selector(f"{field}.labelSelector", term.label_selector)
    _check_selector(f"{field}.namespaceSelector", term.namespace_selector)
    if term.match_label_keys or term.mismatch_label_keys:
        _check_set(f"{field}.labelSelector", term.label_selector)


def _check_spread(field: str, constraint: SpreadConstraint) -> None:
    for name, value in (("maxSkew", constraint.max_skew), ("minDomains", constraint.min_domains)):
        if value < 1:
            raise FieldError(f"{field}.{name}", f"{value} is too low; write 1 or more")
    _check_set(f"{field}.topologyKey", constraint.topology_key)
    actions, policies = ("DoNotSchedule", "ScheduleAnyway"), ("Honor", "Ignore")
    check_choice(f"{field}.whenUnsatisfiable", constraint.when_unsatisfiable, actions)
    check_choice(f"{field}.nodeAffinityPolicy", constraint.node_affinity_policy, policies)
    check_choice(f"{field}.nodeTaintsPolicy", constraint.node_taints_policy, policies)
    _check_selector(f"{field}.labelSelector", constraint.label_selector)
    if constraint.match_label_keys:
        _check_set(f"{field}.labelSelector", constraint.label_selector)


def _check_access_modes(field: str, modes: tuple[str, ...]) -> None:
    for index, mode in enumerate(modes):
        check_choice(f"{field}.accessModes[{index}]", mode, _ACCESS_MODES)


def _check_selector(field: str, selector: LabelSelector | None) -> None:
    if selector is not None:
        selector.validate(field)


def _check_set(field: str, value: object) -> None:
    if not value:
        raise FieldError(field, "not set; add it")


def _check_range(field: str, value: int, lowest: int, highest: int) -> None:
    if not lowest <= value <= highest:
        raise FieldError(field, f"cannot be {value}; write a number from {lowest} to {highest}")
