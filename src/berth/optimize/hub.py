"""Reading the optimiser's input from a hub, applying a plan, and taking it all back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.meta import Object
from berth.api.optimize import GENERATED_LABEL, OptimizeRequest, PlacementBinding
from berth.api.placement import Placement
from berth.errors import BerthError
from berth.kube.client import ApiError, Client, NotFound
from berth.kube.paths import named
from berth.optimize.inputs import KINDS
from berth.optimize.plan import OptimizedPlan, title

_MADE: tuple[type[Object], ...] = (PlacementBinding, Placement)


@dataclass
class ResetResult:
    deleted: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


async def read(client: Client, request: OptimizeRequest) -> list[Object]:
    objects: list[Object] = []
    for model in KINDS:
        if model is AddOnPlacementScore:
            objects += await client.list(
                model, field_selector=named(request.preference.add_on_placement_score)
            )
        else:
            objects += await client.list(model, request.namespace)
    return objects


async def apply(
    client: Client, plan: OptimizedPlan, namespace: str, progress: Callable[[int], object] = lambda _: None
) -> None:
    """A rerun finishes one that was cut short. With obstacles it raises BerthError, and writes nothing."""
    if plan.obstacles:
        raise BerthError(f"nothing was applied: {'; '.join(plan.obstacles)}")
    resources = {model.resource.kind: model.resource for model in _MADE}
    # Deletions come first, so that no cluster has two profiles.
    for kind, _, name in (each.partition("/") for each in plan.obsolete):
        with suppress(NotFound):
            await client.delete(resources[kind], name, namespace)
    for count, manifest in enumerate(plan.objects, start=1):
        await client.apply(resources[manifest["kind"]], manifest)
        progress(count)


async def reset(client: Client, namespace: str) -> ResetResult:
    outcome = ResetResult()
    for model in _MADE:
        with suppress(NotFound):  # A hub may lack the kind.
            for item in await client.list(model, namespace, f"{GENERATED_LABEL}=true"):
                try:
                    with suppress(NotFound):
                        await client.delete(model.resource, item.name, namespace, uid=item.metadata.uid)
                    outcome.deleted.append(title(item))
                except ApiError:
                    outcome.failed.append(title(item))
    return outcome
