"""Which priority classes the owner lets a namespace use."""

from berth.api.kueue import Workload, WorkloadPriorityClass
from berth.api.meta import Namespace
from berth.text import some_of

CLASSES_ANNOTATION = "berth.dev/priority-classes"
"""On a Namespace of the hub: names of either kind of class, between commas. Without it, any may be used."""
_NAMES_SHOWN = 10


def allowed_classes(namespace: Namespace | None) -> list[str] | None:
    listed = namespace.metadata.annotations.get(CLASSES_ANNOTATION) if namespace else None
    return None if listed is None else listed.replace(",", " ").split()


def why_forbidden(workload: Workload, namespace: Namespace | None) -> str:
    """Empty if it may have its priority. Its pods' classes count too, since they preempt on the cluster."""
    if (allowed := allowed_classes(namespace)) is None:
        return ""
    names = [(each.template.get("spec") or {}).get("priorityClassName") for each in workload.spec.pod_sets]
    if (own := workload.spec.priority_class_ref) and own.kind == WorkloadPriorityClass.resource.kind:
        names.insert(0, own.name)
    if not (forbidden := next((each for each in names if each and each not in allowed), "")):
        return ""
    fix = f"use {some_of(allowed, _NAMES_SHOWN)}, or none" if allowed else "name none"
    return f"namespace {workload.namespace} may not use the priority class {forbidden}; {fix}"
