"""Queued Jobs in `berth plan`, from the dispatch example and a dump for each cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from berth.sandbox.nodes import GPU, node_manifest

EXAMPLE = Path(__file__).parents[2] / "examples" / "dispatch"
OCM = "cluster.open-cluster-management.io"


def hub_objects(scores):
    everything = {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}
    yield {
        "apiVersion": f"{OCM}/v1beta2",
        "kind": "ManagedClusterSet",
        "metadata": {"name": "global"},
        "spec": everything,
    }
    for name, value in scores.items():
        yield {
            "apiVersion": f"{OCM}/v1",
            "kind": "ManagedCluster",
            "metadata": {"name": name, "labels": {"accelerator": "a"}},
        }
        yield {
            "apiVersion": f"{OCM}/v1alpha1",
            "kind": "AddOnPlacementScore",
            "metadata": {"name": "resource-usage-score", "namespace": name},
            "status": {"scores": [{"name": "gpuClusterAvailable", "value": value}]},
        }


def job(name, gpus=1, **pod):
    made = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
    made["metadata"]["name"] = name
    made["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU] = gpus
    made["spec"]["template"]["spec"] |= pod
    return made


@pytest.fixture
def plan(tmp_path):
    def run(hub, clusters, *flags):
        files = {"hub": [*hub_objects({"a": 90, "b": 50}), *hub], **clusters}
        for name, objects in files.items():
            (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump_all(objects))
        command = [
            sys.executable,
            "-m",
            "berth",
            "plan",
            "--kueue-namespace=openshift-kueue-operator",
            *flags,
        ]
        command += ["-f", EXAMPLE / "placement.yaml", EXAMPLE / "queue.yaml", tmp_path / "hub.yaml"]
        command += [f"--cluster={name}={tmp_path / name}.yaml" for name in clusters]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_each_job_takes_its_quota_and_its_room_before_the_next(plan):
    busy = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "busy"}}
    busy["spec"] = job("", 2)["spec"]["template"]["spec"] | {"nodeName": "n1"}
    jobs = [job("first", 4), job("secretive", serviceAccountName="robot"), job("second", 3), job("third", 5)]
    result = plan(
        jobs, {"a": [node_manifest("n1", gpus=8), busy], "b": [node_manifest("n1", gpus=8)]}, "-o", "json"
    )
    assert (result.returncode, result.stderr) == (0, "")
    answer = json.loads(result.stdout)
    first, secretive, second, third = answer["jobs"]
    assert (answer["pods"], first["cluster"], second["cluster"], secretive["cluster"]) == ([], "a", None, "a")
    assert second["passedOver"] == {"a": "0/1 nodes are available: 1 Insufficient nvidia.com/gpu"}
    assert "insufficient unused quota for 5 nvidia.com/gpu" in third["message"]
    places = [each["estimate"] and each["estimate"]["place"] for each in answer["jobs"]]
    assert (places, "too few jobs have ended" in third["estimate"]["whyNot"]) == ([None, None, 1, 2], True)


def test_a_dump_that_has_accounts_is_checked_for_the_jobs_own(plan):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    result = plan([job("train", serviceAccountName="robot")], {"a": [node_manifest("n1", gpus=8), account]})
    assert "a: ServiceAccount robot does not exist" in result.stdout


def test_a_cluster_without_a_dump_is_passed_over_and_a_bad_job_stops_no_other(plan):
    bad = job("bad") | {"spec": {"parallelism": "many"}}
    result = plan(
        [bad, job("good")], {"b": [node_manifest("n1", gpus=8)], "c": [node_manifest("n1")]}, "-o", "yaml"
    )
    [good] = yaml.safe_load(result.stdout)["jobs"]
    assert (good["cluster"], good["passedOver"]) == ("b", {"a": "no --cluster names a dump of it"})
    assert result.returncode == 2
    assert "Job default/bad: spec.parallelism" in result.stderr
    assert "--cluster c: no ManagedCluster has this name" in result.stderr
