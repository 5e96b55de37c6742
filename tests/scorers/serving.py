"""Scorers and a stand-in for a language model, each on a loopback port."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from berth.scorers.builtin import BUILT_IN
from berth.scorers.server import serving
from berth.scorers.settings import Settings

START = 1_800_000_000


def series(values, *, step=60, start=START, **labels):
    """None leaves a gap."""
    points = [[start + index * step, str(value)] for index, value in enumerate(values) if value is not None]
    return {"metric": labels, "values": points}


class Client:
    def __init__(self, session, port):
        self.session, self.port = session, port

    async def ask(self, method, path, **options):
        async with self.session.request(method, f"http://127.0.0.1:{self.port}{path}", **options) as response:
            warnings = response.headers.getall("Warning", [])
            return SimpleNamespace(status=response.status, body=await response.json(), warnings=warnings)

    async def post(self, *data, path="/scoring", **options):
        return await self.ask("POST", path, json={"data": data}, **options)

    async def scores(self, *data, path="/scoring"):
        reply = await self.post(*data, path=path)
        assert reply.status == 200, reply.body
        return [result["score"] for result in reply.body["results"]]


@asynccontextmanager
async def client_of(*scorers, reset_path=""):
    async with serving(scorers, reset_path=reset_path) as port, aiohttp.ClientSession() as session:
        yield Client(session, port)


def built_in(name, file=None, **environment):
    scorers = BUILT_IN[name].build(Settings(environment, file))
    return client_of(*scorers, reset_path=BUILT_IN[name].reset_path)


@asynccontextmanager
async def running(*arguments, env=None):
    """A Python process that serves on port 0. Afterwards, the client has its `log` and `exit_code`."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stderr=asyncio.subprocess.PIPE, env=env
    )
    try:
        first = await process.stderr.readline()
        async with aiohttp.ClientSession() as session:
            client = Client(session, json.loads(first)["port"])
            yield client
    finally:
        process.terminate()
        rest = (await process.communicate())[1]
    client.log, client.exit_code = (first + rest).decode(), process.returncode


def completion(text, status=200):
    return web.json_response({"choices": [{"text": text}]}, status=status)


@asynccontextmanager
async def model(answer):
    """Gives the base URL. `answer` takes the request's JSON and the request."""

    async def handle(request):
        return await answer(await request.json(), request)

    app = web.Application()
    app.router.add_post("/v1/{path:.*}", handle)
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}/v1"
