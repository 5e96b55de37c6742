"""Types the manual's commands into one shell: the quick start, every other page, and then the fleet's end."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from berth.sandbox.sandbox import install
from tests.manual.pages import PAGES, QUICK_START, ROOT, commands
from tests.waiting import eventually

LIVE = "berth jobs", "berth explain", "berth status"
"""What these print may take a moment to come about, and has durations that vary."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def without_durations(line):
    return " ".join(re.sub(r"\b[\d.]+[smh]\b", "", line).split())


class Shell:
    def __init__(self, home):
        (home / "examples").symlink_to(ROOT / "examples")
        self.home = home
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "BERTH_SANDBOX_DIR": str(home / "sandbox"),
            "KUBECACHEDIR": str(home / "kubectl"),
            "no_proxy": "localhost,127.0.0.1",
        }
        self.bash = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            cwd=home,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._started = 0

    def ask(self, text):
        self.bash.stdin.write(text + "\n")
        self.bash.stdin.flush()
        return self.bash.stdout.readline().strip()

    def run(self, text):
        status = self.ask(f"{{ {text}\n}} < /dev/null > stdout 2> stderr; echo $?")
        assert status == "0", f"{text}\n{(self.home / 'stderr').read_text()}"
        return (self.home / "stdout").read_text()

    def check(self, text, shown, comparable):
        """The lines that the page shows must be printed, in their order."""
        output = self.run(text)
        printed = map(comparable, output.splitlines())
        assert [line for line in shown if comparable(line) not in printed] == [], f"{text}\n{output}"
        return True

    async def start(self, text):
        """Gives its process id once it has logged something, as a reader would wait."""
        self._started += 1
        log = self.home / f"{self._started}.log"
        pid = self.ask(f"{text.removesuffix('&')} < /dev/null > {log} 2>&1 & echo $!")
        await eventually(lambda: log.exists() and "\n" in log.read_text())
        self.run(f"kill -0 {pid} || {{ cat {log} >&2; false; }}")
        return pid

    async def follow(self, shown):
        """Gives the process ids of what it left in the background."""
        ports = {port: free_port() for each in shown for port in re.findall(r"--port (\d+)", each.text)}
        pids = []
        for command in shown:
            if command.text.startswith("curl") and not shutil.which("curl"):
                continue
            text = re.sub(r"\d+", lambda number: ports.get(number[0], number[0]), command.text)
            if text.endswith("&"):
                pids.append(await self.start(text))
            elif command.output and text.startswith(LIVE):
                await eventually(partial(self.check, text, command.output, without_durations), interval=1)
            else:
                self.check(text, command.output, str.rstrip)
        return pids

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.bash.pid, signal.SIGKILL)
        self.bash.communicate()
        down = [sys.executable, "-m", "berth", "sandbox", "down"]
        subprocess.run(down, env=self.environment, capture_output=True, timeout=60, check=True)


@pytest.mark.timeout(600)
async def test_the_manuals_commands_run(tmp_path_factory):
    await install()
    shell = Shell(tmp_path_factory.mktemp("m"))
    try:
        *start, end = commands(QUICK_START)
        await shell.follow(start)
        for page in PAGES:
            shown = [command for command in commands(page) if command.runs and page != QUICK_START]
            for pid in await shell.follow(shown):
                shell.run(f"kill {pid} && wait {pid}")
        logs = [*shell.home.glob("*.log"), *shell.home.glob("sandbox/**/berth-*.log")]
        assert "berth-hub.log" in {log.name for log in logs}
        assert [log for log in logs if "Traceback" in log.read_text()] == []
        await shell.follow([end])
    finally:
        shell.close()
