"""One job: where it stands, what has happened to it, and its logs."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from berth.api.events import CoreEvent
from berth.api.kueue import USER_ANNOTATION
from berth.api.meta import Time
from berth.dispatch import other_namespaces
from berth.dispatch.queries import pods_of
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden, NotFound
from berth.kube.paths import path_of
from berth.logs.sources import log_of
from berth.usage.runs import RUNNING
from berth.web.dashboard.figures import Figures, JobRow
from berth.web.dashboard.members import Members
from berth.web.dashboard.views import jobs

LOG_LINES = 500
_LOG_BYTES, _EVENTS_SECONDS, _MAX_MOMENTS, _MAX_PODS = 1 << 20, 2.0, 200, 500


class Event(CoreEvent):
    type: str = "Normal"
    last_timestamp: Time | None = None


class Moment(NamedTuple):
    time: datetime
    title: str
    text: str = ""
    is_warning: bool = False


def view(row: JobRow, figures: Figures, rights: jobs.Rights, events: Sequence[Event]) -> dict[str, object]:
    names = jobs.by_uid(figures) if rights.sees_all else {}
    moments = _without_repeats(sorted(_moments(row, figures, events), key=lambda each: each.time))
    workload, estimate = row.workload, row.summary.estimate if rights.sees_places else None
    return jobs.row_of(row, rights, names) | {
        "argument": row.summary.argument,
        "start": estimate and estimate.in_words(),
        "priority": workload and workload.spec.priority,
        "user": workload and workload.metadata.annotations.get(USER_ANNOTATION),
        "timeline": [
            each._replace(text=other_namespaces.named(each.text, names))._asdict() for each in moments
        ],
    }


def _moments(row: JobRow, figures: Figures, events: Sequence[Event]) -> Iterator[Moment]:
    """Runs are on record for months. Conditions tell only of the latest, and Events last an hour."""
    summary, workload = row.summary, row.workload
    if summary.created:
        yield Moment(summary.created, "Submitted", f"To queue {summary.queue}.")
    said = {
        each.last_transition_time: each
        for each in (workload.status.conditions if workload else ())
        if each.type in ("Evicted", "Finished") and each.status == "True"
    }
    for run in (each for each in figures.runs if workload and each.uid == workload.metadata.uid):
        start, end = (datetime.fromtimestamp(each, UTC) for each in (run.start, run.end))
        yield Moment(start, "Admitted", f"Sent to {run.cluster}, on the quota of {run.cluster_queue}.")
        if run.outcome != RUNNING:
            ending = said.pop(end, None)
            yield Moment(
                end, run.outcome, ending.message if ending else "", run.is_lost or run.outcome == "Failed"
            )
    for each in workload.status.conditions if workload else ():
        is_recorded = each.type in ("Admitted", "QuotaReserved") and workload and workload.is_berths
        is_told = each.type in ("Evicted", "Finished") and each not in said.values()
        if each.status == "True" and each.last_transition_time and not (is_recorded or is_told):
            yield Moment(each.last_transition_time, each.type, each.message, each.type == "Evicted")
    for event in events:
        if event.type == "Warning" and (time := event.last_timestamp or event.metadata.creation_timestamp):
            yield Moment(time, event.reason, event.message, is_warning=True)


def _without_repeats(moments: Sequence[Moment]) -> list[Moment]:
    """An eviction is told by a run, a condition and an Event, in the same words."""
    pairs = zip(moments, [None, *moments], strict=False)
    return [each for each, last in pairs if not (last and each.text and each.text == last.text)][
        -_MAX_MOMENTS:
    ]


async def events_of(hub: Client, row: JobRow) -> list[Event] | None:
    """None if they cannot be read."""
    if not row.job:
        return []
    with suppress(BerthError, TimeoutError):
        async with asyncio.timeout(_EVENTS_SECONDS):
            selector = f"involvedObject.uid={row.job.metadata.uid}"
            return await hub.list(Event, row.summary.namespace, field_selector=selector)
    return None


async def logs(row: JobRow, members: Members, wanted: str) -> dict[str, object]:
    """The last lines of one pod: the `wanted` one, or else the newest."""
    found: dict[str, object] = {"pods": [], "pod": "", "text": None}
    if not (cluster := row.summary.cluster):
        return found | {"note": "It has not been sent to a cluster, so it has no logs."}
    if not row.job:
        return found | {"note": "The job is gone, or the server may not read its kind. Try berth logs."}
    try:
        async with members.client(cluster) as client:
            pods = (await pods_of(client, row.job))[-_MAX_PODS:]
            if not pods:
                return found | {"note": f"It has no pod on {cluster}."}
            pod = next((each for each in pods if each.name == wanted), pods[-1])
            log = log_of(pod, "")
            found |= {"pods": [each.name for each in pods], "pod": pod.name, "note": log.note}
            if log.source:
                query = {
                    "container": log.source.container,
                    "tailLines": str(LOG_LINES),
                    "limitBytes": str(_LOG_BYTES),
                }
                text = await client.request(
                    "GET", path_of(pod.resource, pod.namespace, pod.name, "log"), query=query
                )
                found["text"] = text.decode(errors="replace")
            return found
    except (NotFound, Forbidden) as error:
        return found | {"note": f"Its logs are not to be had on {cluster}: {error}"}
    except BerthError as error:
        unread = "Its log" if found["pod"] else f"Cluster {cluster}"
        return found | {"note": f"{unread} cannot be read: {error}"}
