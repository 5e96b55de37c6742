import pytest

from berth.api import scoring as api
from berth.api.codec import convert
from berth.app import agent
from berth.errors import InputError
from berth.prometheus.settings import PrometheusSettings
from berth.score.core.options import AGGREGATION_ANNOTATION, TOKEN_HOSTS_ANNOTATION, options_of
from tests.score.stand_ins import summary

AUTH = {"auth": {"tokenSecretRef": {"name": "api", "key": "token"}}}
SCORER, PROMETHEUS = "http://scorer:8000", "https://prometheus"


def options(source, scoring, host="", annotations=(), mode="Full"):
    spec = {"description": "", "configURL": f"{SCORER}/config", "configSyncMode": mode}
    spec |= {"source": AUTH | {"host": host}, "scoring": AUTH}
    scorer = convert({"metadata": {"annotations": dict(annotations)}, "spec": spec}, api.DynamicScorer)
    chosen = summary("s", sourceEndpoint=f"{source}/query", scoringEndpoint=f"{scoring}/score")
    return options_of(scorer, convert(chosen, api.Summary))


def test_tokens_go_to_the_hosts_that_the_spec_names_or_allows():
    assert options("https://PROMETHEUS:443/sub", SCORER, PROMETHEUS) is None
    assert options(SCORER, SCORER, mode="None") is None
    allowed = {TOKEN_HOSTS_ANNOTATION: f"{PROMETHEUS}, http://other"}
    assert options(PROMETHEUS, "http://other", annotations=allowed) is None


@pytest.mark.parametrize(
    "source", [SCORER, "http://prometheus", "https://prometheus:1", "https://prometheus@x"]
)
def test_config_cannot_send_the_source_token_elsewhere(source):
    assert options(source, SCORER, PROMETHEUS) == api.ScorerOptions("s", withhold_source_token=True)


def test_config_cannot_send_the_scoring_token_elsewhere():
    assert options(PROMETHEUS, PROMETHEUS, PROMETHEUS) == api.ScorerOptions("s", withhold_scoring_token=True)


def test_annotations_are_checked():
    assert options(SCORER, SCORER, SCORER, {AGGREGATION_ANNOTATION: "mean"}).aggregation == "Mean"
    for annotation in AGGREGATION_ANNOTATION, TOKEN_HOSTS_ANNOTATION:
        with pytest.raises(ValueError, match=annotation):
            options(SCORER, SCORER, SCORER, {annotation: "prometheus"})


def test_resource_scores_can_be_switched_off():
    runnables = agent.runnables(agent.AgentSettings()).keys()
    assert runnables - agent.runnables(agent.AgentSettings(resource_scores=False)).keys() == {
        "resource-scores"
    }


def test_the_token_file_is_checked_at_the_start_and_read_again(tmp_path):
    settings = PrometheusSettings(PROMETHEUS, tmp_path / "token")
    with pytest.raises(InputError, match="token"):
        settings.check()
    for token in "first", "second":
        (tmp_path / "token").write_text(f"{token}\n")
        assert settings.prometheus_token().text == token
