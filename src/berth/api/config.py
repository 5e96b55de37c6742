"""ConfigMaps and Secrets."""

import msgspec

from berth.api.meta import Object, Resource


class ConfigMap(Object):
    resource = Resource("v1", "ConfigMap", "configmaps")
    data: dict[str, str] = msgspec.field(default_factory=dict)


class Secret(Object):
    resource = Resource("v1", "Secret", "secrets")
    data: dict[str, bytes] = msgspec.field(default_factory=dict)
    """Already decoded from base64."""

    def __repr__(self) -> str:
        return f"Secret({self.key!r})"
