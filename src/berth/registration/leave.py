"""Undoing `berth join`. The credentials go first. A leave that was cut short can be run again."""

from contextlib import suppress

from berth.api.config import ConfigMap, Secret
from berth.api.lease import Lease
from berth.api.manifest_work import DELIVERED_LABEL
from berth.api.meta import Model, Namespace, Resource
from berth.api.registration import (
    CLUSTER_ID,
    CLUSTER_NAME,
    HEARTBEAT_LEASE,
    HUB_ID,
    JOINED_LABEL,
    JoinedCluster,
    joined_by_berth,
)
from berth.errors import BerthError
from berth.kube.client import ApiError, Client, Document, NotFound
from berth.registration import copies, credential
from berth.registration.accounts import SERVICE_ACCOUNTS
from berth.registration.job_access import JobAccessGrant
from berth.registration.join import Membership
from berth.registration.lookup import Report, find, identity, remove
from berth.text import some_of

_DERIVED = frozenset({"Event", "AddOnPlacementScore", "ManifestWork"})
"""Kinds that only concern one cluster, and mean nothing once it has left."""
_IN_EVERY_NAMESPACE = frozenset({("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")})


class _GroupVersion(Model):
    group_version: str


class _Group(Model):
    preferred_version: _GroupVersion


class _Groups(Model):
    groups: tuple[_Group, ...] = ()


async def leave(
    hub: Client,
    local: Client | None,
    membership: Membership,
    report: Report = lambda _: None,
    *,
    force: bool = False,
) -> bool:
    """Gives whether it was a member. Without `local`, only the hub's side is undone."""
    name = membership.name
    member = await find(hub, JoinedCluster, name)
    if member and not joined_by_berth(member.metadata):
        raise BerthError(f"berth does not manage the ManagedCluster {name}, so it is left alone")
    if member and local and member.metadata.annotations.get(CLUSTER_ID) != await identity(local):
        fix = "Check --context or, if that cluster is gone, give --hub-only."
        raise BerthError(f"{local.connection.server} is not the cluster that joined as {name}. {fix}")

    hub_id = await identity(hub)
    running = await copies.unfinished_jobs(hub, name)
    sent = copies.Sent(hub, local, name, hub_id) if local else None
    running |= await sent.running() if sent else set()
    if running and not force:
        raise BerthError(
            f"{name} still has Jobs of the hub: {some_of(sorted(running), 10)}. Let them end, or stop them "
            f"with `berth pause`. If the cluster is gone, run `berth failover {name}` first. "
            "With --force they run on, and show as Unreachable."
        )
    await JobAccessGrant(hub, name, membership.namespace, hub_id, report).close(local)
    if sent:
        await sent.release()
    grants = [(resource, body["metadata"]["name"]) for resource, body in credential.grants(name)]
    account = credential.account(name)
    others = (
        (SERVICE_ACCOUNTS, account.name),
        (Secret.resource, account.token_secret),
        (Lease.resource, HEARTBEAT_LEASE),
    )
    for resource, object_name in (*reversed(grants), *others, (JoinedCluster.resource, name)):
        if await remove(hub, resource, object_name, name):
            report(f"hub: deleted {resource.kind} {object_name}")
    if outcome := await _remove_namespace(hub, name):
        report(f"hub: {outcome}")

    if local and (secret := await find(local, Secret, membership.secret, membership.namespace)):
        notes = secret.metadata.annotations
        if (notes.get(CLUSTER_NAME), notes.get(HUB_ID)) != (name, hub_id):
            report(f"cluster: kept Secret {secret.key}, which belongs to another membership")
            return member is not None
        for config in await local.list(ConfigMap, membership.namespace, DELIVERED_LABEL):
            with suppress(NotFound):  # An agent that still runs deletes it too.
                await local.delete(ConfigMap.resource, config.name, config.namespace, uid=config.metadata.uid)
                report(f"cluster: deleted ConfigMap {config.key}")
        await local.delete(Secret.resource, secret.name, secret.namespace, uid=secret.metadata.uid)
        report(f"cluster: deleted Secret {secret.key}")
        if outcome := await _remove_namespace(local, membership.namespace):
            report(f"cluster: {outcome}")
    return member is not None


async def _remove_namespace(client: Client, name: str) -> str:
    """Deleting a namespace deletes all that it holds, so it stays if anything in it may be someone else's."""
    namespace = await find(client, Namespace, name)
    if (
        not namespace
        or JOINED_LABEL not in namespace.metadata.labels
        or namespace.metadata.deletion_timestamp
    ):
        return ""
    try:
        for resource in await _namespaced_kinds(client):
            for each in filter(_is_foreign, await client.list_dicts(resource, name)):
                return f"kept Namespace {name}, which holds {resource.kind} {each['metadata']['name']}"
    except ApiError as error:
        return f"kept Namespace {name}, since not all that it holds can be seen: {error}"
    await client.delete(Namespace.resource, name, uid=namespace.metadata.uid)
    return f"deleted Namespace {name}"


def _is_foreign(document: Document) -> bool:
    return (document["kind"], document["metadata"]["name"]) not in _IN_EVERY_NAMESPACE


async def _namespaced_kinds(client: Client) -> list[Resource]:
    groups = client.read(await client.request("GET", "/apis"), _Groups).groups
    kinds = []
    for version in "v1", *(group.preferred_version.group_version for group in groups):
        kinds += [
            Resource(version, each.kind, each.name)
            for each in await client.served(version)
            if each.namespaced and {"list", "delete"} <= set(each.verbs) and each.kind not in _DERIVED
        ]
    return kinds
