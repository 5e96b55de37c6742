import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.sizing import RuleSettings
from berth.forecast.history import DAY, History
from berth.size.core import rule
from berth.size.core.replay import ReplayedGroup, past_peaks, replay
from berth.size.core.rule import Bounds, ForecastPeak, Recommendation, need, nodes_for, peak_of, refitted

PLAIN = RuleSettings(headroom=0, hold_seconds=0)
WAVE = History(0, 300, 100 + 50 * np.sin(2 * np.pi * np.arange(241) / 12))
"""At 100 and rising. The next values are 125, 143.3 and 150."""


def peak(value):
    return ForecastPeak(value, "Forecast")


def seen(history, now, settings=PLAIN):
    return peak_of(settings, refitted(settings, None, history), history, now)


@pytest.mark.parametrize(
    ("forecast", "bounds", "provide", "decided_by"),
    [
        (None, Bounds(), 15, "Demand"),
        (20, Bounds(), 30, "Forecast"),
        (20, Bounds(40), 40, "Minimum"),
        (1e18, Bounds(0, 50), 50, "Maximum"),
        *((lie, Bounds(), 15, "Demand") for lie in (0, -5, math.nan, math.inf)),
    ],
)
def test_the_arithmetic(forecast, bounds, provide, decided_by):
    result = need(RuleSettings(headroom=0.5), bounds, 10, peak(forecast), (), 0)
    assert (result.provide, result.decided_by) == (provide, decided_by)


def test_nodes_are_rounded_up_by_the_resource_that_needs_most():
    node = {"cpu": 4000, "memory": 193_115_464 / 1024 / 12}
    assert nodes_for({"cpu": 39_702, "memory": 158_808, "gpu": 1}, node) == 11
    assert nodes_for({"cpu": 40_000 * 1.1}, node) == 11


@pytest.mark.parametrize("current", [None, math.nan, math.inf, -1])
def test_unknown_demand_decides_nothing_and_restarts_the_hold(current):
    unknown = need(RuleSettings(), Bounds(), current, peak(1), (Recommendation(0, 50),), 5000)
    assert unknown.provide is None
    assert need(RuleSettings(), Bounds(), 1, peak(1), unknown.recommendations, 5001).provide == 50


def test_a_clock_that_is_set_back_neither_ends_a_hold_nor_prolongs_it():
    held = need(RuleSettings(), Bounds(), 1, rule.DISABLED, (Recommendation(9000, 50),), 1000)
    assert (held.provide, held.decided_by) == (50, "Hold")
    assert need(RuleSettings(), Bounds(), 1, rule.DISABLED, held.recommendations, 1600).decided_by == "Demand"


@given(
    st.lists(st.tuples(st.integers(1, 400), st.floats(0, 100), st.none() | st.floats()), max_size=30),
    st.integers(0, 1000),
    st.tuples(st.floats(0, 200), st.floats(0, 200)).map(sorted),
)
def test_bounds_and_hold_times_hold(rounds, hold, limits):
    settings, bounds, recommendations, now, wanted = (
        RuleSettings(hold_seconds=hold),
        Bounds(*limits),
        (),
        0,
        [],
    )
    for pause, current, forecast in rounds:
        now += pause
        result = need(settings, bounds, current, peak(forecast), recommendations, now)
        recommendations = result.recommendations
        wanted = [(time, amount) for time, amount in wanted if now - time < hold] + [(now, result.wanted)]
        assert result.provide == min(max(bounds.least, *(amount for _, amount in wanted)), bounds.most)
        assert result.provide >= min(current, bounds.most)


def test_a_long_decline_keeps_few_wishes_and_never_lets_go_early():
    recommendations = ()
    for now in range(1000):
        result = need(RuleSettings(headroom=0), Bounds(), 1000 - now, rule.DISABLED, recommendations, now)
        recommendations, exact = result.recommendations, 1000 - max(now - 599, 0)
        assert exact <= result.provide <= exact + 40
    assert len(recommendations) <= 64


@pytest.mark.parametrize(("boot", "late", "expected"), [(0, 0, 125), (600, 0, 143.3), (600, 10, 150)])
def test_the_outlook_is_the_peak_until_a_new_node_is_ready(boot, late, expected):
    assert seen(WAVE, WAVE.end + late, RuleSettings(boot_seconds=boot)).peak == pytest.approx(
        expected, abs=0.1
    )


@pytest.mark.parametrize(
    ("history", "now", "reason"),
    [
        (WAVE[:0], 0, "NoHistory"),
        (History(0, 300, np.full(9, np.nan)), 2400, "NoHistory"),
        (WAVE[:5], 1200, "ShortHistory"),
        (WAVE, WAVE.end + 3600, "StaleHistory"),
        (WAVE, WAVE.end - 3600, "StaleHistory"),
        (History(0, 300, np.append(WAVE.values, [np.nan] * 12)), WAVE.end + 3600, "StaleHistory"),
        # Each move is a share of the level, and nothing foretells it.
        (
            History(0, 300, np.exp(np.random.default_rng(0).normal(0, 0.1, 120).cumsum())),
            35_700,
            "ForecastLoses",
        ),
    ],
)
def test_without_a_forecast_to_trust_the_rule_is_reactive_and_says_why(history, now, reason):
    outlook = seen(history, now)
    assert (outlook.peak, outlook.reason) == (None, reason)


def test_a_model_lasts_until_the_history_has_moved_on():
    long = History(0, 300, np.tile(WAVE.values[:12], 150))
    model = refitted(PLAIN, None, long[:1200])
    assert refitted(PLAIN, model, long[: 1199 + DAY // 300]) is model
    assert refitted(PLAIN, model, long[: 1200 + DAY // 300]) is not model
    assert refitted(PLAIN, model, long[:1000]) is not model


def test_a_replay_sees_what_a_live_sizer_would_have():
    history = History(0, 300, WAVE.values * np.random.default_rng(0).lognormal(0, 0.05, len(WAVE)))
    history.values[200:206] = np.nan
    model, live = None, []
    for row in range(150, len(history)):
        model = refitted(PLAIN, model, past := history[: row + 1])
        live.append(peak_of(PLAIN, model, past, past.end))
    replayed = [each for some in past_peaks(PLAIN, history, 150) for each in some]
    assert [each.peak for each in replayed] == pytest.approx([each.peak for each in live])
    assert {each.reason for each in replayed} == {"Forecast", "StaleHistory"}


def test_a_replay_pays_at_once_and_serves_after_the_boot_time():
    histories = {
        "cpu": History(0, 1800, np.array([4, 4, 4, 12, 12, 12, np.nan, 4.0])),
        "gpu": History(0, 1800, np.array([0, 0, 0, 0, 0, 0, 0, 2.0])),
    }
    settings = RuleSettings(boot_seconds=3600, hold_seconds=0, headroom=0, forecast=False)
    result = replay(settings, ReplayedGroup({"cpu": 4, "gpu": 1}), histories, 0)
    assert list(result.policy.nodes) == [1, 1, 1, 3, 3, 3, 3, 2]
    assert list(result.policy.ready) == [1, 1, 1, 1, 1, 3, 3, 3]
    assert (result.policy.node_hours, result.policy.short_seconds, result.policy.most_short) == (8.5, 3600, 2)
    assert (list(result.perfect.nodes), result.perfect.short_seconds) == ([1, 3, 3, 3, 3, 2, 2, 2], 0)
