"""Publishes `resource-usage-score` from the cluster's own nodes and pods."""

import asyncio
from datetime import UTC, datetime, timedelta

from berth.api.pod import UNFINISHED, Pod
from berth.api.resource import ResourceClaim, ResourceSlice
from berth.api.scoring import RESOURCE_USAGE_KIND, RESOURCE_USAGE_NAME
from berth.runtime.informer_set import InformerSet
from berth.runtime.runnables import AgentContext
from berth.score.agent.publisher import Publisher, Target
from berth.score.core.publication import LatestScore
from berth.score.core.results import ScoreProblem
from berth.score.core.usage import ResourceUsageScores, UsageNode

INTERVAL_SECONDS = 2.0
"""Between looks at the sums, and so the least time between two writes."""
LIFETIME = timedelta(minutes=5)
_STALE_SECONDS = 10.0
_UNREACHABLE = ScoreProblem("ClusterUnreachable", "the agent cannot watch the nodes and pods of its cluster")


async def run(context: AgentContext, interval: float = INTERVAL_SECONDS) -> None:
    usage = ResourceUsageScores()
    informers = InformerSet(context.local)
    informers.add(UsageNode, usage.set_node, usage.remove_node)
    informers.add(Pod, usage.set_pod, usage.remove_pod, field_selector=UNFINISHED)
    claimed = usage.claimed
    informers.add(ResourceSlice, claimed.set_slice, claimed.remove_slice, optional=True)
    informers.add(ResourceClaim, claimed.set_claim, claimed.remove_claim, optional=True)
    publisher = Publisher(context.hub, context.cluster, [RESOURCE_USAGE_KIND])
    publisher.expect({RESOURCE_USAGE_NAME: Target(RESOURCE_USAGE_KIND, RESOURCE_USAGE_NAME)})
    async with asyncio.TaskGroup() as group:
        group.create_task(publisher.run())
        await informers.start(group)
        while True:
            if informers.stale_seconds > _STALE_SECONDS:
                publisher.put(
                    RESOURCE_USAGE_NAME, LatestScore(None, datetime.now(UTC), LIFETIME, _UNREACHABLE)
                )
            else:
                publisher.put(RESOURCE_USAGE_NAME, LatestScore(usage.scores(), datetime.now(UTC), LIFETIME))
            await asyncio.sleep(interval)
