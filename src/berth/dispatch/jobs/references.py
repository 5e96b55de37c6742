"""The Secrets, ConfigMaps and ServiceAccount that a pod names."""

from collections.abc import Iterator
from typing import Any

from berth.api.codec import convert
from berth.api.meta import Model


class _Target(Model):
    name: str = ""
    secret_name: str = ""
    optional: bool = False


class _Source(Model):
    """A volume, a part of a projected one, or where a container's environment comes from."""

    secret: _Target | None = None
    secret_ref: _Target | None = None
    secret_key_ref: _Target | None = None
    config_map: _Target | None = None
    config_map_ref: _Target | None = None
    config_map_key_ref: _Target | None = None


class _Projection(Model):
    sources: tuple[_Source, ...] = ()


class _Volume(_Source):
    projected: _Projection = _Projection()


class _Variable(Model):
    value_from: _Source = _Source()


class _Container(Model):
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_Source, ...] = ()


class _Spec(Model):
    service_account_name: str = "default"
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class _Template(Model):
    spec: _Spec = _Spec()


def needed_by(template: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Kinds and names. Pull secrets are left out, since a pod starts without them. Raises FieldError."""
    spec = convert(template, _Template).spec
    if spec.service_account_name not in ("", "default"):
        yield "ServiceAccount", spec.service_account_name
    sources = [source for volume in spec.volumes for source in (volume, *volume.projected.sources)]
    for container in spec.init_containers + spec.containers:
        sources += [*container.env_from, *(variable.value_from for variable in container.env)]
    for source in sources:
        for kind, target in (
            ("Secret", source.secret or source.secret_ref or source.secret_key_ref),
            ("ConfigMap", source.config_map or source.config_map_ref or source.config_map_key_ref),
        ):
            if target and (name := target.name or target.secret_name) and not target.optional:
                yield kind, name
