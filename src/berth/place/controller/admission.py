"""Putting the admission policy on a hub, unless OCM's webhooks have that place."""

import asyncio
import time
from contextlib import suppress

from berth.api.managed_clusters import ManagedClusterSetBinding
from berth.api.meta import Resource
from berth.kube import installer
from berth.kube.client import SERVED_SECONDS, ApiError, Client, Document, NotFound
from berth.place.core.admission import BINDINGS, NAME, POLICIES, manifests
from berth.runtime.permissions import Permission

_WEBHOOKS = Resource(
    POLICIES.api_version, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False
)
_OCMS_WEBHOOK = "managedclustersetbindingvalidators.admission.cluster.open-cluster-management.io"
_SET_BINDINGS = ManagedClusterSetBinding.resource
_TITLE = f"{POLICIES.kind.lower()}/{NAME}"

PERMISSIONS = (
    Permission(_WEBHOOKS, ("get",), name=_OCMS_WEBHOOK),
    *(Permission(each, ("get", "create", "patch", "delete"), name=NAME) for each in (POLICIES, BINDINGS)),
    Permission(_SET_BINDINGS, ("create", "patch"), namespace="default", name=NAME),
)


async def install(client: Client) -> installer.InstallResult:
    """Returns once the policy is in force."""
    if await _ocm_checks(client):
        for resource in BINDINGS, POLICIES:
            with suppress(NotFound):
                await client.delete(resource, NAME)
        return installer.InstallResult(_TITLE, "foreign", "not needed: OCM's webhooks check these rights")
    try:
        await client.discover(POLICIES.api_version, POLICIES.kind)
    except NotFound:
        note = "not installed, so anyone can bind any cluster set; upgrade the hub to Kubernetes 1.30"
        return installer.InstallResult(_TITLE, "incompatible", note)
    generations = [
        await _apply(client, resource, manifest)
        for resource, manifest in zip((POLICIES, BINDINGS), manifests(), strict=True)
    ]
    if doubt := await _wait_until_in_force(client):
        return installer.InstallResult(_TITLE, "incompatible", f"not seen to be in force: {doubt}")
    if all(before == after for before, after in generations):
        return installer.InstallResult(_TITLE, "unchanged")
    return installer.InstallResult(
        _TITLE, "updated" if any(before for before, _ in generations) else "created"
    )


async def _ocm_checks(client: Client) -> bool:
    """OCM's CRDs alone are no sign: berth works with them."""
    with suppress(NotFound):
        return bool(await client.get_dict(_WEBHOOKS, _OCMS_WEBHOOK))
    return False


async def _apply(client: Client, resource: Resource, manifest: Document) -> tuple[int, int]:
    """Gives its generation before and after."""
    before = 0
    with suppress(NotFound):
        before = (await client.get_dict(resource, NAME))["metadata"]["generation"]
    return before, client.read(await client.apply(resource, manifest), Document)["metadata"]["generation"]


async def _wait_until_in_force(client: Client) -> str:
    """The API server takes a moment to load a policy. A dry run that it must refuse shows when it has.

    Gives what stands in the way, if anything.
    """
    deadline = time.monotonic() + SERVED_SECONDS
    misnamed = {"metadata": {"name": NAME}, "spec": {"clusterSet": "another"}}
    while True:
        try:
            await client.apply(_SET_BINDINGS, misnamed, "default", dry_run=True)
            doubt = f"enable the API server's admission plugin {POLICIES.kind}"
        except ApiError as error:
            if f"{POLICIES.kind} '{NAME}'" in (doubt := str(error)):
                return ""
        if time.monotonic() > deadline:
            return doubt
        await asyncio.sleep(0.2)
