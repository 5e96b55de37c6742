import json
import math

import pytest

from tests.scorers.serving import built_in, completion, model
from tests.shared import SHARED

pytestmark = pytest.mark.conformance

NAMES = ("sample", "static", "simple-prediction", "llm-forecast", "ai-workload")
REQUESTS = SHARED / "data/scoring/requests"
ON_ALL, ON_3G = ([10] * index + [10 + 90 / (1 + math.exp(-4.5))] + [10] * (5 - index) for index in (0, 2))
# Where the recorded answer is marked as a defect: the right scores.
CORRECTED = {
    "data null": [],
    "NaN sample": [2, 4],
    "+Inf sample": [1],
    "ramp with the model kept from the wave": [100 / (1 + math.exp(20 * 0.01))],
    "steep fall": [0],
    "exponent": [0.0012],
    "timestamp first": [9.5],
    "no number": [],
    "model down": [],
    "profile 3g.48gb": ON_3G,
    "no Hostname": ON_ALL,
}
# These lack one point of "noisy wave", so they should score about as it does.
WITH_A_GAP = {"one missing step": 1, "NaN in one series": 2}


def cases_of(name):
    return json.loads((SHARED / f"cases/scoring/{name}-scorer.json").read_text())["cases"]


def all_cases():
    if not SHARED.is_dir():
        return [(None, None)]
    return [
        pytest.param(name, case, id=f"{name}: {case['name']}") for name in NAMES for case in cases_of(name)
    ]


def comparable(body):
    if "results" in body:
        return {
            "results": [row | {"score": pytest.approx(row["score"], rel=1e-6)} for row in body["results"]]
        }
    return body


@pytest.mark.parametrize(("name", "case"), all_cases())
async def test_recorded_case(name, case):
    async def answer(*_):
        return completion(**case["model"])

    async def send(request):
        return await client.ask(request["method"], request["path"], json=request.get("body"))

    recorded = {each["name"]: each for each in cases_of(name)}
    async with (
        model(answer) as url,
        built_in(name, INFERENCE_ENDPOINT=f"{url}/completions", **case.get("env", {})) as client,
    ):
        if "after" in case:
            await send(recorded[case["after"]]["request"])
        reply = await send(case["request"])

    if "defect" in case:
        assert reply.status == 200
        scores = [result["score"] for result in reply.body["results"]]
        if case["name"] in WITH_A_GAP:
            whole = recorded["noisy wave"]["response"]["body"]["results"][0]["score"]
            assert scores == pytest.approx([whole] * WITH_A_GAP[case["name"]], abs=2)
        else:
            assert scores == pytest.approx(CORRECTED[case["name"]], abs=1e-6)
        return
    assert reply.status == case["response"]["status"]
    if reply.status == 200:
        expected = case["response"]["body"]
        if "description" in expected:
            assert reply.body.pop("description")
            del expected["description"]
        assert reply.body == comparable(expected)


async def test_upstreams_application_file_gives_the_default_answers():
    body = json.loads((REQUESTS / "ai-workload-power.json").read_text())
    tuned = {"THRESHOLD": "650", "ALPHA": "0.01"}
    async with (
        built_in("ai-workload", **tuned) as default,
        built_in("ai-workload", REQUESTS / "ai-workload-config.json", **tuned) as from_file,
    ):
        for path in ("/power/scoring", "/performance/scoring"):
            reply = await from_file.ask("POST", path, json=body)
            assert len(reply.body["results"]) == 6
            assert reply == await default.ask("POST", path, json=body)
