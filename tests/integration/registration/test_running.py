import asyncio
import re
import time
from typing import Any

import pytest
from structlog.testing import capture_logs

from berth.api.lease import Lease
from berth.api.managed_clusters import ClusterClaim, ManagedCluster
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.registration import HEARTBEAT_LEASE, JoinedCluster
from berth.kube.client import Client
from berth.kube.crds import Definition
from berth.registration import availability, heartbeat, policies
from berth.registration.core import compliance
from berth.registration.core.liveness import AVAILABLE, UNAVAILABLE, UNREACHABLE
from berth.registration.join import join
from berth.registration.lookup import find
from berth.runtime.events import EventRecorder
from berth.runtime.informer import Informer
from berth.runtime.runnables import AgentContext
from tests.integration.charts import as_chart, deploy, only
from tests.integration.membership import (
    BerthProcess,
    Link,
    as_member,
    berth,
    connect,
    joined,
    new_membership,
    reaches,
    running,
    set_lease,
)
from tests.waiting import eventually

LEASE_SECONDS = 2


async def watch_over(hub_client):
    async with (
        as_chart(hub_client, "hub", **only("availability")) as client,
        EventRecorder(client, "test") as events,
    ):
        await availability.CONTROLLER.run(client, events)


async def beats(hub_client, name, count):
    stamps = set()

    async def enough():
        lease = await find(hub_client, Lease, HEARTBEAT_LEASE, name)
        stamps.add(lease and lease.spec.renew_time)
        return len(stamps) > count

    await eventually(enough)


async def test_a_silent_cluster_is_tainted_until_it_returns(hub_client, client):
    membership, by_hand = await joined(hub_client, client, LEASE_SECONDS), new_membership().name
    name, mine = (
        membership.name,
        {"key": "mine", "effect": "PreferNoSelect", "timeAdded": "2020-01-01T00:00:00Z"},
    )
    await hub_client.patch(JoinedCluster.resource, name, {"spec": {"taints": [mine]}})
    await hub_client.apply(JoinedCluster.resource, {"metadata": {"name": by_hand}})

    async with as_member(client, membership) as hub, running(watch_over(hub_client)):
        await reaches(hub_client, name, "Unknown", "mine", UNREACHABLE)
        async with running(heartbeat.run(AgentContext(hub, client, name))):
            await reaches(hub_client, name, "True", "mine")
        silent = await reaches(hub_client, name, "Unknown", "mine", UNREACHABLE)

    assert silent.spec.taints[1].time_added
    assert (await hub_client.get_dict(JoinedCluster.resource, name))["spec"]["taints"][0] == mine
    await reaches(hub_client, by_hand, None)


async def test_reports_size_version_and_claims_and_then_writes_nothing(hub_client, client):
    membership = await joined(hub_client, client, 4)
    name, widgets = membership.name, f"example.com/{membership.name}"
    sizes = {"capacity": {widgets: "8"}, "allocatable": {widgets: "6"}}
    await client.create(Node.resource, {"metadata": {"name": name}, "status": sizes})

    async def reported(allocatable, claim):
        cluster = await hub_client.get(ManagedCluster, name)
        assert (cluster.status.allocatable.get(widgets), cluster.claims.get(name)) == (allocatable, claim)
        return cluster.status.version.kubernetes.startswith("v1.")

    async with (
        as_member(client, membership) as hub,
        running(heartbeat.run(AgentContext(hub, client, name)), watch_over(hub_client)),
    ):
        await eventually(lambda: reported("6", None))
        await client.delete(Node.resource, name)
        await client.apply(ClusterClaim.resource, {"metadata": {"name": name}, "spec": {"value": "eu"}})
        await eventually(lambda: reported(None, "eu"))

        await reaches(hub_client, name, "True")
        written, request = [], Client.request

        def spy(self, method, path, **options):
            if method != "GET" and f"/managedclusters/{name}" in path:
                written.append(path)
            return request(self, method, path, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Client, "request", spy)
            await beats(hub_client, name, 2)
        assert not written


async def test_an_agent_leaves_a_cluster_that_ocm_took_over_to_the_klusterlet(hub_client, client):
    name = (await joined(hub_client, client)).name
    finalizers = ["cluster.open-cluster-management.io/api-resource-cleanup"]
    await hub_client.patch(JoinedCluster.resource, name, {"metadata": {"finalizers": finalizers}})
    with capture_logs() as logs:
        async with running(heartbeat.run(AgentContext(hub_client, client, name))):
            await eventually(lambda: any("did not register" in entry["event"] for entry in logs))
    assert not await find(hub_client, Lease, HEARTBEAT_LEASE, name)


def test_a_hub_without_the_crds_says_to_install_them(cluster):
    result = berth("hub", f"--kubeconfig={cluster.kubeconfig}")
    [message] = result.stderr.splitlines()
    assert result.returncode == 1
    assert re.search("has no CRD for .*ManagedCluster.*`berth install`", message)


async def test_the_commands_wait_out_a_hub_that_is_away(hub, hub_client, cluster, client, tmp_path):
    name = (membership := new_membership()).name
    watcher = {"enabled": True, "namespace": name, "claim": name}
    async with Link(hub, tmp_path / "hub.yaml") as link:
        await join(hub_client, client, membership, hub_server=link.address)
        await set_lease(hub_client, name, 4)
        of_agent = (await deploy(cluster, "agent", name, policyWatcher=watcher))["agent"]
        of_hub = (await deploy(link, "hub", **only("availability")))["hub"]
        link.cut()
        with BerthProcess(tmp_path / "agent.log", *of_agent.arguments()) as agent:
            await agent.logged("a part failed")
            link.mend()
            await beats(hub_client, name, 1)
            with BerthProcess(tmp_path / "hub.log", *of_hub.arguments()) as leader:
                before = await reaches(hub_client, name, "True")
                link.cut()
                await asyncio.sleep(5)  # longer than the lease
                link.mend()
                await beats(hub_client, name, 3)
                after = await hub_client.get(JoinedCluster, name)
                assert (after.condition(AVAILABLE), after.spec) == (before.condition(AVAILABLE), before.spec)
                assert "berth_hub_leading" in (await leader.get("/metrics"))[1]
                assert [await each.terminate() for each in (agent, leader)] == [0, 0]


async def test_one_replica_of_the_hub_leads_and_the_other_takes_over(hub, hub_namespace, tmp_path):
    containers = await deploy(hub, "hub", leaseNamespace=hub_namespace, **only("availability"))
    flags = containers["hub"].arguments()
    with BerthProcess(tmp_path / "first.log", *flags) as first:
        assert (await first.logged("running controllers"))["controllers"] == ["availability"]
        with BerthProcess(tmp_path / "second.log", *flags) as second:
            assert (await second.get("/readyz"))[0] == 200
            assert "berth_hub_leading 0.0" in (await second.get("/metrics"))[1]
            assert "berth_hub_leading 1.0" in (await first.get("/metrics"))[1]
            assert await first.terminate() == 0
            await second.logged("running controllers")
            assert "berth_hub_leading 1.0" in (await second.get("/metrics"))[1]


async def test_a_hub_that_was_away_gives_each_cluster_its_time_again(hub, hub_client, client, tmp_path):
    name = (await joined(hub_client, client, LEASE_SECONDS)).name
    async with Link(hub, tmp_path / "hub.yaml") as link, connect(link) as linked, running(watch_over(linked)):
        async with running(heartbeat.run(AgentContext(hub_client, client, name))):
            await reaches(hub_client, name, "True")
        link.cut()
        await asyncio.sleep(LEASE_SECONDS)
        link.mend()
        back = time.monotonic()
        await reaches(hub_client, name, "Unknown", UNREACHABLE)
        assert time.monotonic() - back > LEASE_SECONDS - 0.3


class StoredPolicy(Object):
    resource = compliance.PolicyCompliance.resource
    status: Any = None


async def test_policies_become_a_claim_and_a_dead_api_server_a_taint(
    hub_client, cluster, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(policies, "STALE_SECONDS", 0.5)
    name = (await joined(hub_client, client, LEASE_SECONDS)).name
    await client.apply_manifest(Definition(StoredPolicy).manifest())
    history, own = [], f"metadata.name={name}"
    claims = Informer(
        client, ClusterClaim, lambda claim: history.append(claim.spec.value), field_selector=own
    )

    async def comply(policy):
        body = {"metadata": {"name": policy}}
        await client.apply(StoredPolicy.resource, body, name)
        body["status"] = {"compliant": "Compliant"}
        await client.apply(StoredPolicy.resource, body, name, subresource="status")

    values = {"hub": {"clusterName": name}, "policyWatcher": {"enabled": True, "claim": name}}
    async with (
        Link(cluster, tmp_path / "cluster.yaml") as link,
        connect(link) as linked,
        as_chart(linked, "agent", name, **values) as local,
    ):
        context = AgentContext(hub_client, local, name)
        watcher = policies.run(context, policies.PolicyWatcherSettings("", name, stable_seconds=1))
        async with running(claims.run(), watcher, heartbeat.run(context), watch_over(hub_client)):
            await eventually(lambda: history == ["empty"])
            await comply("first")
            await eventually(lambda: history[1:] == ["noncompliant", "compliant"])
            await comply("second")
            await eventually(lambda: history[3:] == ["noncompliant", "compliant"])

            await reaches(hub_client, name, "True")
            link.cut()
            await reaches(hub_client, name, "False", UNAVAILABLE)
            await asyncio.sleep(2 * policies.STALE_SECONDS)
            link.mend()
            await eventually(lambda: history[5:] == ["noncompliant", "compliant"])
            await reaches(hub_client, name, "True")
