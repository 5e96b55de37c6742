"""The rights that OCM asks for, on a hub where only `berth install` has run."""

import asyncio
import json
import subprocess

import pytest
import pytest_asyncio

from berth.sandbox.programs import program
from tests.integration.membership import berth
from tests.waiting import eventually

GROUP, RBAC = "cluster.open-cluster-management.io", "rbac.authorization.k8s.io/v1"
WEBHOOK = f"managedclustersetbindingvalidators.admission.{GROUP}"


def rule(verbs, resource, *names, group=GROUP):
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split(), "resourceNames": names}


WRITER = [rule("get create patch", each) for each in ("managedclustersetbindings", "managedclusters")]
USERS = {
    "writer": WRITER,
    "binder": [*WRITER, rule("create", "managedclustersets/bind", "gpu")],
    "joiner": [*WRITER, rule("create", "managedclustersets/join", "gpu")],
    "accepter": [
        *WRITER,
        rule("update", "managedclusters/accept", group="register.open-cluster-management.io"),
    ],
}


async def install(cluster):
    done = await asyncio.to_thread(berth, "install", f"--kubeconfig={cluster.kubeconfig}")
    assert done.returncode == 0, done.stderr
    return done.stdout


def binding(name, target=None, **metadata):
    body = {
        "metadata": {"name": name, "namespace": "default"} | metadata,
        "spec": {"clusterSet": target or name},
    }
    return {"apiVersion": f"{GROUP}/v1beta2", "kind": "ManagedClusterSetBinding"} | body


def cluster(name, in_set=None, accepted=False, **labels):
    labels |= {f"{GROUP}/clusterset": in_set} if in_set else {}
    body = {"metadata": {"name": name, "labels": labels}, "spec": {"hubAcceptsClient": accepted}}
    return {"apiVersion": f"{GROUP}/v1", "kind": "ManagedCluster"} | body


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def plain_hub(sandbox):
    hub = await sandbox.add_cluster("rights", controller_manager=False, kubelets=False)
    for name, rules in USERS.items():
        header = {"apiVersion": RBAC, "metadata": {"name": name}}
        grant = {
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": name}],
        }
        await hub.apply(
            header | {"kind": "ClusterRole", "rules": rules}, header | {"kind": "ClusterRoleBinding"} | grant
        )
    await install(hub)
    assert "may not bind" in await refusal(hub, "writer", binding("at-once"))
    await hub.apply(binding("bound"), cluster("in-cpu", "cpu", True), cluster("in-gpu", "gpu"))
    yield hub
    sandbox.remove_cluster(hub.name)


async def refusal(hub, user, manifest):
    """Empty if the API server would store it."""
    flags = f"--kubeconfig={hub.kubeconfig}", f"--cache-dir={hub.directory / 'cache'}", f"--as={user}"
    command = [await program("kubectl"), "apply", "--dry-run=server", "--validate=false", "-f=-", *flags]
    done = await asyncio.to_thread(
        subprocess.run, command, input=json.dumps(manifest), capture_output=True, text=True
    )
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize(
    ("user", "manifest", "words"),
    [
        ("writer", binding("gpu"), "may not bind gpu. Grant create on managedclustersets/bind"),
        ("binder", binding("gpu"), ""),
        ("binder", binding("cpu"), "may not bind cpu"),
        ("binder", binding("cpu", "gpu"), "name the binding after its set"),
        ("binder", binding("cpu") | {"spec": {}}, "may not bind cpu"),
        ("writer", binding("bound", labels={"team": "a"}), ""),
        ("writer", binding("bound", "gpu"), "name the binding after its set"),
        ("writer", cluster("new"), ""),
        ("writer", cluster("new", "gpu"), "may not join gpu. Grant create on managedclustersets/join"),
        ("joiner", cluster("new", "gpu"), ""),
        ("joiner", cluster("in-cpu", "gpu", True), "may not join cpu"),
        ("writer", cluster("in-gpu", **{f"{GROUP}/clusterset": None}), "may not join gpu"),
        ("writer", cluster("in-cpu", "cpu", True, region="eu"), ""),
        ("writer", cluster("in-cpu", "cpu", False), ""),
        ("writer", cluster("in-gpu", "gpu", True), "may not accept in-gpu"),
        ("writer", cluster("new", accepted=True), "may not accept new"),
        ("accepter", cluster("new", accepted=True), ""),
    ],
)
async def test_a_write_needs_the_right_that_it_needs_under_ocm(plain_hub, user, manifest, words):
    said = await refusal(plain_hub, user, manifest)
    assert (words in said, bool(said)) == (True, bool(words)), said


async def test_the_policy_gives_way_to_ocms_webhooks_and_returns_when_they_go(plain_hub):
    async def is_allowed():
        return not await refusal(plain_hub, "writer", binding("gpu"))

    kind = "ValidatingWebhookConfiguration"
    await plain_hub.apply(
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": WEBHOOK}}
    )
    assert "OCM's webhooks check these rights" in await install(plain_hub)
    await eventually(is_allowed)
    await plain_hub.kubectl("delete", kind, WEBHOOK)
    await install(plain_hub)
    assert not await is_allowed()
