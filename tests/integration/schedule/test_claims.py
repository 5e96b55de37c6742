"""Late claims, with the real volume controller. The tests play the provisioner."""

import json

import pytest

from berth.api.storage import SELECTED_NODE
from berth.schedule.config.api import API_VERSION, KIND
from berth.schedule.config.installed import ENTRY_POINTS
from tests.integration.schedule.cluster import staged
from tests.manual.pages import ROOT
from tests.schedule.builders import DRIVER, claim, node, pod, storage_class, taint, volume
from tests.schedule.test_extension import Rack
from tests.waiting import eventually


@pytest.fixture
async def stage(full_cluster):
    async with staged(full_cluster) as stage:
        yield stage


async def selected_node(stage):
    async def annotation():
        return (await stage.get("PersistentVolumeClaim", "data")).metadata.annotations.get(SELECTED_NODE)

    return await eventually(annotation)


async def provision(stage, on):
    uid = (await stage.get("PersistentVolumeClaim", "data")).metadata.uid
    await stage.add(
        volume(
            stage.name, on=on, of=stage.name, claimRef={"namespace": stage.name, "name": "data", "uid": uid}
        )
    )


async def test_each_volume_goes_to_one_claim(stage):
    ours = stage.name
    await stage.add(
        node("left"), node("right"), storage_class(ours), claim("a", of=ours), claim("b", of=ours)
    )
    await stage.add(pod("a", claims=["a"]))
    await stage.add(pod("b", claims=["b"]))
    stage.start()
    for name in "ab":
        await stage.waiting(name, "didn't find available persistent volumes to bind")
    for name, place in (("a", "right"), ("b", "left")):
        await stage.add(volume(f"{ours}-{place}", on=place, of=ours))
        assert await stage.bound(name) == place
        assert (await stage.get("PersistentVolumeClaim", name)).spec.volume_name == f"{ours}-{place}"


async def test_pods_that_share_a_claim_wait_together_for_its_volume(stage):
    await stage.add(
        node("left"), node("right"), storage_class(stage.name, DRIVER), claim("data", of=stage.name)
    )
    await stage.add(*(pod(name, claims=["data"]) for name in "abc"))
    scheduler = stage.start()
    chosen = await selected_node(stage)
    assert not (await stage.get("Pod", "a")).spec.node_name
    await provision(stage, chosen)
    assert [await stage.bound(name) for name in "abc"] == [chosen] * 3
    assert "cannot bind a pod" not in scheduler.log


async def test_a_provisioner_that_gives_up_gets_another_node(stage):
    await stage.add(node("left"), storage_class(stage.name, DRIVER), claim("data", of=stage.name))
    await stage.add(pod("user", claims=["data"]))
    stage.start()
    assert await selected_node(stage) == "left"
    await stage.patch("Node", "left", spec={"unschedulable": True})
    await stage.add(node("right"))
    await stage.patch("PersistentVolumeClaim", "data", metadata={"annotations": {SELECTED_NODE: None}})
    assert "could not make a volume for node left" in (await stage.event("user", "FailedScheduling"))["note"]
    assert await selected_node(stage) == "right"
    await provision(stage, "right")
    assert await stage.bound("user") == "right"


async def test_a_node_that_no_longer_suits_is_left_to_a_waiting_pod(stage):
    await stage.add(node("only", "1"), storage_class(stage.name, DRIVER), claim("data", of=stage.name))
    await stage.add(pod("user", "1", claims=["data"]))
    stage.start()
    await selected_node(stage)
    await stage.patch("Node", "only", spec={"taints": [taint("reserved")]})
    await stage.add(pod("tolerant", "1", tolerations=[{"operator": "Exists"}]), pod("witness"))
    await stage.waiting("witness", "untolerated taint")
    await stage.waiting("tolerant", "Insufficient cpu")
    await provision(stage, "only")
    assert await stage.bound("tolerant") == "only"
    await stage.waiting("user", "untolerated taint")


async def test_a_plugin_that_fails_while_a_pod_waits_does_not_strand_it(stage, tmp_path, monkeypatch):
    (installed := tmp_path / "rack-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: rack\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{ENTRY_POINTS}]\nRack = {Rack.__module__}:Rack\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    profile = {"schedulerName": stage.name, "plugins": {"filter": {"enabled": [{"name": "Rack"}]}}}
    (config := tmp_path / "config.yaml").write_text(
        json.dumps({"apiVersion": API_VERSION, "kind": KIND, "profiles": [profile]})
    )
    await stage.add(node("only", labels={"rack": "1"}), storage_class(stage.name, DRIVER))
    await stage.add(claim("data", of=stage.name), pod("user", claims=["data"]))
    scheduler = stage.start(f"--config={config}")
    await selected_node(stage)
    await stage.patch("Node", "only", metadata={"labels": {"rack": "one"}})
    await stage.add(pod("witness"))
    await stage.waiting("witness", "", "SchedulerError")
    await provision(stage, "only")
    await stage.waiting("user", "", "SchedulerError")
    await stage.patch("Node", "only", metadata={"labels": {"rack": "1"}})
    assert await stage.bound("user") == "only"
    scheduler.kill()
    stage.schedulers.remove(scheduler)  # Its log rightly has the plugin's traceback.
