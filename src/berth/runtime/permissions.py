"""Asking at start-up for every permission, so that what is missing is said once and not hours later."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from berth.api.meta import Model, Resource
from berth.kube.client import Client
from berth.kube.errors import Forbidden

_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)


class Permission(NamedTuple):
    resource: Resource
    verbs: tuple[str, ...]
    subresource: str = ""
    namespace: str = ""
    """Empty for all."""
    name: str = ""

    def __str__(self) -> str:
        group = f".{self.resource.group}" if self.resource.group else ""
        subresource = f"/{self.subresource}" if self.subresource else ""
        scope = f" in namespace {self.namespace}" if self.namespace else ""
        name = f", named {self.name}" if self.name else ""
        return f"{', '.join(self.verbs)} {self.resource.plural}{group}{subresource}{scope}{name}"


class _Verdict(Model):
    allowed: bool = False


class _Review(Model):
    status: _Verdict


async def require(client: Client, permissions: Iterable[Permission]) -> None:
    """Raises Forbidden, which lists all that are missing."""
    if lacking := await missing(client, permissions):
        raise Forbidden(
            f"{client.connection.server}: this user is forbidden to {'; '.join(map(str, lacking))}. "
            "Grant these permissions with a ClusterRole, and bind the user to it.",
            403,
        )


async def missing(client: Client, permissions: Iterable[Permission]) -> list[Permission]:
    """Each with only the verbs that are refused."""

    async def allowed(permission: Permission, verb: str) -> bool:
        attributes = {
            "verb": verb,
            "group": permission.resource.group,
            "resource": permission.resource.plural,
            "subresource": permission.subresource,
            "namespace": permission.namespace,
            "name": permission.name,
        }
        reply = await client.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return client.read(reply, _Review).status.allowed

    async def refused(permission: Permission) -> Permission:
        verbs = [verb for verb in permission.verbs if not await allowed(permission, verb)]
        return permission._replace(verbs=tuple(verbs))

    async with asyncio.TaskGroup() as group:
        checks = [group.create_task(refused(permission)) for permission in dict.fromkeys(permissions)]
    return [check.result() for check in checks if check.result().verbs]
