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
from berth.kube.kubeconfig import Connection, load_connection
from berth.prometheus.settings import PrometheusSettings
from berth.registration import credential, heartbeat, policies, renewal
from berth.registration.core.compliance import PolicyCompliance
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


def permissions(context: AgentContext, chosen: Mapping[str, AgentRunnable], secret: str) -> list[Permission]:
    """In the local cluster. `secret` is the one in which the hub's token is kept, if any."""
    needed = [permission for each in chosen.values() for permission in each.permissions(context)]
    if secret:
        needed.append(Permission(Secret.resource, ("get", "patch"), namespace=context.namespace, name=secret))
    return needed


async def serve(local: Client, options: AgentSettings, host: str, port: int) -> None:
    """Finds the hub, checks the permissions, and runs until cancelled."""
    file, secret = options.hub_kubeconfig, credential.secret_name(options.addon_name)
    connection, store = await _way_to_hub(local, options)
    if not options.cluster and connection.namespace == "default":
        raise InputError(f"{file} does not say which cluster this is; give --cluster-name")
    async with Client(connection) as hub:
        context = AgentContext(hub, local, options.cluster or connection.namespace, options.addon_namespace)
        chosen = runnables(options)
        if store:
            chosen["token-renewal"] = AgentRunnable(partial(renewal.run_in_agent, store=store), lambda _: ())
        await require(local, permissions(context, chosen, "" if file else secret))
        async with serve_health(port, lambda: True, host):
            await run(context, chosen)


async def run(context: AgentContext, chosen: Mapping[str, AgentRunnable]) -> None:
    """Runs until cancelled."""
    log.info("running", cluster=context.cluster, hub=context.hub.connection.server, runnables=list(chosen))
    async with asyncio.TaskGroup() as group:
        for name, runnable in chosen.items():
            group.create_task(keep_running(name, partial(runnable.run, context)))


async def _way_to_hub(local: Client, options: AgentSettings) -> tuple[Connection, credential.Store | None]:
    """With where it is kept, if `berth join` made it. Any other credential is its issuer's to renew."""
    if file := options.hub_kubeconfig:
        connection, store = load_connection(file), credential.InFile(file)
        if file.is_file() and (await store.read()).content.startswith(credential.HEADER):
            return await credential.following(store, connection), store
        return connection, None
    namespace, addon = options.addon_namespace, options.addon_name
    connection = await credential.stored_connection(local, namespace, addon)
    return connection, credential.InSecret(local, namespace, credential.secret_name(addon))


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
