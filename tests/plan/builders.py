"""Manifests as people write them, and the command in process."""

import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

from berth.cli import app
from berth.manifests.reader import Manifest
from berth.plan.expansion import Expansion
from berth.plan.snapshot import KINDS, Snapshot

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpu-fleet"
HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def nodes(self):
        return {pod["name"]: pod["node"] for pod in self.json["pods"]}


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as end:
        app(["plan", *map(str, arguments)])
    return Result(end.value.code or 0, out.getvalue(), err.getvalue())


def run(objects, *flags, output=("-o", "json")):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "in.json")).write_text("\n".join(map(json.dumps, objects)))
        result = command("-f", file, *output, *flags)
    return result._replace(err=result.err.replace(f"{folder}/", ""))


def pending(*objects):
    """The pods that reach the scheduler."""
    snapshot = Snapshot()
    for each in objects:
        snapshot.add(Manifest("in", each))
    pods = Expansion(snapshot).pending
    assert snapshot.findings.errors == []
    return pods


def make(kind, name, meta=(), **fields):
    metadata = {"name": name, **dict(meta)}
    return {"apiVersion": KINDS[kind].resource.api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, cpu="4", labels=(), **spec):
    status = {"allocatable": {"cpu": cpu, "memory": "16Gi", "pods": "110"}}
    return make("Node", name, {"labels": {HOST: name, **dict(labels)}}, spec=spec, status=status)


def container(name="main", **resources):
    return {"name": name, "image": "registry.example/app:1", "resources": resources}


def pod(name, cpu=None, meta=(), **spec):
    main = container(requests={"cpu": cpu}) if cpu else container()
    return make("Pod", name, meta, spec={"containers": [main], **spec})


def stored(manifest):
    metadata = manifest["metadata"] | {"uid": "1"}
    return manifest | {"metadata": metadata, "spec": {"priority": 0} | manifest["spec"]}


def workload(kind, name, pod_spec=(), meta=(), **spec):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [container()], **dict(pod_spec)},
    }
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": name}}}
    return make(kind, name, meta, spec={"template": template, **selector, **spec})


def owned_by(kind, name):
    owner = {"apiVersion": KINDS[kind].resource.api_version, "kind": kind, "name": name, "controller": True}
    return {"ownerReferences": [owner]}


def claim_spec(size="1Gi", **spec):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}


def claim(name, size="1Gi", **spec):
    return make("PersistentVolumeClaim", name, spec=claim_spec(size, **spec))


def using(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def volume(name, host, size="1Gi", **spec):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [host]}]}
    local = {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    offer = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}
    return make("PersistentVolume", name, spec=local | offer | spec)


def storage_class(name, *, late=False, default=False, provisioner="disk.example", host=None):
    marks = {"storageclass.kubernetes.io/is-default-class": str(default).lower()}
    return make(
        "StorageClass",
        name,
        {"annotations": marks},
        provisioner=provisioner,
        volumeBindingMode="WaitForFirstConsumer" if late else "Immediate",
        allowedTopologies=[{"matchLabelExpressions": [{"key": HOST, "values": [host]}]}] if host else [],
    )
