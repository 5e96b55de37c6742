import pytest

from berth.objects.codec import convert
from berth.schedule.core.cluster import KINDS, Cluster
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from tests.shared import recorded_cases

MODELS = {kind.resource.kind: kind for kind in KINDS}


@pytest.mark.conformance
@pytest.mark.parametrize("case", recorded_cases("scheduler"))
def test_kube_schedulers_answer(case):
    *objects, pod = [
        convert(each, MODELS[each["kind"]]) for each in case["objects"] if each["kind"] in MODELS
    ]
    decision = Scheduler(Cluster(objects), DEFAULT_PROFILE).decide(pod, explain=True)
    expect, feasible = case["expect"], decision.explanation.feasible
    assert sorted(each.node for each in feasible) == expect["feasible"]
    assert {each.node: each.scores for each in feasible if each.scores} == expect["scores"]
    assert decision.node in (expect["best"] or [None])
    assert decision.message == expect["message"]
