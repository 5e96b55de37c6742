"""All that the server can do. Routes and MCP tools are two ways to call these."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.api.batch import Job
from berth.api.codec import convert
from berth.api.kueue import MultiKueueCluster, Workload
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.api.meta import Namespace, Object
from berth.api.optimize import OptimizeRequest, PlacementBinding
from berth.api.placement import Placement
from berth.api.scoring import GROUP, DynamicScorer, MetricScore, object_name
from berth.api.sizing import SizingPolicy
from berth.dispatch.lookup import Watched
from berth.dispatch.queries import client_for, job_summaries
from berth.errors import BerthError, InputError
from berth.explain import live as explaining
from berth.explain.explanation import Explanation, Kind
from berth.explain.starts import with_starts
from berth.forecast.model import check_horizon, check_quantile, fit
from berth.forecast.table import TableOptions, read_table
from berth.kube.client import Client, NotFound
from berth.manifests import yaml
from berth.manifests.reader import manifests_in
from berth.optimize import hub as optimizing
from berth.optimize import inputs
from berth.optimize.plan import optimize
from berth.plan import collect
from berth.plan.inputs import PlanInput, PlanOptions, plan
from berth.plan.live import live_input, local_queues
from berth.plan.snapshot import MODELS
from berth.registration.kueue_namespace import kueue_namespace_of
from berth.runtime.permissions import Permission
from berth.schedule.config.settings import load_settings
from berth.schedule.controller.profiles import announced_settings
from berth.score.hub.listing import list_scores
from berth.selfservice import privacy
from berth.web import shapes
from berth.web.context import Caller, Context, RefusedError, asking, listing

OPTIMIZE_SECONDS = 8
_HEAVY_AT_ONCE = 2
_EXPLAIN_SECONDS = 120
_SCORES = (AddOnPlacementScore, DynamicScorer, MetricScore)
FOR_EXPLAINING: dict[Kind, tuple[type[Object], ...]] = {
    "job": (*collect.HUB_KINDS, *_SCORES),
    "placement": (*collect.PLACEMENT_KINDS, *_SCORES),
    "pod": (*MODELS, SizingPolicy),
    "nodegroup": (SizingPolicy,),
}


class Operations:
    """Each first checks that the caller could have read, or written, the same with kubectl."""

    def __init__(self, context: Context, watched: Callable[[], Watched | None] = lambda: None) -> None:
        self._context, self._client, self._watched = context, context.client, watched
        self._heavy = asyncio.Semaphore(_HEAVY_AT_ONCE)
        self._writing = asyncio.Lock()

    async def placement_scores(self, caller: Caller, namespace: str) -> shapes.Items:
        await self._context.check(
            caller, [*listing([AddOnPlacementScore], namespace), *listing([DynamicScorer])]
        )
        notes = {}
        with suppress(NotFound):
            for scorer in await self._client.list(DynamicScorer):
                config = scorer.status.last_synced_config if scorer.status else None
                notes[object_name(config.scoring.params.name) if config else scorer.name] = {
                    f"{GROUP}/description": scorer.spec.description,
                    f"{GROUP}/score-dimension-format": scorer.spec.score_dimension_format,
                }
        items = await self._client.list_dicts(AddOnPlacementScore.resource, namespace)
        for metadata in (each["metadata"] for each in items):
            metadata.pop("managedFields", None)
            metadata["annotations"] = metadata.get("annotations", {}) | notes.get(metadata["name"], {})
        return shapes.Items(items)

    async def optimize(
        self, caller: Caller, asked: shapes.OptimizeRequest, *, dry_run: bool
    ) -> shapes.Optimized:
        request = convert(asdict(asked), OptimizeRequest)
        request = replace(request, namespace=request.namespace or "default")
        applies = self._context.may_write and not dry_run
        within = (model for model in inputs.KINDS if model is not AddOnPlacementScore)
        needed = [*listing(within, request.namespace), *listing([AddOnPlacementScore])]
        await self._context.check(
            caller, needed + (_changing(request.namespace, "create", "patch", "delete") if applies else [])
        )
        async with self._writing:
            objects = await optimizing.read(self._client, request)
            optimized = await asyncio.to_thread(
                optimize, request, objects, datetime.now(UTC), OPTIMIZE_SECONDS
            )
            if applies and optimized.obstacles:
                raise RefusedError(409, f"nothing was applied: {'; '.join(optimized.obstacles)}")
            if applies:
                await optimizing.apply(self._client, optimized, request.namespace)
        return shapes.Optimized(
            optimized.status,
            optimized.score,
            "---\n".join(map(yaml.dump, optimized.objects)),
            applies,
            optimized,
        )

    async def reset(self, caller: Caller, namespace: str) -> optimizing.ResetResult:
        if not self._context.may_write:
            raise RefusedError(403, "this server is read-only; start it with --allow-writes")
        await self._context.check(caller, _changing(namespace := namespace or "default", "list", "delete"))
        async with self._writing:
            return await optimizing.reset(self._client, namespace)

    async def scores(self, caller: Caller, cluster: str, resource: str) -> shapes.Items:
        await self._context.check(
            caller, [*listing([ManagedCluster]), *listing([AddOnPlacementScore], cluster)]
        )
        _, rows = await list_scores(
            self._client, datetime.now(UTC), lambda _: None, cluster=cluster, resource_name=resource
        )
        return _items(rows)

    async def jobs(self, caller: Caller, namespace: str) -> shapes.Items:
        await self._context.check(
            caller, [*listing([Job, Workload], namespace), *listing([MultiKueueCluster])]
        )
        async with self._heavy:
            found = await with_starts(
                self._client, await job_summaries(self._client, namespace), datetime.now(UTC)
            )
        return _items([each._asdict() for each in found])

    async def explain(
        self, caller: Caller, kind: Kind, namespace: str, name: str, cluster: str = ""
    ) -> Explanation:
        """A researcher gets that of a job of their own, without the objects of other namespaces."""
        context = self._context
        if cluster and kind not in ("pod", "nodegroup"):
            raise InputError(f"a {kind} is on the hub; leave out the cluster")
        needed = listing([*FOR_EXPLAINING[kind], *[MultiKueueCluster] * bool(cluster)])
        is_researcher = (
            kind == "job"
            and bool(namespace)
            and not await context.allows(caller, needed)
            and await context.allows(caller, asking(namespace))
        )
        if not is_researcher:
            await context.check(caller, needed)

        async def read(watched: Watched | None) -> Explanation:
            async with asyncio.timeout(_EXPLAIN_SECONDS), Client(self._client.connection) as hub:
                kueue_namespace = await kueue_namespace_of(hub, context.kueue_namespace)
                if cluster:
                    async with await client_for(hub, cluster, kueue_namespace) as member:
                        return await explaining.explain(member, kind, name, namespace)
                whole = await explaining.explain(hub, kind, name, namespace, kueue_namespace, watched)
                if not is_researcher:
                    return whole
                others = {each.name for each in await hub.list(Namespace)} - {namespace, kueue_namespace}
                return privacy.without(whole, others)

        try:
            async with self._heavy:  # Deciding for a whole fleet must not hold up the other requests.
                return await asyncio.to_thread(asyncio.run, read(self._watched()))
        except TimeoutError:
            raise BerthError(f"found no explanation in {_EXPLAIN_SECONDS} s; try `berth explain`") from None

    async def plan(self, caller: Caller, asked: shapes.PlanRequest) -> shapes.Planned:
        await self._context.check(caller, listing(MODELS))
        errors: list[InputError] = []

        def decide(given: PlanInput) -> shapes.Planned:
            decided, findings = plan(given), given.snapshot.findings
            pods, placements, jobs = (
                [each.to_json() for each in results]
                for results in (decided.pods(), decided.placements, decided.jobs or ())
            )
            problems = list(map(str, errors + findings.errors))
            return shapes.Planned(pods, placements, jobs, findings.warnings, problems)

        async with self._heavy:
            unread = manifests_in(asked.manifests.encode(errors="replace"), "manifests", errors.append)
            added = await asyncio.to_thread(lambda: list(unread))
            if local_queues(added):
                await self._context.check(caller, listing(collect.HUB_KINDS))
            settings = (
                load_settings(None, asked.profile)
                if asked.profile
                else await announced_settings(self._client)
            )
            options = PlanOptions(datetime.now(UTC), settings)
            given = await live_input(self._client, added, options, self._context.kueue_namespace)
            return await asyncio.to_thread(decide, given)

    async def forecast(self, caller: Caller, asked: shapes.ForecastRequest) -> shapes.Forecasts:
        await self._context.check(caller)
        check_horizon(asked.horizon)
        check_quantile(asked.quantile)

        def predict() -> shapes.Forecasts:
            series = {}
            for name, history in (
                read_table(asked.table.encode(errors="replace"), TableOptions()).histories().items()
            ):
                columns = (
                    each.tolist() for each in fit(history, asked.horizon).forecast(history, asked.quantile)
                )
                try:
                    series[name] = [
                        shapes.Step(datetime.fromtimestamp(time, UTC), value, upper)
                        for time, value, upper in zip(*columns, strict=True)
                    ]
                except (OverflowError, ValueError):
                    raise InputError("the horizon reaches past the year 9999; shorten it") from None
            return shapes.Forecasts(series)

        async with self._heavy:
            return await asyncio.to_thread(predict)


def _changing(namespace: str, *verbs: str) -> list[Permission]:
    return [Permission(model.resource, verbs, namespace=namespace) for model in (Placement, PlacementBinding)]


def _items(values: Any) -> shapes.Items:
    return shapes.Items(msgspec.to_builtins(values))
