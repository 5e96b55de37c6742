"""The one etcd of a sandbox. It has no port: only a Unix socket, in a folder closed to other users."""

import json
import shutil
from pathlib import Path

from berth.sandbox.processes import Process, ProcessGroup
from berth.sandbox.programs import program

# etcd 3.4 wants host:port, and makes a socket of that name in its working directory. So clients run there
# too, which also spares them the length limit of a socket's path.
_SOCKET = "client:0"
ENDPOINT = f"unix://{_SOCKET}"
_PEER = "unix://peer:0"


class Etcd:
    process: Process

    def __init__(self, directory: Path, group: ProcessGroup) -> None:
        self.directory = directory
        self._group = group

    async def start(self) -> None:
        self.directory.mkdir(mode=0o700)
        command = [
            str(await program("etcd")),
            "--data-dir=data",
            f"--listen-client-urls={ENDPOINT}",
            f"--advertise-client-urls={ENDPOINT}",
            f"--listen-peer-urls={_PEER}",
            f"--initial-advertise-peer-urls={_PEER}",
            f"--initial-cluster=default={_PEER}",
            "--heartbeat-interval=20",
            "--election-timeout=200",
            "--unsafe-no-fsync",
            "--enable-grpc-gateway=false",
            f"--quota-backend-bytes={8 * 2**30}",
            "--logger=zap",
            "--log-level=error",
        ]
        log = self.directory / "etcd.log"
        self.process = self._group.start("etcd", command, log=log, cwd=self.directory, env={})
        await self.process.wait_until(self._listens)

    async def compact(self) -> None:
        """Forget every revision that a client can have seen so far."""
        written = json.loads(await self._etcdctl("put", "/compacted", "now", "--write-out=json"))
        await self._etcdctl("compact", str(written["header"]["revision"]))

    async def record(self, journal: Path) -> Process:
        """Appends every write of every cluster, from the first on and in order, as lines of JSON."""
        command = [*await _client(), "watch", "--prefix", "/clusters/", "--rev=1", "--write-out=json"]
        return self._group.start("etcd's journal", command, log=journal, cwd=self.directory, env={})

    def discard_data(self) -> None:
        shutil.rmtree(self.directory / "data", ignore_errors=True)

    async def _listens(self) -> bool:
        return (self.directory / _SOCKET).exists()

    async def _etcdctl(self, *arguments: str) -> str:
        command = [*await _client(), "--command-timeout=60s", *arguments]
        return await self._group.run(command, cwd=self.directory, env={})


async def _client() -> list[str]:
    return [str(await program("etcdctl")), f"--endpoints={ENDPOINT}", "--dial-timeout=30s"]
