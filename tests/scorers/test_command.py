import asyncio
import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from aiohttp import web

from berth.cli.scorer import Name
from berth.scorers.builtin import BUILT_IN
from tests.scorers.serving import model, running, series

ROOT = Path(__file__).parents[2]
COMMAND = ("-m", "berth", "scorer")


def test_the_command_offers_every_built_in_scorer():
    assert get_args(Name) == tuple(BUILT_IN)


async def test_the_documented_example_runs():
    example = ROOT / "examples/scorers/idle_cpu.py"
    async with running(example, "0") as client:
        assert (await client.ask("GET", "/config")).body["scoring"]["params"]["name"] == "idle-cpu"
        assert await client.scores(series([0.9, 0.25], node="a"), series([], node="b")) == [25]
    assert client.exit_code == 0
    assert example.read_text().partition("\n\n")[2] in (ROOT / "docs/reference/scorers.md").read_text()


async def test_it_serves_until_stopped_and_logs_no_token():
    async def refuse(_, request):
        return web.Response(status=401, text=f"wrong key: {request.headers['Authorization']}")

    async with model(refuse) as url:
        env = os.environ | {
            "INFERENCE_ENDPOINT": f"{url}/completions?k=s3cret",
            "INFERENCE_API_KEY": "s3cret",
        }
        flags = ("--port", "0", "--prometheus", "http://127.0.0.1:9090/")
        async with running(*COMMAND, "llm-forecast", *flags, env=env) as client:
            assert (await client.ask("GET", "/config")).body["source"]["host"] == "http://127.0.0.1:9090"
            await client.post(series([1]), headers={"Authorization": "Bearer s3cret"})
            reader, writer = await asyncio.open_connection("127.0.0.1", client.port)
            writer.write(b"POST /scoring HTTP/1.1\r\nHost: x\r\nAuthorization : Bearer s3cret\r\n\r\n")
            assert b" 400 " in await reader.read()
            writer.close()
    assert client.exit_code == 0
    assert "the model answered 401" in client.log
    assert "s3cret" not in client.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["sample", "-f", "x"], "sample reads no file"), (["static", "--port", "70000"], "70000 is not a port")],
)
def test_bad_input_exits_2(arguments, message):
    done = subprocess.run([sys.executable, *COMMAND, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {message}")
