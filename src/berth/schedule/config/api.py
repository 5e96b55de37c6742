"""A KubeSchedulerConfiguration as it is written."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import msgspec.inspect as types
from msgspec import Meta, field

from berth.api.codec import FieldError, convert
from berth.api.meta import Model

API_VERSION, KIND = "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"
MAX_WEIGHT = 100_000
"""So that a node's total fits 32 bits."""

T = TypeVar("T")


class PluginEntry(Model):
    name: str
    weight: Annotated[int, Meta(ge=0, le=MAX_WEIGHT)] = 0
    """0 means 1."""


class PluginSet(Model):
    enabled: tuple[PluginEntry, ...] = ()
    disabled: tuple[PluginEntry, ...] = ()

    def disables(self, name: str) -> bool:
        return any(each.name in (name, "*") for each in self.disabled)


class PluginConfig(Model):
    name: str
    args: dict[str, Any] = field(default_factory=dict)


class ProfileSpec(Model):
    scheduler_name: str = ""
    percentage_of_nodes_to_score: int = 0
    plugins: dict[str, Any] = field(default_factory=dict)
    """A PluginSet for each extension point. They are read one by one, so that an error names the point."""
    plugin_config: tuple[PluginConfig, ...] = ()


class ClientConnection(Model):
    kubeconfig: str = ""
    qps: float | None = None
    burst: int | None = None
    content_type: str | None = None
    accept_content_types: str | None = None


class Configuration(Model):
    api_version: str = ""
    kind: str = ""
    profiles: Annotated[tuple[ProfileSpec, ...], Meta(max_length=100)] = ()
    percentage_of_nodes_to_score: int = 0
    pod_initial_backoff_seconds: Annotated[int, Meta(ge=1, le=86400)] = 1
    pod_max_backoff_seconds: Annotated[int, Meta(ge=1, le=86400)] = 10
    client_connection: ClientConnection = ClientConnection()
    extenders: tuple[Any, ...] = ()
    leader_election: dict[str, Any] | None = None
    parallelism: int | None = None
    enable_profiling: bool | None = None
    enable_contention_profiling: bool | None = None
    delay_cache_until_active: bool | None = None


def read_strictly(document: Any, model: type[T], at: str = "") -> T:
    """Unlike a manifest, a configuration may hold no unknown field, at any depth. Raises FieldError."""
    _refuse_unknown(document, types.type_info(model), at)
    try:
        return convert(document, model)
    except FieldError as error:
        names_a_field = re.match(r"[\w.\[\]]+: ", str(error))
        raise FieldError("", f"{at}{'.' if names_a_field else ': '}{error}" if at else str(error)) from None


def suggestion(name: str, known: list[str]) -> str:
    close = get_close_matches(name, known, 1)
    return f"did you mean {close[0]}?" if close else f"write one of {', '.join(known)}"


def _refuse_unknown(value: Any, info: types.Type, at: str) -> None:
    match info, value:
        case types.Metadata(type=inner), _:
            _refuse_unknown(value, inner, at)
        case types.UnionType(types=members), _:
            for member in members:
                _refuse_unknown(value, member, at)
        case types.CollectionType(item_type=inner), list():
            for index, item in enumerate(value):
                _refuse_unknown(item, inner, f"{at}[{index}]")
        case types.StructType(fields=fields), dict():
            known = {each.encode_name: each.type for each in fields}
            for key, item in value.items():
                place = f"{at}.{key}".lstrip(".")
                if key not in known:
                    raise FieldError(
                        place, f"not supported; {suggestion(key, list(known)) if known else 'remove it'}"
                    )
                _refuse_unknown(item, known[key], place)
