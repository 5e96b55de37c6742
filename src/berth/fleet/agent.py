"""The agent process: every part that works in one cluster, and reports to its hub."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import structlog

from berth.kube.parts import AgentContext, AgentPart, keep_running
from berth.members import policies, presence
from berth.score.agent import delivery, resources, scoring
from berth.score.agent.rounds import Settings

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the flags of `berth agent` choose."""

    policy_watcher: policies.Settings | None = None
    scoring: Settings = field(default_factory=Settings)
    resource_scores: bool = True


def parts(options: Options) -> dict[str, AgentPart]:
    table = {
        "membership": AgentPart(presence.run),
        "delivery": AgentPart(delivery.run),
        "scoring": AgentPart(partial(scoring.run, settings=options.scoring)),
    }
    if options.resource_scores:
        table["resource-scores"] = AgentPart(resources.run)
    if options.policy_watcher:
        table["policy-watcher"] = AgentPart(partial(policies.run, settings=options.policy_watcher))
    return table


async def run(context: AgentContext, chosen: Mapping[str, AgentPart]) -> None:
    """Runs until cancelled."""
    log.info("running", cluster=context.cluster, hub=context.hub.connection.server, parts=list(chosen))
    async with asyncio.TaskGroup() as group:
        for name, part in chosen.items():
            group.create_task(keep_running(name, partial(part.run, context)))
