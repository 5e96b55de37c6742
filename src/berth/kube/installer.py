"""Putting berth's CRDs on a cluster, and never touching another product's."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Literal, NamedTuple, Protocol

from berth.api.meta import Resource
from berth.kube.client import Client, Document, Identified, NotFound
from berth.kube.crds import CRDS

VERSION_ANNOTATION = "berth.dev/version"


class Installable(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str:
        """The one that berth reads and writes."""

    def manifest(self) -> Document: ...


class InstallResult(NamedTuple):
    name: str
    action: Literal["created", "updated", "unchanged", "foreign", "newer", "incompatible"]
    note: str = ""

    @property
    def failed(self) -> bool:
        return self.action in ("newer", "incompatible")


def stamped(definition: Installable) -> Document:
    manifest = definition.manifest()
    manifest["metadata"]["annotations"] = {VERSION_ANNOTATION: version("berth-scheduler")}
    return manifest


async def install(
    client: Client, definitions: Iterable[Installable], *, downgrade: bool = False
) -> list[InstallResult]:
    """Returns once each kind that berth installed is served."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(_install(client, definition, downgrade)) for definition in definitions]
    return [task.result() for task in tasks]


async def require_served(
    client: Client, resources: Iterable[Resource], command: str = "berth install"
) -> None:
    """Raises NotFound, which lists all the kinds that are missing."""
    missing = []
    for resource in dict.fromkeys(resources):
        try:
            await client.discover(resource.api_version, resource.kind)
        except NotFound:
            missing.append(resource.kind)
    if missing:
        fix = f"Check that it is the hub, and run `{command}` against it."
        raise NotFound(f"{client.connection.server} has no CRD for {', '.join(missing)}. {fix}", 404)


async def _install(client: Client, definition: Installable, downgrade: bool) -> InstallResult:
    manifest, before = stamped(definition), ""
    with suppress(NotFound):
        existing = await client.get_dict(CRDS, definition.name)
        if refusal := _reason_to_leave(existing, definition, downgrade):
            return refusal
        if "conversion" in manifest["spec"] and "webhook" in existing["spec"].get("conversion", {}):
            manifest["spec"]["conversion"] = existing["spec"]["conversion"]  # where a running hub serves it
        # The version keeps this from overwriting what another product has written since.
        before = manifest["metadata"]["resourceVersion"] = existing["metadata"]["resourceVersion"]
    after = client.read(await client.apply_manifest(manifest), Identified).metadata.resource_version
    return InstallResult(
        definition.name, "unchanged" if after == before else "updated" if before else "created"
    )


def _reason_to_leave(existing: Document, definition: Installable, downgrade: bool) -> InstallResult | None:
    installed = existing["metadata"].get("annotations", {}).get(VERSION_ANNOTATION)
    if installed is None or _rewritten_by_another(existing["metadata"].get("managedFields", [])):
        served = [each["name"] for each in existing["spec"]["versions"] if each["served"]]
        if definition.version in served:
            return InstallResult(
                definition.name, "foreign", "left alone: another product installed or changed it"
            )
        note = f"left alone: it is another product's, and lacks {definition.version}; upgrade that product"
        return InstallResult(definition.name, "incompatible", note)
    if not downgrade and _release(installed) > _release(version("berth-scheduler")):
        note = f"left alone: berth {installed} installed it; use that version, or `berth install --downgrade`"
        return InstallResult(definition.name, "newer", note)
    return None


def _rewritten_by_another(managed_fields: list[dict[str, Any]]) -> bool:
    """A product that overwrites the schema may keep berth's annotation, but does not write it."""
    owners = [entry.get("fieldsV1", {}) for entry in managed_fields]
    of_schema = [fields for fields in owners if "f:versions" in fields.get("f:spec", {})]
    return bool(of_schema) and not any(
        f"f:{VERSION_ANNOTATION}" in fields.get("f:metadata", {}).get("f:annotations", {})
        for fields in of_schema
    )


def _release(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", text)[:3]]
