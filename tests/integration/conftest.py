"""Real control planes. One takes seconds to start, so prefer the shared ones.

Other tests use a shared cluster too: work in your own namespace, give nodes names and labels of your own,
and delete them afterwards. A test that stops a server, or needs to see every node, takes `new_cluster`.
"""

import uuid
from pathlib import Path

import pytest
import pytest_asyncio

from berth.api.meta import Namespace
from berth.app.install import DEFINITIONS
from berth.kube import installer
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.sandbox.sandbox import Sandbox

session_fixture = pytest_asyncio.fixture(scope="session", loop_scope="session")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.integration)


def unique_name():
    return f"test-{uuid.uuid4().hex[:8]}"


@session_fixture
async def sandbox(tmp_path_factory):
    async with Sandbox(tmp_path_factory.mktemp("sandbox")) as sandbox:
        yield sandbox


@session_fixture
async def cluster(sandbox):
    """Shared. An API server alone: nothing changes an object but the tests."""
    return await sandbox.add_cluster("bare", controller_manager=False, kubelets=False)


@session_fixture
async def full_cluster(sandbox):
    """Shared. With a controller manager and simulated kubelets."""
    return await sandbox.add_cluster("full")


@session_fixture
async def hub(sandbox):
    """Shared. An API server alone, with berth's CRDs. Nothing finishes the deletion of a namespace there."""
    hub = await sandbox.add_cluster("hub", controller_manager=False, kubelets=False)
    async with Client(load_connection(hub.kubeconfig)) as client:
        await installer.install(client, DEFINITIONS)
    return hub


@pytest.fixture
async def hub_client(hub):
    async with Client(load_connection(hub.kubeconfig)) as client:
        yield client


@pytest.fixture
async def hub_namespace(hub_client):
    """The name of a fresh namespace in `hub`."""
    await hub_client.create(Namespace.resource, {"metadata": {"name": (name := unique_name())}})
    return name


@pytest.fixture
async def new_cluster(sandbox):
    """`await new_cluster(kubelets=True)` starts a cluster for this test alone."""
    names = []

    async def start(*, controller_manager=False, kubelets=False):
        names.append(name := unique_name())
        return await sandbox.add_cluster(name, controller_manager=controller_manager, kubelets=kubelets)

    yield start
    for name in sandbox.clusters.keys() & names:
        sandbox.remove_cluster(name)


@pytest.fixture
async def client(cluster):
    async with Client(load_connection(cluster.kubeconfig)) as client:
        yield client


@pytest.fixture
async def namespace(client):
    """The name of a fresh namespace in `cluster`."""
    await client.create(Namespace.resource, {"metadata": {"name": (name := unique_name())}})
    return name


@pytest.fixture
async def full_client(full_cluster):
    async with Client(load_connection(full_cluster.kubeconfig)) as client:
        yield client


@pytest.fixture
async def full_namespace(full_client):
    """The name of a fresh namespace in `full_cluster`. It is deleted afterwards, with its workloads."""
    await full_client.create(Namespace.resource, {"metadata": {"name": (name := unique_name())}})
    yield name
    await full_client.delete(Namespace.resource, name)
