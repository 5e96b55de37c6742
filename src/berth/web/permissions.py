"""What the server's own user needs for every route to work."""

from collections.abc import Iterable
from dataclasses import replace

import structlog

from berth.api.batch import Job
from berth.api.config import ConfigMap, Secret
from berth.api.events import CoreEvent
from berth.api.kueue import MultiKueueCluster
from berth.api.lease import Lease
from berth.api.optimize import PlacementBinding
from berth.api.placement import Placement
from berth.api.pod import Pod
from berth.kube.client import ApiError
from berth.optimize import inputs
from berth.registration.kueue_namespace import HUB_LEASE, kueue_namespace_of
from berth.runtime import permissions as access
from berth.runtime.permissions import Permission
from berth.web.context import Context
from berth.web.dashboard.watches import JOB_KINDS, PLACEMENT_KINDS
from berth.web.operations import FOR_EXPLAINING

log = structlog.get_logger()


def permissions(context: Context) -> list[Permission]:
    listed = (*inputs.KINDS, *(kind for kinds in FOR_EXPLAINING.values() for kind in kinds))
    changed = (Placement, PlacementBinding) if context.may_write else ()
    return [
        *(Permission(kind.resource, ("list",)) for kind in listed),
        *(Permission(kind.resource, ("list", "watch")) for kind in (*PLACEMENT_KINDS, *JOB_KINDS)),
        *(Permission(kind.resource, ("get",)) for kind in (Job, Placement, Pod, MultiKueueCluster)),
        Permission(Secret.resource, ("get",), namespace=context.kueue_namespace),
        Permission(ConfigMap.resource, ("list",), namespace=context.kueue_namespace),
        Permission(CoreEvent.resource, ("list",)),
        Permission(Lease.resource, ("get",), namespace="kube-system", name=HUB_LEASE),
        *(Permission(kind.resource, ("create", "patch", "delete")) for kind in changed),
    ]


async def warn_of_missing(context: Context, further: Iterable[Permission]) -> None:
    """Only a warning: a person with fewer rights still gets the rest, and each route says its own trouble."""
    try:
        namespace = await kueue_namespace_of(context.client, context.kueue_namespace)
        context = replace(context, kueue_namespace=namespace)
        if lacking := await access.missing(context.client, [*permissions(context), *further]):
            log.warning("some routes will fail", forbidden="; ".join(map(str, lacking)))
    except* ApiError as errors:
        log.warning("cannot check this user's permissions", error=str(errors.exceptions[0]))
