"""Registering a plain cluster with a hub that has no OCM. Every check comes before the first write."""

import asyncio
import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from berth.errors import BerthError, InputError
from berth.kube import installer
from berth.kube.client import Client, Document, NotFound, ObjectT
from berth.kube.connection import Connection
from berth.kube.crds import Definition
from berth.members import credential
from berth.members.api import ADDON_NAME, JOINED, JOINED_LABEL, Member, condition_json, joined_by_berth
from berth.members.credential import ACCOUNT, SERVICE_ACCOUNTS
from berth.objects.fleet import AddOnPlacementScore, ClusterClaim, ManagedClusterSet
from berth.objects.meta import Labels, Model, Namespace, Object, Resource, Time
from berth.objects.selectors import LabelSelector
from berth.objects.work import AGENT_NAMESPACE, ManifestWork, Secret

CLUSTER_ID, HUB_ID, CLUSTER_NAME = "berth.dev/cluster-id", "berth.dev/hub-id", "berth.dev/cluster-name"
TOKEN_SECRET = f"{ACCOUNT}-token"
TOKEN_LIFETIME = timedelta(days=3650)
SHORTEST_LIFETIME = timedelta(days=3000)
_TOKEN_WAIT_SECONDS = 30
_NAME = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False)
_OPERATOR = "operator.open-cluster-management.io/v1"
_CONDITIONS = {
    "HubAcceptedManagedCluster": "HubClusterAdminAccepted",
    "ManagedClusterJoined": "ManagedClusterJoined",
}

Report = Callable[[str], None]


@dataclass(frozen=True)
class Membership:
    """Which cluster, and where it keeps its credential."""

    name: str
    namespace: str = AGENT_NAMESPACE
    addon: str = ADDON_NAME

    def __post_init__(self) -> None:
        for flag, name in ("NAME", self.name), ("--addon-namespace", self.namespace):
            if not _NAME.fullmatch(name):
                rule = "use at most 63 small letters, digits and '-', with a letter or digit at each end"
                raise InputError(f"{flag}: {name!r} cannot name a namespace; {rule}")
        if self.name == "default" or self.name.startswith("kube-"):
            raise InputError(f"NAME: the cluster would get rights in the hub's {self.name!r}; choose another")

    @property
    def secret(self) -> str:
        return credential.secret_name(self.addon)


class _Account(Object):
    resource = SERVICE_ACCOUNTS


class _User(Model):
    uid: str = ""


class _TokenStatus(Model):
    token: str = ""
    expiration_timestamp: Time | None = None
    user: _User = _User()


class _TokenReply(Model):
    """Of a TokenRequest or a TokenReview."""

    status: _TokenStatus = _TokenStatus()


async def find(client: Client, model: type[ObjectT], name: str, namespace: str = "") -> ObjectT | None:
    with suppress(NotFound):
        return await client.get(model, name, namespace)
    return None


async def identity(client: Client) -> str:
    """The same for as long as the cluster lives, by whatever address it is reached."""
    return (await client.get(Namespace, "kube-system")).metadata.uid


async def join(
    hub: Client,
    local: Client,
    membership: Membership,
    *,
    labels: Mapping[str, str] | None = None,
    hub_server: str = "",
    report: Report = lambda _: None,
) -> bytes:
    """Gives the cluster's kubeconfig for the hub, which is secret. Labels are added to those it has."""
    name, labels = membership.name, {"name": membership.name, **(labels or {}), **JOINED}
    LabelSelector(Labels(labels)).validate("--label")
    await _refuse_ocm(hub, "ClusterManager", "open-cluster-management-hub")
    await _refuse_ocm(local, "Klusterlet", "open-cluster-management-agent")
    kinds = Member, ManagedClusterSet, ManifestWork, AddOnPlacementScore
    await installer.require_served(hub, (kind.resource for kind in kinds))
    cluster_id, hub_id = await identity(local), await identity(hub)
    member = await find(hub, Member, name)
    secret = await find(local, Secret, membership.secret, membership.namespace)
    _refuse_clashes(name, member, secret, cluster_id, hub_id)
    route = _route(hub.connection, hub_server, secret)
    await _refuse_foreign_grants(hub, name)
    missing = [
        (client, namespace)
        for client, namespace in ((hub, name), (local, membership.namespace))
        if not await _has_namespace(client, namespace)
    ]

    # The ManagedCluster comes first: it reserves the name, and lets `berth leave` undo a join cut short.
    metadata = {"name": name, "labels": labels, "annotations": {CLUSTER_ID: cluster_id}}
    await _register(hub, member, metadata)
    report(f"hub: ManagedCluster {name}")
    for client, namespace in missing:
        await client.apply(Namespace.resource, {"metadata": {"name": namespace, "labels": JOINED}})
    if not await find(hub, ManagedClusterSet, "global"):
        everything = {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}
        await hub.apply(ManagedClusterSet.resource, {"metadata": {"name": "global"}, "spec": everything})
        report("hub: ManagedClusterSet global")

    token = await _grant(hub, name, secret)
    report(f"hub: ServiceAccount {name}/{ACCOUNT}, with rights over this cluster's objects alone")
    kubeconfig = credential.kubeconfig(route, name, token)
    metadata = {
        "name": membership.secret,
        "labels": JOINED,
        "annotations": {HUB_ID: hub_id, CLUSTER_NAME: name},
    }
    data = {credential.KUBECONFIG_KEY: base64.b64encode(kubeconfig).decode()}
    await local.apply(Secret.resource, {"metadata": metadata, "data": data}, membership.namespace)
    report(f"cluster: Secret {membership.namespace}/{membership.secret}, for the hub at {route.server}")
    [claims] = await installer.install(local, [Definition(ClusterClaim)])
    report(f"cluster: CRD {claims.name} {claims.note or claims.action}")
    return kubeconfig


async def _refuse_ocm(client: Client, kind: str, namespace: str) -> None:
    """OCM's CRDs alone are no sign: berth works with them."""
    signs = [f"the namespace {namespace}"] if await find(client, Namespace, namespace) else []
    with suppress(NotFound):
        if await client.list_dicts(Resource(_OPERATOR, kind, f"{kind.lower()}s", namespaced=False)):
            signs.append(f"a {kind}")
    if signs:
        raise BerthError(
            f"Open Cluster Management runs on {client.connection.server}: it has {' and '.join(signs)}. "
            "Register clusters with clusteradm instead, and give `berth agent` a --hub-kubeconfig."
        )


def _refuse_clashes(
    name: str, member: Member | None, secret: Secret | None, cluster_id: str, hub_id: str
) -> None:
    if member and not joined_by_berth(member.metadata):
        raise BerthError(
            f"the hub has a ManagedCluster {name} that berth does not manage; choose another name"
        )
    if member and member.metadata.annotations.get(CLUSTER_ID) != cluster_id:
        fix = f"Check --context, choose another name, or run `berth leave {name} --hub-only` first."
        raise BerthError(f"another cluster has joined as {name}. {fix}")
    if not secret:
        return
    if JOINED_LABEL not in secret.metadata.labels:
        raise BerthError(
            f"the cluster has a Secret {secret.key} that `berth join` did not make; is it OCM's?"
        )
    joined_as = secret.metadata.annotations.get(CLUSTER_NAME)
    if secret.metadata.annotations.get(HUB_ID) != hub_id:
        fix = f"Leave that hub first or, if it is gone, delete the Secret {secret.key}."
        raise BerthError(f"the cluster has joined another hub, as {joined_as}. {fix}")
    if joined_as != name:
        raise BerthError(
            f"the cluster has already joined as {joined_as}; run `berth leave {joined_as}` first"
        )


async def _refuse_foreign_grants(hub: Client, name: str) -> None:
    """An account that was there before may have other rights, which the cluster would get with it."""
    account = SERVICE_ACCOUNTS, {"metadata": {"name": ACCOUNT}}
    for resource, body in (account, *credential.grants(name)):
        with suppress(NotFound):
            metadata = (await hub.get_dict(resource, body["metadata"]["name"], name))["metadata"]
            if JOINED_LABEL not in metadata.get("labels", {}):
                what = f"{resource.kind} {metadata['name']} for {name}"
                raise BerthError(f"the hub has a {what} that `berth join` did not make; choose another name")


async def _has_namespace(client: Client, name: str) -> bool:
    namespace = await find(client, Namespace, name)
    if namespace and namespace.metadata.deletion_timestamp:
        raise BerthError(
            f"{client.connection.server} is still deleting the namespace {name}; try again later"
        )
    return namespace is not None


async def _register(hub: Client, member: Member | None, metadata: Document) -> None:
    body = {"metadata": metadata, "spec": {"hubAcceptsClient": True}}
    if member:
        await hub.patch(Member.resource, member.name, body)
    else:
        await hub.create(
            Member.resource, {"apiVersion": Member.resource.api_version, "kind": "ManagedCluster"} | body
        )
    if not (member and all(map(member.condition, _CONDITIONS))):
        now = datetime.now(UTC)
        conditions = [
            condition_json(kind, "True", reason, "Registered by `berth join`.", now)
            for kind, reason in _CONDITIONS.items()
        ]
        body = {"metadata": {"name": metadata["name"]}, "status": {"conditions": conditions}}
        await hub.apply(Member.resource, body, subresource="status", field_manager="berth-join")


async def _grant(hub: Client, name: str, secret: Secret | None) -> str:
    """The account's token: the one that the cluster has, while the hub still accepts it."""
    reply = await hub.apply(SERVICE_ACCOUNTS, {"metadata": {"name": ACCOUNT, "labels": JOINED}}, name)
    for resource, body in credential.grants(name):
        await hub.apply(resource, body)
    with suppress(InputError):  # A Secret that cannot be read is replaced.
        if secret and (token := (await credential.connection_in(secret).credentials.fetch()).token):
            review = hub.read(await hub.create(_TOKEN_REVIEWS, {"spec": {"token": token}}), _TokenReply)
            if review.status.user.uid == hub.read(reply, _Account).metadata.uid:
                return token
    return await _new_token(hub, name)


async def _new_token(hub: Client, name: str) -> str:
    """Nothing renews it, so it must outlast the membership. Deleting the account ends it."""
    request = {"spec": {"expirationSeconds": int(TOKEN_LIFETIME.total_seconds())}}
    reply = await hub.create(SERVICE_ACCOUNTS, request, name, name=ACCOUNT, subresource="token")
    granted = hub.read(reply, _TokenReply).status
    if granted.expiration_timestamp and granted.expiration_timestamp - datetime.now(UTC) > SHORTEST_LIFETIME:
        return granted.token

    # Hosted control planes cap a requested token at a day or two. One kept in a Secret does not expire.
    owner = {"kubernetes.io/service-account.name": ACCOUNT}
    metadata = {"name": TOKEN_SECRET, "labels": JOINED, "annotations": owner}
    await hub.apply(
        Secret.resource, {"metadata": metadata, "type": "kubernetes.io/service-account-token"}, name
    )
    with suppress(TimeoutError):
        async with asyncio.timeout(_TOKEN_WAIT_SECONDS):
            while True:
                if token := (await hub.get(Secret, TOKEN_SECRET, name)).data.get("token"):
                    return token.decode()
                await asyncio.sleep(0.1)
    raise BerthError(
        f"the hub put no token in the Secret {name}/{TOKEN_SECRET}; check its controller manager"
    )


def _route(hub: Connection, server: str, secret: Secret | None) -> Connection:
    """How the agent reaches the hub. An address holds for later joins, until another is given."""
    if server:
        return replace(hub, server=credential.https_address(server), tls_server_name="")
    with suppress(InputError):
        if secret:
            stored = credential.connection_in(secret)
            return replace(hub, server=stored.server, tls_server_name=stored.tls_server_name)
    return replace(hub, server=credential.https_address(hub.server))
