"""Saving a running fleet as files that `berth plan` reads."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path

from berth.api.codec import encode
from berth.api.kueue import MultiKueueCluster
from berth.dispatch.queries import client_for
from berth.errors import BerthError, InputError
from berth.kube.client import Client, NotFound
from berth.manifests.reader import Manifest
from berth.plan import collect
from berth.plan.scrub import scrubbed
from berth.plan.snapshot import KINDS
from berth.registration.kueue_namespace import kueue_namespace_of

OnProgress = Callable[[int, str], object]
"""Gets the number of objects so far, and their file's name."""


def check_is_empty(folder: Path) -> None:
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder; name a new one")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None


async def save_fleet(
    hub: Client, folder: Path, kueue_namespace: str, progress: OnProgress
) -> tuple[str, list[str]]:
    """Gives the hub's namespace for Kueue, and a message for each cluster that could not be saved."""
    kinds = {model.resource: model for model in (*collect.HUB_KINDS, *KINDS.values())}.values()
    namespace = await kueue_namespace_of(hub, kueue_namespace)

    async def of_hub() -> AsyncIterator[Manifest]:
        async for manifest in collect.of_kinds(hub, kinds):
            yield manifest
        async for manifest in collect.of_custom_jobs(hub):
            yield manifest

    await _save(of_hub(), folder / "hub.json", progress)
    clusters, failures = [], []
    with suppress(NotFound):
        clusters = await hub.list(MultiKueueCluster)
    for cluster in clusters:
        try:
            async with await client_for(hub, cluster.name, namespace) as remote:
                manifests = collect.of_cluster(remote, cluster, with_names=False)
                await _save(manifests, folder / "clusters" / f"{cluster.name}.json", progress)
        except BerthError as error:
            failures.append(f"{cluster.name} is not saved: {error}")
    return namespace, failures


async def _save(manifests: AsyncIterator[Manifest], file: Path, progress: OnProgress) -> None:
    """One object a line. The file appears only when it is whole."""
    partial, count = file.with_suffix(".partial"), 0
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            stream.write(b'{"apiVersion": "v1", "kind": "List", "items": [')
            async for manifest in manifests:
                stream.write((b",\n" if count else b"\n") + encode(scrubbed(manifest.body)))
                progress(count := count + 1, file.name)
            stream.write(b"\n]}\n")
        partial.rename(file)
    except OSError as error:
        raise BerthError(f"cannot write {file}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
