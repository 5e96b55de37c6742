"""The Placement controller in this process, and what it has written."""

import asyncio
from contextlib import asynccontextmanager

from berth.api.placement import PLACEMENT_LABEL, PlacementDecision
from berth.place.controller.placements import controller
from berth.runtime.events import EventRecorder
from tests.integration.charts import as_chart, only
from tests.integration.membership import running


@asynccontextmanager
async def placing(admin, **options):
    async with (
        as_chart(admin, "hub", **only("placement")) as client,
        EventRecorder(client, "berth-hub") as events,
        running(controller(**options).run(client, events)),
    ):
        await asyncio.sleep(0)
        yield


async def pages_of(client, namespace, name):
    pages = await client.list(PlacementDecision, namespace, f"{PLACEMENT_LABEL}={name}")
    return sorted(pages, key=lambda page: (len(page.name), page.name))
