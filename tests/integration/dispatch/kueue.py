"""Running a real Kueue on a sandbox cluster, for batch Jobs alone and on loopback alone."""

import base64
import json
import os
from functools import partial
from pathlib import Path

from berth.manifests.yaml import load_documents
from berth.sandbox.credentials import Authority
from berth.sandbox.processes import serves
from tests.waiting import eventually

BINARY = os.environ.get("BERTH_KUEUE_BINARY", "")
CONFIG = os.environ.get("BERTH_KUEUE_CONFIG", "")
NAMESPACE = "kueue-system"
_CONVERTED = ("localqueues", "clusterqueues", "workloads", "cohorts", "multikueueclusters")


async def start_kueue(sandbox, cluster, settings=None):
    """It runs until the cluster is removed."""
    components, folder = Path(CONFIG) / "components", cluster.directory / "kueue"
    folder.mkdir()
    authority, health, port = Authority(), sandbox.group.reserve_port(), sandbox.group.reserve_port()
    for name, content in zip(("tls.crt", "tls.key"), authority.server(), strict=True):
        (folder / name).write_bytes(content)
    await cluster.kubectl("create", "-f", str(components / "crd" / "bases"))

    async def established():  # `kubectl wait` fails on a CRD that has no conditions yet.
        crds = json.loads(await cluster.kubectl("get", "crd", "-ojson"))["items"]
        return all("InitialNamesAccepted" in str(each["status"]["conditions"]) for each in crds)

    await eventually(established, interval=1)
    # Kueue does not start until it can put its authority into these. No test reads v1beta1, which needs them.
    webhook = {
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{port}/convert"},
    }
    patch = json.dumps({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
    await cluster.kubectl("patch", "crd", *(f"{each}.kueue.x-k8s.io" for each in _CONVERTED), "-p", patch)
    await cluster.kubectl("create", "namespace", NAMESPACE)
    await cluster.kubectl("create", "secret", "generic", "kueue-webhook-server-cert", "-n", NAMESPACE)
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(folder)},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["batch/job"]},
        "multiKueue": {"dispatcherName": "berth.dev/dispatcher", "workerLostTimeout": "10s"},
        "featureGates": {"VisibilityOnDemand": False},
    }
    (folder / "config.json").write_text(json.dumps(configuration | (settings or {})))
    command = [BINARY, f"--config={folder / 'config.json'}", f"--kubeconfig={cluster.kubeconfig}"]
    process = sandbox.group.start("kueue", command, log=cluster.directory / "kueue.log", cwd=folder)
    cluster.processes["kueue"] = process
    await process.wait_until(partial(serves, f"http://127.0.0.1:{health}/readyz"), 60)

    # Under the names in its manifests, Kueue does not put its own authority into them.
    for each in filter(None, load_documents((components / "webhook" / "manifests.yaml").read_bytes())):
        each["webhooks"] = [
            webhook
            | {
                "clientConfig": {
                    "url": f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}",
                    "caBundle": base64.b64encode(authority.certificate).decode(),
                }
            }
            for webhook in each["webhooks"]
            if webhook["rules"][0]["apiGroups"] in (["batch"], ["kueue.x-k8s.io"])
        ]
        await cluster.apply(each)
