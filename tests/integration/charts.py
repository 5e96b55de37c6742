"""Running berth as its charts do: under their ServiceAccounts, with their arguments, files and variables.

A sandbox runs no container, so this does what a kubelet would do for one. It changes only the addresses.
"""

import asyncio
import base64
import hashlib
import json
import os
import subprocess
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from berth.api.config import ConfigMap, Secret
from berth.api.meta import Namespace, Resource
from berth.kube.client import Client, Conflict
from berth.kube.kubeconfig import load_connection
from berth.manifests.yaml import load_documents
from berth.registration.accounts import SERVICE_ACCOUNTS, Account
from berth.registration.credential import kubeconfig_for
from berth.runtime.permissions import Permission, missing
from berth.sandbox.programs import program
from tests.waiting import eventually

CHARTS = Path(__file__).parents[2] / "charts"
_NEEDED_TO_RUN = (
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "ConfigMap",
    "Secret",
)
# A test listens on loopback, where no Service leads.
_ADDRESSES = ("--host", "--port", "--webhook-service")

_scratch = tempfile.TemporaryDirectory(prefix="berth-charts-")
_rendered, _deployed = {}, {}


class HelmError(Exception): ...


async def helm(*arguments, kubeconfig=os.devnull, values=None):
    """Its output. It sees none of the user's clusters, plugins or settings."""
    command = [await program("helm"), *arguments, *(() if values is None else ["--values=-"])]
    done = await asyncio.to_thread(
        subprocess.run,
        command,
        input=json.dumps(values),
        env={"HOME": _scratch.name, "KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    if done.returncode:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def documents(text):
    return [each for each in load_documents(text.encode()) if each]


async def render(chart, namespace="berth", **values):
    """The release is named after its values, so that several can share a cluster."""
    key = json.dumps([chart, namespace, values], sort_keys=True)
    if key not in _rendered:
        name = f"{chart}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
        _rendered[key] = await helm(
            "template", name, CHARTS / chart, f"--namespace={namespace}", values=values
        )
    return documents(_rendered[key])


def of_kind(manifests, *kinds):
    return [each for each in manifests if each["kind"] in kinds]


def container_of(workload):
    [container] = workload["spec"]["template"]["spec"]["containers"]
    return container


def granted(manifests, workload):
    """What its ServiceAccount is bound to, a verb at a time."""
    name, namespace = (
        workload["spec"]["template"]["spec"]["serviceAccountName"],
        workload["metadata"]["namespace"],
    )
    roles = {
        (each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"]): each
        for each in of_kind(manifests, "Role", "ClusterRole")
    }
    found = []
    for binding in of_kind(manifests, "RoleBinding", "ClusterRoleBinding"):
        if {"kind": "ServiceAccount", "name": name, "namespace": namespace} in binding["subjects"]:
            scope, role = binding["metadata"].get("namespace", ""), binding["roleRef"]
            found += permissions_in(roles[role["kind"], scope, role["name"]], scope)
    return found


def permissions_in(role, namespace):
    return [
        Permission(Resource(f"{group}/v1".lstrip("/"), "", plural), (verb,), subresource, namespace, name)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for plural, _, subresource in (each.partition("/") for each in rule["resources"])
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
    ]


@dataclass(frozen=True)
class Container:
    args: list[str]
    variables: dict[str, str]
    kubeconfig: Path
    """With a token of its ServiceAccount."""

    def arguments(self, *further):
        """Of `berth`. A further flag takes the place of the chart's own of that name."""
        replaced = {each.partition("=")[0] for each in further}
        own = [*self.args, f"--kubeconfig={self.kubeconfig}"]
        return [*(each for each in own if each.partition("=")[0] not in replaced), *further]

    def connect(self):
        return Client(load_connection(self.kubeconfig))


async def deploy(cluster, chart, namespace="berth", **values):
    """The containers of the chart's Deployments, by their command."""
    async with Client(load_connection(cluster.kubeconfig)) as admin:
        return await _deploy(admin, chart, namespace, values)


@asynccontextmanager
async def as_chart(admin, chart, namespace="berth", **values):
    """A client with the rights of the chart's main process, for a part of it that a test runs itself."""
    async with (await _deploy(admin, chart, namespace, values))[chart].connect() as client:
        yield client


async def _deploy(admin, chart, namespace, values):
    key = admin.connection.certificate_authority, admin.connection.server, chart, namespace, repr(values)
    if key not in _deployed:
        _deployed[key] = await start(admin, await render(chart, namespace, **values))
    return _deployed[key]


async def start(admin, manifests):
    """Makes all that the Deployments need. They are left out, or a controller manager would make pods."""
    needed = [
        each
        for each in of_kind(manifests, *_NEEDED_TO_RUN)
        if "helm.sh/hook" not in each["metadata"].get("annotations", {})
    ]
    for name in {each["metadata"].get("namespace") for each in needed} - {None}:
        with suppress(Conflict):
            await admin.create(Namespace.resource, {"metadata": {"name": name}})
    await asyncio.gather(*map(admin.apply_manifest, needed))
    containers = [await prepare(admin, each, manifests) for each in of_kind(manifests, "Deployment")]
    return {each.args[0]: each for each in containers}


async def prepare(admin, workload, manifests):
    """Its container, once its rights are in force."""
    pod, namespace = workload["spec"]["template"]["spec"], workload["metadata"]["namespace"]
    container, root = container_of(workload), Path(tempfile.mkdtemp(dir=_scratch.name))
    args = [each for each in container["args"] if each.partition("=")[0] not in _ADDRESSES]
    if "ports" in container:
        args.append("--port=0")

    volumes = {each["name"]: each for each in pod["volumes"]}
    for mount in container["volumeMounts"]:
        (folder := root / mount["name"]).mkdir()
        for name, content in (await _files(admin, volumes[mount["name"]], namespace)).items():
            (folder / name).write_bytes(content)
        if mount.get("readOnly"):
            args = [each.replace(f"={mount['mountPath']}", f"={folder}") for each in args]
    variables = {each["name"]: await _value(admin, each, namespace) for each in container.get("env", ())}

    account = Account(namespace, pod["serviceAccountName"], {})
    request = {"spec": {"expirationSeconds": 86400}}
    reply = await admin.create(SERVICE_ACCOUNTS, request, namespace, name=account.name, subresource="token")
    token = json.loads(reply)["status"]["token"]
    (root / "kubeconfig").write_bytes(kubeconfig_for(admin.connection, "pod", account, token))
    prepared = Container(args, variables, root / "kubeconfig")
    async with prepared.connect() as client:
        await until_allowed(client, {each.namespace: each for each in granted(manifests, workload)}.values())
    return prepared


async def until_allowed(client, permissions):
    async def in_force():
        assert await missing(client, permissions) == []
        return True

    await eventually(in_force)


async def _files(admin, volume, namespace):
    if "secret" in volume:
        return (await admin.get(Secret, volume["secret"]["secretName"], namespace)).data
    if "configMap" in volume:
        data = (await admin.get(ConfigMap, volume["configMap"]["name"], namespace)).data
        return {name: text.encode() for name, text in data.items()}
    return {}


async def _value(admin, variable, namespace):
    if "value" in variable:
        return variable["value"]
    source = variable["valueFrom"]["secretKeyRef"]
    return (await admin.get(Secret, source["name"], namespace)).data[source["key"]].decode()


async def provide(cluster, kind, name, data, namespace="berth"):
    """A Secret or ConfigMap that a chart's values will name. Gives its name."""
    if kind == "Secret":
        data = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
    await cluster.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "data": data},
    )
    return name


def only(*controllers):
    """The hub chart's values for these controllers alone."""
    everything = "availability", "dispatch", "placement", "scorer-health", "score-distribution"
    return {"controllers": {name: name in controllers for name in everything}}
