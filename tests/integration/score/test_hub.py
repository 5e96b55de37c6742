import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio
from aiohttp import web

from berth.api import scoring
from berth.api.managed_clusters import ManagedCluster
from berth.api.manifest_work import ManifestWork
from berth.app.install import DEFINITIONS
from berth.kube import installer
from berth.runtime.events import EVENTS
from tests.integration.conftest import unique_name
from tests.integration.membership import BerthProcess, connect
from tests.integration.score.hub import ScoringHub
from tests.score.hub_builders import config, config_reply, metric, scorer
from tests.score.stand_ins import answering, flooding, serving
from tests.waiting import eventually


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def own_cluster(sandbox):
    cluster = await sandbox.add_cluster(unique_name(), controller_manager=False, kubelets=False)
    async with connect(cluster) as client:
        await installer.install(client, DEFINITIONS)
    yield cluster
    sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def fleet(own_cluster):
    async with connect(own_cluster) as client:
        fleet = ScoringHub(own_cluster, client)
        await fleet.add_clusters("c1", "c2")
        yield fleet
        await fleet.clear()


@pytest.fixture
async def server():
    async with serving(a=config_reply("a"), b=config_reply("b"), healthz="ok") as server:
        yield server


async def hanging(_):
    await asyncio.Event().wait()


async def test_checks_start_at_once_and_a_bad_scorer_harms_no_other(fleet, server):
    server.replies |= {"hung": hanging, "flood": flooding, "junk": "<html>", "down": answering(500, {})}
    bad = {name: scorer(name, f"{server.url}/{name}") for name in ("flood", "junk", "down")}
    hung = [scorer(f"a-hung-{index}", f"{server.url}/hung") for index in range(20)]
    await fleet.apply(config(), *hung, *bad.values(), scorer("good", f"{server.url}/a"))
    async with fleet.controlled(interval=3600, deadline=3600):
        await fleet.sends("c1", ["a"])
        await fleet.says(bad["flood"], "Healthy", "CheckFailed", "sent a reply of over 64 KiB")
        await fleet.says(bad["junk"], "Healthy", "BadConfig", "not JSON")
        await fleet.describes(bad["down"], "Inactive", "Warning", "answered 500")
        await fleet.apply(scorer("a-hung-0", f"{server.url}/b"))
        await fleet.sends("c1", ["a", "b"])
    async with fleet.controlled(interval=3600, deadline=0.2):
        await fleet.says(hung[1], "Healthy", "CheckFailed", "no answer within 0.2 s")


async def test_one_lost_check_withdraws_nothing(fleet, server, tmp_path):
    async def once_unavailable(request):
        server.replies["a"] = config_reply("renamed")
        return await answering(503)(request)

    await fleet.apply(config(), scorer("one", f"{server.url}/a"))
    async with fleet.controlled():
        await fleet.sends("c1", ["a"])
    server.replies["a"] = once_unavailable
    flags = f"--kubeconfig={fleet.cluster.kubeconfig}", "--disable=dispatch"
    with BerthProcess(tmp_path / "log", "hub", *flags):
        await fleet.sends("c1", ["renamed"])
    assert [each["note"] for each in await fleet.client.list_dicts(EVENTS) if "503" in each["note"]] == []


async def test_health_and_config_are_followed(fleet, server):
    await fleet.apply(config(), one := scorer("one", f"{server.url}/a"))
    async with fleet.controlled():
        await fleet.sends("c1", ["a"])
        server.replies["a"] = config_reply("renamed")
        await fleet.sends("c1", ["renamed"])
        server.replies["a"] = answering(503)
        await fleet.sends("c1", [])
        assert (await fleet.stored(one))["status"]["lastSyncedConfig"]["name"] == "renamed"
        await fleet.apply(scorer("one", f"{server.url}/a", configSyncMode="None", source={"type": "none"}))
        await fleet.sends("c1", ["one"])
        assert "lastSyncedConfig" not in (await fleet.stored(one))["status"]
        await fleet.delete(one)
        await fleet.sends("c1", [])


async def test_works_follow_clusters_and_are_repaired(fleet):
    client, works = fleet.client, ManifestWork.resource
    async with fleet.controlled():
        await fleet.apply(metric("m"))
        await fleet.add_clusters("c3")
        for cluster in "c1", "c2", "c3":
            await fleet.sends(cluster, ["m"])
        edit = [{"op": "remove", "path": f"/spec/workload/manifests/0/data/{scoring.METRIC_SCORES_KEY}"}]
        await client.patch(works, scoring.WORK_NAME, edit, "c1", strategy="json")
        await client.delete(works, scoring.WORK_NAME, "c2")
        await client.delete(ManagedCluster.resource, "c3")
        for cluster, names in ("c1", ["m"]), ("c2", ["m"]), ("c3", None):
            await fleet.sends(cluster, names)
        await fleet.delete(metric("m"))
        await fleet.sends("c1", None)


async def test_a_cluster_that_cannot_be_written_stops_no_other(fleet):
    await fleet.add_clusters(broken := f"a-{unique_name()}", namespaces=False)
    await fleet.apply(config(), metric("m"))
    async with fleet.controlled():
        await fleet.sends("c2", ["m"])
        await fleet.says(metric("m"), "Distributed", "WorkFailed", f"{broken}: namespaces")
        await fleet.says(config(), "Distributed", "WorkFailed", broken)
        await fleet.add_namespace(broken)
        await fleet.sends(broken, ["m"])
        await fleet.says(metric("m"), "Distributed", "Sent")


async def test_namespaces_share_the_work_and_the_finalizer_withdraws_only_its_own(fleet, server):
    await fleet.add_namespace("team")
    ours, theirs = config(("c2", "a")), config(namespace="team")
    await fleet.apply(ours, theirs, scorer("a", f"{server.url}/a"), scorer("b", f"{server.url}/b", "team"))
    async with fleet.controlled():
        await fleet.sends("c1", ["a", "b"])
        await fleet.sends("c2", ["b"])
        await fleet.apply(rival := metric("z", "team", destination={"resourceName": "a"}))
        await fleet.describes(rival, "NameClash", "DynamicScorer default/a already has")
        await fleet.delete(rival)
        for each in ours, theirs:
            await fleet.says(each, "Distributed", "Sent")

    async def gone(manifest):
        return await fleet.stored(manifest) is None

    await fleet.delete(theirs)
    assert (await fleet.stored(theirs))["metadata"]["finalizers"] == [scoring.FINALIZER]
    async with fleet.controlled():
        await eventually(lambda: gone(theirs))
        assert '"b"' not in str(await fleet.work("c1"))
        await fleet.sends("c1", ["a"])
        await fleet.delete(ours)
        await eventually(lambda: gone(ours))
        assert [await fleet.work("c1"), await fleet.work("c2")] == [None, None]


async def test_each_clusters_reason_reaches_the_scorer(fleet, server):
    subjects = {"a": scorer("one", f"{server.url}/a"), "m": metric("m")}
    await fleet.apply(config(), *subjects.values())
    async with fleet.controlled():
        for score, subject in subjects.items():
            await fleet.report("c1", subject["kind"], score)
            await fleet.report("c2", subject["kind"], score, "SourceFailed")
        for subject in subjects.values():
            await fleet.says(subject, "Scored", "ClustersFailing", "c2: SourceFailed: said by c2")
            await fleet.describes(subject, "Warning", "1 of 2 clusters. | c2: SourceFailed")
        await fleet.report("c2", "DynamicScorer", "a")
        await fleet.report("c2", "MetricScore", "m", validUntil=datetime.now(UTC) + timedelta(seconds=2))
        await fleet.says(subjects["a"], "Scored", "Published", "2 of 2")
        await fleet.says(subjects["m"], "Scored", "ClustersFailing", "c2: Expired")


async def test_nothing_is_written_while_nothing_changes_nor_by_a_restart(fleet, server):
    await fleet.apply(config(), metric("m"), one := scorer("one", f"{server.url}/a"))
    async with fleet.controlled():
        await fleet.says(one, "Scored", "NoReports")
        await fleet.falls_quiet()
    writes, checks = await fleet.writes(), len(server.calls["a"])
    events = await fleet.client.list_dicts(EVENTS)

    async def slowly(_):
        await asyncio.sleep(0.5)
        return web.json_response(config_reply("a"))

    server.replies["a"] = slowly
    async with fleet.controlled():
        await eventually(lambda: len(server.calls["a"]) > checks + 3)
    assert await fleet.writes() == writes
    assert await fleet.client.list_dicts(EVENTS) == events


async def test_a_crd_that_drops_conditions_causes_no_loop_and_events_give_the_reason(new_cluster, server):
    async with connect(cluster := await new_cluster()) as client:
        for definition in DEFINITIONS:
            crd = definition.manifest()
            if crd["spec"]["group"] == scoring.GROUP:
                status = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
                del status["properties"]["conditions"], status["properties"]["observedGeneration"]
            await client.apply_manifest(crd)
        fleet, server.replies["b"] = ScoringHub(cluster, client), answering(500)
        await fleet.add_clusters("c1")
        await fleet.apply(config(), a := scorer("a", f"{server.url}/a"), b := scorer("b", f"{server.url}/b"))
        await fleet.report("c1", "DynamicScorer", "a", "ScorerFailed")
        async with fleet.controlled():
            await fleet.describes(a, "c1: ScorerFailed")
            assert "Conditions" not in await fleet.describes(b, "Inactive", "answered 500")
            await fleet.falls_quiet()
        notes = [
            (each["regarding"]["name"], each["note"])
            for each in await client.list_dicts(EVENTS, "default")
            if not each.get("series")
        ]
        assert sum(name == "b" and "answered 500" in note for name, note in notes) == 1
