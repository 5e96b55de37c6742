"""The agent process: every runnable that works in one cluster, and reports to its hub."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import structlog

from berth.api.config import ConfigMap, Secret
from berth.api.managed_clusters import ClusterClaim
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.resource import ResourceClaim, ResourceSlice
from berth.errors import InputError
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.prometheus.settings import PrometheusSettings
from berth.registration import heartbeat, policies
from berth.registration.core.compliance import PolicyCompliance
from berth.registration.credential import secret_name, stored_connection
from berth.runtime.health import serve_health
from berth.runtime.permissions import Permission, require
from berth.runtime.runnables import AgentContext, AgentRunnable, keep_running
from berth.score.agent import delivery, resources, scoring

_FOLLOW = ("list", "watch")
_OWN_ACCOUNTS = ("berth-agent", "berth-dispatch")
"""Those that `berth join` makes."""

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    """What the flags of `berth agent` choose."""

    policy_watcher: policies.PolicyWatcherSettings | None = None
    scoring: PrometheusSettings = field(default_factory=PrometheusSettings)
    resource_scores: bool = True
    hub_kubeconfig: Path | None = None
    """Without one, the way to the hub is the Secret that `berth join` made."""
    cluster: str = ""
    addon_namespace: str = AGENT_NAMESPACE
    addon_name: str = "dynamic-scoring-framework"


def runnables(options: AgentSettings) -> dict[str, AgentRunnable]:
    table = {
        "membership": AgentRunnable(heartbeat.run, _of_membership),
        "delivery": AgentRunnable(delivery.run, _of_config_maps),
        "scoring": AgentRunnable(
            partial(scoring.run, settings=options.scoring, accounts=_OWN_ACCOUNTS), _of_scoring
        ),
    }
    if options.resource_scores:
        table["resource-scores"] = AgentRunnable(resources.run, _of_resource_scores)
    if watcher := options.policy_watcher:
        table["policy-watcher"] = AgentRunnable(
            partial(policies.run, settings=watcher), partial(_of_policy_watcher, watcher)
        )
    return table


def permissions(
    context: AgentContext, chosen: Mapping[str, AgentRunnable], credential: str
) -> list[Permission]:
    """In the local cluster. `credential` is the Secret from which the hub's token is read again, if any."""
    needed = [permission for each in chosen.values() for permission in each.permissions(context)]
    if credential:
        needed.append(Permission(Secret.resource, ("get",), namespace=context.namespace, name=credential))
    return needed


async def serve(local: Client, options: AgentSettings, host: str, port: int) -> None:
    """Finds the hub, checks the permissions, and runs until cancelled."""
    if file := options.hub_kubeconfig:
        connection = load_connection(file)
    else:
        connection = await stored_connection(local, options.addon_namespace, options.addon_name)
    if not options.cluster and connection.namespace == "default":
        raise InputError(f"{file} does not say which cluster this is; give --cluster-name")
    async with Client(connection) as hub:
        context = AgentContext(hub, local, options.cluster or connection.namespace, options.addon_namespace)
        chosen = runnables(options)
        await require(local, permissions(context, chosen, "" if file else secret_name(options.addon_name)))
        async with serve_health(port, lambda: True, host):
            await run(context, chosen)


async def run(context: AgentContext, chosen: Mapping[str, AgentRunnable]) -> None:
    """Runs until cancelled."""
    log.info("running", cluster=context.cluster, hub=context.hub.connection.server, runnables=list(chosen))
    async with asyncio.TaskGroup() as group:
        for name, runnable in chosen.items():
            group.create_task(keep_running(name, partial(runnable.run, context)))


def _of_membership(_: AgentContext) -> list[Permission]:
    return [Permission(kind.resource, _FOLLOW) for kind in (Node, ClusterClaim)]


def _of_config_maps(context: AgentContext) -> list[Permission]:
    verbs = (*_FOLLOW, "create", "patch", "delete")
    return [Permission(ConfigMap.resource, verbs, namespace=context.namespace)]


def _of_scoring(context: AgentContext) -> list[Permission]:
    """Scores by node are ConfigMaps."""
    return [*_of_config_maps(context), Permission(Secret.resource, _FOLLOW, namespace=context.namespace)]


def _of_resource_scores(_: AgentContext) -> list[Permission]:
    return [Permission(kind.resource, _FOLLOW) for kind in (Node, Pod, ResourceSlice, ResourceClaim)]


def _of_policy_watcher(settings: policies.PolicyWatcherSettings, context: AgentContext) -> list[Permission]:
    return [
        Permission(PolicyCompliance.resource, _FOLLOW, namespace=settings.namespace or context.cluster),
        Permission(ClusterClaim.resource, ("get", *_FOLLOW, "create", "patch"), name=settings.claim),
    ]
