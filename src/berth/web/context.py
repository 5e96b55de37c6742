"""What every route needs: the hub, and whether the caller may do what it asks."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Protocol

from cachetools import TTLCache

from berth.api.job_queries import JobQuery
from berth.api.meta import Object, Resource
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden, Unauthorized
from berth.kube.credentials import Stored
from berth.prometheus.settings import PrometheusSettings
from berth.runtime.permissions import Permission, require

_REMEMBER_SECONDS = 10
_MAX_TOKEN_LENGTH = 16_384
_WHO_AM_I = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)


class Caller(Protocol):
    @property
    def headers(self) -> Mapping[str, str] | None: ...


class RefusedError(BerthError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Context:
    client: Client
    kueue_namespace: str = "kueue-system"
    needs_token: bool = False
    may_write: bool = False
    prometheus: Mapping[str, PrometheusSettings] = field(default_factory=dict)
    """By cluster. That of the empty name is for all others."""
    _allowed: TTLCache[tuple[bytes, frozenset[Permission]], bool] = field(
        default_factory=lambda: TTLCache(4096, _REMEMBER_SECONDS)
    )

    _refused: TTLCache[tuple[bytes, frozenset[Permission]], bool] = field(
        default_factory=lambda: TTLCache(4096, _REMEMBER_SECONDS)
    )

    async def allows(self, caller: Caller, permissions: Iterable[Permission]) -> bool:
        """For what an answer can do without. Raises RefusedError if the token is not accepted."""
        authorization = (caller.headers or {}).get("authorization", "")
        key = hashlib.sha256(authorization.encode()).digest(), frozenset(permissions)
        if key in self._refused:
            return False
        try:
            await self.check(caller, key[1])
        except RefusedError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            self._refused[key] = True
            return False
        return True

    async def check(self, caller: Caller, permissions: Iterable[Permission] = ()) -> None:
        """The API server is asked under the caller's own token. Raises RefusedError."""
        if not self.needs_token:
            return
        scheme, _, token = (caller.headers or {}).get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer" or not 0 < len(token := token.strip()) <= _MAX_TOKEN_LENGTH:
            raise RefusedError(401, "send a Kubernetes token, as `Authorization: Bearer TOKEN`")
        key = hashlib.sha256(token.encode()).digest(), frozenset(permissions)
        if key in self._allowed:
            return
        connection = replace(self.client.connection, credentials=Stored(token.encode()), impersonation=())
        try:
            async with Client(connection) as as_caller:
                await as_caller.create(_WHO_AM_I, {})
                await require(as_caller, sorted(key[1], key=str))
        except* Unauthorized:
            raise RefusedError(401, "the hub does not accept this token") from None
        except* Forbidden as refusals:
            raise RefusedError(403, str(refusals.exceptions[0])) from None
        self._allowed[key] = True


def listing(models: Iterable[type[Object]], namespace: str = "") -> list[Permission]:
    return [Permission(model.resource, ("list",), namespace=namespace) for model in models]


def asking(namespace: str) -> list[Permission]:
    """With this, the hub itself tells a user that namespace's logs, places in line and explanations."""
    return [Permission(JobQuery.resource, ("create", "patch"), namespace=namespace)]
