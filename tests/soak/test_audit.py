"""Each rule passes what is promised, and finds what is not."""

import json
from base64 import b64encode

import pytest

from berth.sandbox.nodes import node_manifest
from tests.soak import audit, journal, vitals
from tests.soak.audit import BELOW_DEMAND, DUPLICATED, EXPECTED, HUB, LOST, OVERCOMMITTED, Outage
from tests.soak.vitals import Sample


class World(audit.Audit):
    """The Job `j` has been submitted, and the time is `now`."""

    def __init__(self):
        super().__init__()
        self.now = 0
        self.job(HUB)

    def job(self, cluster, uid="", outcome=""):
        job = {
            "metadata": {"uid": uid, "annotations": {EXPECTED: "Complete"}},
            "spec": {"completions": 1},
            "status": {"conditions": [{"type": outcome, "status": "True"}]},
        }
        self.see(self.now, cluster, "jobs", "default/j", job)

    def pod(self, name, node="n", phase="Running", *, copy="", cluster="east", cpu="1", **metadata):
        if copy:
            metadata["ownerReferences"] = [{"kind": "Job", "name": "j", "uid": copy}]
        spec = {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}
        pod = {"metadata": {"namespace": "default"} | metadata, "spec": spec, "status": {"phase": phase}}
        self.see(self.now, cluster, "pods", f"default/{name}", pod)

    def pool(self, replicas, nodes=0, pods=0):
        labels = {"pool": audit.POOL}
        for number in range(nodes):
            self.see(self.now, "east", "nodes", f"p{number}", node_manifest(f"p{number}", labels=labels))
        for number in range(pods):
            self.pod(f"web-{number}", labels=labels, ownerReferences=[{"kind": "ReplicaSet"}])
        self.see(self.now, "east", "machinedeployments", "default/web", {"spec": {"replicas": replicas}})

    def delete(self, cluster, plural="jobs", name="default/j"):
        self.see(self.now, cluster, plural, name, None)

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.tick(self.now, 1)

    @property
    def failed(self):
        return {check for check, _ in self.findings}


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize(
    ("pod", "copy", "hub", "failed"),
    [
        ("Succeeded", "Complete", "Complete", set()),
        ("Running", "Complete", "Complete", {LOST}),
        ("Succeeded", "", "Complete", {LOST}),
        ("Failed", "Failed", "Failed", {LOST}),
        ("Succeeded", "Complete", "", {LOST}),
    ],
)
def test_a_job_must_really_end_as_planned_before_it_goes(world, pod, copy, hub, failed):
    world.job("east", "a")
    world.pod("p", phase=pod, copy="a")
    world.job("east", "a", copy)
    world.job(HUB, outcome=hub)
    world.delete(HUB)
    world.delete("east")
    world.close()
    assert world.failed == failed


def test_a_job_is_lost_when_it_waits_too_long_outside_outages_or_at_the_end(world):
    world.outages.append(Outage(HUB, 0, end=100))
    world.wait(audit.JOB_SECONDS + 90)
    assert not world.failed
    world.wait(20)
    assert world.failed == {LOST}
    (other := World()).close()
    assert other.failed == {LOST}


@pytest.mark.parametrize("outage", [None, Outage("east", 10), Outage("east", 10, end=90), Outage(HUB, 10)])
def test_no_outage_excuses_a_second_copy_or_an_overlap(world, outage):
    world.job("east", "a")
    world.pod("first", copy="a")
    world.outages += filter(None, [outage])
    world.now = 10_000
    world.job("west", "b")
    world.pod("second", copy="b", cluster="west")
    assert set(world.findings) == {(DUPLICATED, "default/j"), (DUPLICATED, "west/default/second")}


def test_a_copy_may_outlive_its_job_only_until_its_cluster_returns(world):
    world.job("east", "a", "Complete")
    world.pod("p", phase="Succeeded", copy="a")
    world.job(HUB, outcome="Complete")
    world.delete(HUB)
    world.outages.append(Outage("east", 0, end=120))
    world.wait(115 + audit.LEFTOVER_SECONDS)
    assert not world.failed
    world.wait(10)
    assert list(world.findings.values()) == [f"has a copy too many for over {audit.LEFTOVER_SECONDS} s"]


@pytest.mark.parametrize(("old_pod", "failed"), [("Failed", set()), ("Running", {DUPLICATED})])
def test_a_restart_that_was_asked_for_must_wait_for_the_old_pods(world, old_pod, failed):
    world.job("east", "a")
    world.pod("old", phase=old_pod, copy="a", deletionTimestamp="now")
    world.histories["default/j"].restarts_asked += 1
    world.delete("east")
    world.job("west", "b")
    world.pod("new", copy="b", cluster="west")
    assert world.failed == failed


def test_a_pod_is_lost_if_it_gets_no_node_fails_or_goes(world):
    world.pod("waits", "", "Pending")
    world.pod("fails", phase="Failed")
    for name, phase in ("goes", "Running"), ("ends", "Succeeded"):
        world.pod(name, phase=phase)
        world.delete("east", "pods", f"default/{name}")
    world.wait(audit.BIND_SECONDS + 1)
    assert set(world.findings) == {(LOST, f"east/default/{name}") for name in ("waits", "fails", "goes")}


def test_a_node_is_overcommitted_by_one_millicore_for_one_write(world):
    world.see(0, "east", "nodes", "n", node_manifest("n", cpu=4))
    world.pod("ended", phase="Succeeded", cpu="4")
    world.pod("elsewhere", cluster="west", cpu="4")
    world.pod("leaving", cpu="3", deletionTimestamp="now")
    world.pod("last", phase="Pending")
    assert not world.failed
    world.pod("too-many", phase="Pending", cpu="1m")
    assert world.failed == {OVERCOMMITTED}


@pytest.mark.parametrize(
    ("age", "replicas", "failed"), [(11, 3, set()), (11, 2, {BELOW_DEMAND}), (1, 2, set())]
)
def test_a_scale_in_must_leave_room_for_the_pods(world, age, replicas, failed):
    world.pool(4, nodes=4, pods=5)
    world.wait(age)
    world.pool(replicas)
    assert world.failed == failed


@pytest.mark.parametrize(
    ("replicas", "nodes", "failed"), [(3, 3, set()), (2, 3, {BELOW_DEMAND}), (3, 2, {BELOW_DEMAND})]
)
def test_a_group_must_catch_up_with_its_pods(world, replicas, nodes, failed):
    world.pool(replicas, nodes, pods=5)
    world.outages.append(Outage("east", 0))  # A sizer needs no hub.
    world.wait(audit.SHORTFALL_SECONDS + 1)
    assert world.failed == failed


@pytest.mark.parametrize(
    ("growth", "restart", "is_problem"), [(0, 0, False), (9, 0, False), (11, 0, True), (0, 150, True)]
)
def test_memory_must_be_level_in_one_unbroken_life(growth, restart, is_problem):
    samples = [Sample(time, time >= restart, 100 + growth * (time > 150), 0) for time in range(300)]
    assert bool(vitals.memory_problem(vitals.levels(samples, 100, 200))) == is_problem


def test_a_hot_loop_a_traceback_and_a_secret_are_found():
    assert not vitals.cpu_problem([Sample(time, 1, 0, 0.4 * time) for time in range(100)])
    assert vitals.cpu_problem([Sample(time, 1, 0, 0.6 * time) for time in range(100)])
    line = json.dumps({"timestamp": "2026-01-01T00:00:00Z", "level": "warning"}) + "\n"
    assert not list(vitals.log_problems(line, ["hunter2"]))
    for text in line * 301, "Traceback (most", "amqp://berth:hunter2@", "Bearer eyJ" + "a" * 30:
        assert list(vitals.log_problems(text, ["hunter2"]))


def test_the_journal_gives_built_in_and_custom_kinds_and_deletions():
    def event(key, value=""):
        return {"kv": {"key": b64encode(key.encode()).decode(), "value": b64encode(value.encode()).decode()}}

    events = [
        event("/clusters/east/minions/n", '{"a": 1}'),
        event("/clusters/east/leases/kube-system/l", "not read"),
        event("/clusters/hub/cluster.x-k8s.io/machinedeployments/default/web"),
    ]
    assert list(journal.writes(json.dumps({"Canceled": False, "Events": events}), audit.AUDITED)) == [
        ("east", "nodes", "n", {"a": 1}),
        ("hub", "machinedeployments", "default/web", None),
    ]
