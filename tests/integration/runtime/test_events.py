import asyncio
from datetime import UTC, datetime

from structlog.testing import capture_logs

from berth.api.meta import ObjectMeta
from berth.api.node import Node
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime.events import EVENTS, EventRecorder
from tests.waiting import eventually


def pod(namespace, name="web"):
    return Pod(metadata=ObjectMeta(name=name, namespace=namespace, uid=f"uid-{name}"))


async def test_repeats_fold_into_one_series_even_if_the_event_has_expired(client, namespace):
    async with EventRecorder(client, "berth", repeat_seconds=0) as events:

        async def repeat(times):
            for _ in range(times):
                events.record(pod(namespace), "FailedScheduling", "Scheduling", "no room", warning=True)
            await eventually(lambda: not events.pending)
            (event,) = await client.list_dicts(EVENTS, namespace)
            return event

        assert "series" not in await repeat(1)
        event = await repeat(3)
        assert (event["series"]["count"], event["type"], event["note"]) == (4, "Warning", "no room")
        assert (event["regarding"]["kind"], event["regarding"]["uid"]) == ("Pod", "uid-web")
        await client.delete(EVENTS, event["metadata"]["name"], namespace)
        assert (await repeat(1))["series"]["count"] == 5
    assert (events.written, events.dropped) == (3, 0)


async def test_the_server_accepts_any_name_and_note(client, namespace):
    async with EventRecorder(client, "berth", flush_seconds=60) as events:
        for name in "a" * 229 + "-" + "b" * 23, "system:Odd", "Odd":
            events.record(pod(namespace, name), "Scheduled", "Binding", "x" + "é" * 2000)
        events.record(Node(metadata=ObjectMeta(name=namespace)), "Seen", "Watching", "")
    assert (events.written, events.dropped) == (4, 0)
    assert {event["note"] for event in await client.list_dicts(EVENTS, namespace)} == {
        "x" + "é" * 509 + " ..."
    }


async def test_held_events_keep_their_time_and_are_written_when_let_go(client, namespace):
    asked, urgent = [], True
    async with EventRecorder(
        client, "berth", writers=1, hold_while=lambda: asked.append(1) or urgent
    ) as events:
        events.record(pod(namespace), "Scheduled", "Binding", "bound")
        recorded = datetime.now(UTC)
        await eventually(lambda: len(asked) > 2)
        assert await client.list_dicts(EVENTS, namespace) == []
        urgent = False
        await eventually(lambda: events.written)
    (event,) = await client.list_dicts(EVENTS, namespace)
    assert datetime.fromisoformat(event["eventTime"]) <= recorded


async def test_a_hold_gives_way_to_age_a_full_queue_and_exit(client, namespace):
    async with EventRecorder(client, "berth", hold_while=lambda: True, longest_hold=0.1) as events:
        events.record(pod(namespace), "Scheduled", "Binding", "old")
        await eventually(lambda: events.written)
    options = {"limit": 10, "writers": 1, "longest_hold": 3600, "flush_seconds": 60}
    async with EventRecorder(client, "berth", hold_while=lambda: True, **options) as events:
        for index in range(12):
            events.record(pod(namespace, f"p{index}"), "Scheduled", "Binding", "bound")
        await eventually(lambda: events.pending == 8)
    assert (events.written, events.dropped) == (10, 2)
    assert len(await client.list_dicts(EVENTS, namespace)) == 11


async def test_a_refusal_is_logged_once_and_fails_nobody(cluster, namespace):
    async with Client(load_connection(cluster.user_kubeconfig("intern"))) as intern:
        with capture_logs() as logs:
            async with EventRecorder(intern, "berth", flush_seconds=60) as events:
                for index in range(5):
                    events.record(pod(namespace, f"p{index}"), "Scheduled", "Binding", "bound")
    assert events.dropped == 5
    (entry,) = logs
    assert 'resources: ["events"], verbs: ["create"]' in entry["cause"]


async def test_the_flush_is_bounded(client, namespace):
    client.request = lambda *_, **__: asyncio.Event().wait()
    async with EventRecorder(client, "berth", writers=1, flush_seconds=0.05) as events:
        for index in range(3):
            events.record(pod(namespace, f"p{index}"), "Scheduled", "Binding", "bound")
    assert (events.written, events.dropped) == (0, 3)
