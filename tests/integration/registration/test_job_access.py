"""The hub's credential for a cluster, as the cluster's own API server judges it."""

import asyncio
from contextlib import suppress

import pytest

from berth.api import kueue as api
from berth.api.config import ConfigMap, Secret
from berth.api.lease import Lease
from berth.api.meta import Namespace, Resource
from berth.api.multikueue import FIT_KINDS
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.registration import JoinedCluster
from berth.dispatch import crds
from berth.errors import BerthError
from berth.kube import installer
from berth.kube.client import Client, Forbidden, NotFound, Unauthorized
from berth.kube.kubeconfig import connection_from_secret, load_connection
from berth.registration.accounts import CLUSTER_ROLES, ROLES, SERVICE_ACCOUNTS
from berth.registration.job_access import JobAccess, permissions
from berth.registration.join import join
from berth.registration.leave import leave
from berth.registration.lookup import find
from berth.runtime.permissions import Permission, require
from tests.integration.conftest import unique_name
from tests.integration.membership import berth, new_membership
from tests.manual.pages import ROOT
from tests.waiting import eventually

JOBS = Resource("batch/v1", "Job", "jobs")
POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "trainer"}]}}


@pytest.fixture(autouse=True)
async def _kueue_kind(hub_client):
    await installer.install(
        hub_client, [each for each in crds.DEFINITIONS if each.resource == api.MultiKueueCluster.resource]
    )


async def stored(hub_client, name, namespace):
    secret = await hub_client.get(Secret, f"multikueue-{name}", namespace)
    return connection_from_secret(secret.data["kubeconfig"], secret.key)


async def may(user, *permissions):
    with suppress(Forbidden, Unauthorized):
        await require(user, permissions)
        return True
    return False


async def loses(user, permission):
    async def check():
        return not await may(user, permission)

    await eventually(check)


async def test_the_hub_gets_the_listed_namespaces_and_loses_them_again(
    hub, hub_client, cluster, client, namespace
):
    name, other, kueue = (membership := new_membership()).name, unique_name(), unique_name()
    await client.create(Namespace.resource, {"metadata": {"name": other}})
    flags = (
        f"--kubeconfig={cluster.kubeconfig}",
        f"--hub-kubeconfig={hub.kubeconfig}",
        f"--addon-namespace={name}",
    )
    listed = f"--job-namespace={namespace}", f"--job-namespace={other}", f"--kueue-namespace={kueue}"
    result = await asyncio.to_thread(berth, "join", name, *flags, *listed)
    assert result.returncode == 0, result.stderr
    entry = await hub_client.get(api.MultiKueueCluster, name)
    assert entry.metadata.annotations == {api.NAMESPACES_ANNOTATION: ",".join(sorted([namespace, other]))}
    assert entry.spec.cluster_source.kube_config.location == f"multikueue-{name}"
    connection = await stored(hub_client, name, kueue)
    token = (await connection.credentials.fetch()).token
    assert token not in result.stdout + result.stderr

    follow = "list", "watch"
    async with Client(connection) as user:
        await eventually(
            lambda: may(
                user,
                *(Permission(kind.resource, follow) for kind in FIT_KINDS),
                *(
                    Permission(kind, follow, "", other)
                    for kind in (Secret.resource, ConfigMap.resource, SERVICE_ACCOUNTS)
                ),
                Permission(Lease.resource, ("get", *follow), "", "kube-system", "berth-scheduler"),
                Permission(Pod.resource, ("get",), "log", other),
                Permission(api.Workload.resource, ("update",), "status", other),
                *(Permission(JOBS, ("create", "delete", *follow), "", each) for each in (namespace, other)),
            )
        )
        await user.create(JOBS, {"metadata": {"name": "sent"}, "spec": {"template": POD}}, namespace)
        assert (
            await user.list(Lease, "kube-system", field_selector="metadata.name=berth-scheduler") is not None
        )
        assert await user.list(Lease, field_selector="metadata.name=berth-sizer") == []
        for denied in (
            Permission(Lease.resource, ("list",)),
            Permission(JOBS, ("create",), "", "default"),
            Permission(JOBS, ("create",), "", "kube-system"),
            Permission(Secret.resource, ("list",), "", name),
            Permission(Secret.resource, ("create",), "", namespace),
            Permission(Pod.resource, ("create",), "", namespace),
            Permission(Pod.resource, ("create",), "exec", namespace),
            Permission(Pod.resource, ("get",), "log", "default"),
            Permission(Node.resource, ("patch",)),
            Permission(Lease.resource, ("list",), "", "kube-system"),
        ):
            assert not await may(user, denied), denied

        await join(hub_client, client, membership, jobs=JobAccess((namespace,), kueue))
        await loses(user, Permission(JOBS, ("create",), "", other))
        assert await may(user, Permission(JOBS, ("create",), "", namespace))
        assert (await (await stored(hub_client, name, kueue)).credentials.fetch()).token == token
        assert (await hub_client.get(api.MultiKueueCluster, name)).metadata.annotations == {
            api.NAMESPACES_ANNOTATION: namespace
        }

        await leave(hub_client, client, membership)
        await loses(user, Permission(JOBS, ("create",), "", namespace))
        await loses(user, Permission(Node.resource, ("list",)))
    assert not await find(hub_client, api.MultiKueueCluster, name)
    assert not await find(hub_client, Secret, f"multikueue-{name}", kueue)
    for resource in ROLES, CLUSTER_ROLES, SERVICE_ACCOUNTS:
        assert await client.list_dicts(resource, label_selector=f"berth.dev/cluster-name={name}") == []
    assert (await client.get(Namespace, name)).metadata.deletion_timestamp


async def test_a_join_keeps_what_it_leaves_out_and_closes_all_only_when_told(
    hub_client, hub_namespace, client, namespace
):
    membership, address = new_membership(), client.connection.server.replace("127.0.0.1", "localhost")
    await join(hub_client, client, membership, jobs=JobAccess((namespace,), hub_namespace, address))
    await join(hub_client, client, membership, jobs=JobAccess((namespace,), hub_namespace))
    assert (await stored(hub_client, membership.name, hub_namespace)).server == address
    await join(hub_client, client, membership)
    assert (await hub_client.get(api.MultiKueueCluster, membership.name)).namespaces == (namespace,)
    assert (await stored(hub_client, membership.name, hub_namespace)).server == address
    await join(hub_client, client, membership, jobs=JobAccess(()))
    assert not await find(hub_client, api.MultiKueueCluster, membership.name)
    with pytest.raises(NotFound):
        await client.get_dict(SERVICE_ACCOUNTS, "berth-dispatch", membership.namespace)


async def test_a_cluster_that_keeps_kube_system_closed_still_takes_jobs(
    hub_client, hub_namespace, client, namespace, monkeypatch
):
    async def as_autopilot(resource, body, *arguments, **options):
        if body["metadata"].get("namespace") == "kube-system":
            raise Forbidden("the namespace kube-system is managed", 403)
        return await apply(resource, body, *arguments, **options)

    apply, membership, report = client.apply, new_membership(), []
    monkeypatch.setattr(client, "apply", as_autopilot)
    await join(
        hub_client, client, membership, jobs=JobAccess((namespace,), hub_namespace), report=report.append
    )
    assert any("refuses a Role in kube-system" in line for line in report)
    async with Client(await stored(hub_client, membership.name, hub_namespace)) as user:
        await eventually(lambda: may(user, Permission(JOBS, ("create",), "", namespace)))


async def test_refuses_before_it_writes(hub_client, hub_namespace, client, namespace):
    name = (membership := new_membership()).name
    with pytest.raises(BerthError, match="has no namespace misspelt; create it"):
        await join(hub_client, client, membership, jobs=JobAccess(("misspelt",)))
    with pytest.raises(BerthError, match="could read the cluster's credentials"):
        await join(hub_client, client, membership, jobs=JobAccess((membership.namespace,)))
    await hub_client.create(Secret.resource, {"metadata": {"name": f"multikueue-{name}"}}, hub_namespace)
    with pytest.raises(BerthError, match="that `berth join` did not make"):
        await join(hub_client, client, membership, jobs=JobAccess((namespace,), hub_namespace))
    assert not await find(hub_client, JoinedCluster, name)
    await leave(hub_client, client, membership)
    assert await find(hub_client, Secret, f"multikueue-{name}", hub_namespace)


async def test_the_example_for_ocm_grants_all_that_a_join_would(cluster):
    example = ROOT / "examples/beside-ocm/access.yaml"
    await cluster.kubectl("apply", "-f", str(example))
    try:
        kubeconfig = cluster.user_kubeconfig("system:serviceaccount:kube-system:berth-dispatch")
        async with Client(load_connection(kubeconfig)) as user:
            await eventually(lambda: may(user, *permissions(["default"], beside_kueue=True)))
            assert not await may(user, Permission(JOBS, ("create",), "", "kube-system"))
    finally:
        await cluster.kubectl("delete", "-f", str(example))
