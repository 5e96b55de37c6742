"""`berth install` through a relay that makes the API server's discovery lag, or lack a kind."""

import asyncio
import json
import ssl
import time
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.integration.membership import BERTH

PLACEMENTS = "/apis/cluster.open-cluster-management.io/v1beta1"


@asynccontextmanager
async def relayed(cluster, kubeconfig, edit):
    """`edit` takes a path and its JSON reply, which it may change, and gives the status to answer with."""
    tls = ssl.create_default_context(cafile=cluster.ca_file)
    tls.load_cert_chain(cluster.directory / "admin.pem")

    async def forward(request):
        headers = {name: request.headers[name] for name in ("Content-Type",) if name in request.headers}
        url, body = cluster.server + request.raw_path, await request.read()
        async with session.request(request.method, url, data=body, headers=headers, ssl=tls) as reply:
            if reply.status != 200:
                return web.Response(body=await reply.read(), status=reply.status)
            document = await reply.json()
        status = edit(request.path, document)
        return web.json_response(document, status=status)

    async with aiohttp.ClientSession() as session, RawTestServer(forward, host="127.0.0.1") as server:
        config = {
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "clusters": [{"name": "relay", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
        }
        kubeconfig.write_text(json.dumps(config))
        yield


async def install(cluster, folder, edit):
    async with relayed(cluster, folder / "kubeconfig", edit):
        command = *BERTH, "install", f"--kubeconfig={folder / 'kubeconfig'}"
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        child = await asyncio.create_subprocess_exec(*command, **pipes)
        output, _ = await child.communicate()
    return child.returncode, output.decode()


def hide(document, kind):
    document["resources"] = [each for each in document["resources"] if each["kind"] != kind]


async def test_it_waits_for_discovery_that_lags_for_longer_than_a_request_may_take(hub, tmp_path):
    asked = []

    def lagging(path, document):
        if path == PLACEMENTS:
            asked.append(time.monotonic())
            if asked[-1] < asked[0] + 32:
                hide(document, "PlacementDecision")
        return 200

    code, output = await install(hub, tmp_path, lagging)
    assert code == 0, output
    assert asked[-1] >= asked[0] + 32
    assert len(asked) < 60


async def test_it_asks_again_when_discovery_is_unavailable(hub, tmp_path):
    statuses = [503, 500, 504]
    code, output = await install(
        hub, tmp_path, lambda path, _: statuses.pop() if path == PLACEMENTS and statuses else 200
    )
    assert (code, statuses) == (0, []), output


async def test_it_fails_on_a_hub_that_is_too_old_to_guard_its_cluster_sets(hub, tmp_path):
    def older(path, document):
        if path == "/apis/admissionregistration.k8s.io/v1":
            hide(document, "ValidatingAdmissionPolicy")
        return 200

    code, output = await install(hub, tmp_path, older)
    assert (code, "upgrade the hub to Kubernetes 1.30" in output) == (1, True), output
