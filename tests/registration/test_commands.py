import asyncio

import pytest
from structlog.testing import capture_logs

from berth.api.config import Secret
from berth.api.meta import ObjectMeta
from berth.cli import app
from berth.errors import BerthError, InputError
from berth.kube.connection import Connection
from berth.registration import credential
from berth.runtime.runnables import keep_running


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("join Edge_1 --hub-context hub", "'Edge_1' cannot name a namespace"),
        ("join kube-system --hub-context hub", "would get rights in the hub's 'kube-system'"),
        ("join edge --hub-context hub --label gpu", "'gpu' has no value"),
        ("join edge", "--hub-kubeconfig or --hub-context"),
        ("leave edge", "--hub-kubeconfig or --hub-context"),
        ("hub --disable availability,nothing", "no controller is called 'nothing'; choose from availability"),
    ],
)
def test_bad_flags(command, message):
    with pytest.raises(InputError, match=message):
        app(command.split(), exit_on_error=False)


def secret(kubeconfig):
    return Secret(ObjectMeta(name="s", namespace="n"), {"kubeconfig": kubeconfig})


async def test_the_stored_credential_reads_back_and_is_never_shown():
    hub = Connection("https://127.0.0.1:1", certificate_authority=b"pem", tls_server_name="hub")
    stored = secret(credential.kubeconfig(hub, "123", "s3cret"))
    read = credential.connection_in(stored)
    assert (read.server, read.certificate_authority, read.tls_server_name) == (hub.server, b"pem", "hub")
    assert (read.namespace, (await read.credentials.fetch()).token) == ("123", "s3cret")
    assert "s3cret" not in f"{stored!r} {read!r}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"token: s3cret", b"exec: {command: 'true'}"),
        (b"https:", b"http:"),
        (b"users:", b"users: ["),
        (b"clusters", b"x"),
    ],
)
def test_a_stored_credential_is_only_a_token_for_an_https_server(old, new):
    kubeconfig = credential.kubeconfig(Connection("https://127.0.0.1:1"), "edge", "s3cret").replace(old, new)
    with pytest.raises(InputError, match=r"Secret n/s: kubeconfig: .*Run `berth join` again") as failure:
        credential.connection_in(secret(kubeconfig))
    assert "s3cret" not in str(failure.value)


async def test_a_part_is_tried_again_and_a_repeated_failure_is_logged_once(monkeypatch):
    monkeypatch.setattr("berth.runtime.runnables._LONGEST_PAUSE_SECONDS", 0)
    failures = [ExceptionGroup("", [KeyError("bug")]), BerthError("away"), BerthError("away")]

    async def part():
        if failures:
            raise failures.pop()

    with capture_logs() as logs:
        await asyncio.wait_for(keep_running("part", part), 60)
    assert [(entry["error"], bool(entry["exc_info"])) for entry in logs] == [("away", False), ("'bug'", True)]
