"""The objects that a pod names."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from berth.api.codec import convert
from berth.api.kueue import Document
from berth.api.meta import Model
from berth.dispatch.jobs.documents import map_at, text_at

_KINDS = {
    "configMap": "ConfigMap",
    "configMapRef": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "secret": "Secret",
    "secretRef": "Secret",
    "secretKeyRef": "Secret",
    "nodePublishSecretRef": "Secret",
}
"""By the field that names one, in a volume, a part of a projected one, or a container's environment."""
RUNTIME_ANNOTATION = "berth.dev/runtime"
"""On the pod sets of a TrainJob: the kind and the name of its runtime, with a slash between."""
_CLAIM_TEMPLATE = "resourceClaimTemplateName"


class Reference(NamedTuple):
    kind: str
    name: str
    use: Literal["required", "optional", "pull"] = "required"
    """A pod starts without one that is not required."""


class _Container(Model):
    env: tuple[Document, ...] = ()
    env_from: tuple[Document, ...] = ()


class _Spec(Model):
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()
    image_pull_secrets: tuple[Document, ...] = ()


class _Template(Model):
    """As far as a mistake in it would hide a reference."""

    spec: _Spec


def needed_by(template: Document) -> Iterator[Reference]:
    """Raises FieldError."""
    spec = map_at(template, "spec")
    convert({"spec": spec}, _Template)
    if (name := text_at(spec, "serviceAccountName")) not in ("", "default"):
        yield Reference("ServiceAccount", name)
    if name := text_at(spec, "subdomain"):
        yield Reference("Service", name, "optional")
    if runtime := text_at(template, "metadata", "annotations", RUNTIME_ANNOTATION):
        kind, _, name = runtime.partition("/")
        yield Reference(kind, name)
    yield from (reference for reference, _, _ in _named_in(spec))


def renamed(spec: Document, names: Mapping[tuple[str, str], str]) -> Document:
    """The spec of a job of any kind, naming other objects. `names` is by kind and name."""
    if all(name == new for (_, name), new in names.items()):
        return spec
    spec = copy.deepcopy(spec)
    # Two templates may share a part, which must be renamed only once.
    for reference, holder, field in list(_named_in(spec)):
        holder[field] = names.get(reference[:2], reference.name)
    return spec


def _named_in(spec: Document) -> Iterator[tuple[Reference, Document, str]]:
    """Each with the map and the field that have its name."""
    pending: list[tuple[str, Any]] = [("", spec)]
    while pending:
        field, value = pending.pop()
        if isinstance(value, list):
            pending += [(field, each) for each in value]
        elif isinstance(value, dict):
            key = next((each for each in ("secretName", _CLAIM_TEMPLATE) if each in value), "name")
            if name := text_at(value, key):
                if field in _KINDS:
                    yield (
                        Reference(_KINDS[field], name, "optional" if value.get("optional") else "required"),
                        value,
                        key,
                    )
                elif field == "imagePullSecrets":
                    yield Reference("Secret", name, "pull"), value, key
                elif (field, key) == ("resourceClaims", _CLAIM_TEMPLATE):  # The fit check needs it anyway.
                    yield Reference("ResourceClaimTemplate", name, "optional"), value, key
            pending += [each for each in value.items() if each[0] != "metadata"]
