from contextlib import suppress

import pytest

from berth.api.config import ConfigMap, Secret
from berth.api.lease import Lease
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster, ManagedClusterSet
from berth.api.manifest_work import DELIVERED_LABEL, ManifestWork
from berth.api.meta import Namespace, Object, Resource, micro_time
from berth.api.registration import HEARTBEAT_LEASE, JoinedCluster
from berth.errors import BerthError, InputError
from berth.kube.client import Client, Forbidden, Unauthorized
from berth.kube.crds import Definition
from berth.kube.kubeconfig import load_connection
from berth.registration import accounts, credential, tokens
from berth.registration.accounts import SERVICE_ACCOUNTS
from berth.registration.join import Membership, join
from berth.registration.leave import leave
from berth.registration.lookup import find
from berth.runtime.events import EVENTS
from tests.integration.charts import deploy
from tests.integration.membership import BerthProcess, as_member, berth, joined, new_membership
from tests.integration.tokens import DAY, age_token, token_in
from tests.waiting import eventually

TAINT = {"key": "maintenance", "effect": "NoSelect"}


async def test_the_commands_join_and_leave_and_keep_the_token_secret(
    hub, hub_client, cluster, client, tmp_path
):
    name, file = new_membership().name, tmp_path / "hub.yaml"
    flags = (
        name,
        f"--kubeconfig={cluster.kubeconfig}",
        f"--hub-kubeconfig={hub.kubeconfig}",
        f"--addon-namespace={name}",
    )
    result = berth("join", *flags, "-l", "gpu=a100", f"--write-credential={file}")
    assert result.returncode == 0, result.stderr

    member = await hub_client.get(JoinedCluster, name)
    assert member.metadata.labels == {"name": name, "gpu": "a100", "berth.dev/joined": "true"}
    assert member.spec.hub_accepts_client
    assert member.condition("ManagedClusterJoined").status == "True"
    assert (await hub_client.get(ManagedClusterSet, "global")).selector() == ()
    secret = await client.get(Secret, "dynamic-scoring-framework-hub-kubeconfig", name)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (secret.data["kubeconfig"], 0o600)
    connection = load_connection(file)
    assert (await connection.credentials.fetch()).token not in result.stdout + result.stderr

    refused = berth("join", *flags, f"--write-credential={cluster.kubeconfig}")
    assert (refused.returncode, "did not write it" in refused.stderr) == (2, True)

    assert berth("leave", *flags).stdout.endswith(f"{name} has left.\n")
    assert not await find(hub_client, JoinedCluster, name)
    assert not await find(client, Secret, secret.name, name)
    for each in hub_client, client:
        assert (await each.get(Namespace, name)).metadata.deletion_timestamp

    async def revoked():
        with suppress(Forbidden, Unauthorized):
            await former.list(ManifestWork, name)
            return False
        return True

    async with Client(connection) as former:
        await eventually(revoked)


async def test_joining_again_changes_nothing(hub_client, client):
    membership = new_membership()
    first = await join(hub_client, client, membership, labels={"a": "b"}, hub_server="https://127.0.0.1:1")
    await hub_client.patch(JoinedCluster.resource, membership.name, {"spec": {"taints": [TAINT]}})
    before = await hub_client.get(JoinedCluster, membership.name)
    assert await join(hub_client, client, membership) == first
    assert await hub_client.get(JoinedCluster, membership.name) == before


async def test_deleting_the_account_and_joining_again_replaces_the_token(hub_client, client):
    first = await join(hub_client, client, membership := new_membership())
    agents = await credential.stored_connection(client, membership.namespace, membership.addon)
    await hub_client.delete(SERVICE_ACCOUNTS, credential.ACCOUNT, membership.name)
    second = await join(hub_client, client, membership)
    token = (await agents.credentials.fetch()).token.encode()
    assert (token in first, token in second) == (False, True)
    async with as_member(client, membership) as member:
        assert await member.list(ManifestWork, membership.name) == []


async def test_a_hub_that_caps_tokens_gives_an_unlimited_one_from_a_secret(
    full_client, full_namespace, monkeypatch
):
    request = accounts.request_token
    monkeypatch.setattr(accounts, "request_token", lambda *arguments: request(*arguments[:-1], DAY))
    account = credential.account(full_namespace)
    assert tokens.claims_of(await account.token(full_client)).lifetime == DAY
    token = await account.token(full_client, lifetime=tokens.UNLIMITED)
    assert (
        token.encode() == (await full_client.get(Secret, account.token_secret, full_namespace)).data["token"]
    )


async def test_tokens_last_a_week_unless_a_join_has_said_otherwise(hub_client, client):
    async def lifetime(**flags):
        saved = credential.Saved(await join(hub_client, client, membership, **flags), "")
        return tokens.claims_of((await saved.connection().credentials.fetch()).token).lifetime / DAY

    membership = new_membership()
    assert await lifetime() == 7
    assert await lifetime(token_lifetime="unlimited") == await lifetime() == 3650
    assert await lifetime(token_lifetime="30d") == await lifetime() == 30
    for wrong in "5m", "soon":
        with pytest.raises(InputError, match=f"--token-lifetime '{wrong}'"):
            await lifetime(token_lifetime=wrong)


@pytest.mark.parametrize("in_file", [False, True])
async def test_an_agent_renews_its_token_where_it_found_it(
    hub, hub_client, cluster, client, tmp_path, in_file
):
    membership, file = new_membership(), tmp_path / "hub.yaml"
    credential.save_credential(file, await join(hub_client, client, membership))
    async with as_member(client, membership):
        store = (
            credential.InFile(file)
            if in_file
            else credential.InSecret(client, membership.name, membership.secret)
        )
    aged = await age_token(store, hub, days=2)
    [agent] = (await deploy(cluster, "agent", membership.name)).values()

    async def renewed():
        return (token := await token_in(store)) != aged and token

    with BerthProcess(tmp_path / "log", *agent.arguments(*[f"--hub-kubeconfig={file}"] * in_file)) as process:
        token = await eventually(renewed)
    assert tokens.claims_of(token).lifetime == 7 * DAY
    assert tokens.claims_of(token).expires > tokens.claims_of(aged).expires + DAY
    assert token not in process.log
    async with Client((await store.read()).connection()) as member:
        assert await member.list(ManifestWork, membership.name) == []


def writes(hub, name):
    """What an agent does for the cluster of that name."""
    event = {
        "metadata": {"generateName": "e-"},
        "regarding": {"kind": "AddOnPlacementScore", "namespace": name, "name": "s"},
        "eventTime": micro_time(0),
        "type": "Normal",
    } | dict.fromkeys(("reason", "action", "reportingController", "reportingInstance"), "test")
    score = {"metadata": {"name": "s"}}
    return [
        lambda: hub.apply(AddOnPlacementScore.resource, score, name),
        lambda: hub.apply(AddOnPlacementScore.resource, score | {"status": {}}, name, subresource="status"),
        lambda: hub.delete(AddOnPlacementScore.resource, "s", name),
        lambda: hub.create(EVENTS, event, name),
        lambda: hub.apply(Lease.resource, {"metadata": {"name": HEARTBEAT_LEASE}}, name),
        lambda: hub.patch(ManifestWork.resource, "w", {"status": {}}, name, subresource="status"),
        lambda: hub.patch(
            JoinedCluster.resource, name, {"status": {"capacity": {"cpu": 1}}}, subresource="status"
        ),
        lambda: accounts.request_token(hub, name, credential.ACCOUNT, DAY),
        lambda: hub.list(ManifestWork, name),
        lambda: hub.get(JoinedCluster, name),
    ]


async def test_a_credential_reaches_only_its_own_clusters_objects(hub_client, client):
    own, other = await joined(hub_client, client), await joined(hub_client, client)
    name = own.name
    await hub_client.apply(ManifestWork.resource, {"metadata": {"name": "w"}}, name)
    await hub_client.patch(JoinedCluster.resource, name, {"spec": {"taints": [TAINT]}})
    before = await hub_client.get(ManagedCluster, name)
    promotion = {
        "metadata": {"labels": {"tier": "gold"}},
        "spec": {"taints": None, "leaseDurationSeconds": 9999},
    }

    async with as_member(client, own) as hub:
        for write in writes(hub, name):
            await write()
        for write in [
            *writes(hub, other.name),
            lambda: hub.patch(JoinedCluster.resource, name, promotion),
            lambda: hub.delete(JoinedCluster.resource, name),
            lambda: hub.list(JoinedCluster),
            lambda: hub.patch(ManifestWork.resource, "w", {"spec": {}}, name),
            lambda: hub.apply(Lease.resource, {"metadata": {"name": "another"}}, name),
            lambda: hub.list(Secret, name),
            lambda: accounts.request_token(hub, name, "default", DAY),
        ]:
            with pytest.raises(Forbidden):
                await write()
        await hub.patch(JoinedCluster.resource, name, promotion, subresource="status")

    after = await hub_client.get(ManagedCluster, name)
    assert (after.metadata.labels, after.spec) == (before.metadata.labels, before.spec)


@pytest.mark.parametrize("kind", ["ClusterManager", "Klusterlet"])
async def test_refuses_where_ocm_runs(hub_client, client, kind):
    class Operated(Object):
        resource = Resource("operator.open-cluster-management.io/v1", kind, f"{kind.lower()}s", False)

    where, membership = hub_client if kind == "ClusterManager" else client, new_membership()
    await where.apply_manifest(Definition(Operated).manifest())
    await where.apply(Operated.resource, {"metadata": {"name": "ocm"}})
    try:
        with pytest.raises(BerthError, match=f"Open Cluster Management runs on .* a {kind}"):
            await join(hub_client, client, membership)
    finally:
        await where.delete(Operated.resource, "ocm")
    assert not await find(hub_client, Namespace, membership.name)


async def test_refuses_to_mix_clusters_up(hub_client, client):
    first, by_hand = await joined(hub_client, client), new_membership()
    await hub_client.apply(JoinedCluster.resource, {"metadata": {"name": by_hand.name}})
    for attempt, message in [
        (lambda: join(hub_client, hub_client, first), "another cluster has joined as"),
        (lambda: leave(hub_client, hub_client, first), "is not the cluster that joined"),
        (lambda: join(hub_client, client, Membership("second", first.namespace)), "already joined as"),
        (lambda: join(hub_client, client, by_hand), "that berth does not manage"),
        (lambda: leave(hub_client, client, by_hand), "left alone"),
        (lambda: join(hub_client, client, first, labels={"a": "b c"}), "not a label value"),
        (lambda: join(client, hub_client, first), "run `berth install`"),
    ]:
        with pytest.raises(BerthError, match=message):
            await attempt()


async def test_leave_deletes_what_a_stopped_agent_delivered(hub_client, client):
    membership, report = await joined(hub_client, client), []
    metadata = {"name": "scores", "labels": {DELIVERED_LABEL: "true"}}
    await client.apply(ConfigMap.resource, {"metadata": metadata}, membership.namespace)
    await leave(hub_client, client, membership, report.append)
    assert f"cluster: deleted ConfigMap {membership.namespace}/scores" in report
    assert report[-1] == f"cluster: deleted Namespace {membership.namespace}"


async def test_leave_keeps_what_join_did_not_make(hub_client, client, namespace):
    name = new_membership().name
    await join(hub_client, client, membership := Membership(name, namespace))
    await hub_client.apply(ConfigMap.resource, {"metadata": {"name": "notes"}}, name)
    report = []
    assert await leave(hub_client, client, membership, report.append)
    assert f"hub: kept Namespace {name}, which holds ConfigMap notes" in report
    assert not (await hub_client.get(Namespace, name)).metadata.deletion_timestamp
    assert not (await client.get(Namespace, namespace)).metadata.deletion_timestamp
    assert not await leave(hub_client, client, membership)
