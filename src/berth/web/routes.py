"""The HTTP routes: those of the Dynamic Scoring Framework's operation API, and berth's own."""

from fastapi import APIRouter, Request

from berth.explain.explanation import Explanation, Kind
from berth.optimize.hub import ResetResult
from berth.web import shapes
from berth.web.operations import Operations


def router(operations: Operations) -> APIRouter:
    routes = APIRouter()

    @routes.get("/addonplacementscores")
    async def get_addonplacementscores(request: Request, namespace: str = "") -> shapes.Items:
        """The AddOnPlacementScores of one cluster or of all, with their scorers' descriptions."""
        return await operations.placement_scores(request, namespace)

    @routes.post("/optimize")
    async def optimize(
        request: Request, body: shapes.OptimizeRequest, dry_run: bool = False
    ) -> shapes.Optimized:
        """Choose device profiles and clusters. The plan is applied only if the server may write."""
        return await operations.optimize(request, body, dry_run=dry_run)

    @routes.post("/reset")
    async def reset(request: Request, body: shapes.ResetRequest) -> ResetResult:
        """Delete what the optimiser made in a namespace."""
        return await operations.reset(request, body.namespace)

    @routes.get("/api/v1/scores")
    async def scores(request: Request, cluster: str = "", resource: str = "") -> shapes.Items:
        """Each score of each cluster, with its age."""
        return await operations.scores(request, cluster, resource)

    @routes.get("/api/v1/jobs")
    async def jobs(request: Request, namespace: str = "") -> shapes.Items:
        """Queued Jobs, with their cluster, state and reason."""
        return await operations.jobs(request, namespace)

    @routes.get("/api/v1/explain/{kind}/{namespace}/{name:path}")
    async def explain(
        request: Request, kind: Kind, namespace: str, name: str, cluster: str = ""
    ) -> Explanation:
        """Why something is where it is, or waits. A pod or a node group may be of a member `cluster`."""
        return await operations.explain(request, kind, namespace, name, cluster)

    @routes.post("/api/v1/plan")
    async def plan(request: Request, body: shapes.PlanRequest) -> shapes.Planned:
        """Where pending pods, Placements and added Jobs would go. Nothing is changed."""
        return await operations.plan(request, body)

    @routes.post("/api/v1/forecast")
    async def forecast(request: Request, body: shapes.ForecastRequest) -> shapes.Forecasts:
        """Forecast each value column of a table."""
        return await operations.forecast(request, body)

    return routes
