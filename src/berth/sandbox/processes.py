"""Child processes that cannot outlive their owner. Nothing here is tied to one event loop."""

import asyncio
import socket
import ssl
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import aiohttp

from berth.errors import BerthError
from berth.sandbox.files import log_tail

START_SECONDS = 180
COMMAND_SECONDS = 120

Command = Sequence[str | Path]


async def serves(url: str, tls: ssl.SSLContext | bool = True, containing: str = "") -> bool:
    """A readiness check for `Process.wait_until`."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
            session.get(url, ssl=tls) as response,
        ):
            return response.ok and containing in await response.text()
    except (aiohttp.ClientError, TimeoutError):
        return False


class Process:
    def __init__(self, name: str, child: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.pid = child.pid
        self.log = log
        self._child = child

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def kill(self) -> None:
        """A sandbox's data is disposable, and an API server's graceful exit waits a minute for watches."""
        self._child.kill()
        self._child.wait()

    async def wait_until(self, ready: Callable[[], Awaitable[bool]], seconds: float = START_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not await ready():
            if not self.running:
                raise self.failure(f"exited with status {self._child.returncode}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {seconds:g} s")
            await asyncio.sleep(0.1)

    def failure(self, what: str) -> BerthError:
        return BerthError(f"{self.name} {what}. The end of {self.log}:\n{log_tail(self.log)}")


class ProcessGroup:
    """Its leader waits on a pipe from the owner, and kills the group when the pipe closes.

    The kernel closes it however the owner ends, kill -9 included. A terminal's Ctrl-C does not reach the
    group, so the owner can still use its clusters while it cleans up.
    """

    def __init__(self) -> None:
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._members: list[Process] = []
        self._ports: list[socket.socket] = []

    def start(
        self, name: str, command: Command, *, log: Path, cwd: Path, env: Mapping[str, str] | None = None
    ) -> Process:
        with log.open("ab") as output:
            try:
                child = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    umask=0o077,
                    process_group=self._leader.pid,
                )
            except OSError as error:
                raise BerthError(f"cannot start {name}: {error}") from None
        process = Process(name, child, log)
        self._members = [*(member for member in self._members if member.running), process]
        return process

    async def run(
        self,
        command: Command,
        *,
        stdin: str = "",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> str:
        """Run a short command and give its output. Raises BerthError, with its complaint, if it fails."""
        name = Path(command[0]).name
        try:
            result = await asyncio.to_thread(
                subprocess.run,
                command,
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                cwd=cwd,
                env=env,
                timeout=COMMAND_SECONDS,
                process_group=self._leader.pid,
            )
        except subprocess.TimeoutExpired:
            raise BerthError(f"{name} did not finish in {COMMAND_SECONDS} s") from None
        if result.returncode:
            raise BerthError(f"{name} failed: {result.stderr.strip()}")
        return result.stdout

    def reserve_port(self) -> int:
        """A loopback port that the kernel offers to nobody else until the group closes.

        The socket never listens, so a server that allows reuse can bind beside it, and again after a restart.
        """
        holder = socket.socket()
        self._ports.append(holder)
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return int(holder.getsockname()[1])

    def close(self) -> None:
        self._leader.communicate()
        for member in self._members:
            member.kill()
        for holder in self._ports:
            holder.close()
