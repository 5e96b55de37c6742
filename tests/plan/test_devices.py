"""Device claims and topology, through the command."""

import json
import subprocess
import sys

from berth.api.topology import REQUIRED
from tests.schedule.builders import container
from tests.schedule.devices import claim_template, device_class, device_slice, exactly, using
from tests.schedule.test_topology import hosts


def plan(objects, spec, annotations, *flags):
    template = {"metadata": {"annotations": annotations}, "spec": {"containers": [container("1")], **spec}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
    items = [*objects, job | {"spec": {"parallelism": 2, "template": template}}]
    result = subprocess.run(
        [sys.executable, "-m", "berth", "plan", "-f", "-", "-o", "json", *flags],
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
        capture_output=True,
        text=True,
        check=True,
    )
    assert not result.stderr
    return json.loads(result.stdout)


def test_each_pod_gets_a_claim_from_its_template_and_added_nodes_bring_their_devices():
    objects = [*hosts(a11=4), device_class(), device_slice("a11", 3), claim_template("t", exactly(2))]
    first, second = plan(objects, using(templates=["t"]), {})["pods"]
    assert ([each["device"] for each in first["devices"]], second["node"]) == (["gpu-0", "gpu-1"], None)
    changes = plan(objects, using(templates=["t"]), {}, "--add-nodes", "a11=1")["changes"]
    assert all(each["after"] for each in changes)
    assert [each["before"] for each in changes].count("") == 1


def test_a_job_with_no_gang_gets_the_tightest_rack_for_its_parallelism():
    pods = plan(hosts(a11=1, a21=1, a22=1, b11=3), {}, {REQUIRED: "rack"})["pods"]
    assert {pod["node"] for pod in pods} == {"a21", "a22"}
