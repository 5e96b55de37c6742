"""Histories and predictors, good and bad. An unknown demand keeps a policy from shrinking."""

import asyncio
import math
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from berth.errors import InputError
from berth.forecast.server import serving
from berth.http.client import HttpClient
from berth.http.server import listening
from berth.size.controller import predictor
from berth.size.controller.forecasts import Forecaster
from berth.size.controller.sources import Sources
from berth.size.core.history import KEPT_STEPS, Observations, read_samples
from tests.size.builders import policy


def sine(end=0):
    now = time.time() // 300 * 300 + end
    rows = [(now - 300 * back, 2000 + 1000 * math.sin(back * math.pi / 6)) for back in range(300)]
    return "timestamp,cpu,memory\n" + "".join(f"{when:.0f},{n:.0f},{4 * n:.0f}\n" for when, n in rows)


async def foresee(folder=None, observed=None, **spec):
    async with HttpClient() as caller:
        feed = Forecaster(policy("w", **spec).spec, Sources(folder=folder), caller)
        assert feed.forecasts.unknown.reason == "Pending"
        await feed.renew(observed or {})
        return feed.forecasts


@asynccontextmanager
async def answering(text, status=200, delay=0, fitted="{}"):
    async def predict(_):
        await asyncio.sleep(delay)
        return web.Response(text=text, status=status)

    async def fit(_):
        return web.Response(text=fitted)

    app = web.Application()
    app.add_routes([web.get("/predict", predict), web.post("/fit-model", fit)])
    async with listening(app, "127.0.0.1", 0) as port:
        yield {"url": f"http://127.0.0.1:{port}"}


async def test_a_file_is_forecast_by_berth_or_uploaded_to_a_predictor(tmp_path):
    (tmp_path / "d.csv").write_text(sine())
    async with serving() as port:
        for external in {}, {"predictor": {"url": f"http://127.0.0.1:{port}"}}:
            seen = await foresee(tmp_path, history={"file": "d.csv"}, bootSeconds=3600, **external)
            assert seen.unknown is None
            assert seen.peaks["memory"].peak == pytest.approx(12_000, rel=0.05)


@pytest.mark.parametrize(
    "answer",
    [
        {"text": '{"error": "unfitted"}', "status": 500},
        {"text": '{"error": "unfitted"}'},
        {"text": '{"cpu": NaN, "memory": 1}'},
        {"text": '{"cpu": 1e999, "memory": 1}'},
        {"text": '{"cpu": -1, "memory": 1}'},
        {"text": '{"cpu": null, "memory": 1}'},
        {"text": '{"cpu": 1}'},
        {"text": "<html>"},
        {"text": " " * 100_000},
        {"text": '{"cpu": 1, "memory": 1}', "delay": 0.4},
    ],
    ids=lambda answer: answer["text"][:30],
)
async def test_a_bad_answer_is_no_forecast(answer, monkeypatch):
    monkeypatch.setattr(predictor, "PREDICT_SECONDS", 0.3)
    async with answering(**answer) as address:
        seen = await foresee(predictor=address)
    assert (seen.unknown.reason, seen.peaks["cpu"].peak) == ("PredictorFailed", None)


async def test_a_dead_predictor_and_a_refused_upload_are_doubts(tmp_path):
    (tmp_path / "d.csv").write_text(sine())
    async with answering('{"cpu": 1, "memory": 1}', fitted='{"error": "no columns"}') as address:
        assert (await foresee(predictor=address)).unknown is None
        refused = await foresee(tmp_path, history={"file": "d.csv"}, predictor=address)
    assert "no columns" in refused.unknown.message
    assert "cannot reach" in (await foresee(predictor=address)).unknown.message


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "HistoryFailed"),
        ("timestamp,cpu\n", "HistoryFailed"),
        ("timestamp,cpu\n1700000000,NaN\n1700000300,NaN\n", "HistoryFailed"),
        ("timestamp,value\n1700000000,1\n1700000300,1\n", "HistoryFailed"),
        ("timestamp,cpu\n1700000000,1\n1700000300,1\n", "StaleHistory"),
        (sine(end=-7200), "StaleHistory"),
        (sine(end=10**7), "HistoryFailed"),
    ],
    ids=range(7),
)
async def test_an_empty_or_stale_history_is_a_doubt(tmp_path, text, reason):
    (tmp_path / "d.csv").write_text(text)
    assert (await foresee(tmp_path, history={"file": "d.csv"})).unknown.reason == reason


@pytest.mark.parametrize(("cell", "fix"), [("38.5", "whole millicores"), ("38,000", "plain numbers")])
def test_a_file_whose_unit_is_in_doubt_is_refused(cell, fix):
    with pytest.raises(InputError, match=fix):
        read_samples(f'timestamp,cpu\n1700000000,"{cell}"\n1700000300,"{cell}"\n'.encode(), 300)


async def test_observations_continue_a_file_that_has_ended(tmp_path):
    (tmp_path / "d.csv").write_text(sine(end=-7200))
    (observations := Observations()).note(time.time() - 300, 300, {"cpu": 2000, "memory": 8000})
    seen = await foresee(tmp_path, observations.samples(), history={"file": "d.csv"})
    assert (seen.unknown, seen.peaks["cpu"].reason) == (None, "Forecast")


async def test_a_policy_reads_only_what_the_flags_offer(tmp_path):
    (tmp_path / "outside.csv").write_text(sine())
    (folder := tmp_path / "offered").mkdir()
    (folder / "link.csv").symlink_to(tmp_path / "outside.csv")
    assert "not a file within" in (await foresee(folder, history={"file": "link.csv"})).unknown.message
    assert "--history-dir" in (await foresee(history={"file": "link.csv"})).unknown.message
    assert "--prometheus" in (await foresee(history={"queries": {"cpu": "up"}})).unknown.message
    with pytest.raises(InputError, match=r"history\.file"):
        policy("w", history={"file": "../outside.csv"})


def test_observations_keep_each_steps_peak_within_their_size():
    observations = Observations()
    for time_, cpu in (601, 5), (700, 9), (900, 7), (901, 1):
        observations.note(time_, 300, {"cpu": cpu})
    samples = Observations(observations.to_csv()).samples()["cpu"]
    assert (samples.times.tolist(), samples.values.tolist()) == ([900, 1200], [9, 1])
    for step in range(2 * KEPT_STEPS):
        observations.note(2e9 + 300 * step, 300, dict.fromkeys(("cpu", "memory", "gpu"), 1e30))
    assert len(observations.to_csv()) < 450 * 1024
