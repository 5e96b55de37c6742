"""What a user of `berth scheduler` sees. It runs with no more permissions than it asks for."""

import json
import socket

import pytest

from berth.api.pod import Pod
from berth.manifests.yaml import dump
from berth.sandbox import credentials
from tests.integration.schedule.cluster import ADMISSION, BINDINGS, refusal, staged, until_refused
from tests.schedule.builders import near, node, pod, term


@pytest.fixture
async def stage(cluster):
    async with staged(cluster) as stage:
        yield stage


@pytest.fixture
def dead_server():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{closed.getsockname()[1]}"


async def test_it_binds_its_own_pods_and_says_why(stage):
    await stage.add(
        node("roomy", "8"), node("tight", "2"), pod("theirs", schedulerName="other"), pod("ours", "1")
    )
    scheduler = stage.start()
    assert await stage.bound("ours") == "roomy"

    summary = json.loads((await stage.get("Pod", "ours")).metadata.annotations["berth.dev/decision"])
    assert (summary["feasible"], summary["runnerUp"]["node"]) == (2, "tight")
    assert summary["scores"]["NodeResourcesFit"] == 92
    event = await stage.event("ours", "Scheduled")
    assert (event["type"], event["action"]) == ("Normal", "Binding")
    assert event["note"] == f"Successfully assigned {stage.name}/ours to roomy"
    theirs = await stage.get("Pod", "theirs")
    assert (theirs.spec.node_name, theirs.status.conditions) == ("", ())

    assert await scheduler.get("/healthz") == await scheduler.get("/readyz") == (200, "ok\n")
    metrics = (await scheduler.get("/metrics"))[1].splitlines()
    assert 'berth_scheduler_attempts_total{result="scheduled"} 1.0' in metrics
    assert {"berth_scheduler_leader 1.0", "berth_scheduler_pending_pods 0.0"} <= set(metrics)


async def test_room_goes_to_the_highest_priority(stage):
    classes = {f"{stage.name}-{value}": value for value in (1, 2, 3)}
    for name, value in classes.items():
        await stage.add_priority_class(name, value)
        await stage.add(pod(f"p{value}", "1", priorityClassName=name))
    await stage.add(node("first", "1"))
    stage.start()
    assert await stage.bound("p3") == "first"
    for name in ("p1", "p2"):
        await stage.waiting(name, "Insufficient cpu")
    await stage.add(node("second", "1"))
    assert await stage.bound("p2") == "second"


async def test_a_pod_says_why_it_waits_and_is_bound_when_a_change_allows(stage):
    await stage.add(
        node("only", "2", unschedulable=True), pod("theirs", "2", on="only", schedulerName="other")
    )
    await stage.add(pod("ours", "1", affinity=near(term("partner"))))
    stage.start()
    message = await stage.waiting("ours", "1 node(s) were unschedulable")
    event = await stage.event("ours", "FailedScheduling")
    assert (event["type"], event["action"], event["note"]) == ("Warning", "Scheduling", message)

    await stage.patch("Node", "only", spec={"unschedulable": False})
    await stage.waiting("ours", "1 Insufficient cpu")
    await stage.client.patch(
        Pod.resource, "theirs", {"status": {"phase": "Succeeded"}}, stage.name, subresource="status"
    )
    await stage.waiting("ours", "1 node(s) didn't match pod affinity rules")
    await stage.add(pod("partner", app="partner"))
    assert await stage.bound("ours") == "only"
    assert (await stage.get("Pod", "ours")).status.condition("PodScheduled").status == "True"


async def test_gated_pods_and_resource_claims_wait_and_hold_up_nobody(stage):
    gated = pod("gated", schedulingGates=[{"name": "example.com/wait"}])
    await stage.add(
        node("only"), gated, pod("device", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
    )
    await stage.add(pod("plain"))
    stage.start()
    await stage.bound("plain")
    await stage.waiting("device", 'resourceclaim.resource.k8s.io "gpu" not found')
    await stage.waiting("gated", "scheduling gates", reason="SchedulingGated")
    await stage.patch("Pod", "gated", spec={"schedulingGates": None})
    assert await stage.bound("gated") == "only"


async def test_a_refused_binding_gives_up_its_room_and_is_tried_again(stage):
    await stage.refuse_bindings("object.metadata.name != 'a-refused'", "not this one")
    await stage.add(node("only", "1"), pod("a-refused", "1"))

    await until_refused(stage, "a-refused", "not this one")
    stage.start()
    await stage.waiting("a-refused", "not this one", reason="SchedulerError")
    await stage.add(pod("next", "1"))
    assert await stage.bound("next") == "only"
    await stage.allow_bindings()
    await stage.delete("Pod", "next")
    assert await stage.bound("a-refused") == "only"


async def test_a_binding_in_doubt_keeps_its_room_until_the_node_no_longer_fits(stage, dead_server):
    broken = {
        "name": "broken.webhook.example",
        "clientConfig": {"url": dead_server},
        "rules": [BINDINGS],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    header = {"apiVersion": ADMISSION, "kind": "ValidatingWebhookConfiguration"}
    await stage.cluster.apply(header | {"metadata": {"name": stage.name}, "webhooks": [broken]})
    await stage.add(node("first", "1"), pod("doubtful", "1"))
    await until_refused(stage, "doubtful", "answered 500")
    stage.start()
    assert "broken.webhook.example" in (await stage.event("doubtful", "FailedScheduling"))["note"]
    await stage.add(pod("next", "1"))
    await stage.waiting("next", "Insufficient cpu")
    await stage.delete("Pod", "next")

    await stage.patch("Node", "first", spec={"unschedulable": True})
    await stage.waiting("doubtful", "were unschedulable")
    await stage.cluster.kubectl("delete", "validatingwebhookconfiguration", stage.name)
    await stage.add(node("second", "1"))
    assert await stage.bound("doubtful") == "second"


async def test_a_missing_permission_is_named(cluster):
    message, status = await refusal(f"--kubeconfig={cluster.user_kubeconfig('nobody')}")
    assert "create pods/binding" in message
    assert "ClusterRole" in message
    assert status == 1


async def test_an_unreachable_server_is_named(cluster, dead_server, tmp_path):
    config = credentials.kubeconfig({"gone": cluster.admin._replace(server=dead_server)})
    (tmp_path / "config").write_text(dump(config))
    message, status = await refusal(f"--kubeconfig={tmp_path / 'config'}")
    assert f"cannot reach the API server at {dead_server}: connection refused" in message
    assert status == 1


async def test_a_bad_kubeconfig_is_named(tmp_path):
    (tmp_path / "config").write_text("clusters: [")
    message, status = await refusal(f"--kubeconfig={tmp_path / 'config'}")
    assert str(tmp_path / "config") in message
    assert status == 2


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--lease-namespace=absent", "Create the namespace"),
        ("--scheduler-name=My Scheduler", "--scheduler-name"),
    ],
)
async def test_a_bad_flag_is_named(cluster, flag, complaint):
    message, _ = await refusal(f"--kubeconfig={cluster.kubeconfig}", flag)
    assert complaint in message
