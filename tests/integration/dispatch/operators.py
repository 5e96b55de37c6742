"""Running the real operators of JobSet and LeaderWorkerSet on a sandbox cluster, on loopback alone.

BERTH_JOBSET_BINARY and BERTH_LWS_BINARY name their binaries, and BERTH_JOBSET_CONFIG and BERTH_LWS_CONFIG the
folder `config` of each one's source.
"""

import base64
import json
import os
from functools import partial
from pathlib import Path

from berth.manifests.yaml import load_documents
from berth.sandbox.credentials import Authority
from berth.sandbox.processes import serves
from tests.integration.membership import connect

_OWNER_LABELS = {"jobset": "jobset.sigs.k8s.io/jobset-name", "lws": "leaderworkerset.sigs.k8s.io/name"}


def setting(operator, name):
    return os.environ.get(f"BERTH_{operator.upper()}_{name}", "")


ARE_GIVEN = all(setting(operator, name) for operator in _OWNER_LABELS for name in ("BINARY", "CONFIG"))


def _manifests(operator, pattern):
    files = Path(setting(operator, "CONFIG")).glob(f"**/{pattern}")
    return [each for file in files for each in load_documents(file.read_bytes()) if each]


def lean(crd):
    """With only its stored version, and no descriptions. A small API server is slow to take the whole."""

    def bare(value):
        if isinstance(value, dict):
            return {
                key: bare(each)
                for key, each in value.items()
                if not (key == "description" and isinstance(each, str))
            }
        return list(map(bare, value)) if isinstance(value, list) else value

    return crd | {
        "spec": crd["spec"]
        | {"versions": [bare(each) for each in crd["spec"]["versions"] if each["storage"]]}
    }


async def start_operator(sandbox, cluster, operator):
    """It runs until the cluster is removed."""
    folder = cluster.directory / operator
    folder.mkdir()
    authority, health, port = Authority(), sandbox.group.reserve_port(), sandbox.group.reserve_port()
    for name, content in zip(("tls.crt", "tls.key"), authority.server(), strict=True):
        (folder / name).write_bytes(content)
    async with connect(cluster) as client:
        for each in _manifests(operator, f"crd/bases/{_OWNER_LABELS[operator].partition('.')[0]}*.yaml"):
            await client.apply_manifest(lean(each))
    configuration = {
        "apiVersion": f"config.{operator}.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(folder)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    (folder / "config.json").write_text(json.dumps(configuration))
    command = [
        setting(operator, "BINARY"),
        f"--config={folder / 'config.json'}",
        f"--kubeconfig={cluster.kubeconfig}",
    ]
    process = sandbox.group.start(operator, command, log=cluster.directory / f"{operator}.log", cwd=folder)
    cluster.processes[operator] = process
    await process.wait_until(partial(serves, f"http://127.0.0.1:{health}/readyz"), 60)

    for each in _manifests(operator, "webhook/manifests.yaml"):
        each["metadata"]["name"] = operator
        for webhook in each["webhooks"]:
            url = f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}"
            webhook["clientConfig"] = {
                "url": url,
                "caBundle": base64.b64encode(authority.certificate).decode(),
            }
            if webhook["rules"][0]["resources"] == ["pods"]:
                webhook["objectSelector"] = {
                    "matchExpressions": [{"key": _OWNER_LABELS[operator], "operator": "Exists"}]
                }
        await cluster.apply(each)
