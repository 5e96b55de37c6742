"""The parts of the distributed scheduler that need no server."""

import json
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.errors import InputError
from berth.schedule.core.decision import Ranked
from berth.schedule.distributed import messages, retries
from berth.schedule.distributed.address import find_address
from berth.schedule.distributed.messages import Batch, GarbageError, Proposals, ProposedNode, Request, Retry
from berth.schedule.distributed.proposer import ASSUME_SECONDS, Proposer
from berth.schedule.distributed.queues import BrokerQueues, for_short_jobs
from berth.schedule.distributed.window import Window
from berth.schedule.plugins.catalogue import PROFILES
from tests.schedule.builders import apart, claim, node, pod, read, scheduler_of, storage_class, term, volume

VARIABLES = {"MQ_HOST": "mq.example", "MQ_USER": "user", "MQ_PASS": "s3cret"}


def ranked(*names):
    return [Ranked(name, {}) for name in names]


def test_a_proposal_is_checked_against_every_filter_and_reserves_its_node():
    scheduler = scheduler_of(
        node("full", "1"),
        pod("tenant", "1", on="full"),
        node("rival"),
        pod("sibling", on="rival", app="web"),
        node("cordoned", unschedulable=True),
        pod("stray", on="deleted"),
        node("free", "1"),
        node("unproposed"),
    )
    proposal = ranked("unknown", "deleted", "full", "rival", "cordoned", "free")
    assert scheduler.accept(read(pod("a", "1", affinity=apart(term("web")))), proposal).node == "free"
    assert scheduler.accept(read(pod("b", "1")), ranked("free")) is None
    assert "default/b" not in scheduler.cluster.placed_pods


def test_a_proposal_neither_takes_a_nominees_room_nor_moves_the_nominee():
    nominated_pod = pod("nominee", "1", status={"nominatedNodeName": "a"})
    scheduler = scheduler_of(node("a", "1"), node("b", "2"), nominated_pod)
    assert scheduler.accept(read(pod("other", "1")), ranked("a", "b")).node == "b"
    assert scheduler.accept(read(nominated_pod), ranked("b")) is None


def test_a_proposal_opens_no_gate_and_finds_no_missing_claim():
    scheduler = scheduler_of(node("a"))
    assert scheduler.accept(read(pod(schedulingGates=[{"name": "wait"}])), ranked("a")) is None
    assert scheduler.accept(read(pod(claims=["missing"])), ranked("a")) is None


def test_an_accepted_proposal_holds_its_volume():
    scheduler = scheduler_of(node("a"), storage_class(), volume("only"), claim("one"), claim("two"))
    [reservation] = scheduler.accept(read(pod(claims=["one"])), ranked("a")).reservations
    assert [each.volume for each in reservation.claims] == ["only"]
    assert scheduler.accept(read(pod("second", claims=["two"])), ranked("a")) is None


def test_a_worker_counts_its_own_proposals_until_they_lapse():
    proposer = Proposer({"berth": PROFILES["default"]}, seed=0)
    for manifest in (
        node("a", "1"),
        *(pod(name, "1", schedulerName="berth") for name in "xy"),
        pod("foreign"),
    ):
        proposer.on_update(read(manifest))
    assert proposer.propose("default/foreign", 0) == []
    assert proposer.propose("default/x", 0) == proposer.propose("default/x", 0) == [ProposedNode("a")]
    assert proposer.propose("default/y", 1) == []
    assert proposer.propose("default/y", ASSUME_SECONDS) == [ProposedNode("a")]
    proposer.on_update(read(pod("y", "1", on="a")))
    assert proposer.propose("default/x", 3 * ASSUME_SECONDS) == []


def test_an_answered_pod_waits_for_a_higher_one_until_that_is_answered_or_late():
    window = Window()
    for key, priority in (("high", 9), ("low", 0), ("peer", 0)):
        window.add(key, (-priority, 0), deadline=2 + len(window))
    window.answer("peer", [ProposedNode("a")])
    assert (window.pop(1), window.due()) == (None, 2)
    assert [(slot.key, slot.source) for slot in (window.pop(2), window.pop(2))] == [
        ("high", "late"),
        ("peer", "answered"),
    ]
    assert (window.pop(2), window.due()) == (None, 3)


@given(st.lists(st.tuples(st.sampled_from(["ask", "add", "answer", "discard", "pop"]), st.integers(0, 5))))
def test_the_window_gives_each_pod_once_and_none_before_a_higher_one(steps):
    window, inside = Window(), set()
    for now, (step, number) in enumerate([*steps, *[("pop", 0)] * 12]):
        key = str(number)
        if step in ("ask", "add"):
            window.add(key, (number // 2, 0), now + 5 if step == "ask" else None)
            inside.add(number)
        elif step == "answer":
            window.answer(key, [])
        elif step == "discard":
            window.discard(key)
            inside.discard(number)
        elif slot := window.pop(now):
            assert int(slot.key) // 2 == min(inside) // 2
            inside.remove(int(slot.key))
        assert len(window) == len(inside)
    assert not inside


def test_waits_square_up_to_a_cap_and_a_pod_has_one_retry_on_its_way():
    table, waits = retries.Retries(), {}
    for now in range(600):
        table.add("a/b", "queue", "no room", now)
        if retry := table.take():
            waits[now] = retry.req.next_back_off_time
    assert waits == {0: 2, 2: 4, 6: 16, 22: 256, 278: 256, 534: 256}


def test_only_so_many_pods_go_through_the_retry_queue():
    table = retries.Retries()
    for index in range(retries.MAX_PODS + 5):
        table.add(f"a/{index}", "queue", "", 0)
    assert len(list(iter(table.take, None))) == retries.MAX_PODS
    table.forget("a/0")
    table.add("a/late", "queue", "", 0)
    assert table.take().req.key == "a/late"


@pytest.mark.parametrize(
    ("message", "written"),
    [
        (Batch(1, "Batch", ["a/b"]), '{"version":1,"kind":"Batch","pods":["a/b"]}'),
        (
            Proposals(1, "Proposals", {"a/b": [ProposedNode("n", {"Fit": 7})], "a/c": []}),
            '{"version":1,"kind":"Proposals","pods":{"a/b":[{"node":"n","scores":{"Fit":7}}],"a/c":[]}}',
        ),
        (
            Retry(Request("a/b", 4, 9, "full"), "q"),
            '{"Req":{"Key":"a/b","NextBackOffTime":4,"ProcessedTime":9,"Message":"full"},"Queue":"q"}',
        ),
    ],
)
def test_the_stored_formats(message, written):
    assert msgspec.json.encode(message).decode() == written
    from_a_later_release = json.dumps(json.loads(written) | {"more": 1}).encode()
    assert messages.read(from_a_later_release, type(message)) == message


@pytest.mark.parametrize(("given", "wait", "following"), [(-1, 2, 4), (4, 4, 16), (65536, 256, 256)])
def test_a_wait_from_outside_is_held_in_range(given, wait, following):
    request = messages.read_work(b'{"Key": "a/b", "NextBackOffTime": %d}' % given)
    assert (request.wait, request.next_wait) == (wait, following)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"null",
        b'{"Key": "\xff"}',
        b'{"Key": "no-namespace"}',
        b'{"Key": "a/b\\n"}',
        b'{"version": 2, "kind": "Batch", "pods": []}',
        b'{"version": 1, "kind": "Proposals", "pods": {}}',
        json.dumps({"version": 1, "kind": "Batch", "pods": ["a/b"] * 257}).encode(),
        b'{"version":' + b"[" * 100_000,
        b'{"Key": "a/b"}' + b" " * 2**20,
    ],
    ids=lambda body: repr(body[:30]),
)
def test_garbage(body):
    with pytest.raises(GarbageError):
        messages.read_work(body)


@pytest.mark.parametrize(
    ("label", "queue"),
    [
        (None, "work"),
        ("epsilon.shortjob", "epsilon.shortjob"),
        ("gpu", "gpu"),
        ("unknown", "work"),
        ("retry", "work"),
        ("berth.proposals", "work"),
    ],
)
def test_a_label_chooses_among_the_work_queues(label, queue):
    labelled = read(pod(labels={"epsilon.queue": label} if label else {}))
    assert BrokerQueues("berth", "work", "retry", ["gpu"]).of(labelled) == queue


@pytest.mark.parametrize(
    ("default", "retry", "problem"),
    [("same", "same", "two uses"), ("amq.x", "retry", "cannot name"), ("work", "", "cannot name")],
)
def test_wrong_queue_names(default, retry, problem):
    with pytest.raises(InputError, match=problem):
        BrokerQueues("berth", default, retry)


def test_short_jobs_get_the_short_job_profile():
    assert for_short_jobs(PROFILES["default"]) == for_short_jobs(PROFILES["epsilon"]) == PROFILES["short-job"]


def test_epsilons_variables_take_any_password_and_a_url_overrides_them():
    address = find_address(None, None, VARIABLES | {"MQ_PASS": "p@ss/%41#?"})
    assert (str(address), address.url.password) == ("amqp://mq.example:5672/", "p@ss/%41#?")
    address = find_address("amqps://me:s3cret@other.example/team\n", None, VARIABLES)
    assert str(address) == "amqps://other.example:5671/team"
    assert address.tls.check_hostname
    assert "s3cret" not in repr(address)


@pytest.mark.parametrize(
    ("url", "ca_file", "variables", "problem"),
    [
        (None, None, {"MQ_PASS": ""}, "set MQ_PASS"),
        (None, None, {"MQ_PORT": "tcp://mq.example:5672"}, "MQ_PORT"),
        (None, None, {"MQ_HOST": "me:s3cret@mq.example"}, "MQ_HOST"),
        (None, __file__, {}, "give a PEM file"),
        ("amqp://me:s3cret@mq.example", __file__, {}, "amqps://"),
        ("http://me:s3cret@mq.example", None, {}, "percent-encode"),
        ("amqp://me:12/s3cret@mq.example", None, {}, "percent-encode"),
        ("amqp://me:a#s3cret@mq.example", None, {}, "percent-encode"),
        ("amqps://me:s3cret@mq.example?no_verify_ssl=1", None, {}, "percent-encode"),
    ],
)
def test_a_wrong_address_is_refused_without_its_password(url, ca_file, variables, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        find_address(url, ca_file, VARIABLES | variables)
    assert "s3cret" not in str(refusal.value)


def test_the_one_process_scheduler_does_not_import_the_amqp_client():
    modules = "berth.cli.scheduler, berth.schedule.controller.service"
    code = f"import sys, {modules}; sys.exit('aio_pika' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
