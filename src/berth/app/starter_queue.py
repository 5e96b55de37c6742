"""A first queue, so that a new hub takes Jobs. The nodes limit them, and no quota does."""

from collections.abc import Collection

from berth.api.kueue import ClusterQueue, LocalQueue, ResourceFlavor
from berth.api.meta import Namespace, Object, Resource
from berth.errors import InputError
from berth.kube.client import Client, Document
from berth.kube.installer import InstallResult
from berth.registration.lookup import find, has_namespace
from berth.runtime.permissions import Permission

NAME = "default"
_MADE = "berth.dev/starter-queue"
"""A label on the flavor and the queues that `berth install --starter-queue` made."""
_QUOTAS = {
    "cpu": "1M",
    "memory": "1Pi",
    "ephemeral-storage": "1Pi",
    "nvidia.com/gpu": "1M",
    "amd.com/gpu": "1M",
}


def permissions(namespaces: Collection[str]) -> list[Permission]:
    return [
        Permission(ClusterQueue.resource, ("list",)),
        *(Permission(Namespace.resource, ("get",), name=each) for each in namespaces),
        *(
            Permission(kind.resource, ("get", "create", "patch"), name=NAME)
            for kind in (ResourceFlavor, ClusterQueue, LocalQueue)
        ),
    ]


def manifests(namespaces: Collection[str]) -> list[Document]:
    quotas = [{"name": name, "nominalQuota": amount} for name, amount in _QUOTAS.items()]
    group = {"coveredResources": list(_QUOTAS), "flavors": [{"name": NAME, "resources": quotas}]}
    return [
        _manifest(ResourceFlavor.resource, {}),
        _manifest(ClusterQueue.resource, {"namespaceSelector": {}, "resourceGroups": [group]}),
        *(_manifest(LocalQueue.resource, {"clusterQueue": NAME}, namespace=each) for each in namespaces),
    ]


async def check(client: Client, namespaces: Collection[str]) -> None:
    if missing := [each for each in namespaces if not await has_namespace(client, each)]:
        raise InputError(f"--starter-queue: the hub has no namespace {', '.join(missing)}; create it first")


async def install(client: Client, namespaces: Collection[str]) -> list[InstallResult]:
    """It changes no object that exists, and gives no way round the quotas of a hub that has queues."""
    if any(_MADE not in each.metadata.labels for each in await client.list(ClusterQueue)):
        return [InstallResult(f"clusterqueue/{NAME}", "foreign", "not made; the hub has queues of its own")]
    results = []
    kinds: list[type[Object]] = [ResourceFlavor, ClusterQueue, *[LocalQueue] * len(namespaces)]
    for kind, manifest in zip(kinds, manifests(namespaces), strict=True):
        namespace = manifest["metadata"].get("namespace", "")
        if not (exists := await find(client, kind, NAME, namespace)):
            await client.apply(kind.resource, manifest)
        title = f"{kind.resource.kind.lower()}/{NAME}" + (f" in {namespace}" if namespace else "")
        results.append(InstallResult(title, "unchanged" if exists else "created"))
    return results


def _manifest(resource: Resource, spec: Document, **metadata: str) -> Document:
    header = {"apiVersion": resource.api_version, "kind": resource.kind}
    return header | {"metadata": {"name": NAME, "labels": {_MADE: "true"}, **metadata}, "spec": spec}
