import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.codec import convert
from berth.api.scoring import MetricEntry, object_name, report_name
from berth.errors import InputError
from berth.score.core import metric
from berth.score.core.entries import read_entries
from berth.score.core.promql import split_queries
from berth.score.core.results import (
    MAX_RESULTS,
    ScoredSeries,
    ScoringError,
    check_storable,
    read_results,
    scores_of,
)
from tests.score.stand_ins import config_data, metric_entry, results, summary


def scored(reply, template="${app}", aggregation="Last"):
    body = reply if isinstance(reply, str) else json.dumps(reply)
    return scores_of(read_results(body.encode()), template, "c1", "load", aggregation)


def test_items_are_sorted_truncated_and_clamped_and_gauges_are_raw():
    scores = scored(results(d=1e300, c=-101, b=-7.9, a=100.5))
    assert list(scores.items.items()) == [("a", 100), ("b", -7), ("c", -100), ("d", 100)]
    assert sorted(scores.gauges.values()) == [-101, -7.9, 100.5, 1e300]
    assert (scores.clamped, scores.problem) == (2, None)


@pytest.mark.parametrize("score", ["NaN", "Infinity", "-Infinity", "null", "1e999", '"7"', "true", "[1]"])
def test_what_is_not_a_number_is_left_out_alone(score):
    good = {"metric": {"app": '"score": NaN'}, "score": 3}
    scores = scored(f'{{"results": [{{"metric": {{"app": "a"}}, "score" : {score}}}, {json.dumps(good)}]}}')
    assert (scores.items, list(scores.gauges.values())) == ({'"score": NaN': 3}, [3])
    assert scores.problem == ("NotANumber", "1 of 2 results are NaN or not numbers")


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff", b"{}", b'{"results":null}', b'{"results":[1]}', b'{"x":' + b"[" * 10**5],
    ids=range(6),
)
def test_a_reply_of_another_shape_fails_the_round(body):
    with pytest.raises(ScoringError, match="reply is not"):
        read_results(body)


def test_limits():
    for count in MAX_RESULTS + 1, 100 * MAX_RESULTS:
        with pytest.raises(ScoringError, match="over 20,000 results"):
            read_results(b'{"results":[' + b"{}," * count + b"{}]}")
    with pytest.raises(ScoringError, match="do not fit"):
        check_storable({f"{index:060}": 0 for index in range(10_000)})
    [dimensions] = scored(results(**{"a" + "é" * 200: 1})).gauges
    assert "a" + "é" * 127 in dimensions


@pytest.mark.parametrize(("aggregation", "value"), [("Last", 20), ("Min", 10), ("Max", 150), ("Mean", 60)])
def test_results_with_one_name_are_merged_before_they_are_clamped(aggregation, value):
    found = [ScoredSeries({"app": "a"}, score) for score in (10, 150, 20, math.nan)]
    scores = scores_of(found, "${app}", "c1", "load", aggregation)
    assert (scores.items, list(scores.gauges.values())) == ({"a": min(value, 100)}, [value])


def test_a_label_is_never_read_as_a_placeholder():
    reply = {"results": [{"metric": {"node": "${pod}", "pod": "p", "cluster": "liar", "x": "y"}, "score": 1}]}
    assert scored(reply, "${cluster} ${node} ${pod} ${x} ${scoreName}").items == {"c1 ${pod} p ${x} load": 1}


def test_no_items_has_a_reason():
    assert scored(results()).problem.message == "the scorer gave no results"
    assert "scoreDimensionFormat '${pod}'" in scored(results(a=1), "${pod}").problem.message


@given(st.text("aZ9-._ é", max_size=12), st.sampled_from([1, 60]))
def test_any_score_name_gives_a_name_that_the_server_accepts(text, repeats):
    label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
    for name in object_name(text * repeats), report_name(object_name(text * repeats)):
        assert len(name) <= 253
        assert re.fullmatch(rf"{label}(\.{label})*", name)


@pytest.mark.parametrize(
    ("text", "queries"),
    [
        (" a ;b;; \n", ["a", "b"]),
        ("""a{x="1;2", y='3;'}; b{z=`;\\`}""", ["""a{x="1;2", y='3;'}""", "b{z=`;\\`}"]),
        (r'a{x="\";#"};b', [r'a{x="\";#"}', "b"]),
        ("a # it's; fine\n+ b; # nothing", ["a \n+ b"]),
        ('a{x="never; ends', ['a{x="never; ends']),
    ],
)
def test_queries_split_outside_strings_and_comments(text, queries):
    assert split_queries(text) == queries


def entry(**spec):
    return convert(metric_entry("m", "up", **spec), MetricEntry)


@pytest.mark.parametrize(
    ("worst", "best", "value", "item"),
    [(0, 10, 0, -100), (0, 10, 5, 0), (0, 10, 99, 100), (0.9, 0.1, 0.3, 50), (0.9, 0.1, 1, -100)],
)
def test_a_value_is_put_on_the_scale(worst, best, value, item):
    assert metric.scores_of_value(entry(worst=worst, best=best), value).items == {"m": item}


@pytest.mark.parametrize(
    ("over_time", "over_series", "value"),
    [("Mean", "Mean", 6), ("Max", "Sum", 13), ("Min", "Max", 10), ("Sum", "Min", 4)],
)
def test_time_is_aggregated_before_series_and_gaps_are_not_zero(over_time, over_series, value):
    spec = entry(aggregation=over_series, window={"seconds": 60, "aggregation": over_time}).spec
    assert metric.measure(spec, [[1, math.nan, 3], [10, math.inf], [math.nan], []]) == value
    with pytest.raises(ScoringError, match="no series"):
        metric.measure(spec, [[math.nan]])


def test_one_bad_entry_does_not_stop_the_others():
    scorers = summary("A_b"), summary("a-b"), {"name": "x"}, summary("idle", scoringInterval=0), summary("ok")
    entries, problems = read_entries(config_data(*scorers, metrics=[metric_entry("m", "up")]))
    assert {name: each.name for name, each in entries.items()} == {"a-b": "A_b", "ok": "ok", "m": "m"}
    assert [problem.split(":")[0] for problem in problems] == ["data.summaries[2]", "'a-b'", "'idle'"]
    assert read_entries({}) == read_entries({"summaries": "null"}) == ({}, [])


@pytest.mark.parametrize("data", [{"summaries": "[{"}, {"berth.scorerOptions": "[{}]"}])
def test_an_unreadable_list_is_not_an_empty_one(data):
    with pytest.raises(InputError, match=next(iter(data))):
        read_entries(data)


@pytest.mark.parametrize(("aggregation", "value"), [("Last", 20), ("Min", 10)])
def test_results_with_a_node_label_give_each_node_a_score(aggregation, value):
    given = ("a", 10), ("a", 30), ("b", -500), ("c", math.nan), ("", 1)
    found = [ScoredSeries({"node": node}, score) for node, score in given]
    assert scores_of(found, "${scoreName}", "c1", "load", aggregation).nodes == {"a": value, "b": -100}


def test_a_metric_score_scales_each_node_by_its_own_series():
    spec = convert(metric_entry("load", "q", worst=1, best=0, aggregation="Max"), MetricEntry).spec
    series = ("a", [0.1]), ("a", [0.25]), ("b", [3]), ("c", [math.nan]), ("", [0])
    assert metric.by_node(spec, series) == {"a": 50, "b": -100}
