from datetime import datetime

import pytest

from berth.api.codec import convert
from berth.api.placement import Placement
from berth.place.core.cache import KINDS, ClusterCache
from berth.place.core.decide import decide
from tests.shared import recorded_cases

MODELS = {model.resource.kind: model for model in (*KINDS, Placement)}


@pytest.mark.conformance
@pytest.mark.parametrize("case", recorded_cases("placement"))
def test_gives_the_recorded_answer(case):
    objects = [convert(document, MODELS[document["kind"]]) for document in case["objects"]]
    [placement] = [item for item in objects if isinstance(item, Placement)]

    decision = decide(placement, ClusterCache(objects), datetime.fromisoformat(case["now"]))

    answer = {"clusters": list(decision.clusters), "satisfied": decision.satisfied, "reason": decision.reason}
    if "groups" in case["expect"]:
        answer["groups"] = [
            {"name": g.name, "index": g.index, "clusters": list(g.clusters)} for g in decision.groups
        ]
    assert answer == case["expect"]
    assert bool(decision.misconfiguration) == case["name"].startswith("misconfigured-")
    outcomes = decision.explain()
    assert sorted(outcome.cluster for outcome in outcomes if not outcome.lost_at) == answer["clusters"]
    assert all(outcome.reasons for outcome in outcomes if outcome.lost_at)
