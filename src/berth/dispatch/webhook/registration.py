"""Telling the API server of the webhooks, unless Kueue has that place."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from berth.api.kueue import GROUP
from berth.api.meta import Resource
from berth.dispatch import crds
from berth.dispatch.jobs.custom import CustomJob
from berth.dispatch.jobs.kinds import OTHER_KINDS
from berth.dispatch.webhook import jobs, kinds, queries
from berth.errors import BerthError
from berth.kube.client import Client, Document, NotFound
from berth.kube.crds import CRDS
from berth.runtime.permissions import Permission

MUTATING, VALIDATING = (
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
PERMISSIONS = (
    Permission(MUTATING, ("list",)),
    Permission(VALIDATING, ("list",)),
    Permission(MUTATING, ("get", "create", "patch"), name=jobs.CONFIGURATION),
    *(Permission(CRDS, ("get", "patch"), name=definition.name) for definition in crds.DEFINITIONS),
)
_FIX = "Leave out --standalone to work beside Kueue, or uninstall Kueue first."


def configuration(
    client_config: Callable[[str], dict[str, Any]], adapters: Iterable[type[CustomJob]] = OTHER_KINDS
) -> Document:
    """`client_config` takes a webhook's path."""
    return {
        "apiVersion": MUTATING.api_version,
        "kind": MUTATING.kind,
        "metadata": {"name": jobs.CONFIGURATION},
        "webhooks": [
            *jobs.webhooks(client_config(jobs.PATH)),
            *kinds.webhooks(client_config(kinds.PATH), adapters),
        ],
    }


async def refuse_kueue(client: Client) -> None:
    """Two controllers would both admit each Job. Kueue's bare CRDs are no sign: berth works with them."""
    server = client.connection.server
    for resource in MUTATING, VALIDATING:
        for each in await client.list_dicts(resource):
            if any(map(_is_kueues, each.get("webhooks") or ())):
                raise BerthError(
                    f"Kueue runs on {server}: it has the {resource.kind} {each['metadata']['name']}. {_FIX}"
                )
    for definition in crds.DEFINITIONS:
        with suppress(NotFound):
            _conversion_of(await client.get_dict(CRDS, definition.name))


async def fail_until_served(client: Client) -> None:
    """Without the webhooks a queued Job would start on the hub, and a v1beta1 write would lose fields."""
    for definition in crds.DEFINITIONS:
        if not _conversion_of(await client.get_dict(CRDS, definition.name)):
            await _set_conversion(client, definition.name, crds.UNSERVED_CONVERSION)
    try:
        await client.get_dict(MUTATING, jobs.CONFIGURATION)
    except NotFound:  # RBAC can limit an apply to one name, and cannot limit a create.
        await client.apply(MUTATING, configuration(lambda _: crds.UNSERVED))


async def register(
    client: Client,
    client_config: Callable[[str], dict[str, Any]],
    adapters: Iterable[type[CustomJob]] = OTHER_KINDS,
    *,
    answers: bool = False,
) -> None:
    """A CRD is written only if it differs, as that ends watches."""
    wanted = configuration(client_config, adapters)
    webhooks = []
    with suppress(NotFound):
        webhooks = (await client.get_dict(MUTATING, jobs.CONFIGURATION)).get("webhooks", [])
    own = wanted["webhooks"] + [queries.webhook(client_config(queries.PATH))] * answers
    if len(own) != len(webhooks) or any(
        not a.items() <= b.items() for a, b in zip(own, webhooks, strict=True)
    ):
        if webhooks:  # Unlike an apply, this drops a Service or URL that another writer set.
            await client.patch(MUTATING, jobs.CONFIGURATION, {"webhooks": own})
        else:
            await client.apply(MUTATING, wanted | {"webhooks": own})
    wanted = client_config(crds.CONVERSION_PATH)
    for definition in crds.DEFINITIONS:
        if _conversion_of(await client.get_dict(CRDS, definition.name)) != wanted:
            await _set_conversion(client, definition.name, wanted)


async def _set_conversion(client: Client, crd: str, client_config: dict[str, Any]) -> None:
    change = {"op": "add", "path": "/spec/conversion", "value": crds.conversion(client_config)}
    await client.patch(CRDS, crd, [change], strategy="json")


def _is_kueues(webhook: Document) -> bool:
    """Policy engines watch Kueue's kinds too, under names of their own."""
    groups = [group for rule in webhook.get("rules") or () for group in rule.get("apiGroups") or ()]
    return webhook["name"] in ("mjob.kb.io", "vjob.kb.io") or (
        GROUP in groups and webhook["name"].endswith(".kb.io")
    )


def _conversion_of(crd: Document) -> Document:
    """Its clientConfig. Raises BerthError if that is another product's."""
    config: Document = crd["spec"].get("conversion", {}).get("webhook", {}).get("clientConfig", {})
    path = config.get("url") or config.get("service", {}).get("path", "")
    if config and not path.endswith(crds.CONVERSION_PATH):
        raise BerthError(f"another product converts the CRD {crd['metadata']['name']}. {_FIX}")
    return config
