import json
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import uvloop

from berth.kube.credentials import EXEC_API_VERSIONS, ExecPlugin
from berth.kube.errors import Unauthorized
from tests.waiting import eventually

V1, V1BETA1 = EXEC_API_VERSIONS


def shell(script, **options):
    return ExecPlugin(V1, "sh", ("-c", script), **options)


def printing(status, version=V1):
    return shell('printf %s "$REPLY"', env={"REPLY": json.dumps({"apiVersion": version, "status": status})})


@pytest.mark.parametrize(("lifetime", "good_for"), [(900, 890), (8, 4), (-900, 1)])
async def test_a_token_is_renewed_a_little_before_it_expires(lifetime, good_for):
    expiry = datetime.now(UTC) + timedelta(seconds=lifetime)
    credential = await printing({"token": "t", "expirationTimestamp": expiry.isoformat()}).fetch()
    assert 1 <= credential.good_for <= good_for


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (ExecPlugin(V1, "./absent", install_hint="Install it."), "No such file or directory. Install it."),
        (shell("exit 3"), "exit code 3"),
        (shell("echo hunter2"), "did not print JSON"),
        (shell("yes hunter2"), "more than 1 MiB"),
        (printing({"token": "hunter2"}, V1BETA1), "exec.apiVersion in the kubeconfig"),
        (printing({"clientKeyData": "hunter2"}), "neither a token nor a certificate"),
        (printing({"token": "hunter2", "expirationTimestamp": "soon"}), "status.expirationTimestamp"),
    ],
)
async def test_a_failing_plugin_is_named_and_its_output_is_not_shown(plugin, message):
    with pytest.raises(Unauthorized, match=f"exec plugin {plugin.command}") as caught:
        await plugin.fetch()
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


async def test_a_plugin_that_hangs_is_ended_with_its_children(tmp_path):
    marker = str(tmp_path)
    with pytest.raises(Unauthorized, match=r"did not finish within 0\.3 s"):
        await shell(f"sleep 100 & echo $! > {marker}/pid; wait", timeout=0.3).fetch()

    def ended():
        try:
            return psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
        except (psutil.NoSuchProcess, FileNotFoundError, ValueError):
            return True

    await eventually(ended, seconds=10)


def test_a_plugin_runs_and_is_ended_on_the_controllers_loop():
    assert uvloop.run(printing({"token": "t"}).fetch()).token == "t"
    with pytest.raises(Unauthorized, match="did not finish"):
        uvloop.run(shell("sleep 60 & wait", timeout=0.1).fetch())
    with pytest.raises(Unauthorized, match="No such file"):
        uvloop.run(ExecPlugin(V1, "./absent").fetch())
