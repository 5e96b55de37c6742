"""A tenant, a password and a client certificate reach --prometheus, and no other server."""

import base64
import os
import ssl
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from berth.api.codec import convert
from berth.api.scoring import MetricEntry
from berth.cli import app
from berth.errors import InputError
from berth.http.client import CallError, HttpClient
from berth.prometheus.settings import PrometheusSettings
from berth.sandbox.credentials import Authority
from berth.score.agent.rounds import Rounds
from tests.score.stand_ins import metric_entry

PASSWORD = "pä ss:word"
BASIC = "Basic " + base64.b64encode(f"grafana:{PASSWORD}".encode()).decode()


@pytest.fixture
def files(tmp_path):
    authority = Authority()
    contents = {"ca": authority.certificate, "server": b"".join(authority.server())}
    contents |= dict(zip(("cert", "key"), authority.client("first"), strict=True))
    contents |= dict(zip(("next-cert", "next-key"), authority.client("second"), strict=True))
    for name, content in (contents | {"password": f"{PASSWORD}\n".encode()}).items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@asynccontextmanager
async def prometheus(files):
    """Gives its settings, and who called: the tenant, the authorization and the certificate's name."""

    async def answer(request):
        certificate = request.transport.get_extra_info("peercert")
        name = certificate and certificate["subject"][0][0][1]
        callers.append((request.headers.get("X-Scope-OrgID"), request.headers.get("Authorization"), name))
        if request.query["query"] == "refused":
            return web.json_response({"error": f"{PASSWORD} of {BASIC} is wrong"}, status=401)
        return web.json_response({"data": {"resultType": "scalar", "result": [1, "2"]}})

    callers, routes = [], web.Application()
    routes.router.add_get("/{path:.*}", answer)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=files / "ca")
    tls.load_cert_chain(files / "server")
    tls.verify_mode = ssl.CERT_OPTIONAL
    server = TestServer(routes, host="127.0.0.1")
    await server.start_server(ssl=tls)
    async with server:
        login = "team-a", "grafana", files / "password", files / "cert", files / "key"
        yield PrometheusSettings(f"https://127.0.0.1:{server.port}/own", None, files / "ca", *login), callers


async def test_all_three_are_sent_and_follow_their_files_and_no_error_shows_the_password(files):
    async with prometheus(files) as (settings, callers), HttpClient(files / "ca") as http:
        settings.check()
        await settings.client(http).instant("up", 1)
        for name in "cert", "key":
            (files / f"next-{name}").replace(files / name)
            os.utime(files / name, (1, 1))
        with pytest.raises(
            CallError, match=r"\[token\] of Basic \[token\] is wrong; check the user and password"
        ):
            await settings.client(http).instant("refused", 1)
    assert callers == [("team-a", BASIC, "first"), ("team-a", BASIC, "second")]


async def test_a_score_that_names_another_address_is_sent_none_of_them(files):
    async with prometheus(files) as (settings, callers), HttpClient(files / "ca") as http:
        rounds = Rounds(http, "cluster", settings, None)
        for url in None, settings.prometheus, settings.prometheus.replace("/own", "/other"):
            await rounds.measure(convert(metric_entry("m", "up", prometheus={"url": url}), MetricEntry), 1)
    assert callers == [("team-a", BASIC, "first"), ("team-a", None, "first"), (None, None, None)]


@pytest.mark.parametrize(
    "command", [["agent"], ["sizer"], ["score", "try", "-f=-"], ["forecast", "--horizon=1", "--query=up"]]
)
def test_every_command_that_queries_takes_the_flags(command):
    flags = "--prometheus=https://127.0.0.1", "--prometheus-user=grafana"
    run, bound, _ = app.parse_args([*command, *flags], exit_on_error=False)
    with pytest.raises(InputError, match="give both --prometheus-user and --prometheus-password-file"):
        run(*bound.args, **bound.kwargs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prometheus": ""}, "--prometheus-tenant goes only to --prometheus"),
        ({"prometheus": "http://127.0.0.1"}, "begins with https://"),
        ({"prometheus_tenant": "a\r\nX-Other: b"}, "one line of ASCII"),
        ({"prometheus_user": "a:b"}, "no colon"),
        ({"prometheus_token_file": "password"}, "remove one"),
        ({"prometheus_password_file": "absent"}, "absent: No such file"),
        ({"prometheus_key_file": "next-key"}, "next-key: expected a certificate and its key"),
        ({"prometheus_cert_file": "absent"}, "absent: No such file"),
    ],
)
def test_a_wrong_flag_is_named(files, change, message):
    login = "team-a", "grafana", files / "password", files / "cert", files / "key"
    settings = PrometheusSettings("https://127.0.0.1", None, None, *login)
    change = {name: files / value if name.endswith("_file") else value for name, value in change.items()}
    with pytest.raises(InputError, match=message):
        replace(settings, **change).check()
