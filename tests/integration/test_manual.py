"""Types the manual's commands into one shell: the tour, then every other page, then the tour's ending."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from berth.sandbox.sandbox import install
from tests.manual.pages import PAGES, ROOT, commands
from tests.waiting import eventually

TOUR = ROOT / "docs/quickstart.md"
ENDING = 2
"""The tour's last commands, which stop the fleet."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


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

    async def start(self, text):
        """Gives its process id once it has logged something, as a reader would wait."""
        self._started += 1
        own_log = re.search(r"2> (\S+)", text)
        log = self.home / (own_log[1] if own_log else f"{self._started}.log")
        pid = self.ask(f"{text.removesuffix('&')} < /dev/null > {log} 2>&1 & echo $!")
        awaited = "leading" if text.startswith("berth hub") else "\n"
        await eventually(lambda: log.exists() and awaited in log.read_text())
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
                continue
            printed = iter(line.rstrip() for line in self.run(text).splitlines())
            assert [line for line in command.output if line not in printed] == [], text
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
        tour = commands(TOUR)
        await shell.follow(tour[:-ENDING])
        for page in PAGES:
            shown = [command for command in commands(page) if command.runs and page != TOUR]
            for pid in await shell.follow(shown):
                shell.run(f"kill {pid} && wait {pid}")
        await shell.follow(tour[-ENDING:])
        shell.run("wait")
        assert [log.name for log in shell.home.glob("*.log") if "Traceback" in log.read_text()] == []
    finally:
        shell.close()
