import asyncio
from contextlib import asynccontextmanager
from datetime import date

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from berth.api.batch import Job
from berth.api.meta import Model, Object, Resource
from berth.kube import client as client_module
from berth.kube.client import Client, Conflict, NotFound, Unreachable
from berth.kube.kubeconfig import load_connection
from berth.runtime.informer import Informer
from berth.runtime.informer_set import InformerSet
from tests.waiting import eventually


class Data(Model):
    day: date | None = None
    text: str = ""


class Note(Object):
    """Stricter than the server, which takes any text for `day`."""

    resource = Resource("v1", "ConfigMap", "configmaps")
    data: Data = Data()


async def put(client, namespace, name, labels=None, **data):
    await client.apply(Note.resource, {"metadata": {"name": name, "labels": labels}, "data": data}, namespace)


def recording(client, namespace, **options):
    seen = []
    informer = Informer(
        client,
        Note,
        lambda note: seen.append(f"update {note.name}"),
        lambda key: seen.append(f"delete {key.partition('/')[2]}"),
        namespace,
        on_invalid=lambda key, error: seen.append(
            f"invalid {key.partition('/')[2]} {str(error).split(':')[0]}"
        ),
        **options,
    )
    return informer, seen


@asynccontextmanager
async def running(informer):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(informer.run())
        await informer.synced.wait()
        yield
        task.cancel()


async def test_changes_arrive_once_and_in_order_across_watches(client, namespace):
    await put(client, namespace, "a", {"app": "x"})
    informer, seen = recording(client, namespace, label_selector="app=x")
    informer.watch_seconds = 1
    watches, watch = [], client.watch
    client.watch = lambda *arguments: watches.append(arguments) or watch(*arguments)
    async with running(informer):
        assert seen == ["update a"]
        await put(client, namespace, "other")
        await put(client, namespace, "big", {"app": "x"}, text="é" * 400_000)
        await eventually(lambda: len(watches) > 1)
        await put(client, namespace, "a", {"app": "y"})
        await eventually(lambda: "delete a" in seen)
        assert informer.connected
    assert seen == ["update a", "update big", "delete a"]
    assert {key: len(note.data.text) for key, note in informer.store.items()} == {f"{namespace}/big": 400_000}


async def test_an_object_that_does_not_decode_stops_no_other(client, namespace):
    await put(client, namespace, "bad", day="soon")
    await put(client, namespace, "good", day="2026-01-01")
    informer, seen = recording(client, namespace)
    async with running(informer):
        await put(client, namespace, "good", day="later")
        await client.delete(Note.resource, "bad", namespace)
        await put(client, namespace, "next")
        await eventually(lambda: "update next" in seen)
        assert informer.store[f"{namespace}/good"].data.day == date(2026, 1, 1)
        await client.delete(Note.resource, "good", namespace)
        await eventually(lambda: "delete good" in seen)
    assert seen == [
        "invalid bad data.day",
        "update good",
        "invalid good data.day",
        "update next",
        "delete good",
    ]


async def test_a_restart_and_lost_history_lose_no_change(new_cluster, monkeypatch):
    cluster = await new_cluster()
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    async with Client(load_connection(cluster.kubeconfig)) as client:
        for name in "changed", "gone", "replaced", "same":
            await put(client, "default", name)
        informer, seen = recording(client, "default")
        async with running(informer):
            seen.clear()

        # Two lists stop after their first page, and objects change while nobody watches.
        interrupted = [client.pages(Note.resource, "default", {}) for _ in range(2)]
        for pages in interrupted:
            await anext(pages)
        await put(client, "default", "changed", text="new")
        for name in "gone", "replaced":
            await client.delete(Note.resource, name, "default")
        await put(client, "default", "replaced")
        await cluster.stop_api_server()
        with pytest.raises(Unreachable, match=cluster.server):
            await Informer(client, Note).run()

        with capture_logs() as logs:
            async with running(informer):
                await eventually(lambda: logs)
                assert not informer.connected
                assert informer.stale_seconds > 0
                await cluster.expire_history()
                await eventually(lambda: "delete gone" in seen)
                await put(client, "default", "after")
                await eventually(lambda: "update after" in seen)
                assert informer.connected
        assert seen == ["update changed", "delete replaced", "update replaced", "delete gone", "update after"]
        assert [entry["log_level"] for entry in logs].count("warning") == 1

        # Whoever meets an expired page starts again.
        names, fresh = ["after", "changed", "replaced", "same"], client.pages
        attempts = [interrupted.pop()]
        client.pages = lambda *arguments: attempts.pop() if attempts else fresh(*arguments)
        assert [note.name for note in await client.list(Note, "default")] == names
        attempts.append(interrupted.pop())
        informer, seen = recording(client, "default")
        async with running(informer):
            assert seen == [f"update {name}" for name in names]


async def test_a_watch_of_metadata_carries_no_data(client, namespace):
    await put(client, namespace, "listed", text="private")
    informer = Informer(client, Note, namespace=namespace, metadata_only=True)
    task = asyncio.create_task(informer.run())
    await informer.synced.wait()
    await put(client, namespace, "watched", text="private")
    await eventually(lambda: len(informer.store) == 2)
    assert [note.data.text for note in informer.store.values()] == ["", ""]
    await client.delete(Note.resource, "listed", namespace)
    await eventually(lambda: len(informer.store) == 1)
    task.cancel()
    await asyncio.wait([task])


async def test_own_writes_show_at_once_and_the_watch_does_not_take_them_back(client, namespace):
    await put(client, namespace, "a", text="old")
    informer, seen = recording(client, namespace)
    async with running(informer):
        key = f"{namespace}/a"
    # Nothing watches now, so the watch is behind by all of these writes when it resumes.
    await client.delete(Note.resource, "a", namespace)
    first = await informer.create({"metadata": {"name": "a"}, "data": {"text": "first"}}, namespace)
    second = await informer.update(first, {"data": {"text": "second"}})
    with pytest.raises(Conflict):
        await informer.update(first, {"data": {"text": "stale"}})
    await informer.delete(await informer.create({"metadata": {"name": "brief"}}, namespace))
    written = ["update a", "delete a", "update a", "update a", "update brief", "delete brief"]
    assert (seen, dict(informer.store)) == (written, {key: second})
    async with running(informer):
        await client.delete(Note.resource, "a", namespace)
        await eventually(lambda: not informer.store)
        informer.written(second)  # An answer that comes after the watch has passed it.
    assert seen == [*written, "delete a"]


async def test_a_status_is_written_once_and_keeps_what_the_model_lacks(client, namespace):
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}}
    spec = {"managedBy": "example.com/other", "template": pod}
    jobs = Informer(client, Job, namespace=namespace)
    await jobs.create({"metadata": {"name": "j"}, "spec": spec}, namespace)
    job = await jobs.update(jobs.store[f"{namespace}/j"], {"status": {"active": 1}}, "status")
    written = await jobs.write_status(job, replace(job.status, failed=2))
    assert jobs.store[job.key] is written
    assert await jobs.write_status(written, written.status) is written
    assert (await client.get_dict(Job.resource, "j", namespace))["status"] == {"active": 1, "failed": 2}
    with pytest.raises(Conflict):
        await jobs.write_status(job, replace(job.status, failed=3))


class Absent(Object):
    resource = Resource("example.com/v1", "Absent", "absents")


async def test_a_set_syncs_without_an_optional_kind_and_fails_without_a_required_one(client, namespace):
    await put(client, namespace, "a")
    states = []
    informers = InformerSet(client, on_state=lambda: states.append(informers.connected))
    notes = informers.add_stored(Note, namespace=namespace)
    informers.add_stored(Absent, optional=True)
    task = asyncio.create_task(informers.run())
    await informers.until(lambda: informers.synced)
    assert (list(notes.store), informers.failure, states[-1]) == ([f"{namespace}/a"], "", True)
    informers.add_stored(Absent)
    with pytest.raises(ExceptionGroup) as failures:
        await task
    assert failures.group_contains(NotFound)
    assert states[-1] is False


async def test_a_set_that_restarts_says_why_it_cannot_read_until_it_can(client, namespace):
    async def refuse(*_):
        raise Unreachable("no route")
        yield

    informers, pages = InformerSet(client, restart=True), client.pages
    informers.add_stored(Note, namespace=namespace)
    client.pages = refuse
    task = asyncio.create_task(informers.run())
    await informers.until(lambda: informers.failure)
    assert (informers.failure, informers.synced) == ("no route", False)
    client.pages = pages
    await informers.until(lambda: informers.connected)
    assert (informers.failure, informers.synced) == ("", True)
    task.cancel()
    await asyncio.wait([task])
