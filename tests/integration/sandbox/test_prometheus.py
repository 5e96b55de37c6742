import ssl
import time

import aiohttp
import pytest

from berth.sandbox.nodes import node_manifest
from tests.waiting import eventually

CORES_IN_USE = 'sum(rate(container_cpu_usage_seconds_total{node="metered"}[%s]))'


async def test_prometheus_has_history_and_follows_the_load(new_cluster):
    cluster = await new_cluster()
    await cluster.apply(node_manifest("metered", cpu=100))
    prometheus = await cluster.start_prometheus(tls=True)
    tls = ssl.create_default_context(cafile=prometheus.ca_file)

    async def cores(window, at=0):
        query = {"query": CORES_IN_USE % window, "time": str(time.time() + at)}
        async with aiohttp.ClientSession() as session:
            response = await session.get(f"{prometheus.url}/api/v1/query", params=query, ssl=tls)
            return sum(float(each["value"][1]) for each in (await response.json())["data"]["result"])

    async def is_busy():
        return await cores("3s") > 80

    assert await cores("1m", at=-3600) == pytest.approx(5, rel=0.06)
    await cluster.kubectl("annotate", "node", "metered", "berth.dev/load=0.9")
    await eventually(is_busy)
