"""Whatever a field holds, a command gives an answer or an input error."""

import json
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from berth.api.codec import convert
from berth.api.optimize import OptimizeRequest
from berth.api.scoring import DynamicScorer, MetricScore
from berth.cli import plan_report
from berth.errors import InputError
from berth.kube.kubeconfig import connection_from_secret, load_connection
from berth.kube.kubeconfig_file import File
from berth.manifests.reader import manifests_in
from berth.manifests.yaml import load_documents
from berth.optimize import inputs
from berth.optimize.plan import optimize
from berth.plan.inputs import PlanInput, PlanOptions, plan
from berth.plan.jobs import QUEUE_KINDS
from berth.plan.snapshot import MODELS, Snapshot
from berth.plan.what_if import WhatIf, compare
from berth.sandbox.credentials import Authority
from berth.schedule.config.api import API_VERSION, KIND, Configuration
from berth.schedule.config.settings import load_settings
from berth.score.agent.dry_run import read_definitions
from berth.scorers.builtin import BUILT_IN
from berth.scorers.settings import Settings
from tests.fuzz.mutations import altered, fuzz, mistyped, one_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EXAMPLES = Path(__file__).parents[2] / "examples"
NOW = datetime(2026, 1, 1, tzinfo=UTC)
OPTIONS = PlanOptions(NOW, load_settings(), explain=True)
KINDS = {
    model.resource.kind: model for model in (*QUEUE_KINDS, *inputs.KINDS, *MODELS, DynamicScorer, MetricScore)
}


def examples(*patterns):
    files = [file for pattern in patterns for file in sorted(EXAMPLES.glob(pattern))]
    return [document for file in files for document in load_documents(file.read_bytes())]


def altered_objects(*documents):
    return altered(*documents, model_of=lambda document: KINDS.get(document.get("kind")))


def manifests(documents):
    return list(manifests_in("\n".join(map(json.dumps, documents)).encode(), "in", lambda error: None))


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    file = tmp_path_factory.mktemp("fuzz") / "in.json"

    def write(documents):
        file.write_text("\n".join(map(json.dumps, documents)))
        return file

    return write


def planned(options, **documents):
    plan_input = PlanInput(options)
    for cluster, bodies in documents.items():
        for manifest in manifests(bodies):
            plan_input.add(manifest, "" if cluster == "hub" else cluster)
    decided = plan(plan_input)
    pods = list(decided.pods())
    assert "\x1b" not in "".join(plan_report.as_text(iter(pods), decided.placements, decided.dispatched))
    answer = json.loads("".join(plan_report.as_json(iter(pods), decided.placements, decided.dispatched)))
    return answer, plan_input.snapshot.findings.errors


FLEET = [*examples("gpu-fleet/*"), *load_documents(Path(__file__).with_name("fleet.yaml").read_bytes())]
NODES = [node | {"spec": {}} for node in examples("gpu-fleet/nodes.yaml")]
DEFAULT_QUEUE = {
    "apiVersion": "kueue.x-k8s.io/v1beta2",
    "kind": "LocalQueue",
    "metadata": {"name": "default", "namespace": "default"},
    "spec": {"clusterQueue": "dynamic-gpu-queue"},
}
HUB = [*examples("gpu-fleet/[cp]*", "dispatch/*"), DEFAULT_QUEUE]
DISPATCH = OPTIONS._replace(kueue_namespace="openshift-kueue-operator")


def test_the_samples_are_valid():
    answer, errors = planned(OPTIONS, hub=FLEET)
    assert errors == []
    assert any("preemption" in pod for pod in answer["pods"])
    assert [each["satisfied"] for each in answer["placements"]] == [True, True]
    answer, errors = planned(DISPATCH, hub=HUB, frankfurt=NODES)
    assert (errors, [job["cluster"] for job in answer["jobs"]]) == ([], ["frankfurt"] * 3)


@pytest.mark.parametrize("metadata", [[], "a", {"annotations": ["a"]}])
def test_a_queue_of_the_older_version_with_wrong_metadata(metadata):
    queue = {"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "LocalQueue", "metadata": metadata}
    answer, _ = planned(DISPATCH, hub=[*HUB, queue], frankfurt=NODES)
    assert [job["cluster"] for job in answer["jobs"]] == ["frankfurt"] * 3


def few_replicas(make):
    """65,536 pods are within the limit, and only slow."""
    return lambda random: json.loads(json.dumps(make(random)).replace("65536", "17"))


@fuzz(40, few_replicas(altered_objects(*FLEET)))
def test_plan(documents):
    answer, _ = planned(OPTIONS, hub=documents)
    assert all(pod["node"] or pod["message"] for pod in answer["pods"])


@fuzz(30, altered_objects(*HUB))
def test_plan_of_jobs(documents):
    answer, _ = planned(DISPATCH, hub=documents, frankfurt=NODES)
    assert all(job["message"] for job in answer["jobs"])


@fuzz(10, few_replicas(altered_objects(*FLEET)))
def test_what_if(documents):
    what_if = WhatIf(["oregon/usage/gpuAvailable=1"], ["tokyo"], ["cpu-2"], ["gpu-1=1"])
    with suppress(InputError):
        differences, _ = compare(what_if, {"": manifests(documents)}, OPTIONS)
        assert all(each.before != each.after for each in differences)


@fuzz(
    30, altered_objects(*examples("optimize/request.yaml", "optimize/hub.yaml")), mistyped("${app};${device}")
)
def test_optimize(documents, template):
    snapshot = Snapshot("default", inputs.KINDS)
    for manifest in manifests(documents[1:]):
        snapshot.add(manifest)
    objects = [each for model in inputs.KINDS for each in snapshot.objects(model)]
    preference = {"addOnPlacementScore": "throughput", "scoreDimensionFormat": template}
    for written in documents[0], documents[0] | {"preference": preference}:
        with suppress(InputError):
            request = convert(written, OptimizeRequest)
            plan = optimize(request, objects, NOW, 5)
            assert len(plan.placed) + len(plan.unplaced) == len(request.target_workloads)


SHAPE = {"shape": [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]}
WEIGHTS = [{"name": "cpu", "weight": 1}, {"name": "memory", "weight": 1}]
STRATEGY = {"type": "RequestedToCapacityRatio", "resources": WEIGHTS, "requestedToCapacityRatio": SHAPE}
SPREAD = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway"}
PREFERENCE = {"weight": 1, "preference": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}
ARGUMENTS = {
    "NodeResourcesFit": {"scoringStrategy": STRATEGY, "ignoredResources": ["example.com/a"]},
    "NodeResourcesBalancedAllocation": {"resources": WEIGHTS},
    "PodTopologySpread": {"defaultingType": "List", "defaultConstraints": [SPREAD]},
    "InterPodAffinity": {"hardPodAffinityWeight": 1},
    "NodeAffinity": {"addedAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [PREFERENCE]}},
    "VolumeBinding": {"bindTimeoutSeconds": 60},
    "NodeLoad": {"score": "load", "warmUpSeconds": 60},
}
PROFILE = {
    "schedulerName": "berth",
    "plugins": {
        "score": {"enabled": [{"name": "NodeLoad", "weight": 2}], "disabled": [{"name": "ImageLocality"}]}
    },
    "pluginConfig": [{"name": name, "args": arguments} for name, arguments in ARGUMENTS.items()],
}
CONFIGURATION = {"apiVersion": API_VERSION, "kind": KIND, "profiles": [PROFILE]}


@fuzz(50, altered(CONFIGURATION, model_of=lambda _: Configuration))
def test_scheduler_configuration(save, documents):
    assert load_settings(save([CONFIGURATION])).node_scores
    try:
        settings = load_settings(save(documents))
    except InputError:
        return
    answer, _ = planned(OPTIONS._replace(settings=settings), hub=FLEET)
    assert answer["pods"]


AUTHORITY = b64encode(Authority().certificate).decode()


def kubeconfig(user):
    cluster = {"server": "https://one.test:6443", "proxy-url": "http://proxy.test", "tls-server-name": "one"}
    cluster["certificate-authority-data"] = AUTHORITY  # The system's take long to load.
    return {
        "current-context": "one",
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one", "namespace": "a"}}],
        "clusters": [{"name": "one", "cluster": cluster}],
        "users": [{"name": "one", "user": user}],
    }


def altered_kubeconfig(random):
    """It is only read: nothing is run, and nothing is called."""
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login", "provideClusterInfo": True}
    document = kubeconfig(random.choice([{"exec": plugin}, {"token": "t", "as": "a", "as-groups": ["b"]}]))
    if random.random() < 0.5:
        return altered(document, model_of=lambda _: File)(random)
    address = mistyped("https://one.test:6443/a", "[2001:db8::1]:443", "https://a:b@xn--a.test")(random)
    document["clusters"][0]["cluster"][random.choice(["server", "proxy-url"])] = address
    return [document]


@fuzz(30, altered_kubeconfig)
def test_kubeconfig(save, documents):
    file = save(documents)
    with suppress(InputError):
        assert load_connection(file).server.startswith("http")
    with suppress(InputError):
        assert connection_from_secret(file.read_bytes(), "Secret a/b").server.startswith("https://")


@fuzz(30, altered_objects(*examples("scores/*")))
def test_score_definitions(save, documents):
    with suppress(InputError):
        assert read_definitions([str(save(documents))])


@fuzz(30, altered(*examples("scorers/*.yaml")), one_of((0, "ai-workload"), (1, "static")))
def test_scorer_tables(save, documents, which):
    with suppress(InputError):
        for scorer in BUILT_IN[which[1]].build(Settings(file=save([documents[which[0]]]))):
            assert all(isinstance(score.labels, dict) for score in scorer.score([]))
