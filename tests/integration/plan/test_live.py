"""`berth plan` beside a real API server: its defaults, and reading the cluster."""

import asyncio
import json
import socket
import sys

from berth.api.meta import Resource
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.manifests.yaml import dump
from berth.plan.snapshot import KINDS
from berth.sandbox.credentials import kubeconfig
from tests.plan.builders import (
    HOST,
    REQUIRED,
    Result,
    claim,
    container,
    make,
    node,
    pending,
    pod,
    run,
    storage_class,
    using,
    workload,
)
from tests.waiting import eventually

ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
APART = {"topologyKey": HOST, "labelSelector": {}, "matchLabelKeys": ["rev"], "mismatchLabelKeys": ["team"]}
WRITTEN = [
    node("a", "8", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]),
    node("b", "13"),
    node("vm", "21", {"vm": "yes"}, taints=[{"key": "vm", "effect": "NoSchedule"}]),
    make("Namespace", "limited"),
    make("PriorityClass", "usual", value=5, globalDefault=True),
    *(make("PriorityClass", f"p{value}", value=value) for value in range(10, 20)),
    make(
        "RuntimeClass",
        "vm",
        handler="vm",
        overhead={"podFixed": {"cpu": "250m"}},
        scheduling={"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]},
    ),
    make(
        "LimitRange",
        "usual",
        {"namespace": "limited"},
        spec={"limits": [{"type": "Container", "max": {"cpu": "2"}, "min": {"memory": "1Gi"}}]},
    ),
    storage_class("disk", default=True, late=True, host="a"),
    claim("data"),
    pod("old", "1", {"labels": {"rev": "1", "team": "x"}}, nodeName="b"),
    pod("plain"),
    pod("limits", priorityClassName="p10", containers=[container(limits={"cpu": "2", "memory": "1Gi"})]),
    pod("init", priorityClassName="p11", initContainers=[container("init", limits={"cpu": "3"})]),
    pod("whole", "1", priorityClassName="p12", resources={"limits": {"cpu": "2", "memory": "2Gi"}}),
    pod("ranged", meta={"namespace": "limited"}, priorityClassName="p13"),
    pod("boxed", "1", priorityClassName="p14", runtimeClassName="vm"),
    pod("stateful", priorityClassName="p15", volumes=using("data")),
    pod("huge", "99", priorityClassName="system-cluster-critical"),
    pod(
        "keyed",
        meta={"labels": {"rev": "2", "team": "y"}},
        priorityClassName="p16",
        affinity={"podAntiAffinity": {REQUIRED: [APART]}},
    ),
]


async def live(config, *flags):
    line = (sys.executable, "-m", "berth", "plan", "--kubeconfig", config, "-o", "json", *flags)
    process = await asyncio.create_subprocess_exec(
        *line, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
    )
    out, err = await process.communicate()
    return Result(process.returncode, out.decode(), err.decode())


async def create(client, manifest, namespace="default"):
    resource = KINDS[manifest["kind"]].resource
    return json.loads(
        await client.create(resource, manifest, manifest["metadata"].get("namespace", namespace))
    )


async def test_written_manifests_get_the_answer_of_what_the_server_stores(new_cluster):
    cluster = await new_cluster()
    async with Client(load_connection(cluster.kubeconfig)) as client:
        kept = [await create(client, manifest) for manifest in WRITTEN]

    expected = run(WRITTEN, "--explain")
    assert (expected.code, expected.err, len(expected.nodes)) == (0, "", 9)
    assert run(kept, "--explain") == expected
    assert await live(cluster.kubeconfig, "--explain") == expected
    shown = (await live(cluster.kubeconfig, "--explain", "-n", "limited")).json["pods"]
    assert shown == [each for each in expected.json["pods"] if each["name"] == "ranged"]

    def essence(pod):
        return pod.key, pod_requests(pod), pod.spec.priority, set(pod.spec.tolerations), pod.spec.affinity

    assert list(map(essence, pending(*WRITTEN))) == list(map(essence, pending(*kept)))


async def test_workloads_get_the_labels_that_their_controllers_give(full_client, full_namespace):
    never = {"schedulingGates": [{"name": "example.com/never"}]}
    indexed = {"completionMode": "Indexed", "completions": 3, "parallelism": 2}
    written = [
        workload("Deployment", "web", never, replicas=2),
        workload(
            "StatefulSet", "db", never, replicas=2, podManagementPolicy="Parallel", ordinals={"start": 3}
        ),
        workload("Job", "run", never | {"restartPolicy": "Never"}, **indexed),
    ]
    kept = [await create(full_client, manifest, full_namespace) for manifest in written]

    def shapes(pods):
        random = ("hash", "uid")
        return sorted(
            sorted(
                (key, "" if key.endswith(random) else value) for key, value in each.metadata.labels.items()
            )
            for each in pods
        )

    async def same_labels():
        assert shapes(await full_client.list(Pod, full_namespace)) == shapes(pending(*written))
        return True

    await eventually(same_labels)
    for kind in ("ReplicaSet", "Pod"):
        kept += await full_client.list_dicts(KINDS[kind].resource, full_namespace)
    assert len(pending(*kept)) == 6


async def test_missing_permissions_are_one_message(cluster, client, namespace, tmp_path):
    await client.create(ACCOUNTS, {"metadata": {"name": "nobody"}}, namespace)
    reply = await client.create(ACCOUNTS, {"spec": {}}, namespace, name="nobody", subresource="token")
    user = {"token": json.loads(reply)["status"]["token"]}
    (config := tmp_path / "config").write_text(dump(kubeconfig({"test": cluster.admin._replace(user=user)})))
    result = await live(config)
    [line] = result.err.splitlines()
    assert (result.code, result.out) == (1, "")
    assert "cannot list" in line
    assert line.endswith("pods.")
    assert "placements" not in line


async def test_an_unreachable_server_is_one_message(cluster, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        settings = kubeconfig({"test": cluster.admin})
        settings["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{silent.getsockname()[1]}"
        (config := tmp_path / "config").write_text(dump(settings))
        result = await live(config)
    [line] = result.err.splitlines()
    assert (result.code, result.out) == (1, "")
    assert line.startswith("error: cannot reach the API server")
