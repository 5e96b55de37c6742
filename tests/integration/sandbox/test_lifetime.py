"""However its owner ends, a sandbox leaves no process."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from berth.errors import BerthError, InputError
from berth.sandbox.programs import cache_directory
from berth.sandbox.sandbox import Sandbox, install
from tests.sandbox.survivors import alive
from tests.waiting import eventually

BERTH = [sys.executable, "-m", "berth", "sandbox"]
OWNER = """
import asyncio, pathlib, sys
from berth.sandbox.sandbox import Sandbox

async def main():
    async with Sandbox(pathlib.Path(sys.argv[1])) as sandbox:
        await sandbox.add_cluster("one")
        await asyncio.sleep(600)

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
async def state(tmp_path, monkeypatch):
    await install()
    monkeypatch.setenv("BERTH_SANDBOX_DIR", str(tmp_path / "state"))
    yield tmp_path / "state"
    berth("down")


def berth(*arguments):
    return subprocess.run([*BERTH, *arguments], capture_output=True, text=True, timeout=240)


def status():
    return json.loads(berth("status", "-o", "json").stdout)


def launch(command):
    """As from a terminal, even where the test run itself ignores Ctrl-C."""
    return psutil.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


async def family_once_serving(owner):
    def family():
        children = owner.children(recursive=True)
        return any(child.name() == "kube-apiserver" for child in children) and children

    return await eventually(family)


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name
)
@pytest.mark.parametrize("owner_is", ["script", "up"])
async def test_an_owner_that_is_ended_during_start_up_leaves_nothing(state, owner_is, ending):
    command = [*BERTH, "up", "--clusters=0"] if owner_is == "up" else [sys.executable, "-c", OWNER, state]
    with launch(command) as owner:
        family = await family_once_serving(owner)
        owner.send_signal(ending)
        _, complaints = owner.communicate(timeout=60)
    assert owner.returncode != 0
    await eventually(lambda: not alive(family))
    if owner_is == "up":
        assert b"Traceback" not in complaints
        assert status()["state"] == "stopped"


async def test_leaving_the_block_ends_everything_at_once():
    async with Sandbox() as sandbox:
        cluster = await sandbox.add_cluster("one", controller_manager=False, kubelets=False)
        family = [psutil.Process(pid) for pid in cluster.pids.values()]
    assert len(family) == 2
    assert not alive(family)
    assert not sandbox.directory.exists()


async def test_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(InputError, match="not empty"):
        await Sandbox(tmp_path).__aenter__()


async def test_a_server_that_cannot_start_is_explained(tmp_path, monkeypatch):
    cache = tmp_path / "cache/berth"
    cache.mkdir(parents=True)
    for package in cache_directory().glob("*/.complete"):
        prefix = cache / package.parent.name
        if "server" not in prefix.name:
            prefix.symlink_to(package.parent)
            continue
        (prefix / "bin").mkdir(parents=True)
        (prefix / ".complete").touch()
        (prefix / "bin/kube-apiserver").write_text("#!/bin/sh\necho out of luck; exit 9")
        (prefix / "bin/kube-apiserver").chmod(0o700)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))

    async with Sandbox() as sandbox:
        with pytest.raises(BerthError, match=r"kube-apiserver of one exited with status 9.*\n  out of luck"):
            await sandbox.add_cluster("one")
        assert not sandbox.clusters
    failed = berth("up", "--clusters=0")
    assert failed.returncode == 1
    assert "out of luck" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert status()["state"] == "stopped"


async def test_up_use_crash_and_down(state):
    assert "run `berth sandbox up`" in berth("kubectl", "get", "nodes").stderr
    started = berth("up", "--clusters=1", "--nodes=2", f"--dir={state}")
    assert started.returncode == 0, started.stderr
    up = status()
    assert [(each["name"], each["ready"]) for each in up["clusters"]] == [("hub", True), ("cluster1", True)]
    assert all(text in started.stdout for text in (up["kubeconfig"], up["kubectl"], "simulated"))

    nodes = json.loads(berth("kubectl", "--context", "cluster1", "get", "nodes", "-o", "json").stdout)[
        "items"
    ]
    assert [node["status"]["allocatable"].get("nvidia.com/gpu") for node in nodes] == ["4", None]
    assert "kubectl controls" in berth("kubectl", "--help").stdout
    run = berth(
        "kubectl", "run", "x", "--image=x", "-ojsonpath={.spec.containers[0].args}", "--", "-h", "--", ""
    )
    assert json.loads(run.stdout) == ["-h", "--", ""]
    again = berth("up")
    assert (again.returncode, "already up" in again.stderr) == (1, True)

    crashed = up["clusters"][0]["pids"]["kube-apiserver"]
    psutil.Process(crashed).kill()
    await eventually(lambda: status()["clusters"][0]["pids"].get("kube-apiserver", crashed) != crashed)
    assert berth("kubectl", "get", "pod", "x").returncode == 0

    family = psutil.Process(up["supervisor"]).children(recursive=True)
    assert berth("down").stdout == "The sandbox is down.\n"
    assert not alive(family)
    assert [file.name for file in state.iterdir()] == ["berth-sandbox.lock"]
    assert berth("down").returncode == 0


async def test_killing_the_supervisor_ends_the_sandbox():
    assert berth("up", "--clusters=0").returncode == 0
    supervisor = psutil.Process(status()["supervisor"])
    family = supervisor.children(recursive=True)
    assert len(family) >= 4
    supervisor.kill()
    await eventually(lambda: not alive(family))
    assert status()["state"] == "stopped"
