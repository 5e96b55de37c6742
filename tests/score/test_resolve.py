import json

import pytest

from berth.errors import InputError
from berth.score.core.resolve import check_address, read_config, summarise
from tests.score.hub_builders import config_reply, model_of, scorer

OWN = {
    "source": {"host": "http://own:9090", "path": "/own", "params": {"query": "own", "range": 7, "step": 2}},
    "scoring": {"host": "http://own:8000/base/", "path": "own", "params": {"name": "own", "interval": 9}},
}


def summary(reply, **spec):
    return summarise(model_of(scorer("name", **spec)), read_config(json.dumps(reply).encode()))


def test_the_config_beats_the_spec_field_by_field():
    reply = {
        "source": {"params": {"query": "synced", "range": -1, "step": 5}},
        "scoring": {"host": "http://synced", "params": None},
    }
    got = summary(reply, **OWN)
    assert (got.source_endpoint, got.source_query) == ("http://own:9090/own", "synced")
    assert (got.source_range, got.source_step) == (7, 5)
    assert (got.scoring_endpoint, got.score_name, got.scoring_interval) == ("http://synced/own", "own", 9)


def test_a_config_left_from_an_earlier_mode_is_not_used():
    got = summary(config_reply("synced"), configSyncMode="None", **OWN)
    assert (got.score_name, got.scoring_endpoint) == ("own", "http://own:8000/base/own")


def test_unset_fields_have_defaults():
    reply = {"source": {"params": {"query": "up"}}}
    got = summary(reply, scoreDestination=None, configURL="https://user:secret@[::1]:8443/a/config?key=1")
    assert got.source_endpoint == got.scoring_endpoint == "https://[::1]:8443"
    assert (got.source_type, got.source_range, got.source_step) == ("Prometheus", 3600, 60)
    assert (got.score_name, got.scoring_interval, got.score_dimension_format) == ("name", 30, "${scoreName}")
    assert (got.location, got.score_destination) == ("Internal", "None")


@pytest.mark.parametrize(("given", "sent"), [("prometheus", "Prometheus"), ("NONE", "None")])
def test_the_source_type_may_be_in_any_case(given, sent):
    assert summary({"source": {"type": given}}, **OWN).source_type == sent
    assert summary({"name": "x"}, source=OWN["source"] | {"type": given}).source_type == sent


@pytest.mark.parametrize(
    ("reply", "spec", "message"),
    [
        ({"name": "x"}, {}, "source.params.query is empty"),
        ({"source": {"type": "influx"}}, OWN, "source.type 'Influx'"),
        ({"scoring": {"host": "scorer:8000"}}, OWN, "scoring.host in /config is not a URL"),
        (config_reply("x"), {"source": {"host": "http://p:port"}}, "spec.source.host is not a URL"),
        (config_reply("x"), {"configURL": "http://[oops/config"}, "spec.configURL is not a URL"),
    ],
)
def test_what_cannot_be_sent_names_its_field(reply, spec, message):
    with pytest.raises(InputError, match=message):
        summary(reply, **spec)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"<html>", "not JSON"),
        (b'{"name": "\xff"}', "not JSON"),
        (b'"hello"', "not a scorer's config"),
        (b'{"detail": "broken"}', "no name, source or scoring"),
        (b'{"scoring": {"params": {"interval": "30"}}}', "scoring.params.interval"),
        (b'{"scoring": {"params": {"interval": 99999999999}}}', "interval over"),
        pytest.param(b'{"x":' + b"[" * 30_000 + b"]" * 30_000 + b"}", "spec.configURL", id="deep"),
    ],
)
def test_a_reply_that_is_no_config_is_refused(body, message):
    with pytest.raises(InputError, match=message):
        read_config(body)


@pytest.mark.parametrize(("mode", "path"), [("Full", "/a/config"), ("None", "/healthz")])
def test_what_is_checked_depends_on_the_mode(mode, path):
    spec = model_of(scorer("x", " http://host:1/a/config", configSyncMode=mode)).spec
    assert check_address(spec) == f"http://host:1{path}"
