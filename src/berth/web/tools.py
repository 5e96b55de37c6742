"""The MCP tools. The first three have the names that upstream's server gives them."""
# ruff: noqa: N803 (the names are those on the wire)

from collections.abc import Awaitable
from typing import TypeVar

from mcp.server.mcpserver import Context as Call
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from berth.errors import BerthError
from berth.explain.explanation import Explanation, Kind
from berth.optimize.hub import ResetResult
from berth.web import shapes
from berth.web.operations import Operations

T = TypeVar("T")

_READS = ToolAnnotations(read_only_hint=True)
_WRITES = ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=True)


def server(operations: Operations) -> MCPServer:
    tools = MCPServer(
        "berth", instructions="Scores, plans and explanations for a Kubernetes fleet.", log_level="WARNING"
    )

    @tools.tool("get_addonplacementscores_addonplacementscores_get", annotations=_READS)
    async def placement_scores(call: Call, namespace: str = "") -> shapes.Items:
        """The AddOnPlacementScores of the cluster with this namespace, or of all."""
        return await _with_tool_errors(operations.placement_scores(call, namespace))

    @tools.tool("optimize_optimize_post", annotations=_WRITES)
    async def optimize(
        call: Call,
        clusters: list[shapes.ClusterOffer],
        targetWorkloads: list[shapes.Named],
        preference: shapes.Preference,
        namespace: str = "default",
        dry_run: bool = False,
    ) -> shapes.Optimized:
        """Choose a policy for each cluster and a cluster for each workload. See `applied` in the answer."""
        request = shapes.OptimizeRequest(clusters, targetWorkloads, preference, namespace)
        return await _with_tool_errors(operations.optimize(call, request, dry_run=dry_run))

    @tools.tool("reset_reset_post", annotations=_WRITES)
    async def reset(call: Call, namespace: str = "default") -> ResetResult:
        """Delete what the optimiser made in a namespace, which takes its workloads down."""
        return await _with_tool_errors(operations.reset(call, namespace))

    @tools.tool(annotations=_READS)
    async def scores(call: Call, cluster: str = "", resource: str = "") -> shapes.Items:
        """Each score of each cluster, from -100 to 100, with its age. Higher is better."""
        return await _with_tool_errors(operations.scores(call, cluster, resource))

    @tools.tool(annotations=_READS)
    async def jobs(call: Call, namespace: str = "") -> shapes.Items:
        """Queued Jobs, with their cluster, state and reason. One that waits has its place and its start."""
        return await _with_tool_errors(operations.jobs(call, namespace))

    @tools.tool(annotations=_READS)
    async def explain(
        call: Call, kind: Kind, name: str, namespace: str = "", cluster: str = ""
    ) -> Explanation:
        """Why something is where it is, or waits: as recorded, if decided now, and what would help."""
        return await _with_tool_errors(operations.explain(call, kind, namespace, name, cluster))

    @tools.tool(annotations=_READS)
    async def plan(call: Call, manifests: str = "", profile: str = "") -> shapes.Planned:
        """Where pods, Placements and queued Jobs would go, with this YAML added. Nothing is changed."""
        return await _with_tool_errors(operations.plan(call, shapes.PlanRequest(manifests, profile)))

    @tools.tool(annotations=_READS)
    async def forecast(call: Call, table: str, horizon: int, quantile: float = 0.9) -> shapes.Forecasts:
        """Forecast a CSV table of times and values for `horizon` steps, with an upper quantile."""
        return await _with_tool_errors(
            operations.forecast(call, shapes.ForecastRequest(table, horizon, quantile))
        )

    return tools


async def _with_tool_errors(operation: Awaitable[T]) -> T:
    """The SDK hides the text of any other exception."""
    try:
        return await operation
    except BerthError as error:
        raise ToolError(str(error)) from None
