"""`berth serve` beyond loopback. It takes 127.1 for such an address, while the system binds 127.0.0.1."""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.integration.charts import deploy
from tests.integration.membership import BerthProcess, berth

EXPOSED = "--host=127.1", "--port=0"


@asynccontextmanager
async def serving(tmp_path, *arguments):
    with BerthProcess(tmp_path / "log", *arguments) as process:
        url = (await process.logged("serving"))["url"]
        process.url = url.replace("127.1:", "127.0.0.1:")
        yield process


@pytest.fixture
async def token(hub, hub_namespace):
    await hub.kubectl("create", "serviceaccount", "caller", "-n", hub_namespace)
    return (await hub.kubectl("create", "token", "caller", "-n", hub_namespace)).strip()


async def status(url, token="", authority=None, name=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    trust = ssl.create_default_context(cadata=authority)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.get(f"{url}/openapi.json", ssl=trust, server_hostname=name) as response,
    ):
        return response.status


async def test_by_default_it_speaks_only_tls_with_a_certificate_of_its_own(hub, token, tmp_path):
    async with serving(tmp_path, "serve", *EXPOSED, f"--kubeconfig={hub.kubeconfig}") as server:
        with pytest.raises(aiohttp.ClientError):
            await status(server.url.replace("https:", "http:"), token)
        authority = (await server.logged("made a certificate"))["authority"]
        assert [await status(server.url, each, authority) for each in ("", token)] == [401, 200]
        assert "PRIVATE" not in server.log


async def test_behind_a_proxy_it_speaks_plain_http_and_still_wants_a_token(hub, token, tmp_path):
    flags = "--behind-tls-proxy", f"--kubeconfig={hub.kubeconfig}"
    async with serving(tmp_path, "serve", *EXPOSED, *flags) as server:
        assert server.url.startswith("http:")
        assert [await status(server.url, each) for each in ("", token)] == [401, 200]


async def test_the_charts_server_keeps_its_authority_across_a_restart(hub, hub_namespace, token, tmp_path):
    serve = {"enabled": True, "tlsNames": ["berth.example.com"]}
    container, authority = (await deploy(hub, "hub", hub_namespace, serve=serve))["serve"], ""
    [secret] = (
        each.partition("/")[2] for each in container.args if each.startswith("--tls-authority-secret")
    )
    service = f"{secret.removesuffix('-authority')}.{hub_namespace}.svc"
    for name in service, "berth.example.com":
        async with serving(tmp_path, *container.arguments()) as server:
            stored = await hub.kubectl(
                "get", "secret", secret, "-n", hub_namespace, r"-o=jsonpath={.data.ca\.crt}"
            )
            authority = authority or base64.b64decode(stored).decode()
            assert await status(server.url, token, authority, name) == 200


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--behind-tls-proxy", "--tls-name=a"], "only one certificate"),
        (["--tls-authority-secret=default/absent"], "kubectl create secret generic absent -n default"),
    ],
)
async def test_flags_that_cannot_work_are_refused(hub, flags, words):
    done = await asyncio.to_thread(berth, "serve", "--port=0", *flags, f"--kubeconfig={hub.kubeconfig}")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
