"""The dashboard: static files, and one route for each view, which the page asks again every two seconds."""

from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from berth.api.kueue import MultiKueueCluster
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.runtime.permissions import Permission
from berth.web.context import Context
from berth.web.dashboard import views
from berth.web.dashboard.remote import Remote
from berth.web.dashboard.watches import CLUSTER_KINDS, JOB_KINDS, PLACEMENT_KINDS, Watches

_STATIC = Path(__file__).parent / "static"
_ROOT = "/api/v1/dashboard"


def install(app: FastAPI, context: Context) -> list[Callable[[], Awaitable[None]]]:
    """Gives what must run for as long as the server does."""
    watches = Watches(context.client)
    remote = Remote(context, watches)

    async def allowed(request: Request, kinds: Iterable[type[Object]]) -> None:
        await context.check(request, (Permission(kind.resource, ("list",)) for kind in kinds))

    def answer(view: dict[str, object], kinds: Iterable[type[Object]]) -> Response:
        return Response(msgspec.json.encode(view | watches.state(kinds)), media_type="application/json")

    @app.get(f"{_ROOT}/clusters")
    async def clusters(request: Request) -> Response:
        """For the dashboard, as are the others here. Their answers may change."""
        await allowed(request, CLUSTER_KINDS)
        return answer(views.clusters(watches, datetime.now(UTC)), CLUSTER_KINDS)

    @app.get(f"{_ROOT}/placements")
    async def placements(request: Request) -> Response:
        await allowed(request, PLACEMENT_KINDS)
        return answer(views.placements(watches, datetime.now(UTC)), PLACEMENT_KINDS)

    @app.get(f"{_ROOT}/jobs")
    async def jobs(request: Request) -> Response:
        await allowed(request, JOB_KINDS)
        return answer(views.jobs(watches, datetime.now(UTC)), JOB_KINDS)

    @app.get(f"{_ROOT}/gpus")
    async def gpus(request: Request, cluster: str = "") -> Response:
        await allowed(request, (Node, Pod, MultiKueueCluster))
        return answer(await remote.gpus(cluster), ())

    @app.get(f"{_ROOT}/sizing")
    async def sizing(request: Request) -> Response:
        await allowed(request, (SizingPolicy, MultiKueueCluster))
        return answer(remote.sizing(), ())

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC))
    return [watches.run, remote.run]
