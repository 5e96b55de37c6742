"""Users who have `edit` in one namespace of the hub, and nothing else."""

import asyncio
import json

from berth.api.job_queries import JobQuery
from berth.api.meta import Namespace
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.registration.accounts import ROLE_BINDINGS, SERVICE_ACCOUNTS, Account
from berth.registration.credential import kubeconfig_for
from berth.runtime.permissions import Permission
from tests.integration.charts import until_allowed
from tests.integration.membership import berth


class Researcher:
    def __init__(self, namespace, kubeconfig):
        self.namespace, self.kubeconfig = namespace, kubeconfig

    def connect(self):
        return Client(load_connection(self.kubeconfig))

    async def berth(self, *arguments):
        return await asyncio.to_thread(berth, *arguments, f"--kubeconfig={self.kubeconfig}")

    async def says(self, *arguments):
        done = await self.berth(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout


async def researcher(hub, namespace, folder):
    await hub.apply(Namespace.resource, {"metadata": {"name": namespace}})
    await hub.apply(SERVICE_ACCOUNTS, {"metadata": {"name": "researcher"}}, namespace)
    binding = {
        "metadata": {"name": "researcher"},
        "roleRef": {"apiGroup": ROLE_BINDINGS.group, "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "name": "researcher", "namespace": namespace}],
    }
    await hub.apply(ROLE_BINDINGS, binding, namespace)
    reply = await hub.create(
        SERVICE_ACCOUNTS, {"spec": {}}, namespace, name="researcher", subresource="token"
    )
    account, token = Account(namespace, "researcher", {}), json.loads(reply)["status"]["token"]
    (kubeconfig := folder / f"{namespace}.kubeconfig").write_bytes(
        kubeconfig_for(hub.connection, "hub", account, token)
    )
    async with (made := Researcher(namespace, kubeconfig)).connect() as client:
        await until_allowed(client, [Permission(JobQuery.resource, ("create",), namespace=namespace)])
    return made
