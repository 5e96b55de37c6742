"""`berth snapshot`."""

import shlex
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig
from berth.cli.terminal import Progress, escaped
from berth.errors import BerthError, InputError

if TYPE_CHECKING:
    from berth.manifests.reader import Manifest


def snapshot(
    folder: Path,
    /,
    *,
    kueue_namespace: KnownKueueNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Save a cluster, or a hub with its clusters, for `berth plan`. No Secret or environment value is saved.

    Parameters
    ----------
    folder
        A new or empty one.
    """
    from berth.api.kueue import MultiKueueCluster
    from berth.dispatch.queries import client_for
    from berth.kube.client import Client, NotFound
    from berth.kube.kubeconfig import load_connection
    from berth.plan import collect
    from berth.plan.snapshot import KINDS
    from berth.registration.kueue_namespace import kueue_namespace_of
    from berth.runtime import process

    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder; name a new one")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    kinds = {model.resource: model for model in (*collect.HUB_KINDS, *KINDS.values())}.values()
    failures: list[str] = []

    async def main() -> str:
        async with Client(load_connection(kubeconfig, context)) as hub:
            namespace = await kueue_namespace_of(hub, kueue_namespace)
            await _save(collect.of_kinds(hub, kinds), folder / "hub.json")
            accesses = []
            with suppress(NotFound):
                accesses = await hub.list(MultiKueueCluster)
            for access in accesses:
                try:
                    async with await client_for(hub, access.name, namespace) as remote:
                        manifests = collect.of_cluster(remote, access, with_names=False)
                        await _save(manifests, folder / "clusters" / f"{access.name}.json")
                except BerthError as error:
                    failures.append(f"{access.name} is not saved: {error}")
        return namespace

    if not (of_kueue := process.run(main())):
        raise BerthError(f"stopped before {folder} was complete")
    command = ["berth", "plan", "-f", str(folder / "hub.json")]
    if any(folder.glob("clusters/*")):
        command += ["--cluster", str(folder / "clusters"), "--kueue-namespace", of_kueue]
    print(f"Saved. To use it: {shlex.join(command)}")
    if failures:
        raise BerthError("\nerror: ".join(map(escaped, failures)))


async def _save(manifests: "AsyncIterator[Manifest]", file: Path) -> None:
    """One object a line. The file appears only when it is whole."""
    from berth.api.codec import encode
    from berth.plan.scrub import scrubbed

    partial, progress, count = file.with_suffix(".partial"), Progress(), 0
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            stream.write(b'{"apiVersion": "v1", "kind": "List", "items": [')
            async for manifest in manifests:
                stream.write((b",\n" if count else b"\n") + encode(scrubbed(manifest.body)))
                progress.show("Saved {:,} objects in {}", count := count + 1, file.name)
            stream.write(b"\n]}\n")
        partial.rename(file)
    except OSError as error:
        raise BerthError(f"cannot write {file}: {error.strerror}") from None
    finally:
        progress.clear()
        with suppress(OSError):
            partial.unlink()
