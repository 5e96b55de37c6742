import base64
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.scorers import Series
from berth.scorers.prediction import LAGS, evenly_spaced, forecast, sigmoid
from tests.scorers.serving import built_in, series

RAMP = [0.5 + 0.01 * index for index in range(40)]  # 0.99 ten steps on
RAMP_SCORE = pytest.approx(100 / (1 + math.exp(0.2)))
WAVE = [0.5 + 0.3 * math.sin(index / 2) for index in range(70)]


def test_a_wave_is_continued():
    assert forecast(np.array(WAVE[:60]), 10) == pytest.approx(WAVE[60:])


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-9, 1e-7, 1e-5, 1e-4])
@pytest.mark.parametrize("odd_from", [-1, -2, -4])
def test_an_odd_end_to_a_smooth_series_does_not_run_away(noise, odd_from):
    history = 0.4 + 0.02 * np.sin(np.arange(61) / 2.4) + noise * np.random.default_rng(0).normal(size=61)
    history[odd_from:] *= 1.01
    assert forecast(history, 10) == pytest.approx(history[-1], abs=10 * np.ptp(history))


def test_real_growth_is_continued():
    assert forecast(2.0 ** np.arange(20), 10) == pytest.approx(2.0 ** np.arange(20, 30))


@given(st.floats(allow_nan=False))
def test_sigmoid_never_overflows(x):
    assert sigmoid(x) + sigmoid(-x) == pytest.approx(1)


@pytest.mark.parametrize(
    ("times", "values", "expected"),
    [
        ([0, 30, 90, 120], [0, 1, 5, 6], [0, 1, 3, 5, 6]),
        ([0, 30.2, 59.9, 90], [0, 1, 2, 3], [0, 1, 2, 3]),
        ([0, 30, 30, 60], [0, 9, 1, 2], [0, 1, 2]),
        ([0, 30, 1e15], [0, 1, 1], [0, 1, *[1] * (LAGS + 1)]),
    ],
)
def test_gaps_are_bridged(times, values, expected):
    uneven = Series(labels={}, times=np.array(times, float), values=np.array(values, float))
    assert evenly_spaced(uneven).tolist() == expected


async def test_every_request_is_fitted_anew():
    async with built_in("simple-prediction") as client:
        await client.scores(series(WAVE, pod="a"))
        assert await client.scores(series(RAMP, pod="a")) == [RAMP_SCORE]
        assert (await client.ask("POST", "/reset")).body == {"status": "ok"}


@pytest.mark.parametrize("hole", [None, "NaN", "+Inf"])
async def test_a_hole_does_not_change_a_ramp(hole):
    async with built_in("simple-prediction") as client:
        assert await client.scores(series([*RAMP[:33], hole, hole, *RAMP[35:]])) == [RAMP_SCORE]


async def test_extreme_series_do_not_harm_the_others():
    falling, huge, stopped = range(3000, -1, -100), [1e308, -1e308] * 15, series(RAMP, step=0)
    async with built_in("simple-prediction") as client:
        assert await client.scores(series(falling), series(huge), stopped, series(RAMP)) == [0, RAMP_SCORE]


async def test_a_short_series_is_left_out_with_the_reason():
    async with built_in("simple-prediction") as client:
        reply = await client.post(series([1] * 19, pod="a"), series([1] * 20, pod="b"))
    assert [result["score"] for result in reply.body["results"]] == [50]
    assert reply.warnings == ['299 - "left out: fewer than 20 points (1): {pod=a}"']


async def test_the_environment_tunes_it_and_no_file_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuned = {"ALPHA": "2", "THRESHOLD": "14", "MIN_LENGTH": "12", "HORIZON_LENGTH": "3"}
    async with built_in("simple-prediction", **tuned) as client:
        [result] = (await client.post(series(range(12), node="n", pod="a/b"))).body["results"]
    assert result["score"] == pytest.approx(50)
    meta = json.loads(base64.b64decode(result["metric"]["meta"]))
    assert meta == {"predictor_label": "n_unknown_a/b", "alpha": 2, "threshold": 14}
    assert not list(tmp_path.iterdir())
