from datetime import UTC, datetime, timedelta

import pytest

from berth.api.managed_clusters import ScoreItem
from berth.cli.score_report import details, overview
from berth.errors import InputError
from berth.score.hub.listing import ScoreRow
from berth.score.hub.setting import parse_score

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def row(cluster, resource, item, value, *, expires=None, problem=None):
    expiry = expires and NOW + timedelta(seconds=expires)
    expired = bool(expires and expires < 0)
    return ScoreRow(cluster, resource, item, value, NOW - timedelta(seconds=12), expiry, expired, problem)


ROWS = [
    row("a", "cpu", "cpu", -5, expires=600),
    *(row("a", "pods", f"pod{index}", index, problem="NotANumber: 1 of 51") for index in range(50)),
    row("a", "price", "spot\x1b[2J", 7),
    row("b", "cpu", "cpu", 100, expires=-30),
    row("b", "price", None, None, problem="Empty"),
]


def test_the_overview_has_a_line_for_each_cluster_and_few_columns():
    assert list(overview("abc", ROWS, NOW)) == [
        "CLUSTER  cpu                  pods                             price/spot\\x1b[2J",
        "a          -5 (12s)           50 values, 0..49 (12s, failing)     7 (12s)",
        "b         100 (12s, expired)  -                                empty",
        "c        -                    -                                -",
    ]


def test_the_details_give_expiry_and_problems():
    assert list(details("abc", [ROWS[0], *ROWS[-2:]], NOW)) == [
        "CLUSTER  SCORE  VALUE  AGE  EXPIRES          PROBLEM",
        "a        cpu       -5  12s  in 10m",
        "b        cpu      100  12s  expired 30s ago",
        "b        price      -  12s  never            Empty",
        "c        -          -  -    -",
    ]


@pytest.mark.parametrize(
    ("name", "value", "parsed"),
    [
        ("price", "-100", ("price", ScoreItem("price", -100))),
        ("gpu/app;a/b", "+07", ("gpu", ScoreItem("app;a/b", 7))),
        ("price", "\N{MINUS SIGN}5", ("price", ScoreItem("price", -5))),
    ],
)
def test_a_score_is_read_as_typed(name, value, parsed):
    assert parse_score(name, value) == parsed


@pytest.mark.parametrize(
    "value", ["101", "-101", "1.5", "", "nan", "1_0", "9" * 5000], ids=lambda text: text[:5]
)
def test_a_bad_value_is_refused(value):
    with pytest.raises(InputError, match="whole number from -100 to 100"):
        parse_score("price", value)


@pytest.mark.parametrize(("name", "fix"), [("My_Score/x", "'my-score'"), ("price/", "RESOURCE/SCORE")])
def test_a_bad_name_is_refused(name, fix):
    with pytest.raises(InputError, match=fix):
        parse_score(name, "1")
