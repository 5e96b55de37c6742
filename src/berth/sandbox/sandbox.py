"""Clusters that share one etcd, and one lifetime."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from berth.errors import InputError
from berth.manifests import yaml
from berth.sandbox import credentials
from berth.sandbox.cluster import Cluster
from berth.sandbox.etcd import Etcd
from berth.sandbox.files import write_private
from berth.sandbox.processes import ProcessGroup
from berth.sandbox.programs import program
from berth.sandbox.rabbitmq import RabbitMQ

T = TypeVar("T")

_CLUSTER_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class Sandbox:
    """Use with `async with`. Its processes end with the block, or with this process if that dies first.

    `directory` must be new or empty, and keeps the logs afterwards. Without one, nothing is left.
    """

    directory: Path
    group: ProcessGroup
    """Start further programs in it to give them the sandbox's lifetime."""
    etcd: Etcd

    def __init__(self, directory: Path | None = None) -> None:
        self.clusters: dict[str, Cluster] = {}
        self._chosen_directory = directory

    @property
    def kubeconfig(self) -> Path:
        """A context for each cluster. The first cluster added is the current one."""
        return self.directory / "kubeconfig"

    async def __aenter__(self) -> Self:
        await install()
        with ExitStack() as cleanup:
            self.directory = self._make_directory(cleanup)
            self.group = ProcessGroup()
            self.etcd = Etcd(self.directory / "etcd", self.group)
            cleanup.callback(self.etcd.discard_data)
            cleanup.callback(self.group.close)
            await self.etcd.start()
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()  # with no await, so that a cancellation cannot cut it short

    async def add_cluster(
        self,
        name: str,
        *,
        controller_manager: bool = True,
        kubelets: bool = True,
        api_server_flags: Sequence[str] = (),
    ) -> Cluster:
        """Returns when the cluster is ready. Several can be added at once, with `together`."""
        directory = self.directory / "clusters" / name
        if not _CLUSTER_NAME.fullmatch(name):
            raise InputError(f"{name!r} is not a cluster name; use at most 63 small letters, digits and '-'")
        if directory.exists():
            raise InputError(f"the name {name!r} is taken in this sandbox; choose another")
        cluster = Cluster(
            name,
            directory,
            self.etcd,
            self.group,
            controller_manager=controller_manager,
            api_server_flags=api_server_flags,
        )
        self.clusters[name] = cluster
        self._write_kubeconfig()
        try:
            await cluster.start_api_server()
            await together(
                *([cluster.start_controller_manager()] if controller_manager else []),
                *([cluster.start_kubelets()] if kubelets else []),
            )
        except BaseException:
            self.remove_cluster(name)
            raise
        return cluster

    def remove_cluster(self, name: str) -> None:
        """End its processes. Its logs stay, and its name stays taken."""
        for process in self.clusters.pop(name).processes.values():
            process.kill()
        self._write_kubeconfig()

    async def start_rabbitmq(self, *, tls: bool = False) -> RabbitMQ:
        """Returns when it is ready. A sandbox has at most one."""
        broker = RabbitMQ(self.directory / "rabbitmq", self.group, tls=tls)
        await broker.start()
        return broker

    def _make_directory(self, cleanup: ExitStack) -> Path:
        if self._chosen_directory is None:
            directory = Path(tempfile.mkdtemp(prefix="berth-sandbox-"))
            cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
            return directory
        directory = self._chosen_directory.absolute()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise InputError(f"{directory} is not empty; give the sandbox a folder of its own")
        return directory

    def _write_kubeconfig(self) -> None:
        if contexts := {name: cluster.admin for name, cluster in self.clusters.items()}:
            write_private(self.kubeconfig, yaml.dump(credentials.kubeconfig(contexts)))
        else:
            self.kubeconfig.unlink(missing_ok=True)


async def install() -> None:
    """Fetch what every sandbox needs, unless it is in the cache."""
    await together(program("etcd"), program("kube-apiserver"), program("kubectl"), program("prometheus"))


async def together(*steps: Coroutine[Any, Any, T]) -> list[T]:
    """Run them at once. The first failure cancels the others and is raised as itself, not in a group."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(step) for step in steps]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    return [task.result() for task in tasks]
