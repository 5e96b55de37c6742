import asyncio
import json
from datetime import UTC, datetime

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from berth.api import scoring as api
from berth.api.config import ConfigMap
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.manifest_work import AGENT_NAMESPACE, ManifestWork
from berth.api.meta import Namespace
from berth.http.client import HttpClient
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime.runnables import AgentContext
from berth.score.agent import delivery, resources
from berth.score.core.usage import ResourceUsageScores
from tests.integration.score.agents import Agent, rounds, running
from tests.score.stand_ins import answering, flooding, results, serving, summary
from tests.shared import SHARED
from tests.waiting import eventually

HOURLY = {"scoringInterval": 3600}
"""So that only what a test changes can cause a round."""
SCORES = AddOnPlacementScore.resource


@pytest.fixture
def agent(hub_client, hub_namespace):
    return Agent(hub_client, hub_namespace)


@pytest.fixture
async def server():
    async with serving(load=results(a=1, b=2)) as server:
        yield server


async def test_scores_are_written_at_once_then_only_to_renew_them(agent, server):
    await agent.configure(summary("load", server.url))
    async with agent.scoring():
        first = await agent.shows("load", {"a": 1, "b": 2})
        assert first.metadata.labels == {api.KIND_LABEL: "DynamicScorer"}
        assert first.metadata.annotations == {api.SCORE_ANNOTATION: "load"}
        assert json.loads(server.calls["load"][0].body) == {"data": []}

        async def renewed():
            found = await agent.get("load")
            return found if found.metadata.resource_version != first.metadata.resource_version else None

        second = await eventually(renewed)
        assert (second.status.valid_until - first.status.valid_until).total_seconds() > 2.5
        assert second.status.conditions == first.status.conditions


async def test_edits_and_removals_apply_at_once_and_after_a_restart(agent, server):
    server.replies["other"] = results(x=9)
    load, other = summary("load", server.url, **HOURLY), summary("other", server.url, **HOURLY)
    await agent.configure(load, other)
    async with agent.scoring():
        await agent.shows("other", {"x": 9})
        merged = load | {"scoreDimensionFormat": "all"}
        await agent.configure(merged, other, options=[{"scoreName": "load", "aggregation": "Min"}])
        await agent.shows("load", {"all": 1})
        assert len(server.calls["other"]) == 1
    await agent.configure(load)
    server.replies["load"] = answering(503)
    async with agent.scoring():
        await agent.lacks("other")
        await agent.shows("load", {"all": 1}, "ScorerFailed")
        server.replies["load"] = results(a=5)
        await agent.configure(merged)
        await agent.shows("load", {"all": 5})
        assert agent.gauges("load")
        await agent.client.delete(ConfigMap.resource, api.CONFIG_NAME, agent.cluster)
        await agent.lacks("load")
        assert not agent.gauges("load")


async def test_a_bad_scorer_harms_no_other_and_says_why(agent, server, hub, monkeypatch):
    released = asyncio.Event()

    async def hanging(_):
        await released.wait()
        return web.Response()

    monkeypatch.setitem(HttpClient.__init__.__kwdefaults__, "seconds", 3)
    many = results(**{f"{index:0200}": 1 for index in range(3000)})
    bad = {
        "hangs": (hanging, "ScorerFailed", "no answer within 3 s"),
        "garbage": ("<html>", "BadReply", "the scorer's reply is not"),
        "nan": ('{"results": [{"metric": {"app": "a"}, "score": NaN}]}', "NotANumber", "1 of 1 results"),
        "floods": (flooding, "ScorerFailed", "over 8 MiB"),
        "many": (many, "TooManyItems", "3,000 items do not fit"),
        "empty": (answering(200, results(), Warning='299 - "too short"'), "NoResults", "it says: too short"),
    }
    server.replies |= {name: reply for name, (reply, _, _) in bad.items()}
    await agent.configure(*(summary(name, server.url, **HOURLY) for name in bad), summary("load", server.url))
    async with agent.scoring():
        await agent.shows("load", {"a": 1, "b": 2})
        server.replies["load"] = results(a=500)
        clamped = await agent.shows("load", {"a": 100})
        assert "Clamped to -100 or 100: 1" in clamped.status.conditions[0].message
        for name, (_, reason, _) in bad.items():
            await agent.shows(name, {}, reason)
        described = await hub.kubectl("describe", SCORES.plural, "-n", agent.cluster)
        assert [text for _, _, text in bad.values() if text not in described] == []
        assert (rounds("garbage", "failure"), rounds("garbage")) == (1, 0)
    released.set()


async def test_a_round_that_hangs_holds_up_no_other_and_no_edit(agent, server):
    released = asyncio.Event()

    async def hanging(_):
        await released.wait()
        return web.Response()

    server.replies["hangs"] = hanging
    await agent.configure(summary("hangs", server.url), summary("load", server.url))
    async with agent.scoring():
        await eventually(lambda: server.calls["hangs"] and len(server.calls["load"]) > 1, seconds=20)
        await agent.configure(summary("hangs", server.url, scoringEndpoint=f"{server.url}/load"))
        await agent.shows("hangs", {"a": 1, "b": 2})
    released.set()


async def test_a_failing_scorers_scores_and_gauges_expire(agent, server):
    await agent.configure(summary("load", server.url))
    async with agent.scoring():
        await agent.shows("load", {"a": 1, "b": 2})
        server.replies["load"] = answering(500, {"detail": "no model"})
        await eventually(lambda: not agent.gauges("load"))
        found = await agent.shows("load", {"a": 1, "b": 2}, "ScorerFailed")
        assert found.status.valid_until <= datetime.now(UTC)


async def test_secrets_are_followed_and_tokens_stay_secret(agent, server, capsys):
    async def guarded(request):
        if (sent := request.headers.get("Authorization")) == "Bearer right-token":
            return web.json_response(results(a=1))
        return web.json_response({"detail": f"{sent} is wrong"}, status=401)

    async def says(text):
        found = await agent.shows("load", {}, "ScorerFailed")
        return text in found.status.conditions[0].message

    server.replies["load"] = guarded
    auth = {"scoringEndpointAuthName": "api", "scoringEndpointAuthKey": "token"}
    await agent.configure(summary("load", server.url, **HOURLY, **auth))
    async with agent.scoring():
        await eventually(lambda: says(f"no Secret {agent.cluster}/api"))
        await agent.set_token("api", "wrong-token", server.url)
        await eventually(lambda: says("Bearer [token] is wrong"))
        await agent.set_token("api", "right-token\n", server.url)
        await agent.shows("load", {"a": 1})
    logged = "".join(capsys.readouterr())
    assert "is wrong" in logged
    assert "-token" not in logged


@pytest.mark.parametrize(
    ("withheld", "is_own", "sent"), [(False, False, True), (True, False, False), (True, True, True)]
)
async def test_the_source_token_goes_only_where_it_is_allowed(agent, server, withheld, is_own, sent):
    server.replies["query"] = {"data": {"result": []}}
    source = {"sourceType": "prometheus", "sourceEndpoint": f"{server.url}/query", "sourceQuery": "up"}
    auth = {"sourceEndpointAuthName": "metrics", "sourceEndpointAuthKey": "token"}
    await agent.set_token("metrics", "t", server.url)
    await agent.configure(
        summary("load", server.url, **source, **auth),
        options=[{"scoreName": "load", "withholdSourceToken": withheld}],
    )
    async with agent.scoring(prometheus=server.url if is_own else ""):
        await agent.shows("load", {"a": 1, "b": 2}, "Published" if sent else "TokenWithheld")
    assert server.calls["query"][0].authorization == ("Bearer t" if sent else None)
    assert server.calls["load"][0].authorization is None


async def test_a_score_with_no_destination_has_an_object_only_while_it_fails(agent, server):
    report = api.report_name("load")
    await agent.configure(summary("load", server.url))
    async with agent.scoring():
        await agent.shows("load", {"a": 1, "b": 2})
        server.replies["load"] = "?"
        await agent.configure(summary("load", server.url, scoreDestination="None"))
        found = await agent.shows(report, {}, "BadReply")
        assert found.metadata.annotations == {api.SCORE_ANNOTATION: "load"}
        server.replies["load"] = results(a=3.5)
        await agent.lacks(report)
        assert [each.value for each in agent.gauges("load")] == [3.5]
        assert not await agent.client.list(AddOnPlacementScore, agent.cluster)


async def test_another_publishers_object_is_left_alone(agent, server):
    theirs = {"metadata": {"name": "load"}, "status": {"scores": [{"name": "a", "value": 77}]}}
    for subresource in "", "status":
        await agent.client.apply(SCORES, theirs, agent.cluster, subresource=subresource)
    before = await agent.get("load")
    await agent.configure(summary("load", server.url, **HOURLY))
    async with agent.scoring():
        await agent.shows(api.report_name("load"), {}, "NameTaken")
        assert await agent.get("load") == before
        await agent.client.delete(SCORES, "load", agent.cluster)
        await agent.shows("load", {"a": 1, "b": 2})
        await agent.lacks(api.report_name("load"))


async def test_a_score_named_like_the_resource_scores_is_told_to_rename(agent, server):
    metadata = {"name": "resource-usage-score", "labels": {api.KIND_LABEL: api.RESOURCE_USAGE_KIND}}
    await agent.client.apply(SCORES, {"metadata": metadata}, agent.cluster)
    await agent.configure(summary("resource-usage-score", scoringEndpoint=f"{server.url}/load"))
    async with agent.scoring():
        report = await agent.shows(api.report_name("resource-usage-score"), {}, "NameTaken")
    assert report.status.conditions[0].message.endswith("the agent's resource scores; rename the score")


async def test_a_missing_path_is_named(agent, server):
    server.replies |= {"": answering(404), "gone": answering(404)}
    await agent.configure(
        summary("source", server.url, sourceType="Prometheus", sourceQuery="up"),
        summary("scoring", scoringEndpoint=server.url),
        summary("gone", server.url),
    )
    async with agent.scoring():
        for name, reason, ending in (
            ("source", "SourceFailed", "404; set source.path, such as /api/v1/query_range"),
            ("scoring", "ScorerFailed", "404; set scoring.path, such as /scoring"),
            ("gone", "ScorerFailed", "/gone answered 404"),
        ):
            assert (await agent.shows(name, {}, reason)).status.conditions[0].message.endswith(ending)


@pytest.mark.parametrize("how", ["patch", "apply"])
async def test_a_value_set_by_hand_outlasts_rounds_and_removal(agent, server, how):
    await agent.configure(summary("load", server.url))
    async with agent.scoring():
        await agent.shows("load", {"a": 1, "b": 2})
        if how == "patch":
            change = [{"op": "replace", "path": "/status/scores/0/value", "value": 77}]
            await agent.client.patch(
                SCORES, "load", change, agent.cluster, subresource="status", strategy="json"
            )
        else:
            body = {"metadata": {"name": "load"}, "status": {"scores": [{"name": "a", "value": 77}]}}
            await agent.client.apply(SCORES, body, agent.cluster, subresource="status")
        server.replies["load"] = results(a=3, b=4)
        await agent.shows("load", {"a": 77, "b": 4})
        await agent.configure()
        assert (await agent.shows("load", {"a": 77}, reason=None)).status.valid_until is None


async def test_resource_scores_are_not_renewed_while_the_cluster_is_away(agent, new_cluster, monkeypatch):
    monkeypatch.setattr(resources, "_STALE_SECONDS", 0)
    cluster, nothing_free = await new_cluster(), ResourceUsageScores().scores()
    async with Client(load_connection(cluster.kubeconfig)) as local:
        context = AgentContext(agent.client, local, agent.cluster)
        async with running(resources.run(context, interval=0.05)):
            before = await agent.shows(api.RESOURCE_USAGE_NAME, nothing_free)
            await cluster.stop_api_server()
            after = await agent.shows(api.RESOURCE_USAGE_NAME, nothing_free, "ClusterUnreachable")
    assert after.status.valid_until == before.status.valid_until


async def send(agent, data, finalizers=()):
    metadata = {"name": api.CONFIG_NAME, "namespace": AGENT_NAMESPACE}
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    stowaway = config | {"metadata": metadata | {"name": "other"}}
    work = {"metadata": {"name": api.WORK_NAME, "finalizers": finalizers}}
    work["spec"] = {"workload": {"manifests": [stowaway, config]}}
    await agent.client.apply(ManifestWork.resource, work, agent.cluster)


async def test_the_config_map_is_delivered_repaired_and_withdrawn(agent):
    async def holds(data):
        found = await agent.get(api.CONFIG_NAME, ConfigMap)
        return found and found.data == data

    async with running(delivery.run(agent.context)):
        for data in {"summaries": "[]", "more": "1"}, {"summaries": "[1]"}:
            await send(agent, data)
            await eventually(lambda data=data: holds(data))
        await agent.client.patch(ConfigMap.resource, api.CONFIG_NAME, {"data": {"x": "y"}}, agent.cluster)
        await eventually(lambda: holds({"summaries": "[1]"}))
        assert not await agent.get("other", ConfigMap)
        await agent.client.delete(ManifestWork.resource, api.WORK_NAME, agent.cluster)
        await agent.lacks(api.CONFIG_NAME, ConfigMap)


async def test_delivery_gives_way_to_a_work_agent(agent, monkeypatch):
    finished, deliver = asyncio.Event(), delivery._deliver

    async def observed(*arguments):
        await deliver(*arguments)
        finished.set()

    monkeypatch.setattr(delivery, "_deliver", observed)
    await send(agent, {"summaries": "[]"}, [delivery.OCM_FINALIZER])
    async with running(delivery.run(agent.context)):
        await finished.wait()
    assert not await agent.get(api.CONFIG_NAME, ConfigMap)


RIGHT_ANSWERS = {
    "out of range": {"scores": {"a": 50, "b": 100}, "outcomes": ["success"]},
    "null score": {"scores": {"b": 4}, "gauges": None},
    "bare NaN": {"scores": {"b": 4}, "outcomes": ["success"], "gauges": None},
    "same name twice": {},
    "same value, other label": {"scores": {"x;": 1, ";x": 2}},
    "no results key": {"outcomes": ["failure"]},
}


@pytest.mark.conformance
async def test_the_recorded_cases(hub_client, server):
    recorded = json.loads((SHARED / "cases/scoring/agent.json").read_text())
    agent = Agent(hub_client, recorded["cluster"])
    await hub_client.apply(Namespace.resource, {"metadata": {"name": agent.cluster}})
    entries = []
    for index, case in enumerate(recorded["cases"]):
        server.replies[str(index)] = case["scorerReply"]
        fields = {key: case[key] for key in ("scoreName", "scoreDimensionFormat")}
        entries.append(summary(str(index), server.url, **HOURLY, **fields))
    await agent.configure(*entries)

    async def holds(case):
        name = case["scoreName"]
        assert (found := await agent.get(case["objectName"] or name))
        assert found.status.conditions
        assert {score.name: score.value for score in found.status.scores} == (case["scores"] or {})
        assert [status for status in ("failure", "success") if rounds(name, status)] == case["outcomes"]
        if case["gauges"] is None:
            assert [(each.labels["ds_app"], each.value) for each in agent.gauges(name)] == [("b", 4)]
        else:
            families = text_string_to_metric_families("\n".join(case["gauges"]))
            assert in_order(agent.gauges(name)) == in_order(one for each in families for one in each.samples)
        return True

    async with agent.scoring():
        for case in recorded["cases"]:
            right = case | (RIGHT_ANSWERS[case["name"]] if "defect" in case else {})
            await eventually(lambda right=right: holds(right), seconds=20)


def in_order(samples):
    return sorted((sorted(each.labels.items()), each.value) for each in samples)
