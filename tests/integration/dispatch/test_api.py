"""Kueue's kinds and the Job webhook, from before the first hub to after the last."""

import asyncio
import socket
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from berth.api.config import Secret
from berth.api.meta import Resource
from berth.app.install import install
from berth.dispatch import crds
from berth.dispatch.webhook import registration, service
from berth.dispatch.webhook.endpoint import endpoint_of
from berth.errors import BerthError
from berth.http.certificates import Authority
from berth.kube.client import ApiError
from berth.kube.crds import CRDS
from berth.kube.paths import path_of
from berth.selfservice.answering import Answerer
from tests.integration.charts import as_chart, deploy
from tests.integration.conftest import session_fixture, unique_name
from tests.integration.membership import BerthProcess, berth, connect
from tests.waiting import eventually

QUEUE = "kueue.x-k8s.io/queue-name"
JOBS = Resource("batch/v1", "Job", "jobs")
OLD, NEW = (Resource(f"kueue.x-k8s.io/v1beta{n}", "ClusterQueue", "clusterqueues", False) for n in (1, 2))
WORKLOADS = Resource(NEW.api_version, "Workload", "workloads")
POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "trainer"}]}}


async def submit(client, labels=None, **spec):
    metadata = {"generateName": "train-", "labels": {QUEUE: "not-yet-made"} if labels is None else labels}
    return client.read(
        await client.create(JOBS, {"metadata": metadata, "spec": {"template": POD, **spec}}), dict
    )


async def change(client, job, body, **options):
    await client.patch(JOBS, job["metadata"]["name"], body, **options)


async def takes_jobs(client):
    async def check():
        try:
            return (await submit(client))["spec"].get("managedBy")
        except ApiError:
            return False

    await eventually(check)


async def refusal(request):
    with pytest.raises(ApiError) as failure:
        await request
    return str(failure.value)


async def converts(client):
    """The API server follows a change to a CRD a moment later."""
    body = {"apiVersion": OLD.api_version, "kind": OLD.kind, "metadata": {"name": "probe"}}
    try:
        await client.request("POST", path_of(OLD), query={"dryRun": "All"}, body=body)
    except ApiError as error:
        return "conversion webhook" in str(error)
    return False


@session_fixture
async def standalone(sandbox):
    """The cluster, and what it answered before any hub had run."""
    cluster = await sandbox.add_cluster("standalone-api", controller_manager=False, kubelets=False)
    async with connect(cluster) as client:
        bare = crds.DEFINITIONS[0].manifest()  # as another product leaves it: with no conversion
        await client.apply_manifest(bare | {"spec": bare["spec"] | {"conversion": {"strategy": "None"}}})
        await install(client, standalone=True)
        await eventually(lambda: converts(client))
        await client.apply(NEW, {"metadata": {"name": "early"}, "spec": {"cohortName": "a"}})
        old = await refusal(client.apply(OLD, {"metadata": {"name": "lost"}, "spec": {"cohort": "a"}}))
        job = await refusal(submit(client))
        queues = [each["metadata"]["name"] for each in await client.list_dicts(NEW)]
    yield cluster, (old, job, queues)
    sandbox.remove_cluster("standalone-api")


@pytest.fixture
async def client(standalone):
    async with connect(standalone[0]) as client:
        yield client


@asynccontextmanager
async def replica(admin, port=0, url=""):
    async with as_chart(admin, "hub", standalone=True) as client:
        endpoint, answerer = endpoint_of("127.0.0.1", port, url, ""), Answerer(client, "kube-system")
        async with service.Webhooks(client, endpoint, "kube-system", answerer.answer).serving():
            yield


def test_before_the_first_hub_only_v1beta2_works_and_the_error_says_why(standalone):
    old, job, queues = standalone[1]
    assert "start-berth-hub-standalone-first" in old
    assert "start-berth-hub-standalone-first" in job
    assert queues == ["early"]


async def test_either_version_can_be_written_and_read_as_the_other(standalone, client):
    name, spec = (
        unique_name(),
        {"cohort": "a", "admissionChecks": ["one", "two"], "fairSharing": {"weight": 2}},
    )
    manifest = {"apiVersion": OLD.api_version, "kind": OLD.kind, "metadata": {"name": name}, "spec": spec}
    async with replica(client):
        await standalone[0].apply(manifest)
        await client.patch(NEW, name, {"status": {"pendingWorkloads": 3}}, subresource="status")
        new = (await client.get_dict(NEW, name))["spec"]
        assert (new["cohortName"], new["fairSharing"]) == ("a", {"weight": 2})
        assert new["admissionChecksStrategy"] == {"admissionChecks": [{"name": "one"}, {"name": "two"}]}

        spec["admissionChecks"] = ["two"]
        await standalone[0].apply(manifest)
        old = await client.get_dict(OLD, name)
        assert old["spec"] == spec | {"queueingStrategy": "BestEffortFIFO", "stopPolicy": "None"}
        assert old["status"] == {"pendingWorkloads": 3}
        assert "write cohortName" in await refusal(client.patch(NEW, name, {"spec": {"cohort": "b"}}))

        own = crds.DEFINITIONS[1].name
        registered = (await client.get_dict(CRDS, own))["spec"]["conversion"]
        await install(client, standalone=True)
        assert (await client.get_dict(CRDS, own))["spec"]["conversion"] == registered
        assert (await client.get_dict(OLD, "early"))["spec"]["cohort"] == "a"
        await takes_jobs(client)


async def test_kubectl_shows_where_a_workload_runs(standalone, client):
    await client.apply(
        WORKLOADS, {"metadata": {"name": "w"}, "spec": {"podSets": [{"name": "main", "template": POD}]}}
    )
    await client.patch(WORKLOADS, "w", {"status": {"clusterName": "spoke3"}}, subresource="status")
    header, row = (await standalone[0].kubectl("get", "kwl")).splitlines()
    assert row[header.index("CLUSTER") :].startswith("spoke3")


async def test_takes_queued_jobs_and_guards_their_label(client):
    async with replica(client):
        await takes_jobs(client)
        job, plain = await submit(client, suspend=False), await submit(client, {})
        assert (job["spec"]["suspend"], job["spec"]["managedBy"]) == (True, "kueue.x-k8s.io/multikueue")
        assert "remove one of the two" in await refusal(submit(client, managedBy="example.com/mine"))
        relabel = {"metadata": {"labels": {QUEUE: "other"}}}
        assert "cannot be added" in await refusal(change(client, plain, relabel))
        await change(client, job, relabel)
        await change(client, job, {"spec": {"suspend": False}, "metadata": {"finalizers": ["a.test/b"]}})
        for queue in "third", None:
            assert "unless the Job is suspended" in await refusal(
                change(client, job, {"metadata": {"labels": {QUEUE: queue}}})
            )

    assert "failed calling webhook" in await refusal(submit(client))
    for labels in {}, {QUEUE: "q", "kueue.x-k8s.io/multikueue-origin": "multikueue"}:
        assert "managedBy" not in (await submit(client, labels))["spec"]
    await change(client, job, {"status": {"active": 1}}, subresource="status")
    await client.delete(JOBS, job["metadata"]["name"])
    await change(client, job, {"metadata": {"finalizers": None}})
    assert "not found" in await refusal(client.get_dict(JOBS, job["metadata"]["name"]))


async def test_a_standby_serves_when_the_first_replica_is_killed(standalone, client, tmp_path):
    containers = await deploy(standalone[0], "hub", standalone=True)
    with BerthProcess(tmp_path / "log", *containers["hub"].arguments()) as first:
        await first.logged("running controllers")
        await takes_jobs(client)
        before = await client.get_dict(registration.MUTATING, "berth-jobs")
        async with replica(client):
            first.kill()
            await takes_jobs(client)
            assert await client.get_dict(registration.MUTATING, "berth-jobs") == before


async def test_moves_to_another_port_if_its_own_was_taken(client):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = str(other.getsockname()[1]).encode()
        await client.apply(
            Secret.resource, {"metadata": {"name": service.SECRET}, "data": {"port": taken}}, "kube-system"
        )
        async with replica(client):
            await takes_jobs(client)
            assert (await client.get(Secret, service.SECRET, "kube-system")).data["port"] != taken


async def test_renews_its_authority_and_repairs_its_registration(client, monkeypatch):
    monkeypatch.setattr(service, "CHECK_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with replica(client, port, f"https://localhost:{port}"):
        await takes_jobs(client)
        expired = Authority(b"", b"", service.SECRET).current(datetime.now(UTC) - timedelta(days=400))
        data = {"ca.crt": expired.certificate, "ca.key": expired.key}
        await client.patch(Secret.resource, service.SECRET, {"data": data}, "kube-system")
        await client.delete(registration.MUTATING, "berth-jobs")

        async def renewed():
            stored = (await client.get(Secret, service.SECRET, "kube-system")).data
            return stored["ca.key"] == expired.key and stored["ca.crt"] != expired.certificate

        await eventually(renewed)
        await takes_jobs(client)


async def test_refuses_to_take_the_place_of_a_kueue(standalone, client):
    theirs = {"service": {"namespace": "kueue-system", "name": "kueue-webhook-service", "path": "/convert"}}
    webhook = {
        "name": "vjob.kb.io",
        "clientConfig": theirs,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await client.apply(registration.VALIDATING, {"metadata": {"name": "kueue"}, "webhooks": [webhook]})
    result = await asyncio.to_thread(berth, "hub", "--standalone", f"--kubeconfig={standalone[0].kubeconfig}")
    await client.delete(registration.VALIDATING, "kueue")
    assert result.returncode == 1
    assert "ValidatingWebhookConfiguration kueue. Leave out --standalone" in result.stderr

    name = crds.DEFINITIONS[-1].name
    ours = (await client.get_dict(CRDS, name))["spec"]["conversion"]
    replace = {"op": "add", "path": "/spec/conversion"}
    await client.patch(CRDS, name, [replace | {"value": crds.conversion(theirs)}], strategy="json")
    with pytest.raises(BerthError, match=f"another product converts the CRD {name}"):
        await install(client, standalone=True)
    await client.patch(CRDS, name, [replace | {"value": ours}], strategy="json")
