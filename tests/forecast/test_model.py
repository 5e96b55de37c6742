import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.forecast.generated import generated
from berth.errors import InputError
from berth.forecast.backtest import rolling_backtest
from berth.forecast.history import DAY, HOUR, WEEK, History
from berth.forecast.model import fit


def sine(period):
    return lambda rows: 100 + 50 * np.sin(2 * np.pi * rows / period + 1)


def square(rows):
    return 10 + 90.0 * (rows % 53 < 9)


def working_week(rows):
    return sine(24)(rows) * np.where(rows // 24 % 7 > 4, 0.4, 1)


def sampled(shape, rows, step=300, noise=0.0):
    return History(0, step, shape(np.arange(rows)) + noise * np.random.default_rng(1).standard_normal(rows))


def error(history, shape, horizon):
    forecast = fit(history, horizon).forecast(history)
    return np.abs(forecast.value - shape(len(history) + np.arange(horizon))).mean()


@pytest.mark.parametrize(
    ("period", "rows", "step", "horizon"),
    [(12, 24, 300, 12), (60, 300, 60, 60), (7.3, 100, 1, 30), (2.5, 60, 1, 9), (37.7, 2000, 300, 2000)],
)
def test_a_clean_sine_is_forecast_nearly_exactly(period, rows, step, horizon):
    history = sampled(sine(period), rows, step)
    assert error(history, sine(period), horizon) < 1e-3
    assert fit(history, 1).periods[0] == pytest.approx(period * step, rel=0.01)


@pytest.mark.parametrize(
    ("shape", "rows", "step", "noise", "horizon"),
    [
        pytest.param(lambda t: sine(37.7)(t) + sine(101.3)(t) + t / 10, 2000, 300, 0.1, 300, id="two waves"),
        pytest.param(sine(288), 4032, 300, 10, 2000, id="a day, far ahead"),
        pytest.param(square, 2000, 60, 1, 100, id="square"),
        pytest.param(lambda t: t % 41.5, 2000, 1, 1, 100, id="sawtooth"),
        pytest.param(lambda t: 10 + 900.0 * (t % 288 == 5), 4032, 300, 1, 12, id="a nightly spike"),
        pytest.param(working_week, 24 * 19, HOUR, 3, 48, id="the third weekend"),
        pytest.param(lambda t: 100 + t / 2 - 40 * (t % 7 > 4), 120, DAY, 2, 14, id="days, with a trend"),
        pytest.param(lambda t: sine(24)(t) - 120, 500, HOUR, 1, 24, id="negative"),
        pytest.param(lambda t: 5.0 + 2 * t, 10, 60, 0.1, 5, id="a short line"),
    ],
)
def test_the_forecast_is_about_as_close_to_the_shape_as_the_samples(shape, rows, step, noise, horizon):
    assert error(sampled(shape, rows, step, noise), shape, horizon) < 1.5 * noise


def test_periods_are_reported_only_where_there_are_some():
    assert WEEK in fit(sampled(working_week, 24 * 33, HOUR, 3), 24).periods
    walk = History(0, 300, np.random.default_rng(2).standard_normal(3000).cumsum())
    assert fit(walk, 1).periods == fit(sampled(np.ones_like, 3000, noise=1), 1).periods == ()


@pytest.mark.parametrize("shape", [sine(288), square])
@pytest.mark.parametrize(
    ("rows", "value"),
    [([7, 300, 720, 1111, 1900, 2444, 2495], 1e9), (-1, 1e6), (slice(-400, -30), np.nan), (-1, np.nan)],
)
def test_outliers_and_gaps_change_little(shape, rows, value):
    history = sampled(shape, 2500, noise=2)
    history.values[rows] = value
    assert error(history, shape, 12) < 3


@pytest.mark.parametrize("ago", [3, 20, 300])
@pytest.mark.parametrize("base", [sine(288), np.ones_like])
def test_a_level_shift_is_followed(base, ago):
    def shape(rows):
        return base(rows) + 200 * (rows >= 3000 - ago)

    assert error(sampled(shape, 3000, noise=2), shape, 12) < 15


@pytest.mark.parametrize("value", [0, 7, -3, 1e299, 1e-299])
@pytest.mark.parametrize("rows", [2, 200])
def test_a_constant_stays(value, rows):
    history = History(0, 60, np.full(rows, float(value)))
    forecast = fit(history, 3).forecast(history)
    assert [*forecast.value, *forecast.upper] == pytest.approx([value] * 6, abs=0 if value else 1e-9)


@pytest.mark.parametrize("quantile", [0.7, 0.9, 0.99])
def test_quantiles_cover_their_share_of_new_data(quantile):
    history = sampled(sine(288), 8000)
    history.values[:] *= np.random.default_rng(3).lognormal(0, 0.2, 8000)
    origins = np.arange(3000, 7990)
    _, upper = fit(history[:3000], 4).forecasts(history, origins, quantile)
    covered = history.values[origins[:, None] + np.arange(1, 5)] <= upper
    assert 1 - covered.mean() == pytest.approx(1 - quantile, rel=0.15, abs=0.005)


@pytest.mark.parametrize("shape", [square, sine(37.7), lambda t: sine(288)(t) * sine(1111)(t) / 100])
def test_a_forecast_from_a_past_origin_sees_nothing_after_it(shape):
    history = sampled(shape, 1500, noise=3)
    model, origins = fit(history[:1000], 70), np.array([999, 1100, 1499])
    for origin, value, upper in zip(origins, *model.forecasts(history, origins, 0.9), strict=True):
        alone = model.forecast(history[: origin + 1])
        assert np.array([alone.value, alone.upper]) == pytest.approx(np.array([value, upper]))


def forecasts_after(history, cut):
    origins = np.arange(cut - 1, len(history) - 12, 5)
    value, upper = fit(history[:cut], 12).forecasts(history, origins, 0.9)
    return origins[:, None] + np.arange(1, 13), value, upper


@pytest.mark.parametrize(
    "name",
    ["sharp peaks", "peaks, late", "peaks, growing", "peaks that wander", "hourly by day", "exact day"],
)
def test_a_series_that_repeats_is_forecast_about_as_well_as_by_yesterday_or_better(name):
    history = generated(7)[name]
    rows, value, _ = forecasts_after(history, 3400)
    actual = history.values[rows]
    assert np.abs(actual - value).mean() <= 1.05 * np.abs(actual - history.values[rows - 288]).mean()


@pytest.mark.parametrize("seed", [7, 8])
def test_peaks_that_come_only_on_weekdays_are_forecast_better_than_by_last_week(seed):
    history = generated(seed)["weekday peaks"]
    rows, value, _ = forecasts_after(history, 3100)
    actual = history.values[rows]
    assert np.abs(actual - value).mean() <= 0.85 * np.abs(actual - history.values[rows - 7 * 288]).mean()


def test_the_weights_follow_a_method_that_has_become_better_since_the_fit():
    random = np.random.default_rng(4)
    days = np.tile(random.gamma(1, 30, 288), (13, 1))
    days[10:] = random.gamma(1, 30, 288)
    history = History(0, 300, (days + random.normal(0, 3, days.shape) + 50).ravel())
    rows, value, _ = forecasts_after(history, 3000)
    later = rows[:, 0] >= 12 * 288
    assert np.abs(history.values[rows] - value)[later].mean() < 6


def test_the_quantile_is_corrected_by_its_recent_misses(monkeypatch):
    """The series begins to wander, which its moves from step to step hardly show."""
    random = np.random.default_rng(5)
    noise = random.normal(0, 1, 4500)
    noise[3000:] += np.convolve(random.normal(0, 0.4, 1500), np.ones(24), "same")
    history = History(0, 300, sine(288)(np.arange(4500)) + noise)

    def excess():
        rows, _, upper = forecasts_after(history, 3000)
        return (history.values[rows] > upper)[-150:].mean() - 0.1

    corrected = excess()
    monkeypatch.setattr("berth.forecast.combination._PRIOR_MISSES", 1e12)
    assert abs(corrected) < 0.8 * excess()


def test_a_fitted_model_goes_on_with_a_window_that_has_moved():
    history = sampled(sine(37.7), 900)
    forecast = fit(history[:500], 5).forecast(history[321:])
    assert forecast.value == pytest.approx(sine(37.7)(np.arange(900, 905)), abs=1e-3)
    assert forecast.times[0] == 900 * 300


@settings(max_examples=80)
@given(
    st.lists(st.floats(-1e300, 1e300) | st.integers(0, 9) | st.just(np.nan), min_size=1, max_size=30),
    st.integers(1, 12),
    st.sampled_from([1, 300, HOUR, DAY]),
    st.integers(1, 40),
    st.floats(0.5, 0.999),
)
def test_any_history_gives_a_sound_forecast(pattern, repeats, step, horizon, quantile):
    history = History(0, step, np.array([*pattern * repeats, 1.0]))
    _, value, upper = fit(history, horizon).forecast(history, quantile)
    assert len(value) == horizon
    assert np.isfinite([value, upper]).all()
    assert (upper >= value).all()
    assert np.nanmin(history.values) < 0 or value.min() >= 0


def test_a_fit_is_deterministic():
    history = sampled(square, 6000, noise=20)
    assert np.array_equal(fit(history, 6).forecast(history), fit(history, 6).forecast(history))


def test_the_rolling_backtest_compares_with_the_last_value():
    result = rolling_backtest(sampled(lambda t: 2.0 * t, 30), 3, 0.9)
    assert (result.origins, result.last_value_error) == (7, 4)
    assert result.error < 1e-6
    with pytest.raises(InputError, match="shorten the horizon"):
        rolling_backtest(sampled(square, 30), 20, 0.9)


@pytest.mark.parametrize(
    ("times", "step", "values"),
    [
        ([120, 0, 60], 60, [1, 2, 0]),
        ([0, 60, 60, 240], 60, [0, 1.5, np.nan, np.nan, 3]),
        ([0.3, 59.1, 120.8, 180.2], 60, [0, 1, 2, 3]),
        ([0, DAY, 2 * DAY - HOUR, 3 * DAY - HOUR], DAY, [0, 1, 2, 3]),
    ],
)
def test_samples_are_put_on_their_usual_step(times, step, values):
    history = History.of(times, range(len(times)))
    assert (history.step, history.end) == (step, pytest.approx(max(times)))
    np.testing.assert_array_equal(history.values, values)


def test_one_wrong_time_is_refused_before_it_takes_memory():
    with pytest.raises(InputError, match="wrong time"):
        History.of([0, 1.7e9, 1.7e9 + 1, 1.7e9 + 2], [1, 2, 3, 4])
