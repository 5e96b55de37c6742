import asyncio
import gzip
import math
import subprocess
import sys

import pytest
from aiohttp import web

from berth.errors import InputError
from berth.http.client import CallError, HttpClient, Token
from berth.prometheus.client import Prometheus, Series
from tests.score.stand_ins import answering, flooding, serving

TOKEN = Token("s3cret")


@pytest.fixture
async def caller():
    async with HttpClient() as caller:
        yield caller


async def failure(caller, url, token=TOKEN):
    with pytest.raises(CallError) as caught:
        await caller.call(url, limit=2**20, token=token)
    assert "s3cret" not in str(caught.value)
    return str(caught.value)


async def inflating(_):
    return web.Response(body=gzip.compress(bytes(2**24)), headers={"Content-Encoding": "gzip"})


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (flooding, "sent a reply of over 1 MiB"),
        (inflating, "sent a reply of over 1 MiB"),
        ("x" * (2**20 + 1), "sent a reply of over 1 MiB"),
        (answering(201, {}), "answered 201"),
        (answering(500, {"detail": "no\x1b[2J\nmodel"}), "answered 500: no [2J model"),
        (answering(500, ["a page that is not for the hub's eyes"]), "answered 500"),
        (answering(401, {"error": "s3cret is wrong"}), "answered 401: [token] is wrong; check the token"),
        (answering(307, Location="/x"), "redirects more than 3 times"),
    ],
    ids=range(8),
)
async def test_a_failure_is_one_clean_line(caller, reply, message):
    async with serving(x=reply) as server:
        assert await failure(caller, f"{server.url}/x?key=s3cret") == f"{server.url}/x {message}"


async def test_a_slow_reply_meets_the_deadline():
    done = asyncio.Event()

    async def stalling(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"{")
        await done.wait()
        return response

    async with serving(x=stalling) as server, HttpClient(seconds=0.2) as caller:
        assert (await failure(caller, f"{server.url}/x")).endswith("no answer within 0.2 s")
        done.set()


async def test_a_redirect_is_followed_within_the_host_only(caller):
    async with serving(x="{}") as other, serving(moved=answering(307, Location="/x"), x="here") as server:
        answer = await caller.call(f"{server.url}/moved", limit=99, body=b"[1]", token=TOKEN)
        [call] = server.calls["x"]
        assert (answer.body, call.body, call.authorization) == (b"here", b"[1]", "Bearer s3cret")

        server.replies["moved"] = answering(307, Location=f"{other.url}/x")
        assert "another host" in await failure(caller, f"{server.url}/moved")
        assert not other.calls


async def test_bad_addresses_and_tokens_are_named_without_their_secrets(caller):
    async with serving(x=answering(403)) as server:
        url = f"{server.url}/x"
        assert "not one line" in await failure(caller, url, Token("s3cret\nX-Other: 1"))
        assert (await failure(caller, url, Token(absence="it is lost"))).endswith("403; it is lost")
        assert url in await failure(caller, url.replace("//", "//me:s3cret@"))
    assert "connection refused" in await failure(caller, url)
    for address in "", "127.0.0.1:80", "ftp://127.0.0.1", "http://[", "http://":
        assert "not a URL" in await failure(caller, address)


async def test_proxy_variables_are_honoured(caller, monkeypatch):
    async with serving(x="by proxy") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "other.invalid")
        assert (await caller.call("http://scorer.invalid/x", limit=99)).body == b"by proxy"


def test_a_wrong_ca_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"ca\.pem: No such file"):
        HttpClient(tmp_path / "ca.pem")
    (tmp_path / "ca.pem").write_text("hello")
    with pytest.raises(InputError, match=r"ca\.pem: expected certificates in PEM form"):
        HttpClient(tmp_path / "ca.pem")


async def test_every_spelling_of_a_value_is_read(caller):
    series = {"metric": {"a": "b"}, "values": [[1, "+Inf"], [2.5, "-Inf"], [3, "1e+06"]]}
    async with serving() as server:
        server.replies["sub/api/v1/query_range"] = {"status": "success", "data": {"result": [series]}}
        found = await Prometheus(caller, f"{server.url}/sub/").range('up{a=~"b+&"}', 1, 3.25, 1)
    assert found == [Series({"a": "b"}, [(1, math.inf), (2.5, -math.inf), (3, 1e6)])]
    [call] = server.calls["sub/api/v1/query_range"]
    times = {"start": "1", "end": "3.250", "step": "1"}
    assert dict(call.query) == {"query": 'up{a=~"b+&"}', "partial_response": "false"} | times


@pytest.mark.parametrize(
    ("remarks", "message"),
    [
        ({"warnings": ["store s3cret is unavailable"]}, r"partial answer: store \[token\] is unavailable"),
        ({"warnings": ["PromQL info: not a counter", "remote_read: refused"]}, "partial answer: remote_read"),
        ({"isPartial": True}, "partial answer"),
        ({"isPartial": False, "warnings": None, "infos": ["anything"]}, None),
        ({"warnings": ["PromQL warning: bad quantile", "3 more warning annotations omitted"]}, None),
    ],
)
async def test_a_partial_answer_is_a_failure_but_a_remark_on_the_query_is_not(caller, remarks, message):
    reply = {"data": {"resultType": "vector", "result": [{"metric": {}, "value": [1, "2"]}]}} | remarks
    async with serving(**{"api/v1/query": reply, "api/v1/query_range": reply}) as server:
        prometheus = Prometheus(caller, server.url, TOKEN)
        for ask in lambda: prometheus.instant("up", 1), lambda: prometheus.range("up", 1, 2, 1):
            if message:
                with pytest.raises(CallError, match=message):
                    await ask()
            else:
                assert await ask() == [Series({}, [(1, 2)])]


async def test_a_server_that_refuses_unknown_parameters_is_still_read(caller):
    async def strict(request):
        status = 400 if "partial_response" in request.query else 200
        return web.json_response({"data": {"resultType": "scalar", "result": [1, "2"]}}, status=status)

    async with serving(**{"api/v1/query": strict}) as server:
        assert await Prometheus(caller, server.url).instant("2", 1) == [Series({}, [(1, 2)])]


async def test_a_command_makes_nothing_of_a_partial_answer():
    series = {"metric": {}, "values": [[60 * row, "1"] for row in range(9)]}
    reply = {"data": {"result": [series]}, "warnings": ["store unavailable"]}
    async with serving(**{"api/v1/query_range": reply}) as server:
        command = [sys.executable, "-m", "berth", "forecast", "--query=up", f"--prometheus={server.url}"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "partial answer: store unavailable" in done.stderr


@pytest.mark.parametrize(
    "reply",
    ["<html>", {}, [], {"data": {"result": [{"metric": {}, "values": [[1, "x"]]}]}}, "[" * 10**5],
    ids=range(5),
)
async def test_another_kind_of_server_is_not_taken_for_an_empty_prometheus(caller, reply):
    async with serving(**{"api/v1/query_range": reply}) as server:
        with pytest.raises(CallError, match="does not answer as Prometheus does"):
            await Prometheus(caller, server.url).range("up", 1, 2, 1)
