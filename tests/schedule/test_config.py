import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from berth.errors import InputError
from berth.schedule.config.api import API_VERSION, KIND
from berth.schedule.config.installed import PluginError, load_plugin
from berth.schedule.config.settings import load_settings
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.catalogue import PROFILES
from berth.schedule.plugins.default import DEFAULT_PROFILE
from tests.schedule.builders import (
    PREFERRED,
    REQUIRED,
    container,
    manifest,
    near,
    node,
    pod,
    read,
    rule,
    term,
    where,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
GPU = "example.com/gpu"
READY = [{"type": "Ready", "status": "True"}]


@pytest.fixture
def load(tmp_path):
    def load(base="default", **fields):
        (file := tmp_path / "config.yaml").write_text(
            json.dumps({"apiVersion": API_VERSION, "kind": KIND, **fields})
        )
        return load_settings(file, base)

    return load


def plugins(**points):
    return {"profiles": [{"plugins": points}]}


def args(name, **values):
    return {"profiles": [{"pluginConfig": [{"name": name, "args": values}]}]}


def names(*plain, **weighted):
    return [{"name": name} for name in plain] + [
        {"name": name, "weight": weight} for name, weight in weighted.items()
    ]


def decide(profile, cluster, incoming):
    return Scheduler(Cluster(map(read, cluster)), profile).decide(read(incoming), explain=True)


def scores(decision, plugin):
    return {each.node: each.scores.get(plugin) for each in decision.explanation.feasible}


def weights(profile):
    return {plugin.__name__: weight for plugin, weight in profile.weights.items()}


def test_an_empty_configuration_is_the_built_in_profile(load):
    assert load().profiles == {"berth": DEFAULT_PROFILE}
    assert load("epsilon").profiles == {"berth": PROFILES["epsilon"]}


def test_a_point_overrides_multi_point_which_overrides_the_defaults(load):
    written = plugins(
        multiPoint={
            "enabled": names("TaintToleration", NodeAffinity=5, RepeatPriority=4),
            "disabled": names("ImageLocality"),
        },
        score={"enabled": names(NodeAffinity=9), "disabled": names("InterPodAffinity")},
        filter={"enabled": names("NodeStatus", "NodePorts")},
        postFilter={"disabled": names("*")},
    )
    profile = load(**written).profiles["berth"]
    assert weights(profile) == {
        "NodeAffinity": 9,
        "TaintToleration": 1,
        "PodTopologySpread": 2,
        "NodeResourcesFit": 1,
        "NodeResourcesBalancedAllocation": 1,
        "PodSetTopology": 2,
        "RepeatPriority": 4,
    }
    filters = [plugin.__name__ for plugin in profile.filters]
    assert (filters[0], filters[-1], "InterPodAffinity" in filters) == ("NodePorts", "NodeStatus", True)
    assert (profile.preemption, profile.gangs) == (None, True)


def test_a_profile_from_nothing(load):
    written = plugins(
        multiPoint={
            "disabled": names("*"),
            "enabled": names("PrioritySort", "DefaultBinder", "NodeResourcesFit"),
        }
    )
    profile = load(**written).profiles["berth"]
    assert (weights(profile), profile.preemption, profile.gangs) == ({"NodeResourcesFit": 1}, None, False)


def test_process_settings_are_used_or_named(load):
    settings = load(podMaxBackoffSeconds=60, parallelism=4, clientConnection={"kubeconfig": "a", "qps": 5})
    assert (settings.longest_backoff, settings.kubeconfig) == (60, Path("a"))
    assert "parallelism, clientConnection.qps: not used" in settings.warnings[0]


FIT = "profiles[0].pluginConfig[0].args"
SHAPED = "RequestedToCapacityRatio"
REFUSALS = [
    (
        {"apiVersion": "kubescheduler.config.k8s.io/v1beta3"},
        "apiVersion: kubescheduler.config.k8s.io/v1beta3 is not",
    ),
    ({"extenders": [{"urlPrefix": "x"}]}, "extenders: not supported"),
    ({"profile": []}, "profile: not supported; did you mean profiles?"),
    ({"percentageOfNodesToScore": 30}, "percentageOfNodesToScore: 30 is not supported"),
    ({"podInitialBackoffSeconds": 20}, "podMaxBackoffSeconds: below"),
    ({"profiles": [{"schedulerName": "a"}, {}]}, "profiles[1].schedulerName: not set"),
    ({"profiles": [{"schedulerName": "a"}] * 2}, "profiles[1].schedulerName: a is taken"),
    (plugins(scoring={}), "profiles[0].plugins.scoring: not an extension point; did you mean score?"),
    (plugins(score={"enable": []}), "profiles[0].plugins.score.enable: not supported"),
    (plugins(score={"enabled": names("Trimaran")}), "score.enabled[0].name: berth has no plugin 'Trimaran'"),
    (plugins(score={"disabled": names("ImageLocallity")}), "did you mean ImageLocality?"),
    (plugins(score={"enabled": names("NodePorts")}), "NodePorts has no score step"),
    (
        plugins(score={"enabled": names("ImageLocality") * 2}),
        "enabled[1].name: ImageLocality is enabled twice",
    ),
    (plugins(score={"enabled": names(ImageLocality=-1)}), "plugins.score.enabled[0].weight"),
    (plugins(multiPoint={"disabled": names("*")}), "enable PrioritySort"),
    (
        plugins(preFilter={"disabled": names("NodePorts")}),
        "NodePorts cannot filter without its preFilter step",
    ),
    (
        args("NodeResourcesFit", scoringStrategy={"type": "Best"}),
        f"{FIT}.scoringStrategy: type cannot be 'Best'",
    ),
    (args("NodeResourcesFit", scoringStrategy={"type": SHAPED}), "add requestedToCapacityRatio.shape"),
    (
        args("NodeResourcesFit", scoringStrategy={"resource": []}),
        f"{FIT}.scoringStrategy.resource: not supported",
    ),
    (args("VolumeBinding", shape=[]), f"{FIT}.shape: not supported"),
    (args("NodePorts", any=1), f"{FIT}.any: not supported; remove it"),
    (args("NodeAffinity", addedAffinity={"required": {}}), f"{FIT}.addedAffinity.required: not supported"),
    (
        args("NodeAffinity", addedAffinity={REQUIRED: {"nodeSelectorTerms": [where(rule("a", "in", "b"))]}}),
        "matchExpressions[0].operator: 'in' is not one of",
    ),
    (
        args("PodTopologySpread", defaultConstraints=[{"maxSkew": 1}]),
        f"{FIT}: defaultConstraints are not used",
    ),
]


@pytest.mark.parametrize(("fields", "complaint"), REFUSALS, ids=[complaint for _, complaint in REFUSALS])
def test_what_is_not_supported_is_refused_by_name(load, fields, complaint):
    with pytest.raises(InputError, match=r"config\.yaml: ") as error:
        load(**fields)
    assert complaint in str(error.value)


def test_an_unknown_profile_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(InputError, match="did you mean short-job"):
        load_settings(profile="shortjob")
    with pytest.raises(InputError, match="absent: No such file"):
        load_settings(tmp_path / "absent")


HALF_FULL = [node("a", "4", "4Gi", has={GPU: "4"}), node("b", "4", "4Gi"), pod("old", "2", "1Gi", on="a")]
HILL = {
    "shape": [
        {"utilization": 0, "score": 0},
        {"utilization": 50, "score": 10},
        {"utilization": 80, "score": 0},
    ]
}


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ({"type": "MostAllocated"}, {"a": 62, "b": 25}),
        ({"type": "MostAllocated", "resources": names("memory", GPU, cpu=3)}, {"a": 68, "b": 25}),
        ({"type": "LeastAllocated", "resources": names("cpu")}, {"a": 25, "b": 75}),
        ({"type": SHAPED, "requestedToCapacityRatio": HILL}, {"a": 59, "b": 50}),
    ],
)
def test_strategies(load, strategy, expected):
    profile = load(**args("NodeResourcesFit", scoringStrategy=strategy)).profiles["berth"]
    assert scores(decide(profile, HALF_FULL, pod("new", "1", "1Gi")), "NodeResourcesFit") == expected


@pytest.mark.parametrize(
    "ignoring", [{"ignoredResources": [GPU, "cpu"]}, {"ignoredResourceGroups": ["example.com"]}]
)
def test_only_extended_resources_can_be_ignored(load, ignoring):
    profile = load(**args("NodeResourcesFit", **ignoring)).profiles["berth"]
    assert (
        decide(profile, HALF_FULL, pod(containers=[container("3", needs={GPU: "9"})]))
        .explanation.feasible[0]
        .node
        == "b"
    )


def test_added_affinity(load):
    pool = where(rule("pool", "Exists"))
    added = {
        REQUIRED: {"nodeSelectorTerms": [pool]},
        PREFERRED: [{"weight": 1, "preference": where(rule("pool", "In", "x"))}],
    }
    profile = load(**args("NodeAffinity", addedAffinity=added)).profiles["berth"]
    cluster = [node("a", labels={"pool": "x"}), node("b", labels={"pool": "y"}), node("c")]
    assert scores(decide(profile, cluster, pod()), "NodeAffinity") == {"a": 200, "b": 0}


@pytest.mark.parametrize(("weight", "expected"), [(1, {"a": 200, "b": 0}), (0, {"a": None, "b": None})])
def test_the_weight_of_required_affinity(load, weight, expected):
    profile = load(**args("InterPodAffinity", hardPodAffinityWeight=weight)).profiles["berth"]
    cluster = [node("a"), node("b"), pod("old", on="a", affinity=near(term("x")))]
    assert scores(decide(profile, cluster, pod(app="x")), "InterPodAffinity") == expected


def test_default_constraints_can_be_hard(load):
    constraint = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    profile = load(
        **args("PodTopologySpread", defaultingType="List", defaultConstraints=[constraint])
    ).profiles["berth"]
    cluster = [
        node("a"),
        node("b"),
        pod("old", on="a", app="x"),
        manifest("Service", "s", spec={"selector": {"app": "x"}}),
    ]
    assert decide(profile, cluster, pod(app="x")).feasible == 1


def ready(name):
    made = node(name, "4", "4Gi")
    made["status"] |= {"conditions": READY, "capacity": {"memory": "5Gi"}}
    return made


def test_epsilon():
    cluster = [ready("a"), ready("b"), node("unready"), pod("old", None, "1Gi", on="a")]
    scheduler = Scheduler(Cluster(map(read, cluster)), PROFILES["epsilon"])
    first = scheduler.decide(read(pod()), explain=True)
    assert first.explanation.rejected == [("NodeStatus", "node(s) not ready to accept pods", ["unready"])]
    assert scores(first, "ResourcePriority") == {"a": 36, "b": 100}
    for index, name in enumerate("abb"):
        scheduler.schedule(read(pod(f"p{index}", nodeSelector={"kubernetes.io/hostname": name})))
    assert scores(scheduler.decide(read(pod()), explain=True), "RepeatPriority") == {"a": 8, "b": 0}


def test_short_job_filters_and_does_not_score():
    decision = decide(PROFILES["short-job"], [*map(ready, "abc"), pod("old", "4", on="a")], pod("new", "1"))
    assert {each.node: each.scores for each in decision.explanation.feasible} == {"b": {}, "c": {}}


def test_the_example_plugin_works_once_it_is_installed(tmp_path):
    prices = {"cheap": "100", "fair": "200", "dear": "400"}
    objects = [*(node(name, labels={"example.com/cents": cents}) for name, cents in prices.items()), pod()]

    def plan(**environment):
        command = [
            sys.executable,
            "-m",
            "berth",
            "plan",
            "-f",
            "-",
            "--explain",
            "-o",
            "json",
            "--config",
            EXAMPLE / "scheduler.yaml",
        ]
        text = "\n".join(map(json.dumps, objects))
        return subprocess.run(
            command, input=text, capture_output=True, text=True, env=os.environ | environment
        )

    before = plan()
    assert (before.returncode, "berth has no plugin 'NodePrice'" in before.stderr) == (2, True)
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", tmp_path, EXAMPLE],
        check=True,
    )
    [answer] = json.loads(plan(PYTHONPATH=str(tmp_path)).stdout)["pods"]
    assert {name: each["NodePrice"] for name, each in answer["scores"].items()} == {"cheap": 250, "fair": 0}
    assert answer["rejected"] == [
        {"plugin": "NodePrice", "reason": "node(s) cost too much", "nodes": ["dear"]}
    ]


@pytest.fixture
def faulty(tmp_path, monkeypatch, load):
    """Gives the profile with a plugin whose class has this body."""

    def profile(body):
        (tmp_path / "faulty.py").write_text(
            f"from berth.schedule.extension import *\nclass Faulty(ScorePlugin):\n {body}"
        )
        (info := tmp_path / "faulty-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: faulty")
        (info / "entry_points.txt").write_text("[berth.scheduler.plugins]\nFaulty = faulty:Faulty")
        monkeypatch.syspath_prepend(tmp_path)
        return load(**plugins(score={"enabled": names("Faulty")})).profiles["berth"]

    yield profile
    load_plugin.cache_clear()
    sys.modules.pop("faulty", None)


@pytest.mark.parametrize(
    ("score", "complaint"),
    [("-500", "from 0 to 100"), ("[1, 2, 3]", "ValueError"), ("1 / 0", "ZeroDivision")],
)
def test_a_plugin_that_fails_is_named(faulty, score, complaint):
    profile = faulty(f"pre_score = lambda *_: 1; score = lambda *_: {score}")
    with pytest.raises(PluginError, match=f"plugin Faulty failed in score: .*{complaint}"):
        decide(profile, [node("a"), node("b")], pod())


@pytest.mark.parametrize(
    ("body", "complaint"), [("pass", "give it pre_score and score"), ("import absent", "cannot import")]
)
def test_a_plugin_that_cannot_be_loaded_is_named(faulty, body, complaint):
    with pytest.raises(InputError, match=rf"enabled\[0\].name: .*{complaint}"):
        faulty(body)


def test_the_usual_coscheduling_configuration_gets_only_a_warning(tmp_path):
    own = {"enabled": [{"name": "Coscheduling"}]}
    profile = {
        "plugins": {"multiPoint": own, "queueSort": own | {"disabled": [{"name": "*"}]}, "postBind": own},
        "pluginConfig": [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 10}}],
    }
    (file := tmp_path / "c.json").write_text(
        json.dumps({"apiVersion": API_VERSION, "kind": KIND, "profiles": [profile]})
    )
    settings = load_settings(file)
    assert settings.profiles["berth"].gangs
    assert "permitWaitingTimeSeconds: not used by berth" in settings.warnings[0]
