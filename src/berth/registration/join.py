"""Registering a plain cluster with a hub that has no OCM. Every check comes before the first write."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from berth.api import conditions
from berth.api.config import Secret
from berth.api.managed_clusters import AddOnPlacementScore, ClusterClaim, ManagedClusterSet
from berth.api.manifest_work import AGENT_NAMESPACE, ManifestWork
from berth.api.meta import Labels, Namespace, Resource
from berth.api.patch import to_json
from berth.api.registration import (
    ADDON_NAME,
    CLUSTER_ID,
    CLUSTER_NAME,
    HUB_ID,
    JOINED,
    JOINED_LABEL,
    JoinedCluster,
    check_namespace_name,
    joined_by_berth,
)
from berth.api.selectors import LabelSelector
from berth.errors import BerthError, InputError
from berth.kube import installer
from berth.kube.client import Client, Document, NotFound
from berth.kube.connection import Connection
from berth.kube.crds import Definition
from berth.registration import copies, credential, tokens
from berth.registration.accounts import SERVICE_ACCOUNTS
from berth.registration.credential import ACCOUNT
from berth.registration.job_access import JobAccess, JobAccessGrant
from berth.registration.lookup import Report, find, has_namespace, identity, is_foreign
from berth.text import some_of

_OPERATOR = "operator.open-cluster-management.io/v1"
_CONDITIONS = {
    "HubAcceptedManagedCluster": "HubClusterAdminAccepted",
    "ManagedClusterJoined": "ManagedClusterJoined",
}


@dataclass(frozen=True)
class Membership:
    """Which cluster, and where it keeps its credential."""

    name: str
    namespace: str = AGENT_NAMESPACE
    addon: str = ADDON_NAME

    def __post_init__(self) -> None:
        for flag, name in ("NAME", self.name), ("--addon-namespace", self.namespace):
            check_namespace_name(flag, name)
        if self.name == "default" or self.name.startswith("kube-"):
            raise InputError(f"NAME: the cluster would get rights in the hub's {self.name!r}; choose another")

    @property
    def secret(self) -> str:
        return credential.secret_name(self.addon)


async def join(
    hub: Client,
    local: Client,
    membership: Membership,
    *,
    labels: Mapping[str, str] | None = None,
    hub_server: str = "",
    jobs: JobAccess | None = None,
    token_lifetime: str = "",
    report: Report = lambda _: None,
) -> bytes:
    """Gives the cluster's kubeconfig for the hub, which is secret. Labels are added to those it has."""
    name, labels = membership.name, {"name": membership.name, **(labels or {}), **JOINED}
    LabelSelector(Labels(labels)).validate("--label")
    await _refuse_ocm(hub, "ClusterManager", "open-cluster-management-hub")
    await _refuse_ocm(local, "Klusterlet", "open-cluster-management-agent")
    kinds = JoinedCluster, ManagedClusterSet, ManifestWork, AddOnPlacementScore
    await installer.require_served(hub, (kind.resource for kind in kinds))
    cluster_id, hub_id = await identity(local), await identity(hub)
    member = await find(hub, JoinedCluster, name)
    secret = await find(local, Secret, membership.secret, membership.namespace)
    _refuse_clashes(name, member, secret, cluster_id, hub_id)
    token_lifetime = token_lifetime or (
        member.metadata.annotations.get(tokens.LIFETIME_ANNOTATION, "") if member else ""
    )
    lifetime = tokens.parse_lifetime("--token-lifetime", token_lifetime)
    route = _route(hub.connection, hub_server, secret)
    await _refuse_foreign_grants(hub, name)
    access = JobAccessGrant(hub, name, membership.namespace, hub_id, report)
    jobs = await access.completed(local, jobs or JobAccess())
    await access.check(local, jobs)
    unfinished = await copies.unfinished_jobs(hub, name)
    if cut_off := sorted(key for key in unfinished if key.partition("/")[0] not in (jobs.namespaces or ())):
        report(f"warning: {some_of(cut_off, 10)} will run on, but show as Unreachable on the hub")
    missing = [
        (client, namespace)
        for client, namespace in ((hub, name), (local, membership.namespace))
        if not await has_namespace(client, namespace)
    ]

    # The ManagedCluster comes first: it reserves the name, and lets `berth leave` undo a join cut short.
    chosen = {tokens.LIFETIME_ANNOTATION: token_lifetime} if token_lifetime else {}
    metadata = {"name": name, "labels": labels, "annotations": {CLUSTER_ID: cluster_id, **chosen}}
    await _register(hub, member, metadata)
    report(f"hub: ManagedCluster {name}")
    for client, namespace in missing:
        await client.apply(Namespace.resource, {"metadata": {"name": namespace, "labels": JOINED}})
    if not await find(hub, ManagedClusterSet, "global"):
        everything = {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}
        await hub.apply(ManagedClusterSet.resource, {"metadata": {"name": "global"}, "spec": everything})
        report("hub: ManagedClusterSet global")

    token = await _grant(hub, name, secret, lifetime)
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
    await access.open(local, jobs, lifetime)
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
    name: str, member: JoinedCluster | None, secret: Secret | None, cluster_id: str, hub_id: str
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
        if await is_foreign(hub, resource, body["metadata"]["name"], name):
            what = f"{resource.kind} {body['metadata']['name']} for {name}"
            raise BerthError(f"the hub has a {what} that `berth join` did not make; choose another name")


async def _register(hub: Client, member: JoinedCluster | None, metadata: Document) -> None:
    body = {"metadata": metadata, "spec": {"hubAcceptsClient": True}}
    if member:
        await hub.patch(JoinedCluster.resource, member.name, body)
    else:
        await hub.create(
            JoinedCluster.resource,
            {"apiVersion": JoinedCluster.resource.api_version, "kind": "ManagedCluster"} | body,
        )
    if not (member and all(map(member.condition, _CONDITIONS))):
        news = [
            conditions.condition(kind, True, reason, "Registered by `berth join`.")
            for kind, reason in _CONDITIONS.items()
        ]
        status = {"conditions": to_json(conditions.merged((), news, datetime.now(UTC)))}
        body = {"metadata": {"name": metadata["name"]}, "status": status}
        await hub.apply(JoinedCluster.resource, body, subresource="status", field_manager="berth-join")


async def _grant(hub: Client, name: str, secret: Secret | None, lifetime: int) -> str:
    """The account's token: the one that the cluster has, if that is still good."""
    former = ""
    with suppress(InputError):  # A Secret that cannot be read is replaced.
        if secret:
            former = (await credential.connection_in(secret).credentials.fetch()).token
    token = await credential.account(name).token(hub, former, lifetime)
    for resource, body in credential.grants(name):
        await hub.apply(resource, body)
    return token


def _route(hub: Connection, server: str, secret: Secret | None) -> Connection:
    """How the agent reaches the hub. An address holds for later joins, until another is given."""
    if server:
        return replace(hub, server=credential.https_address(server), tls_server_name="")
    with suppress(InputError):
        if secret:
            stored = credential.connection_in(secret)
            return replace(hub, server=stored.server, tls_server_name=stored.tls_server_name)
    return replace(hub, server=credential.https_address(hub.server))
