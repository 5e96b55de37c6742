"""The hub's recorded cases, all on one hub that has upstream's CRDs."""

import json

import pytest

from tests.integration.membership import connect
from tests.integration.score.hub import ScoringHub, install_upstream_crds
from tests.score.hub_builders import config, manifest
from tests.score.stand_ins import answering, serving
from tests.shared import SHARED
from tests.waiting import eventually

pytestmark = pytest.mark.conformance

RECORDED_SCORER = "http://127.0.0.1:8000"


def corrected(cases):
    """Each case's status and summary, with the right behaviour in place of a recorded defect."""
    usual = next(case["summary"] for case in cases if case["name"] == "full")
    for case in cases:
        name, status, summary = case["name"], case["status"], case["summary"]
        if "defect" in case:
            sent = usual | {"name": name, "scoreName": name.replace("-", "_")}
            status, summary = {
                "scoring-host": (status, sent | {"scoringEndpoint": "http://127.0.0.1:8002/scoring"}),
                "no-location": (status, sent),
                "no-destination": (status, sent | {"scoreDestination": "None"}),
                "config-500": ({"healthStatus": "Inactive"}, None),
                "lower-case-type": (status, sent),
            }[name]
        yield status, summary


async def test_every_recorded_case(new_cluster):
    async with serving(healthz="ok") as server, connect(cluster := await new_cluster()) as client:
        text = (SHARED / "cases/scoring/hub.json").read_text()
        recorded = json.loads(text.replace(RECORDED_SCORER, server.url))
        cases, fleet = recorded["cases"], ScoringHub(cluster, client)
        for case in cases:
            if reply := case["config"]:
                server.replies[f"{case['name']}/config"] = answering(reply["status"], reply["body"])
        scorers = [manifest("DynamicScorer", case["name"], "default", case["spec"]) for case in cases]
        statuses, summaries = zip(*corrected(cases), strict=True)
        await install_upstream_crds(client)
        await fleet.add_clusters(recorded["cluster"])
        await fleet.apply(config() | {"spec": {"masks": recorded["masks"]}}, *scorers)

        async def holds():
            assert [(await fleet.stored(each)).get("status") for each in scorers] == list(statuses)
            work = await fleet.work(recorded["cluster"])
            assert work
            data = work["spec"]["workload"]["manifests"][0]["data"]
            sent = json.loads(data["summaries"])
            assert sent == sorted(filter(None, summaries), key=lambda summary: summary["scoreName"])
            data["summaries"] = "<JSON array of summaries>"
            data.pop("berth.scorerOptions")  # One case's /config picks the host for a token.
            assert work["spec"] == recorded["manifestWorkSpec"]
            return True

        async with fleet.controlled():
            await eventually(holds)
            await fleet.falls_quiet()
            await holds()
