"""Signals, errors, logs and health routes."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import aiohttp
import psutil
import pytest
import structlog

from berth.errors import BerthError
from berth.runtime import process
from berth.runtime.health import serve_health

PROGRAM = """
import asyncio, logging, sys, structlog
from berth.runtime import logs, process

async def main():
    structlog.get_logger().debug("hidden")
    logging.getLogger("library").warning("from a library")
    try:
        print("running", flush=True)
        await asyncio.Event().wait()
    finally:
        print("cleaning", flush=True)
        await asyncio.sleep(float(sys.argv[1]))
        print("clean")

process.serve(main())
"""


def start(cleanup_seconds):
    command = [sys.executable, "-c", PROGRAM, str(cleanup_seconds)]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert child.stdout.readline() == "running\n"
    return child


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_clean_up_run_and_exits_0(stop):
    with start(0.01) as child:
        child.send_signal(stop)
        output, logs = child.communicate()
    assert (child.returncode, output) == (0, "cleaning\nclean\n")
    entries = [json.loads(line) for line in logs.splitlines()]
    assert [(entry["level"], entry["event"]) for entry in entries] == [
        ("warning", "from a library"),
        ("info", "stopping"),
    ]


def test_a_process_whose_log_nobody_reads_still_stops_cleanly():
    with start(0.01) as child:
        child.stderr.close()
        child.terminate()
        assert child.stdout.read() == "cleaning\nclean\n"


def test_a_second_signal_does_not_wait():
    with start(100) as child:
        child.terminate()
        assert child.stdout.readline() == "cleaning\n"
        child.terminate()
        assert child.wait() == -signal.SIGTERM


@pytest.fixture
def as_first_process():
    """The start of a command line that runs the rest as a container does."""
    prefix = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a PID namespace")
    return prefix


def exit_code_after_sigterms(command, lines, **options):
    """One is sent after each of the lines."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as parent:
        try:
            for line in lines:
                assert parent.stdout.readline() == f"{line}\n"
                psutil.Process(parent.pid).children()[0].terminate()
            return parent.wait(60)
        finally:
            parent.kill()


def test_a_containers_first_process_stops_during_its_imports(as_first_process, tmp_path):
    (tmp_path / "cyclopts.py").write_text("import time; print('importing', flush=True); time.sleep(600)")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    command = [*as_first_process, sys.executable, "-m", "berth", "agent"]
    assert exit_code_after_sigterms(command, ["importing"], env=os.environ | {"PYTHONPATH": paths}) == 143


def test_a_containers_first_process_stops_at_a_second_signal(as_first_process):
    command = [*as_first_process, sys.executable, "-c", PROGRAM, "600"]
    assert exit_code_after_sigterms(command, ["running", "cleaning"]) == 143


async def failing(*errors):
    async def fail(error):
        raise error

    async with asyncio.TaskGroup() as outer, asyncio.TaskGroup() as inner:
        for index, error in enumerate(errors):
            (outer if index else inner).create_task(fail(error))


def test_failures_in_task_groups_are_one_message_but_a_bug_is_not_hidden(monkeypatch):
    monkeypatch.setattr(structlog, "is_configured", lambda: True)
    with pytest.raises(BerthError, match="forbidden"):
        process.run(failing(BerthError("forbidden"), BerthError("forbidden")))
    with pytest.raises(ExceptionGroup):
        process.run(failing(BerthError("forbidden"), KeyError("bug")))


async def test_health_routes():
    ready = asyncio.Event()
    async with serve_health(0, ready.is_set) as port, aiohttp.ClientSession() as session:

        async def get(path):
            async with session.get(f"http://127.0.0.1:{port}{path}") as response:
                return response.status, await response.text()

        assert await get("/healthz") == (200, "ok\n")
        assert await get("/readyz") == (503, "not ready\n")
        ready.set()
        assert await get("/readyz") == (200, "ok\n")
        assert "# TYPE python_info gauge" in (await get("/metrics"))[1]
        with pytest.raises(BerthError, match=rf"127\.0\.0\.1:{port}: address already in use; choose another"):
            async with serve_health(port, ready.is_set):
                pass


def test_a_quiet_process_frees_its_cycles():
    code = """
import asyncio, gc, weakref
from berth.runtime import memory, process

class Cycle: ...

async def main():
    freed, cycle = asyncio.Event(), Cycle()
    cycle.itself = cycle
    weakref.finalize(cycle, freed.set)
    del cycle
    await freed.wait()

gc.disable()
memory.SHORTEST_PAUSE_SECONDS = 0.01
process.serve(main())
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60, check=False).returncode == 0
