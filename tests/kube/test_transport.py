"""Faults on the wire that a real API server cannot be made to produce."""

import asyncio
import socket
import time
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from berth.api.meta import Namespace
from berth.api.pod import Pod
from berth.errors import InputError
from berth.kube.client import ApiError, Client, Unreachable
from berth.kube.connection import Connection
from berth.kube.errors import TooLarge
from berth.runtime.informer import Informer
from tests.waiting import eventually

EMPTY_LIST = {"metadata": {"resourceVersion": "1"}, "items": []}


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:

        async def start(handler, prefix="", **options):
            server = await stack.enter_async_context(RawTestServer(handler, host="127.0.0.1"))
            connection = Connection(f"http://127.0.0.1:{server.port}{prefix}")
            return await stack.enter_async_context(Client(connection, **options))

        yield start


async def write(client):
    return await client.create(Pod.resource, {})


async def patch(client):
    return await client.patch(Pod.resource, "web", {})


async def hang(_):
    await asyncio.Event().wait()


async def hang_up(request):
    request.transport.close()
    return web.Response()


def answering(status, text="", **headers):
    async def handler(_):
        return web.Response(status=status, text=text, headers=headers)

    return handler


async def test_a_429_is_sent_again_no_sooner_than_asked(serve):
    arrivals = []

    async def handler(request):
        arrivals.append(time.monotonic())
        if len(arrivals) == 1:
            return web.Response(status=429, headers={"Retry-After": "1"})
        return web.Response(body=await request.read())

    assert await write(await serve(handler)) == b"{}"
    assert arrivals[1] - arrivals[0] >= 1


@pytest.mark.parametrize(
    ("handler", "status", "unknown", "message"),
    [
        (answering(429, "slow down", **{"Retry-After": "3600"}), 429, False, "slow down"),
        (answering(422, '{"message": "bad\\u001b[2J\\nfield"}'), 422, False, "bad [2J field"),
        (answering(307, Location="/elsewhere"), 307, False, "answered 307"),
        (answering(502, "<html>Bad Gateway</html>"), 502, True, "Bad Gateway"),
        (answering(200, "x" * 5000), 200, True, "a reply of over"),
        (hang_up, 0, True, "connection was lost"),
    ],
)
@pytest.mark.parametrize("write", [write, patch])
async def test_a_refusal_is_told_from_an_unknown_outcome(serve, write, handler, status, unknown, message):
    calls = []

    async def counted(request):
        calls.append(request.path)
        return await handler(request)

    with pytest.raises(ApiError) as caught:
        await write(await serve(counted, size_limit=4096))
    assert (caught.value.status, caught.value.outcome_unknown, len(calls)) == (status, unknown, 1)
    assert message in str(caught.value)


async def test_a_server_that_hangs_meets_the_deadline(serve):
    with pytest.raises(Unreachable, match=r"no answer within 0\.1 s") as caught:
        await write(await serve(hang, timeout=0.1))
    assert caught.value.outcome_unknown


async def test_posts_keep_their_connection_until_the_server_ends_it(serve):
    ports = []

    async def handler(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        response = web.StreamResponse()  # chunked
        if len(ports) == 2:
            response.force_close()
        await response.prepare(request)
        for part in request.raw_path.encode(), await request.read():
            await response.write(part)
        return response

    client = await serve(handler, prefix="/c-1")
    replies = [await client.create(Namespace.resource, {"n": n}) for n in range(3)]
    assert replies == [b'/c-1/api/v1/namespaces{"n":%d}' % n for n in range(3)]
    assert ports[0] == ports[1] != ports[2]


async def test_a_late_reply_never_reaches_the_next_caller(serve):
    arrived, answer = asyncio.Event(), asyncio.Event()

    async def handler(request):
        body = await request.read()
        arrived.set()
        await answer.wait()
        return web.Response(body=body)

    client = await serve(handler)
    abandoned = asyncio.create_task(client.create(Pod.resource, b"first"))
    await arrived.wait()
    abandoned.cancel()
    await asyncio.wait([abandoned])
    answer.set()
    assert await client.create(Pod.resource, b"second") == b"second"


async def test_a_closed_port_names_the_server_or_the_proxy():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for proxy, message in ("", "connection refused"), (f"http://me:hunter2@{address}", "the proxy at"):
            async with Client(Connection(f"https://{address}", proxy=proxy)) as client:
                with pytest.raises(Unreachable, match=f"server at https://{address}: {message}") as caught:
                    await write(client)
            assert not caught.value.outcome_unknown
            assert "hunter2" not in str(caught.value)


async def test_a_port_without_tls_says_so(serve):
    plain = (await serve(answering(200))).connection.server
    async with Client(Connection(plain.replace("http", "https"))) as client:
        with pytest.raises(Unreachable, match="TLS handshake failed"):
            await write(client)


async def test_another_kind_of_server_is_not_taken_for_an_empty_cluster(serve):
    for text in "<html>Log in</html>", "{}":
        with pytest.raises(ApiError, match="does not answer as an API server"):
            await (await serve(answering(200, text))).list(Pod)


async def test_names_stay_names_under_the_servers_prefix(serve):
    async def echo(request):
        return web.Response(text=request.raw_path)

    client = await serve(echo, prefix="/k8s/clusters/c-1")
    path = await client.delete(Pod.resource, "a?b#c d", "é")
    assert path == b"/k8s/clusters/c-1/api/v1/namespaces/%C3%A9/pods/a%3Fb%23c%20d"
    for name in "", "..", "web/eviction":
        with pytest.raises(InputError):
            await client.delete(Pod.resource, name)


async def test_a_watch_that_goes_silent_is_replaced(serve):
    versions = []

    async def handler(request):
        if "watch" not in request.query:
            return web.json_response(EMPTY_LIST)
        versions.append(request.query["resourceVersion"])
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(
            b'{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"7"}}}\n{"type":"AD'
        )
        return await hang(request)

    informer = Informer(await serve(handler), Namespace)
    informer.watch_seconds, informer.grace_seconds = 0, 0.2
    task = asyncio.create_task(informer.run())
    await eventually(lambda: "7" in versions)
    task.cancel()
    assert versions[0] == "1"
    assert not informer.store


async def test_an_endless_line_in_a_watch_is_cut_off(serve):
    client = await serve(answering(200, "x" * 5000), size_limit=4096)
    with pytest.raises(TooLarge):
        _ = [lines async for lines in client.watch(Pod.resource, "", {}, silence=30)]
