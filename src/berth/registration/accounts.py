"""A ServiceAccount as a credential: its rights, and its tokens."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from berth.api.config import Secret
from berth.api.meta import Model, Resource
from berth.errors import BerthError
from berth.kube.client import Client, Document, Identified
from berth.registration.tokens import DEFAULT_LIFETIME, UNLIMITED, claims_of
from berth.runtime.permissions import Permission

SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
ROLES, ROLE_BINDINGS, CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS = (
    Resource("rbac.authorization.k8s.io/v1", kind, f"{kind.lower()}s", not kind.startswith("Cluster"))
    for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
)
_TOKEN_WAIT_SECONDS = 30
_TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False)


class _User(Model):
    uid: str = ""


class _TokenStatus(Model):
    token: str = ""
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

    @property
    def renewal(self) -> Permission:
        """To ask for its own next token."""
        return Permission(SERVICE_ACCOUNTS, ("create",), "token", self.namespace, self.name)

    async def token(self, client: Client, former: str = "", lifetime: int = DEFAULT_LIFETIME) -> str:
        """Makes the account if need be. Gives `former` if that is valid, fresh and as wanted."""
        metadata = {"name": self.name, "labels": self.labels}
        reply = await client.apply(SERVICE_ACCOUNTS, {"metadata": metadata}, self.namespace)
        claims = claims_of(former)
        is_as_wanted = claims.is_unlimited if lifetime == UNLIMITED else claims.lifetime == lifetime
        if former and is_as_wanted and time.time() < claims.renew_at:
            review = client.read(
                await client.create(_TOKEN_REVIEWS, {"spec": {"token": former}}), _TokenReply
            )
            if review.status.user.uid == client.read(reply, Identified).metadata.uid:
                return former
        token = await request_token(client, self.namespace, self.name, lifetime)
        if lifetime == UNLIMITED and not claims_of(token).is_unlimited:
            return await self._token_in_secret(client)
        return token

    async def _token_in_secret(self, client: Client) -> str:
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


async def request_token(client: Client, namespace: str, account: str, lifetime: int) -> str:
    """The server may grant a shorter lifetime."""
    request = {"spec": {"expirationSeconds": lifetime}}
    reply = await client.create(SERVICE_ACCOUNTS, request, namespace, name=account, subresource="token")
    if not (token := client.read(reply, _TokenReply).status.token):
        raise BerthError(f"{client.connection.server} gave no token for {namespace}/{account}")
    return token


def _rule(permission: Permission) -> dict[str, Any]:
    resource = "/".join(filter(None, (permission.resource.plural, permission.subresource)))
    rule = {"apiGroups": [permission.resource.group], "resources": [resource], "verbs": permission.verbs}
    return rule | {"resourceNames": [permission.name]} if permission.name else rule
