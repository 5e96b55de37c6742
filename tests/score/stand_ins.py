"""A scoring API on a loopback port, and entries that point at it."""

import atexit
import socket
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import TestServer

from berth.api.codec import encode

_held = socket.socket()
_held.bind(("127.0.0.1", 0))
atexit.register(_held.close)
REFUSING = f"127.0.0.1:{_held.getsockname()[1]}"
"""A port that this process holds and does not listen on, so that no other server can have it."""


def results(**scores):
    """One result for each `app`."""
    return {"results": [{"metric": {"app": app}, "score": score} for app, score in scores.items()]}


class Server:
    """`replies[NAME]` answers /NAME: text, a value to send as JSON, or an async handler."""

    def __init__(self):
        self.url = ""
        self.replies = {}
        self.calls = defaultdict(list)

    async def handle(self, request):
        name = request.match_info["name"]
        authorization = request.headers.get("Authorization")
        call = SimpleNamespace(body=await request.read(), authorization=authorization, query=request.query)
        self.calls[name].append(call)
        reply = self.replies[name]
        if callable(reply):
            return await reply(request)
        return web.Response(text=reply) if isinstance(reply, str) else web.json_response(reply)


@asynccontextmanager
async def serving(**replies):
    server, app = Server(), web.Application(client_max_size=2**26)
    server.replies.update(replies)
    app.router.add_route("*", "/{name:.*}", server.handle)
    async with TestServer(app, host="127.0.0.1") as listening:
        server.url = f"http://127.0.0.1:{listening.port}"
        yield server


def answering(status, body=None, **headers):
    async def answer(_):
        return web.json_response(body, status=status, headers=headers)

    return answer


async def flooding(request):
    """100 MB, with no length announced."""
    response = web.StreamResponse()
    await response.prepare(request)
    with suppress(ConnectionError):
        for _ in range(100):
            await response.write(b" " * 10**6)
    return response


def summary(name, url=f"http://{REFUSING}", **fields):
    return {
        "name": name,
        "scoreName": name,
        "sourceType": "None",
        "sourceEndpoint": url,
        "sourceEndpointAuthName": "",
        "sourceEndpointAuthKey": "",
        "sourceQuery": "",
        "sourceRange": 60,
        "sourceStep": 10,
        "scoringEndpoint": f"{url}/{name}",
        "scoringInterval": 1,
        "scoringEndpointAuthName": "",
        "scoringEndpointAuthKey": "",
        "location": "Internal",
        "scoreDestination": "AddOnPlacementScore",
        "scoreDimensionFormat": "${app}",
    } | fields


def metric_entry(name, query, **spec):
    return {"name": name, "spec": {"query": query, "worst": -100, "best": 100, "intervalSeconds": 1} | spec}


def config_data(*summaries, options=(), metrics=()):
    lists = {"summaries": summaries, "berth.scorerOptions": options, "berth.metricScores": metrics}
    return {key: encode(entries).decode() for key, entries in lists.items()}
