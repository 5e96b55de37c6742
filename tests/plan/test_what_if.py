from datetime import UTC, datetime

import pytest

from berth.errors import InputError
from berth.manifests.reader import Manifest, read_manifests
from berth.plan.inputs import PlanOptions
from berth.plan.scrub import scrubbed
from berth.plan.what_if import WhatIf, compare
from berth.sandbox.nodes import node_manifest
from berth.schedule.config.settings import load_settings
from tests.plan.test_jobs import EXAMPLE, hub_objects, job
from tests.schedule.builders import budget, node, pod, taint

OPTIONS = PlanOptions(datetime(2026, 1, 1, tzinfo=UTC), load_settings(None, "default"))


def changes(given, options=OPTIONS, **what_if):
    manifests = {name: [Manifest("test", body) for body in bodies] for name, bodies in given.items()}
    differences, findings = compare(WhatIf(**what_if), manifests, options)
    assert findings.errors == []
    return {each.name: (each.before, each.after) for each in differences}


def owned(kind):
    return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "owner", "controller": True}]}


def test_a_drain_moves_pods_that_have_a_controller_and_ends_the_others():
    pods = [
        pod("web", "1", on="n1", metadata=owned("ReplicaSet")),
        pod("bare", "1", on="n1"),
        pod("agent", "1", on="n1", metadata=owned("DaemonSet")),
    ]
    assert changes({"": [node("n1"), node("n2"), *pods]}, drained=["n1"]) == {
        "web": ("n1", "n2"),
        "bare": ("n1", ""),
    }


@pytest.mark.parametrize(
    ("allowed", "moved", "warning"),
    [
        ([0], set(), "pod default/web-0 stays: PodDisruptionBudget default/b0 does not allow it"),
        (
            [1],
            {"web-0", "web-1"},
            "cannot all move at once: PodDisruptionBudget default/b0 does not allow it",
        ),
        ([2], {"web-0", "web-1"}, ""),
        ([2, 2], set(), "has two disruption budgets"),
    ],
)
def test_a_drain_honours_budgets_as_the_sizer_does(allowed, moved, warning):
    pods = [pod(f"web-{index}", on="n1", app="web", metadata=owned("ReplicaSet")) for index in range(2)]
    budgets = [
        budget("web", each) | {"metadata": {"name": f"b{index}"}} for index, each in enumerate(allowed)
    ]
    given = {"": [Manifest("test", body) for body in (node("n1"), node("n2"), *pods, *budgets)]}
    differences, findings = compare(WhatIf(drained=["n1"]), given, OPTIONS)
    said = "".join(each for each in findings.warnings if each.startswith("--drain n1"))
    assert ({each.name for each in differences}, warning in said, bool(said)) == (moved, True, bool(warning))


@pytest.mark.parametrize(
    "key", ["berth.dev/scale-in", "ToBeDeletedByClusterAutoscaler", "readiness.k8s.io/gpu"]
)
def test_a_new_node_lacks_the_taints_that_tell_of_its_models_state(key):
    assert changes({"": [node("n1", taints=[taint(key)]), pod("p")]}, added=["n1=1"]) == {
        "p": ("", "n1-new-1")
    }


def test_new_nodes_bring_their_daemons():
    given = {
        "": [
            node("n1"),
            pod("agent", "1", on="n1", metadata=owned("DaemonSet")),
            pod("busy", "3", on="n1"),
            pod("fits", "3"),
            pod("large", "4"),
        ]
    }
    found = changes(given, added=["n1=1"])
    assert (found["fits"], "large" in found) == (("", "n1-new-1"), False)


@pytest.mark.parametrize(
    ("what_if", "expected"),
    [
        (
            {"scores": ["a/resource-usage-score/gpuClusterAvailable=-5"]},
            {"dynamic-gpu-placement": ("a", "b"), "train": ("a", "b")},
        ),
        ({"scores": ["a/resource-usage-score/gpuClusterAvailable=51"]}, {}),
        ({"lost": ["a"]}, {"train": ("a", "b")}),
        ({"drained": ["a/n1"]}, {"train": ("a", "")}),
    ],
)
def test_a_fleet(what_if, expected):
    files = [str(EXAMPLE / name) for name in ("placement.yaml", "queue.yaml")]
    hub = [
        *(each.body for each in read_manifests(files, pytest.fail)),
        *hub_objects({"a": 90, "b": 50}),
        job("train"),
    ]
    given = {"": hub, "a": [node_manifest("n1", gpus=8)], "b": [node_manifest("n1", gpus=8)]}
    assert changes(given, OPTIONS._replace(kueue_namespace="openshift-kueue-operator"), **what_if) == expected


@pytest.mark.parametrize(
    ("what_if", "problem"),
    [
        ({"scores": ["a=5"]}, "write CLUSTER/RESOURCE/SCORE=VALUE"),
        ({"lost": ["a"]}, "no ManagedCluster 'a'"),
        ({"drained": ["n2"]}, "no Node 'n2'"),
        ({"drained": ["a/n1"]}, "no --cluster is called a"),
        ({"added": ["n1=0"]}, "write NODE=COUNT"),
    ],
)
def test_a_wrong_flag_says_what_to_write(what_if, problem):
    with pytest.raises(InputError, match=problem):
        changes({"": [node("n1")]}, **what_if)


def test_a_snapshot_keeps_what_decides_and_nothing_that_may_be_secret():
    made = job("train")
    template = made["spec"]["template"]
    made["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    made["metadata"]["labels"]["message"] = "kept"
    clean = scrubbed(made)
    probe = {"httpGet": {"httpHeaders": [{"name": "Key", "value": "hunter2"}]}}
    template["spec"]["containers"][0] |= {
        "env": [{"name": "KEY", "value": "hunter2"}],
        "args": ["hunter2"],
        "livenessProbe": probe,
    }
    assert scrubbed(made) == clean
    assert "hunter2" not in str(clean)
    assert clean["metadata"]["labels"]["message"] == "kept"
    assert (
        clean["spec"]["template"]["spec"]["containers"][0]["resources"]
        == template["spec"]["containers"][0]["resources"]
    )


def test_added_nodes_add_up():
    given = {"": [node("n1"), *(pod(f"p{index}", "4") for index in range(4))]}
    found = changes(given, added=["n1=1", "n1=2"])
    assert all(found[name][1] for name in ("p1", "p2", "p3"))
