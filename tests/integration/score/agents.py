"""An agent's parts in this process. One namespace is both the cluster's on the hub, and the agent's own."""

import asyncio
from contextlib import asynccontextmanager, suppress

from prometheus_client import REGISTRY

from berth.api.config import ConfigMap, Secret
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.scoring import CONFIG_NAME
from berth.kube.client import NotFound
from berth.prometheus.settings import PrometheusSettings
from berth.runtime.health import LARGE_REGISTRY
from berth.runtime.runnables import AgentContext
from berth.score.agent import scoring
from tests.score.stand_ins import config_data
from tests.waiting import eventually


@asynccontextmanager
async def running(part):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(part)
        yield
        task.cancel()


class Agent:
    def __init__(self, client, cluster):
        self.client, self.cluster = client, cluster
        self.context = AgentContext(client, client, cluster, cluster)

    def scoring(self, **settings):
        return running(scoring.run(self.context, PrometheusSettings(**settings)))

    async def configure(self, *summaries, **more):
        body = {"metadata": {"name": CONFIG_NAME}, "data": config_data(*summaries, **more)}
        await self.client.apply(ConfigMap.resource, body, self.cluster)

    async def set_token(self, secret, token, hosts):
        metadata = {"name": secret, "annotations": {"berth.dev/token-hosts": hosts}}
        body = {"metadata": metadata, "stringData": {"token": token}}
        await self.client.apply(Secret.resource, body, self.cluster)

    async def get(self, name, model=AddOnPlacementScore):
        with suppress(NotFound):
            return await self.client.get(model, name, self.cluster)
        return None

    async def shows(self, name, items, reason="Published"):
        """Waits for these items, and a condition with this reason."""

        async def check():
            found = await self.get(name)
            assert found, f"{name} does not exist"
            assert [each.reason for each in found.status.conditions] == ([reason] if reason else [])
            assert {score.name: score.value for score in found.status.scores} == items
            return found

        return await eventually(check, seconds=20)

    async def lacks(self, name, model=AddOnPlacementScore):
        async def is_gone():
            return not await self.get(name, model)

        await eventually(is_gone, seconds=20)

    def gauges(self, name):
        wanted = {"ds_cluster": self.cluster, "ds_score_name": name}.items()
        samples = (each for family in LARGE_REGISTRY.collect() for each in family.samples)
        return [each for each in samples if each.name == "dynamic_score" and wanted <= each.labels.items()]


def rounds(name, status="success"):
    labels = {"score_name": name, "status": status}
    return REGISTRY.get_sample_value("dynamic_scoring_requests_total", labels) or 0
