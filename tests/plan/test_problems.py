import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.manifests.reader import read_manifests
from tests.plan.builders import (
    EXAMPLE,
    GPU,
    HOST,
    PREFERRED,
    REQUIRED,
    claim,
    claim_spec,
    container,
    make,
    node,
    pod,
    run,
    storage_class,
    stored,
    using,
    volume,
    workload,
)

SPREAD = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}


def spread(**changes):
    return pod("x", topologySpreadConstraints=[SPREAD | changes])


def asking(**resources):
    return pod("x", containers=[container(**resources)])


def on_nodes(**term):
    return pod("x", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})


def beside(**term):
    return pod("x", affinity={"podAffinity": {REQUIRED: [term]}})


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (pod(""), "document 2: Pod: metadata.name: not set"),
        (pod("x", meta={"namespace": "ML"}), "metadata.namespace: cannot be 'ML'"),
        (pod("x", containers=[]), "Pod default/x: spec.containers: not set"),
        (
            pod("x", "2 cores"),
            "Pod x: spec.containers[0].resources.requests: cpu: '2 cores' is not a quantity",
        ),
        (asking(requests={"cpu": 2}, limits={"cpu": 1}), "requests: cpu: 2 is above the limit of 1"),
        (asking(requests={GPU: 1}, limits={GPU: 2}), "1 is not the limit of 2"),
        (asking(limits={GPU: 0.5}), "0.5 is part of a device"),
        (asking(limits={"gpu": 1}), "'gpu' is no resource"),
        (pod("x", tolerations=[{"key": "a", "operator": "exists"}]), "tolerations[0].operator cannot be"),
        (pod("x", tolerations=[{"key": "a", "effect": "Never"}]), "tolerations[0].effect cannot be"),
        (pod("x", tolerations=[{"effect": "NoSchedule"}]), "tolerations[0].key: not set"),
        (pod("x", tolerations=[{"operator": "Exists", "value": "a"}]), "tolerations[0].value"),
        (pod("x", nodeSelector={"a": "two words"}), "spec.nodeSelector: 'two words'"),
        (on_nodes(matchExpressions=[{"key": "a", "operator": "Equals"}]), "matchExpressions[0].operator"),
        (on_nodes(matchFields=[{"key": "name"}]), "matchFields[0].key"),
        (pod("x", affinity={"nodeAffinity": {REQUIRED: {}}}), "nodeSelectorTerms: not set"),
        (pod("x", affinity={"nodeAffinity": {PREFERRED: [{"weight": 101}]}}), "weight: cannot be 101"),
        (pod("x", affinity={"podAntiAffinity": {PREFERRED: [{}]}}), "weight: cannot be 0"),
        (beside(labelSelector={}), "[0].topologyKey: not set"),
        (beside(topologyKey=HOST, matchLabelKeys=["a"]), "[0].labelSelector: not set"),
        (spread(maxSkew=0), "maxSkew: 0 is too low"),
        (stored(spread(maxSkew=0)), "maxSkew: 0 is too low"),
        (spread(topologyKey=""), "topologyKey: not set"),
        (spread(whenUnsatisfiable="Never"), "whenUnsatisfiable cannot be 'Never'"),
        (
            spread(labelSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}),
            "[0].values: In needs",
        ),
        (node("x", taints=[{"key": "a"}]), "Node x: spec.taints[0].effect is not set"),
        (storage_class("x") | {"volumeBindingMode": "Late"}, "volumeBindingMode cannot be"),
        (claim("x", accessModes=["RWO"]), "accessModes[0] cannot be 'RWO'"),
        (workload("Deployment", "x", replicas=-1), "spec.replicas: -1 is negative"),
        (workload("Deployment", "x", replicas=10**9), "at most 150,000 pods"),
        (workload("Job", "x", parallelism=10**9), "spec.parallelism: 1,000,000,000 is too many"),
        (workload("Job", "x", completionMode="Indexed"), "spec.completions: not set"),
        (workload("Deployment", "x", selector=None), "spec.selector: not set"),
        (workload("Deployment", "x", selector={"matchLabels": {"a": "b"}}), "spec.selector does not match"),
        (
            workload("StatefulSet", "x", {"containers": []}, replicas=9),
            "spec.template.spec.containers: not set",
        ),
    ],
)
def test_a_bad_object_gets_one_message_and_the_others_an_answer(bad, said):
    result = run([node("n"), bad, pod("good")])
    assert (result.code, result.nodes) == (2, {"good": "n"})
    [line] = result.err.splitlines()
    assert line.startswith("error: in.json: ")
    assert said in line


SCORE = make("AddOnPlacementScore", "usage", {"namespace": "c"})
EXPIRED = {"scores": [{"name": "a", "value": 1}], "validUntil": "2020-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([SCORE], "AddOnPlacementScore c/usage: has no status.scores"),
        ([SCORE | {"status": EXPIRED}], "c/usage: has expired"),
        ([SCORE | {"kind": "AddonPlacementScore"}], "did you mean AddOnPlacementScore?"),
        ([workload("Deployment", "x") | {"apiVersion": "v1"}], "apiVersion is v1; did you mean apps/v1?"),
        ([node("n")], "Node n: already given in in.json"),
        (
            [pod(name, priorityClassName="p") for name in "xy"],
            "default/x and 1 more: PriorityClass 'p' is not",
        ),
        ([pod("x", runtimeClassName="r")], "RuntimeClass 'r' is not in the input"),
        ([node("x") | {"status": {"allocatable": {"cpu": 1}}}], "Node x: no pod fits"),
        ([node("x") | {"metadata": {"name": "x"}}, spread()], f"Node x: no label {HOST}"),
    ],
)
def test_a_warning_does_not_fail(objects, said):
    other = {"apiVersion": "v1", "kind": "ConfigMap"}
    result = run([node("n"), pod("good"), other, *objects])
    assert (result.code, result.nodes["good"] is not None) == (0, True)
    [line] = result.err.splitlines()
    assert line.startswith("warning: in.json: ")
    assert said in line


def test_another_products_kind_of_the_same_name_is_passed_over_silently():
    foreign = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "x"}}
    result = run([node("n"), pod("a"), foreign])
    assert (result.code, result.err, result.nodes) == (0, "", {"a": "n"})


def test_the_last_duplicate_wins():
    assert run([node("n"), pod("a", "9"), pod("a", "1", {"namespace": "default"})]).nodes == {"a": "n"}


def test_nothing_to_decide():
    result = run([node("n")])
    assert (result.code, result.json) == (0, {"pods": [], "placements": []})
    assert result.err.startswith("warning: nothing to decide")


def test_half_a_surrogate_pair_is_no_text():
    assert run([pod("\ud83d")]).code == 2
    assert run([pod("\U0001f600")]).nodes == {"\U0001f600": None}


VALID = [
    *(each.body for each in read_manifests([str(EXAMPLE)], pytest.fail)),
    workload("StatefulSet", "db", volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": claim_spec()}]),
    *(storage_class("disk", default=True, host="cpu-1"), volume("v", "cpu-1"), claim("data")),
    *(pod("user", volumes=using("data")), spread(labelSelector={})),
    make("LimitRange", "usual", spec={"limits": [{"type": "Container", "max": {"cpu": "1"}}]}),
]
ODD = [None, "", "a/b", "\x1b[2J", -1, 0, 2**31 - 1, 2**70, 1.5, "9E", True, [], [{}], {}, {"a": []}]


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        yield (*path, key)
        yield from places(item, (*path, key))


@settings(max_examples=150)
@given(st.sampled_from(list(places(VALID))), st.sampled_from(ODD))
def test_any_one_mistake_gives_an_answer_and_no_traceback(path, value):
    objects = parent = copy.deepcopy(VALID)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    result = run([{"apiVersion": "v1", "kind": "List", "items": objects}], "--explain")
    assert (result.code == 2) == ("error: " in result.err)
    assert list(json.loads(result.out)) == ["pods", "placements"]
    assert "\x1b" not in result.out + result.err
