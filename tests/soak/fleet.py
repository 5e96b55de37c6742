"""A hub and two clusters, with every berth process, and what it means for them to be well."""

import json
import time
from contextlib import suppress
from datetime import datetime

import aiohttp

from berth.api.kueue import ELASTIC_ANNOTATION, OVERFLOW_ANNOTATION
from berth.api.managed_clusters import ManagedCluster
from berth.kube.client import ApiError
from berth.sandbox.demo import manifests
from berth.sandbox.sandbox import together
from tests.integration.membership import connect
from tests.integration.schedule.brokers import metric
from tests.soak import load
from tests.soak.audit import HUB
from tests.soak.journal import JSON_STORAGE
from tests.soak.network import Network
from tests.soak.services import Service
from tests.waiting import eventually

SIZED, DISTRIBUTED = MEMBERS = "east", "west"
WORKERS = 2
WATCHED = ("addonplacementscores", "managedclusters", "multikueueclusters", "workloads")
"""To tell when a fault has passed. The auditor's rules read none of these."""
PATIENCE_SECONDS = 180
_KUEUE_NAMESPACE = f"--kueue-namespace={manifests.KUEUE_NAMESPACE}"
_SCORE_SECONDS = 25
"""How long a score is valid: five of its intervals."""


class Fleet:
    def __init__(self, sandbox, audit):
        self.sandbox, self.audit, self.clusters = sandbox, audit, sandbox.clusters
        self.clients, self.services, self.networks = {}, {}, {name: Network() for name in MEMBERS}

    async def build(self, stack):
        """All but berth's own processes."""
        self.broker, *_ = await together(self.sandbox.start_rabbitmq(), *map(self._add, (HUB, *MEMBERS)))
        self.http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60)))
        for name, cluster in self.clusters.items():
            self.clients[name] = await stack.enter_async_context(connect(cluster))
        hub, sized = self.clusters[HUB], self.clusters[SIZED]
        await together(
            hub.berth("install", "--standalone"),
            sized.berth("install", "--sizer"),
            sized.start_machines(),
        )
        for name, network in self.networks.items():
            stack.callback(network.close)
            there, back = await network.route_to(self.clusters[name]), await network.route_to(hub)
            await self.join(name, f"--cluster-server={there}", f"--hub-server={back}")
        elastic = {"metadata": {"annotations": {ELASTIC_ANNOTATION: "true"}}}
        await self.clients[HUB].patch(ManagedCluster.resource, SIZED, elastic)
        await sized.apply(*load.sized_pool())
        for service in self._services():
            await service.enrol(self.clients[service.cluster.name])
            self.services[service.name] = service

    async def open_queue(self):
        """Kueue's kinds can be written once the hub's webhook answers."""
        binding, placement = manifests.placement()
        placement["metadata"]["annotations"] = {OVERFLOW_ANNOTATION: "true"}

        async def applied():
            with suppress(ApiError):
                await self.clusters[HUB].apply(
                    manifests.metric_score(), binding, placement, *manifests.queue()
                )
                return True

        await eventually(applied, seconds=PATIENCE_SECONDS, interval=1)

    async def join(self, name, *flags):
        hub = f"--hub-kubeconfig={self.clusters[HUB].kubeconfig}"
        usual = "--label=accelerator=gpu", "--job-namespace=default", _KUEUE_NAMESPACE
        await self.clusters[name].berth("join", name, hub, *usual, *flags)

    async def ask(self, service, path):
        """The status and the text. The status is 0 if there is no answer."""
        try:
            async with self.http.get(f"http://127.0.0.1:{self.services[service].port}{path}") as response:
                return response.status, await response.text()
        except (aiohttp.ClientError, TimeoutError):
            return 0, ""

    async def until(self, check):
        return await eventually(check, seconds=PATIENCE_SECONDS, interval=1)

    async def until_reporting(self, members=MEMBERS):
        """Until each has sent the hub a new score from its Prometheus."""
        since = time.time()

        def reporting():
            for name in members:
                score = self._on_hub("addonplacementscores", f"{name}/{manifests.SCORE}")
                valid_until = score.get("status", {}).get("validUntil")
                assert valid_until, f"{name} has no score"
                assert datetime.fromisoformat(valid_until).timestamp() > since + _SCORE_SECONDS, (
                    f"{name} has no new score"
                )
            return True

        await self.until(reporting)

    async def until_connected(self):
        async def connected():
            for name in MEMBERS:
                conditions = self._on_hub("multikueueclusters", name).get("status", {}).get("conditions", ())
                assert [each["status"] for each in conditions] == ["True"], f"{name}: {conditions}"
                assert not self._on_hub("managedclusters", name)["spec"].get("taints"), f"{name} is tainted"
            status, text = await self.ask("serve", "/api/v1/dashboard/jobs")
            assert status == 200, f"the dashboard answers {status}"
            assert not json.loads(text)["stale"], "the dashboard is stale"
            return True

        await self.until(connected)

    async def until_workers_help(self):
        coordinator, seen = _Scraped(self, "coordinator"), []

        async def helping():
            seen.append(await metric(coordinator, "berth_coordinator_decisions_total", proposal="accepted"))
            assert await metric(coordinator, "berth_coordinator_workers") == WORKERS, "a worker is missing"
            assert seen[-1] > min(seen), "no proposal is accepted"
            return True

        await self.until(helping)

    def _on_hub(self, plural, name):
        return self.audit.objects[HUB, plural].get(name, {})

    async def _add(self, name):
        cluster = await self.sandbox.add_cluster(name, kubelets=name != HUB, api_server_flags=JSON_STORAGE)
        if name != HUB:
            await cluster.apply(*load.nodes(name))
            await cluster.start_prometheus(scrape_seconds=5)

    def _services(self):
        group, hub, broker = self.sandbox.group, self.clusters[HUB], f"--amqp-url={self.broker.url}"
        yield Service(group, hub, "hub", "--standalone", _KUEUE_NAMESPACE)
        yield Service(group, hub, "serve", _KUEUE_NAMESPACE)
        for cluster in map(self.clusters.get, MEMBERS):
            prometheus = f"--prometheus={cluster.prometheus.url}"
            yield Service(group, cluster, "agent", prometheus, name=f"agent-{cluster.name}")
        yield Service(group, self.clusters[SIZED], "scheduler")
        yield Service(group, self.clusters[SIZED], "sizer")
        yield Service(group, self.clusters[DISTRIBUTED], "coordinator", broker)
        for number in range(1, WORKERS + 1):
            yield Service(group, self.clusters[DISTRIBUTED], "worker", broker, name=f"worker-{number}")


class _Scraped:
    def __init__(self, fleet, service):
        self.get = lambda path: fleet.ask(service, path)
