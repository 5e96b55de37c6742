from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.placement import PlacementStatus
from berth.errors import InputError
from berth.explain.utilization import sources_of
from berth.place.core.cache import ClusterCache
from berth.prometheus.settings import PrometheusSettings
from berth.web.dashboard.views import placements, series
from tests.place.builders import EVERYWHERE, NOW, add_on, cluster, decided, exact, placement, score

SATISFIED = {"type": "PlacementSatisfied", "status": "True", "reason": "AllDecisionsScheduled"}


@pytest.mark.parametrize(("written_by_berth", "selected"), [({"observedGeneration": 1}, "a"), ({}, "b")])
def test_the_selection_that_ocm_has_published_is_the_one_shown(written_by_berth, selected):
    status = convert({"conditions": [SATISFIED | written_by_berth]}, PlacementStatus)
    item = replace(placement(numberOfClusters=1, prioritizerPolicy=exact(add_on("cpu"))), status=status)
    members = [cluster("a"), cluster("b"), score("a", cpu=9), score("b", cpu=1)]
    fleet = ClusterCache([*EVERYWHERE, *members, decided("b")])
    [row] = placements.view(SimpleNamespace(fleet=fleet, all=lambda _: {item.key: item}), NOW)["rows"]
    assert [each["cluster"] for each in row["ranking"] if each["selected"]] == [selected]
    assert ("OCM" in row["message"]) == (selected == "b")


def test_each_cluster_may_have_its_own_prometheus():
    sources = sources_of(["http://all:9090", "east=http://east:9090"], PrometheusSettings())
    assert {name: each.prometheus for name, each in sources.items()} == {
        "": "http://all:9090",
        "east": "http://east:9090",
    }
    for flags, message in (["east=nowhere"], "--prometheus"), (["a=http://a", "a=http://b"], "twice for a"):
        with pytest.raises(InputError, match=message):
            sources_of(flags, PrometheusSettings())


def test_a_chart_has_the_mean_of_each_interval():
    spans = [(0, 15, 4), (5, 100, 2), (-50, -10, 9)]
    assert series.means(spans, series.edges(0, 30, 3)) == [5, 4, 2]
