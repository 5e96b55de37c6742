"""A ServiceAccount as a credential: its rights, and a token that lasts until the account is deleted."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from berth.api.config import Secret
from berth.api.meta import Model, Resource, Time
from berth.errors import BerthError
from berth.kube.client import Client, Document, Identified
from berth.runtime.permissions import Permission

SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
ROLES, ROLE_BINDINGS, CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS = (
    Resource("rbac.authorization.k8s.io/v1", kind, f"{kind.lower()}s", not kind.startswith("Cluster"))
    for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
)
TOKEN_LIFETIME = timedelta(days=3650)
SHORTEST_LIFETIME = timedelta(days=3000)
_TOKEN_WAIT_SECONDS = 30
_TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False)


class _User(Model):
    uid: str = ""


class _TokenStatus(Model):
    token: str = ""
    expiration_timestamp: Time | None = None
    user: _User = _User()


class _TokenReply(Model):
    """Of a TokenRequest or a TokenReview."""

    status: _TokenStatus = _TokenStatus()


@dataclass(frozen=True)
class Account:
    namespace: str
    name: str
    labels: Mapping[str, str]
    """For all that is made for it."""

    @property
    def token_secret(self) -> str:
        return f"{self.name}-token"

    def grant(
        self, role: str, namespace: str, permissions: Iterable[Permission]
    ) -> Iterator[tuple[Resource, Document]]:
        """A role with those of `permissions` that are for `namespace`, and then its binding."""
        roles, bindings = (ROLES, ROLE_BINDINGS) if namespace else (CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS)
        metadata = {"name": role, "namespace": namespace, "labels": self.labels}
        subject = {"kind": SERVICE_ACCOUNTS.kind, "namespace": self.namespace, "name": self.name}
        rules = [_rule(each) for each in permissions if each.namespace == namespace]
        yield roles, {"metadata": metadata, "rules": rules}
        yield (
            bindings,
            {"metadata": metadata, "roleRef": {"kind": roles.kind, "name": role}, "subjects": [subject]},
        )

    async def token(self, client: Client, former: str = "") -> str:
        """Makes the account if need be. Gives `former` for as long as the server accepts it."""
        metadata = {"name": self.name, "labels": self.labels}
        reply = await client.apply(SERVICE_ACCOUNTS, {"metadata": metadata}, self.namespace)
        if former:
            review = client.read(
                await client.create(_TOKEN_REVIEWS, {"spec": {"token": former}}), _TokenReply
            )
            if review.status.user.uid == client.read(reply, Identified).metadata.uid:
                return former
        return await self._new_token(client)

    async def _new_token(self, client: Client) -> str:
        """Nothing renews it, so it must outlast the membership."""
        request = {"spec": {"expirationSeconds": int(TOKEN_LIFETIME.total_seconds())}}
        reply = await client.create(
            SERVICE_ACCOUNTS, request, self.namespace, name=self.name, subresource="token"
        )
        granted = client.read(reply, _TokenReply).status
        if (
            granted.expiration_timestamp
            and granted.expiration_timestamp - datetime.now(UTC) > SHORTEST_LIFETIME
        ):
            return granted.token

        # Hosted control planes cap a requested token at a day or two. One kept in a Secret does not expire.
        owner = {"kubernetes.io/service-account.name": self.name}
        metadata = {"name": self.token_secret, "labels": self.labels, "annotations": owner}
        body = {"metadata": metadata, "type": "kubernetes.io/service-account-token"}
        await client.apply(Secret.resource, body, self.namespace)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TOKEN_WAIT_SECONDS):
                while True:
                    if token := (await client.get(Secret, self.token_secret, self.namespace)).data.get(
                        "token"
                    ):
                        return token.decode()
                    await asyncio.sleep(0.1)
        raise BerthError(
            f"{client.connection.server} put no token in the Secret {self.namespace}/{self.token_secret}; "
            "check its controller manager"
        )


def _rule(permission: Permission) -> dict[str, Any]:
    resource = "/".join(filter(None, (permission.resource.plural, permission.subresource)))
    rule = {"apiGroups": [permission.resource.group], "resources": [resource], "verbs": permission.verbs}
    return rule | {"resourceNames": [permission.name]} if permission.name else rule
