"""A real RabbitMQ. Its listeners, Erlang's distribution and epmd are all on loopback."""

import asyncio
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from berth.errors import BerthError
from berth.sandbox.background import Background
from berth.sandbox.credentials import Authority
from berth.sandbox.files import write_private
from berth.sandbox.processes import Process, ProcessGroup
from berth.sandbox.programs import program

HOST = "127.0.0.1"
USER = "berth"

_ERLANG_FLAGS = (
    "-noinput",
    "-start_epmd false",
    "-kernel inet_dist_use_interface {127,0,0,1}",
    "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none",  # Idle schedulers would spin on the sandbox's cores.
)


class RabbitMQ:
    """Made by `Sandbox.start_rabbitmq`. With `tls`, it also listens at `tls_url`."""

    def __init__(self, directory: Path, group: ProcessGroup, *, tls: bool = False) -> None:
        self.directory = directory
        self.processes: dict[str, Process] = {}
        """By program: epmd, rabbitmq."""
        self.password = secrets.token_hex(16)
        self.port, self._epmd_port, self._distribution_port = (group.reserve_port() for _ in range(3))
        self.url = f"amqp://{USER}:{self.password}@{HOST}:{self.port}/"
        self.tls_url: str | None = None
        self.ca_file: Path | None = None
        self._group = group
        self._last_listener = self.port

        directory.mkdir(mode=0o700)
        settings: dict[str, object] = {
            "listeners.tcp.default": f"{HOST}:{self.port}",
            "default_user": USER,
            "default_pass": self.password,
            "log.console": "true",
            "log.file": "false",
        }
        if tls:
            authority, port = Authority(), group.reserve_port()
            self._last_listener = port
            self.tls_url = f"amqps://{USER}:{self.password}@{HOST}:{port}/"
            self.ca_file = write_private(directory / "ca.crt", authority.certificate)
            write_private(directory / "server.pem", b"".join(authority.server()))
            settings["listeners.ssl.default"] = f"{HOST}:{port}"
            settings["ssl_options.certfile"] = settings["ssl_options.keyfile"] = "server.pem"
        lines = (f"{key} = {value}\n" for key, value in settings.items())
        write_private(directory / "rabbitmq.conf", "".join(lines))

    async def start(self) -> None:
        """Returns when it takes connections. After a stop it has the same address and data."""
        programs = (await program("rabbitmq-server")).parent
        if not self._runs("epmd"):  # Left to Erlang, it would be a daemon that outlives the sandbox.
            await self._start("epmd", programs / "epmd", programs, self._epmd_port)
        if not self._runs("rabbitmq"):
            server = programs.parent / "lib/rabbitmq/sbin/rabbitmq-server"
            await self._start("rabbitmq", server, programs, self._last_listener)

    def stop(self) -> None:
        """As in a crash: connections break, and new ones are refused."""
        self.processes["rabbitmq"].kill()

    def _runs(self, name: str) -> bool:
        return name in self.processes and self.processes[name].running

    async def _start(self, name: str, executable: Path, programs: Path, port: int) -> None:
        log, environment = self.directory / f"{name}.log", self._environment(programs)
        process = self._group.start(name, [executable], log=log, cwd=self.directory, env=environment)
        self.processes[name] = process
        await process.wait_until(lambda: _listens(port))

    def _environment(self, programs: Path) -> dict[str, str]:
        return {
            "PATH": f"{programs}{os.pathsep}{os.defpath}",
            "HOME": str(self.directory),  # for Erlang's cookie
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_ALLOW_INPUT": "1",  # The script then becomes the server, instead of its parent.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": " ".join(_ERLANG_FLAGS),
            "RABBITMQ_NODENAME": "berth@localhost",
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_CONFIG_FILE": str(self.directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.directory / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_LOG_BASE": str(self.directory),
        }


async def run_beside(background: Background, on_ready: Callable[[RabbitMQ], None], *, tls: bool) -> None:
    """Runs one for as long as that sandbox is up."""
    if background.status().state != "running":
        raise BerthError(f"no sandbox is ready in {background.directory}; run `berth sandbox up`")
    with tempfile.TemporaryDirectory(prefix="berth-rabbitmq-") as folder, closing(ProcessGroup()) as group:
        broker = RabbitMQ(Path(folder) / "rabbitmq", group, tls=tls)
        await broker.start()
        on_ready(broker)
        while background.status().state == "running":
            if not (server := broker.processes["rabbitmq"]).running:
                raise server.failure("exited")
            await asyncio.sleep(0.2)


async def _listens(port: int) -> bool:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(HOST, port), 5)
    except OSError:
        return False
    writer.close()
    return True
