"""Joined clusters, and the processes and parts that serve them."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress

from yarl import URL

from berth.api.manifest_work import ManifestWork
from berth.api.registration import JoinedCluster
from berth.kube.client import Client, Forbidden
from berth.kube.kubeconfig import load_connection
from berth.registration.core.liveness import AVAILABLE
from berth.registration.credential import stored_connection
from berth.registration.join import Membership, join
from tests.integration.conftest import unique_name
from tests.integration.schedule.cluster import SchedulerProcess
from tests.waiting import eventually

BERTH = (sys.executable, "-m", "berth")


def berth(*arguments):
    return subprocess.run([*BERTH, *arguments], capture_output=True, text=True, timeout=60)


def connect(cluster):
    return Client(load_connection(cluster.kubeconfig))


class BerthProcess(SchedulerProcess):
    """Any long-running command. Leaving the `with` block kills it."""

    def __init__(self, log, *arguments):
        self._log = log
        with log.open("wb") as output:
            self.child = subprocess.Popen([*BERTH, *arguments], stderr=output)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Link:
    """A loopback relay to a cluster's API server that can be cut, which is quicker than a restart."""

    def __init__(self, cluster, kubeconfig):
        self.kubeconfig = kubeconfig
        self._cluster = cluster
        self._port = URL(load_connection(cluster.kubeconfig).server).port
        self._writers = []
        self._up = True

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1")
        self.address = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        direct = self._cluster.kubeconfig.read_text()
        self.kubeconfig.write_text(direct.replace(f"https://127.0.0.1:{self._port}", self.address))
        return self

    async def __aexit__(self, *_):
        self.cut()
        self._server.close()

    def cut(self):
        self._up = False
        while self._writers:
            self._writers.pop().transport.abort()

    def mend(self):
        self._up = True

    async def _relay(self, reader, writer):
        async def copy(source, sink):
            with suppress(OSError), closing(sink):
                while data := await source.read(65536):
                    sink.write(data)

        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += writer, server_writer
        if not self._up:
            self.cut()
        await asyncio.gather(copy(reader, server_writer), copy(server_reader, writer))


@asynccontextmanager
async def running(*parts):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(part) for part in parts]
        yield
        for task in tasks:
            task.cancel()


def new_membership():
    """With an agent namespace of its own, one cluster can join many times."""
    return Membership(name := unique_name(), namespace=name)


async def joined(hub_client, client, lease_seconds=None):
    await join(hub_client, client, membership := new_membership())
    if lease_seconds:
        await set_lease(hub_client, membership.name, lease_seconds)
    return membership


async def set_lease(hub_client, name, seconds):
    await hub_client.patch(JoinedCluster.resource, name, {"spec": {"leaseDurationSeconds": seconds}})


@asynccontextmanager
async def as_member(client, membership):
    """A client of the hub with the cluster's credential, once its rights are in force."""

    async def in_force():
        with suppress(Forbidden):
            await hub.list(ManifestWork, membership.name)
            return await hub.get(JoinedCluster, membership.name)

    async with Client(await stored_connection(client, membership.namespace, membership.addon)) as hub:
        await eventually(in_force)
        yield hub


async def reaches(hub_client, name, status, *taint_keys):
    """The cluster, once it has this Available status and these taints."""

    async def check():
        member = await hub_client.get(JoinedCluster, name)
        assert getattr(member.condition(AVAILABLE), "status", None) == status
        assert tuple(taint.key for taint in member.spec.taints) == taint_keys
        return member

    return await eventually(check)
