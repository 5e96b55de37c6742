import json
import socket
import stat

import psutil
import pytest

from berth.errors import BerthError, InputError
from berth.sandbox.nodes import node_manifest
from berth.sandbox.programs import program


async def test_a_bare_cluster_takes_pods_and_leaves_nodes_untainted(cluster, namespace):
    await cluster.kubectl("run", "web", "--image=web", "-n", namespace)
    await cluster.apply(node_manifest(namespace, gpus=2))
    node = json.loads(await cluster.kubectl("get", "node", namespace, "-o", "json"))
    await cluster.kubectl("delete", "node", namespace)
    assert node["spec"] == {}
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "2"
    assert await cluster.kubectl("get", "pods", "-n", namespace, "-o", "name") == "pod/web\n"


async def test_limited_identities_may_do_only_what_they_are_granted(cluster, namespace):
    await cluster.kubectl("create", "serviceaccount", "robot", "-n", namespace)
    await cluster.kubectl("create", "role", "read", "--verb=list", "--resource=pods", "-n", namespace)
    subjects = ("--group=readers", f"--serviceaccount={namespace}:robot")
    await cluster.kubectl("create", "rolebinding", "read", "--role=read", *subjects, "-n", namespace)
    for kubeconfig in (
        cluster.user_kubeconfig("reader", ["readers"]),
        await cluster.service_account_kubeconfig(namespace, "robot"),
    ):
        await cluster.kubectl(f"--kubeconfig={kubeconfig}", "get", "pods", "-n", namespace)
        with pytest.raises(BerthError, match="secrets is forbidden"):
            await cluster.kubectl(f"--kubeconfig={kubeconfig}", "get", "secrets", "-n", namespace)


def test_only_the_api_server_has_a_port_and_it_is_on_loopback(full_cluster):
    listening = {
        (name, f"https://{connection.laddr.ip}:{connection.laddr.port}")
        for name, pid in full_cluster.pids.items()
        for connection in psutil.Process(pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {("kube-apiserver", full_cluster.server)}
    assert full_cluster.server.startswith("https://127.0.0.1:")


def test_keys_and_etcd_are_closed_to_other_users(sandbox, cluster):
    keys = [file for file in cluster.directory.iterdir() if file.suffix in (".pem", ".key")]
    assert keys
    for path in (*keys, cluster.kubeconfig, sandbox.kubeconfig, cluster.directory, sandbox.etcd.directory):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


async def test_clusters_share_no_objects(sandbox, cluster, full_cluster, namespace):
    async def namespaces(context):
        return await cluster.kubectl(
            f"--kubeconfig={sandbox.kubeconfig}", f"--context={context}", "get", "ns"
        )

    assert namespace in await namespaces(cluster.name)
    assert namespace not in await namespaces(full_cluster.name)


async def test_a_restart_keeps_address_and_data_and_history_can_expire(new_cluster):
    cluster = await new_cluster()
    version = await cluster.kubectl(
        "create", "configmap", "kept", "-o", "jsonpath={.metadata.resourceVersion}"
    )
    await cluster.stop_api_server()
    assert "kube-apiserver" not in cluster.pids
    address = ("127.0.0.1", int(cluster.server.rpartition(":")[2]))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address, timeout=5)
    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind(address)

    await cluster.expire_history()
    assert await cluster.kubectl("get", "configmap", "kept", "-o", "name") == "configmap/kept\n"
    watch = f"/api/v1/configmaps?watch=1&timeoutSeconds=10&resourceVersion={version}"
    assert json.loads(await cluster.kubectl("get", "--raw", watch))["object"]["code"] == 410


@pytest.mark.parametrize("name", ["../up", "Upper", "", "bare"])
async def test_a_bad_or_taken_cluster_name_is_refused(sandbox, cluster, name):
    with pytest.raises(InputError, match=repr(name)):
        await sandbox.add_cluster(name)


async def test_kube_scheduler_is_installed_but_does_not_run(sandbox, full_cluster):
    assert "v1.34" in await sandbox.group.run([await program("kube-scheduler"), "--version"])
    assert set(full_cluster.pids) == {"etcd", "kube-apiserver", "kube-controller-manager", "kubelets"}
