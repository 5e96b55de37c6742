from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.placement import PlacementStatus
from berth.place.core.cache import ClusterCache
from berth.web.dashboard.views import placements
from tests.place.builders import EVERYWHERE, NOW, add_on, cluster, decided, exact, placement, score

SATISFIED = {"type": "PlacementSatisfied", "status": "True", "reason": "AllDecisionsScheduled"}


@pytest.mark.parametrize(("written_by_berth", "selected"), [({"observedGeneration": 1}, "a"), ({}, "b")])
def test_the_selection_that_ocm_has_published_is_the_one_shown(written_by_berth, selected):
    status = convert({"conditions": [SATISFIED | written_by_berth]}, PlacementStatus)
    item = replace(placement(numberOfClusters=1, prioritizerPolicy=exact(add_on("cpu"))), status=status)
    members = [cluster("a"), cluster("b"), score("a", cpu=9), score("b", cpu=1)]
    fleet = ClusterCache([*EVERYWHERE, *members, decided("b")])
    [row] = placements(SimpleNamespace(fleet=fleet, all=lambda _: {item.key: item}), NOW)["rows"]
    assert [each["cluster"] for each in row["ranking"] if each["selected"]] == [selected]
    assert ("OCM" in row["message"]) == (selected == "b")
