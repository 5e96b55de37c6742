import numpy as np
import pytest

from berth.api.codec import convert
from berth.api.scoring import MetricScoreSpec
from berth.score.core.metric import measure_ahead
from berth.score.core.results import ScoringError
from berth.scorers.api import Series
from berth.scorers.builtin import BUILT_IN
from berth.scorers.settings import Settings

TIMES = np.arange(241) * 300.0
NOW = TIMES[-1]
WAVE = 0.3 * np.sin(2 * np.pi * TIMES / 3600)
RISING, FALLING = 0.5 + WAVE, 0.5 - WAVE
"""Both are at 0.5 now, and reach 0.8 or 0.2 in a quarter of an hour."""


def ahead(*series, worst=1, best=0, now=NOW):
    spec = convert(
        {"query": "x", "worst": worst, "best": best, "forecast": {"seconds": 900}}, MetricScoreSpec
    )
    return measure_ahead(spec, spec.forecast, [list(zip(TIMES, each, strict=True)) for each in series], now)


def test_the_scorer_ranks_by_the_headroom_to_come():
    [scorer] = BUILT_IN["forecast"].build(Settings({"HORIZON_SECONDS": "900"}))
    batch = [
        Series(labels={}, times=TIMES[: len(each)], values=each)
        for each in (RISING, FALLING, 9 * RISING, WAVE[:1])
    ]
    assert [score.value for score in scorer.score(batch)] == [
        pytest.approx(20),
        pytest.approx(50),
        -100,
        None,
    ]


def test_a_metric_score_takes_the_worst_to_come_on_either_scale():
    assert [ahead(RISING), ahead(FALLING), ahead(RISING, FALLING)] == pytest.approx([0.8, 0.5, 0.65])
    assert [ahead(each, worst=0, best=1) for each in (RISING, FALLING)] == pytest.approx([0.5, 0.2])


def test_a_series_that_has_ended_is_unknown():
    with pytest.raises(ScoringError, match="no series"):
        ahead(RISING, now=NOW + 3600)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"window": {"seconds": 60}, "forecast": {"seconds": 60}}, "keep one"),
        ({"forecast": {"seconds": 60, "stepSeconds": 1}}, "raise stepSeconds"),
        ({"forecast": {"seconds": 900, "historySeconds": 600}}, "historySeconds"),
    ],
)
def test_a_spec_that_cannot_work_says_why(fields, problem):
    assert problem in convert({"query": "x", "worst": 1, "best": 0} | fields, MetricScoreSpec).problem
