"""Where a score's tokens go, with `berth hub` and `berth agent` on one cluster that has joined itself."""

import asyncio
import base64
import json
from types import SimpleNamespace

import pytest
import pytest_asyncio
import yaml

from tests.integration.membership import BerthProcess, berth
from tests.score.hub_builders import config, scorer
from tests.score.stand_ins import answering, results, serving
from tests.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")
AGENT, HUB_SECRET = "dynamic-scoring", "dynamic-scoring-framework-hub-kubeconfig"
HOSTS = "berth.dev/token-hosts"
ONE = {"data": {"resultType": "scalar", "result": [0, "1"]}}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def fleet(sandbox, tmp_path_factory):
    """`own` is the agent's Prometheus, and `other` a server that only a score's author has named."""
    cluster = await sandbox.add_cluster("tokens", controller_manager=False, kubelets=False)
    folder, flag = tmp_path_factory.mktemp("tokens"), f"--kubeconfig={cluster.kubeconfig}"
    joining = "join", "member", f"--hub-kubeconfig={cluster.kubeconfig}", "--job-namespace=default"
    for command in ("install", "--standalone"), joining:
        done = await asyncio.to_thread(berth, *command, flag)
        assert done.returncode == 0, done.stderr
    await cluster.apply(config())
    (folder / "token").write_text("of-prometheus")
    async with serving() as own, serving(healthz="ok") as other:
        prometheus = f"--prometheus={own.url}", f"--prometheus-token-file={folder / 'token'}"
        with (
            BerthProcess(folder / "hub.log", "hub", "--disable=dispatch", flag),
            BerthProcess(folder / "agent.log", "agent", *prometheus, flag),
        ):
            yield SimpleNamespace(cluster=cluster, own=own, other=other)
    sandbox.remove_cluster(cluster.name)


def secret(name, token, hosts=None, **fields):
    metadata = {"name": name, "namespace": AGENT, "annotations": {HOSTS: hosts} if hosts else {}}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "stringData": {"token": token},
    } | fields


def metric(name, **prometheus):
    spec = {"query": "up", "worst": 0, "best": 1, "prometheus": prometheus}
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": "berth.dev/v1alpha1", "kind": "MetricScore", "metadata": metadata, "spec": spec}


def ref(name, key="token"):
    return {"tokenSecretRef": {"name": name, "key": key}}


def calling(server, name, auth):
    """A DynamicScorer that calls /NAME of the server."""
    server.replies.setdefault(name, results(a=1))
    scoring = {"path": f"/{name}", "auth": auth}
    spec = {"source": {"type": "None"}, "scoring": scoring, "scoreDestination": "AddOnPlacementScore"}
    return scorer(name, server.url, configSyncMode="None", **spec)


async def tokens_at(server, path):
    return {call.authorization for call in await eventually(lambda: server.calls[path])}


async def says(fleet, score, *phrases):
    async def check():
        name = f"{score['kind']}/{score['metadata']['name']}"
        conditions = await fleet.cluster.kubectl(
            "get", name, "-n=default", "-o=jsonpath={.status.conditions}"
        )
        assert [phrase for phrase in phrases if phrase not in conditions] == [], conditions
        return True

    await eventually(check, interval=0.5)


async def test_a_secret_reaches_a_scorer_only_once_the_owner_names_its_host(fleet):
    other, score = fleet.other, calling(fleet.other, "named", ref("api"))
    score["metadata"]["annotations"] = {HOSTS: other.url}  # The author's word does not count.
    await fleet.cluster.apply(secret("api", "of-api"), score)
    assert await tokens_at(other, "named") == {None}
    await says(
        fleet, score, "TokenWithheld", f"Secret {AGENT}/api", f"add {other.url} to its annotation {HOSTS}"
    )

    await fleet.cluster.kubectl("annotate", "secret", "api", "-n", AGENT, f"{HOSTS}={other.url}")
    await says(fleet, score, "Scored in 1 of 1")
    assert other.calls["named"][-1].authorization == "Bearer of-api"
    assert await tokens_at(other, "healthz") == {None}


async def test_the_token_of_prometheus_goes_only_to_prometheus(fleet):
    own, other = fleet.own, fleet.other
    own.replies["api/v1/query"] = own.replies["by-secret/api/v1/query"] = ONE
    other.replies["by-secret/api/v1/query"] = other.replies["by-url/api/v1/query"] = answering(401)
    other.replies["source"] = {"data": {"result": []}}
    own.replies["moved/api/v1/query"] = answering(307, Location=f"{other.url}/redirected")
    of_source = calling(other, "of-source", ref("metrics"))
    query = {"query": "up", "range": 60, "step": 10}
    of_source["spec"]["source"] = {
        "host": other.url,
        "path": "/source",
        "params": query,
        "auth": ref("metrics"),
    }
    await fleet.cluster.apply(
        secret("metrics", "of-prometheus"),
        metric("by-flag"),
        metric("at-home", url=f"{own.url}/by-secret", **ref("metrics")),
        metric("by-url", url=f"{other.url}/by-url"),
        by_secret := metric("by-secret", url=f"{other.url}/by-secret", **ref("metrics")),
        moved := metric("moved", url=f"{own.url}/moved", **ref("metrics")),
        of_source,
    )
    for path in "api/v1/query", "by-secret/api/v1/query":
        assert await tokens_at(own, path) == {"Bearer of-prometheus"}
    for path in "by-url/api/v1/query", "by-secret/api/v1/query", "source", "of-source":
        assert await tokens_at(other, path) == {None}
    await says(fleet, by_secret, HOSTS, "answered 401")
    await says(fleet, moved, "redirects to another host")
    assert not other.calls["redirected"]


async def test_a_redirect_takes_no_secret_out_of_the_path_that_the_owner_named(fleet):
    other = fleet.other
    other.replies["team/out/api/v1/query"] = answering(307, Location="/another-team")
    other.replies["team/in/api/v1/query"] = answering(307, Location="/team/moved")
    other.replies["another-team"] = other.replies["team/moved"] = ONE
    await fleet.cluster.apply(
        secret("team", "of-team", f"{other.url}/team"),
        metric("stays", url=f"{other.url}/team/in", **ref("team")),
        leaves := metric("leaves", url=f"{other.url}/team/out", **ref("team")),
    )
    await eventually(lambda: "Bearer of-team" in {each.authorization for each in other.calls["team/moved"]})
    await says(fleet, leaves, "redirects out of the path")
    assert "Bearer of-team" not in {each.authorization for each in other.calls["another-team"]}


async def test_berths_own_credentials_go_nowhere_even_to_a_named_host(fleet):
    cluster, other = fleet.cluster, fleet.other

    async def token_in(name, namespace):
        stored = json.loads(await cluster.kubectl("get", "secret", name, "-n", namespace, "-o=json"))
        return yaml.safe_load(base64.b64decode(stored["data"]["kubeconfig"]))["users"][0]["user"]["token"]

    of_account = secret("account", "of-account", other.url, type="kubernetes.io/service-account-token")
    of_account["metadata"]["annotations"]["kubernetes.io/service-account.name"] = "berth-dispatch"
    await cluster.apply(
        of_account,
        secret("hub", await token_in(HUB_SECRET, AGENT), other.url),
        secret("dispatch", await token_in("multikueue-member", "kueue-system"), other.url),
    )
    await cluster.kubectl("annotate", "secret", HUB_SECRET, "-n", AGENT, f"{HOSTS}={other.url}")
    references = {name: ref(name) for name in ("account", "hub", "dispatch")}
    references["kubeconfig"] = ref(HUB_SECRET, "kubeconfig")
    scores = {name: calling(other, name, auth) for name, auth in references.items()}
    await cluster.apply(*scores.values())
    for name, score in scores.items():
        assert await tokens_at(other, name) == {None}
        await says(fleet, score, "is never sent", "a token of its own")
