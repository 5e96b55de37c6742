"""`berth snapshot`."""

import shlex
from functools import partial
from pathlib import Path

from berth.cli.connected import run_connected
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig
from berth.cli.terminal import Progress, escaped
from berth.errors import BerthError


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
    from berth.plan.save import check_is_empty, save_fleet

    check_is_empty(folder)
    progress = Progress()
    show = partial(progress.show, "Saved {:,} objects in {}")
    try:
        of_kueue, failures = run_connected(
            lambda hub: save_fleet(hub, folder, kueue_namespace, show),
            kubeconfig,
            context,
            f"stopped before {folder} was complete",
        )
    finally:
        progress.clear()
    command = ["berth", "plan", "-f", str(folder / "hub.json")]
    if any(folder.glob("clusters/*")):
        command += ["--cluster", str(folder / "clusters"), "--kueue-namespace", of_kueue]
    print(f"Saved. To use it: {shlex.join(command)}")
    if failures:
        raise BerthError("\nerror: ".join(map(escaped, failures)))
