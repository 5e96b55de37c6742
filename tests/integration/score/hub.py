"""A hub of a test's own, since the scoring controllers act on every object that they find."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress

from berth.api import scoring as api
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.api.manifest_work import ManifestWork
from berth.api.meta import Namespace
from berth.app.install import DEFINITIONS
from berth.kube import installer
from berth.kube.client import NotFound
from berth.manifests.reader import read_manifests
from berth.runtime.events import EVENTS, EventRecorder
from berth.score.hub.distribution import Distribution
from berth.score.hub.health import ScorerHealth
from tests.integration.charts import as_chart, only
from tests.integration.membership import running
from tests.score.hub_builders import MODELS, names_in
from tests.shared import SHARED
from tests.waiting import eventually


def documents_in(*paths):
    def fail(error):
        raise error

    return [each.body for each in read_manifests(list(map(str, paths)), fail, recursive=False)]


async def install_upstream_crds(client):
    crds = documents_in(SHARED / "data/scoring/crds", SHARED / "data/placement/crds")
    await asyncio.gather(*map(client.apply_manifest, crds))
    await installer.install(client, DEFINITIONS)


class ScoringHub:
    def __init__(self, cluster, client):
        self.cluster = cluster
        self.client = client

    @asynccontextmanager
    async def controlled(self, interval=0.2, deadline=10):
        async with (
            as_chart(self.client, "hub", **only("scorer-health", "score-distribution")) as client,
            EventRecorder(client, "test") as events,
            running(
                ScorerHealth(client, events, interval=interval, deadline=deadline).run(),
                Distribution(client, events).run(),
            ),
        ):
            yield

    async def apply(self, *manifests):
        for manifest in manifests:
            await self.client.apply_manifest(manifest)

    async def delete(self, manifest):
        await self.client.delete(*_address(manifest))

    async def add_namespace(self, name):
        await self.client.apply(Namespace.resource, {"metadata": {"name": name}})

    async def add_clusters(self, *names, namespaces=True):
        for name in names:
            if namespaces:
                await self.add_namespace(name)
            body = {"metadata": {"name": name}, "spec": {"hubAcceptsClient": True}}
            await self.client.apply(ManagedCluster.resource, body)

    async def clear(self):
        for resource in (
            EVENTS,
            *(
                each.resource
                for each in (*MODELS.values(), ManagedCluster, ManifestWork, AddOnPlacementScore)
            ),
        ):
            for each in await self.client.list_dicts(resource):
                name, namespace = each["metadata"]["name"], each["metadata"].get("namespace", "")
                with suppress(NotFound):
                    if each["metadata"].get("finalizers"):
                        await self.client.patch(resource, name, {"metadata": {"finalizers": None}}, namespace)
                    await self.client.delete(resource, name, namespace)

    async def stored(self, manifest):
        with suppress(NotFound):
            return await self.client.get_dict(*_address(manifest))

    async def work(self, cluster):
        with suppress(NotFound):
            return await self.client.get_dict(ManifestWork.resource, api.WORK_NAME, cluster)

    async def sends(self, cluster, names):
        """Waits for it. None stands for no ManifestWork at all."""

        async def check():
            work = await self.work(cluster)
            assert (work and names_in(work["spec"]["workload"]["manifests"][0])) == names
            return True

        await eventually(check)

    async def says(self, manifest, kind, reason, words=""):
        """Waits for such a condition."""

        async def check():
            conditions = (await self.stored(manifest)).get("status", {}).get("conditions", [])
            found = next((each for each in conditions if each["type"] == kind), {})
            assert found.get("reason") == reason
            assert words in found["message"]
            return found

        return await eventually(check)

    async def describes(self, manifest, *words):
        """Waits until `kubectl describe` has each of them."""
        resource, name, namespace = _address(manifest)

        async def check():
            text = await self.cluster.kubectl("describe", resource.plural, name, f"--namespace={namespace}")
            assert all(each in text for each in words), text
            return text

        return await eventually(check, interval=0.3)

    async def report(self, cluster, kind, score, reason="", **status):
        """As that cluster's agent would."""
        marks = {"labels": {api.KIND_LABEL: kind}, "annotations": {api.SCORE_ANNOTATION: score}}
        condition = {
            "type": api.SCORED,
            "status": str(not reason),
            "reason": reason or "Published",
            "message": f"said by {cluster}",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        body = {
            "metadata": {"name": api.object_name(score), **marks},
            "status": {"conditions": [condition]} | status,
        }
        for subresource in "", "status":
            await self.client.apply(AddOnPlacementScore.resource, body, cluster, subresource=subresource)

    async def writes(self):
        """Requests that write a scoring kind or a ManifestWork, even those that change nothing."""
        metrics = (await self.client.request("GET", "/metrics")).decode()
        kinds = 'resource="(?:dynamicscor|metricscore|manifestwork)'
        pattern = rf'^apiserver_request_total.*{kinds}.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$'
        return sum(map(int, re.findall(pattern, metrics, re.MULTILINE)))

    async def falls_quiet(self):
        """Waits for a spell without writes, which outlasts several checks and the pause between reports."""

        async def check():
            before = await self.writes()
            await asyncio.sleep(1.5)
            return await self.writes() == before > 0

        await eventually(check, seconds=20)


def _address(manifest):
    return MODELS[manifest["kind"]].resource, manifest["metadata"]["name"], manifest["metadata"]["namespace"]
