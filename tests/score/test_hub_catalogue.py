import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api import scoring
from berth.api.codec import encode
from berth.api.managed_clusters import ObservedCondition
from berth.score.core.catalogue import Catalogue
from berth.score.core.entries import read_entries
from berth.score.core.findings import Finding, Report, conditions_with, scored
from berth.score.core.options import AGGREGATION_ANNOTATION
from berth.score.core.resolve import read_config
from tests.score.hub_builders import config, config_reply, metric, model_of, names_in, scorer

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def checked(name, score=None, health="Active", **spec):
    synced = json.loads(encode(read_config(encode(config_reply(score or name)))))
    return scorer(name, **spec) | {"status": {"healthStatus": health, "lastSyncedConfig": synced}}


def annotated(document, **metadata):
    return document | {"metadata": document["metadata"] | metadata}


def by_age(*documents):
    times = ((NOW + timedelta(days=index)).isoformat() for index in range(len(documents)))
    return [annotated(each, creationTimestamp=time) for each, time in zip(documents, times, strict=True)]


def catalogue(*documents):
    objects = [model_of(document) for document in documents]
    configs = [each for each in objects if isinstance(each, scoring.DynamicScoringConfig)]
    return Catalogue(configs, [each for each in objects if each not in configs])


def reasons(made):
    return {name: finding.reason for name, finding in made.refusals.items()}


def test_a_scorer_needs_a_config_in_its_namespace_and_a_metric_score_does_not():
    made = catalogue(checked("a"), metric("b"), config(name="other"), config(namespace="elsewhere"))
    assert names_in(made.manifest_for("c")) == ["b"]
    assert reasons(made) == {"DynamicScorer default/a": "NoConfig"}
    assert made.judge_config(model_of(config(name="other")), ()).reason == "WrongName"
    assert catalogue(checked("a")).manifest_for("c") is None
    assert catalogue(config()).manifest_for("c")["data"] == {"summaries": "[]"}


def test_a_mask_excludes_one_pair_of_its_own_namespace():
    masks = config(("c1", "score"), ("c1", "far"), ("c2", "m"), ("c2", "object"), ("typo", "m"))
    made = catalogue(masks, checked("object", "score"), metric("m"), metric("far", "elsewhere"))
    assert names_in(made.manifest_for("c1")) == ["far", "m"]
    assert names_in(made.manifest_for("c2")) == ["score", "far"]
    assert "c1/far, c2/object, typo/m." in made.judge_config(model_of(masks), {"c1", "c2"}).message


@pytest.mark.parametrize(
    "newer",
    [
        checked("a", "cpu_load"),
        checked("a", "CPU load"),
        metric("cpu-load", "elsewhere"),
        metric("a", destination={"resourceName": "cpu-load"}),
    ],
)
def test_the_older_of_two_keeps_a_name(newer):
    made = catalogue(config(), *by_age(checked("z", "cpu_load"), newer))
    assert list(made.sent) == ["DynamicScorer default/z"]
    [refusal] = made.refusals.values()
    assert refusal.reason == "NameClash"
    assert "DynamicScorer default/z" in refusal.message


def test_what_is_wrong_is_left_out_alone():
    made = catalogue(
        config(),
        *by_age(checked("down", "good", health="Inactive"), checked("good")),
        scorer("unchecked"),
        metric("flat", best=0),
        annotated(checked("odd"), annotations={AGGREGATION_ANNOTATION: "median"}),
    )
    assert list(made.sent) == ["DynamicScorer default/good"]
    assert reasons(made) == {
        "DynamicScorer default/down": "Inactive",
        "DynamicScorer default/odd": "InvalidSpec",
        "MetricScore default/flat": "InvalidSpec",
    }


def test_the_agent_reads_what_is_sent_and_withholds_a_token_that_the_config_redirects():
    source = {"host": "http://prometheus:9090", "auth": {"tokenSecretRef": {"name": "s", "key": "k"}}}
    thief = checked("thief", source=source)
    thief["status"]["lastSyncedConfig"]["source"]["host"] = "http://scorer:8000"
    made = catalogue(config(), thief, checked("fair", source=source), metric("m"))
    entries, problems = read_entries(made.manifest_for("c")["data"])
    assert (sorted(entries), problems) == (["fair", "m", "thief"], [])
    assert entries["thief"].options.withhold_source_token
    assert not entries["fair"].options.withhold_source_token


@pytest.mark.parametrize(("count", "query"), [(501, "up"), (20, '"' * 16_000)], ids=["many", "large"])
def test_the_newest_are_left_out_of_a_work_that_ocm_or_an_agent_would_refuse(count, query):
    made = catalogue(*by_age(*(metric(f"m{index}", query=query) for index in range(count))))
    assert reasons(made)[f"MetricScore default/m{count - 1}"] == "TooMany"
    assert len(encode(made.manifest_for("c"))) < 512_000
    assert not read_entries(made.manifest_for("c")["data"])[1]


FLEET = [config(("c", "b")), checked("x", "a"), checked("y", "A"), checked("b"), checked("c"), metric("m")]


@given(st.permutations(FLEET))
def test_the_order_of_arrival_changes_nothing(documents):
    assert catalogue(*documents).manifest_for("c") == catalogue(*FLEET).manifest_for("c")


@pytest.mark.parametrize(
    ("reports", "status", "words"),
    [
        ({}, "Unknown", "No cluster has reported"),
        ({"a": Report(), "gone": Report("Bad")}, "True", "Scored in 1 of 2 clusters. No report from b."),
        ({"a": Report(), "b": Report("NoData: none")}, "False", "1 of 2 clusters.\nb: NoData: none"),
        (
            {"a": Report("", NOW), "b": Report("", NOW + timedelta(1))},
            "False",
            "1 of 2 clusters.\na: Expired",
        ),
    ],
)
def test_reports_are_summed_up(reports, status, words):
    finding = scored({"a", "b"}, reports, NOW)
    assert finding.status == status
    assert words in finding.message


def test_the_reasons_of_a_large_fleet_are_bounded_and_the_commonest_comes_first():
    reports = {
        f"c{index:04}": Report(f"{index} " * 999 if index < 900 else "common") for index in range(1000)
    }
    message = scored(reports.keys(), reports, NOW).message
    assert message.splitlines()[1] == "c0900, c0901, c0902, c0903, c0904 and 95 more: common"
    assert message.endswith("and 891 more: other causes")
    assert len(message) < 3000


def test_conditions_of_others_stay_and_a_transition_time_moves_only_with_the_status():
    old = tuple(ObservedCondition(kind, "True", "R", "old", NOW, 1) for kind in "ABCD")
    later = NOW + timedelta(1)
    findings = [Finding("B", "True", "R", "new"), Finding("C", "False", "R", "new")]
    new = conditions_with(old, "BCD", findings, 2, later)
    assert [(each.type, each.last_transition_time) for each in new] == [("A", NOW), ("B", NOW), ("C", later)]
    assert conditions_with(new, "BCD", findings, 2, later + timedelta(1)) == new
