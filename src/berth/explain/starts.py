"""Adding to waiting Jobs their place in line and their start, from a running hub. It only lists."""

import asyncio
from collections.abc import Sequence
from datetime import datetime

from berth.api.kueue import Workload
from berth.api.meta import Object
from berth.dispatch.configuration import QUEUE_KINDS
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.queue.durations import RECALLED_SECONDS
from berth.dispatch.starts import starts
from berth.kube.client import Client
from berth.plan.collect import if_allowed
from berth.registration.kueue_namespace import kueue_namespace_of
from berth.usage.history import recent_runs


async def with_starts(
    hub: Client, jobs: Sequence[JobSummary], now: datetime, workloads: Sequence[Workload] = ()
) -> list[JobSummary]:
    """As they are, for a caller who may not list all queues and Workloads.

    `workloads` are all that the hub has, if they have been read already.
    """
    if not (wanted := {each.key for each in jobs if each.state == "Waiting"}):
        return list(jobs)
    queues: list[Object] = [item for model in QUEUE_KINDS for item in await if_allowed(hub, model)]
    history = await recent_runs(hub, await kueue_namespace_of(hub), now.timestamp() - RECALLED_SECONDS)
    workloads = workloads or await if_allowed(hub, Workload)
    found = await asyncio.to_thread(starts, queues, workloads, now, history=history, wanted=wanted)
    return [each._replace(estimate=found.get(each.key)) if each.state == "Waiting" else each for each in jobs]
