"""The dashboard: static files, and one route for each view, which the page asks again and again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from berth.api.kueue import JobKey, LocalQueue
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.dispatch.lookup import NoSuchObjectError
from berth.explain.utilization import Utilization
from berth.plan.collect import if_allowed
from berth.text import span
from berth.usage.report import Dimension
from berth.web.context import Context, listing
from berth.web.dashboard.access import Access
from berth.web.dashboard.figures import Figures, JobRow
from berth.web.dashboard.members import Members
from berth.web.dashboard.refresher import Refresher
from berth.web.dashboard.sizers import Sizers
from berth.web.dashboard.views import clusters, gpus, job, jobs, placements, sizing, teams, usage
from berth.web.dashboard.watches import CLUSTER_KINDS, JOB_KINDS, PLACEMENT_KINDS, Watches

_STATIC = Path(__file__).parent / "static"
_AT_ONCE = 2
_OLD = timedelta(minutes=1)

View = dict[str, object]
Hours = Annotated[int, Query(ge=1, le=90 * 24)]


def install(app: FastAPI, context: Context, watches: Watches) -> list[Callable[[], Awaitable[None]]]:
    """Gives what must run for as long as the server does."""
    dashboard, routes = Dashboard(context, watches), APIRouter(prefix="/api/v1/dashboard")
    for name in ("session", "clusters", "teams", "jobs", "gpus", "usage", "sizing", "placements"):
        routes.add_api_route(f"/{name}", getattr(dashboard, name))
    for name in ("job", "logs"):
        routes.add_api_route(f"/{name}/{{kind}}/{{namespace}}/{{name}}", getattr(dashboard, name))
    app.include_router(routes)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC))
    return dashboard.tasks


class Dashboard:
    def __init__(self, context: Context, watches: Watches) -> None:
        self._context, self._watches = context, watches
        self._members: Members = Members(context.client, watches, lambda name: self._sizers.follow(name))
        self._sizers: Sizers = Sizers(self._members.client)
        self._refresher = Refresher(context.client, watches, self._members)
        self._access, self._utilization = Access(context, watches), Utilization(context.prometheus)
        self._threads = asyncio.Semaphore(_AT_ONCE)
        following = partial(self._sizers.run, lambda name: name in self._members.names)
        self.tasks: list[Callable[[], Awaitable[None]]] = [watches.run, self._refresher.run, following]

    async def session(self, request: Request) -> Response:
        """For the dashboard, as are the others here. Their answers may change."""
        namespaces = (each.namespace for each in await if_allowed(self._context.client, LocalQueue))
        return _json(await self._access.session(request, namespaces))

    async def clusters(self, request: Request) -> Response:
        await self._access.check(request, "clusters")
        figures = await self._refresher.current()
        return self._answer(
            clusters.view(figures, self._watches) if figures else None, (*CLUSTER_KINDS, *JOB_KINDS)
        )

    async def teams(self, request: Request, hours: Hours = 24) -> Response:
        await self._access.check(request, "teams")
        return self._answer(await self._in_thread(partial(teams.view, hours=hours)), JOB_KINDS, has_runs=True)

    async def jobs(self, request: Request, wanted: Annotated[jobs.Selection, Depends()]) -> Response:
        rights = await self._access.to_jobs(request, wanted.namespace)
        return self._answer(
            await self._in_thread(partial(jobs.view, wanted=wanted, rights=rights)), JOB_KINDS
        )

    async def job(self, request: Request, kind: str, namespace: str, name: str) -> Response:
        rights, key = await self._access.to_jobs(request, namespace), JobKey(kind, namespace, name)
        if not (figures := await self._refresher.current()):
            return self._answer(None, JOB_KINDS)
        row, events = _find(figures, key), None
        if await self._context.allows(request, listing([job.Event], namespace)):
            events = await job.events_of(self._context.client, row)
        view = await asyncio.to_thread(job.view, row, figures, rights, events or ())
        return self._answer(view | {"hasEvents": events is not None}, JOB_KINDS)

    async def logs(self, request: Request, kind: str, namespace: str, name: str, pod: str = "") -> Response:
        await self._access.to_logs(request, namespace)
        if not (figures := await self._refresher.current()):
            return _json({"loading": True})
        return _json(await job.logs(_find(figures, JobKey(kind, namespace, name)), self._members, pod))

    async def gpus(self, request: Request, cluster: str = "") -> Response:
        """No cluster means the first that has GPUs."""
        await self._access.check(request, "gpus")
        if not (figures := await self._refresher.current()):
            return self._answer(None, CLUSTER_KINDS)
        names = clusters.names(figures, self._watches)
        cluster = cluster or next((each for each in (*filter(figures.nodes.get, names), *names)), "")
        view: View = {"clusters": names, "cluster": None}
        if cluster in names:
            self._members.prefer(cluster)
            series = await self._utilization.of(cluster)
            names_pods = await self._context.allows(request, listing([Pod]))
            view |= await asyncio.to_thread(gpus.nodes, cluster, figures, series, names_pods=names_pods)
            view |= gpus.details(cluster, self._watches, datetime.now(UTC))
            view["cluster"] = clusters.row(cluster, figures, self._watches)
        return self._answer(view, CLUSTER_KINDS)

    async def usage(self, request: Request, by: Dimension = "queue", hours: Hours = 720) -> Response:
        await self._access.check(request, "usage")
        view = await self._in_thread(partial(usage.view, by=by, hours=hours))
        return self._answer(view, JOB_KINDS, has_runs=True)

    async def sizing(self, request: Request) -> Response:
        await self._access.check(request, "sizing")
        figures = await self._refresher.current()
        return self._answer(sizing.view(self._sizers, self._members) if figures else None, ())

    async def placements(self, request: Request) -> Response:
        await self._access.check(request, "placements")
        return _json(
            placements.view(self._watches, datetime.now(UTC)) | self._watches.state(PLACEMENT_KINDS)._asdict()
        )

    async def _in_thread(self, view: Callable[[Figures], View]) -> View | None:
        if not (figures := await self._refresher.current()):
            return None
        async with self._threads:
            return await asyncio.to_thread(view, figures)

    def _answer(
        self, view: View | None, kinds: Iterable[type[Object]], *, has_runs: bool = False
    ) -> Response:
        """With its age, and with all that it may lack."""
        state, refresher = self._watches.state(kinds), self._refresher
        if view is None:
            return _json(state._replace(loading=True)._asdict())
        problems = [*state.problems, *filter(None, [refresher.problem, refresher.runs_problem * has_runs])]
        if not state.stale and (age := timedelta(seconds=time.time() - refresher.as_of)) > _OLD:
            problems.append(f"These figures are {span(age)} old.")
        return _json(view | state._replace(problems=problems, updated=refresher.as_of)._asdict())


def _find(figures: Figures, key: JobKey) -> JobRow:
    if not (row := figures.jobs.get(key)):
        raise NoSuchObjectError(f"There is no {key.kind} {key} with a queue.")
    return row


def _json(view: View) -> Response:
    return Response(msgspec.json.encode(view), media_type="application/json")
