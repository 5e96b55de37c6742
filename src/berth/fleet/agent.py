"""The agent process: every part that works in one cluster, and reports to its hub."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import structlog

from berth.kube.access import Permission
from berth.kube.parts import AgentContext, AgentPart, keep_running
from berth.members import policies, presence
from berth.members.compliance import Policy
from berth.objects.fleet import ClusterClaim
from berth.objects.node import Node
from berth.objects.pod import Pod
from berth.objects.work import ConfigMap, Secret
from berth.score.agent import delivery, resources, scoring
from berth.score.agent.rounds import Settings

_FOLLOW = ("list", "watch")
_OWN_ACCOUNTS = ("berth-agent", "berth-dispatch")
"""Those that `berth join` makes."""

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the flags of `berth agent` choose."""

    policy_watcher: policies.Settings | None = None
    scoring: Settings = field(default_factory=Settings)
    resource_scores: bool = True


def parts(options: Options) -> dict[str, AgentPart]:
    table = {
        "membership": AgentPart(presence.run, _of_membership),
        "delivery": AgentPart(delivery.run, _of_config_maps),
        "scoring": AgentPart(
            partial(scoring.run, settings=options.scoring, accounts=_OWN_ACCOUNTS), _of_scoring
        ),
    }
    if options.resource_scores:
        table["resource-scores"] = AgentPart(resources.run, _of_resource_scores)
    if watcher := options.policy_watcher:
        table["policy-watcher"] = AgentPart(
            partial(policies.run, settings=watcher), partial(_of_policy_watcher, watcher)
        )
    return table


def permissions(context: AgentContext, chosen: Mapping[str, AgentPart], credential: str) -> list[Permission]:
    """In the local cluster. `credential` is the Secret from which the hub's token is read again, if any."""
    needed = [permission for part in chosen.values() for permission in part.permissions(context)]
    if credential:
        needed.append(Permission(Secret.resource, ("get",), namespace=context.namespace, name=credential))
    return needed


async def run(context: AgentContext, chosen: Mapping[str, AgentPart]) -> None:
    """Runs until cancelled."""
    log.info("running", cluster=context.cluster, hub=context.hub.connection.server, parts=list(chosen))
    async with asyncio.TaskGroup() as group:
        for name, part in chosen.items():
            group.create_task(keep_running(name, partial(part.run, context)))


def _of_membership(_: AgentContext) -> list[Permission]:
    return [Permission(kind.resource, _FOLLOW) for kind in (Node, ClusterClaim)]


def _of_config_maps(context: AgentContext) -> list[Permission]:
    verbs = (*_FOLLOW, "create", "patch", "delete")
    return [Permission(ConfigMap.resource, verbs, namespace=context.namespace)]


def _of_scoring(context: AgentContext) -> list[Permission]:
    """Scores by node are ConfigMaps."""
    return [*_of_config_maps(context), Permission(Secret.resource, _FOLLOW, namespace=context.namespace)]


def _of_resource_scores(_: AgentContext) -> list[Permission]:
    return [Permission(kind.resource, _FOLLOW) for kind in (Node, Pod)]


def _of_policy_watcher(settings: policies.Settings, context: AgentContext) -> list[Permission]:
    return [
        Permission(Policy.resource, _FOLLOW, namespace=settings.namespace or context.cluster),
        Permission(ClusterClaim.resource, ("get", *_FOLLOW, "create", "patch"), name=settings.claim),
    ]
