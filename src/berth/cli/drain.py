"""`berth cordon`, `berth drain` and `berth uncordon`."""

import sys
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig, Switch
from berth.cli.output import Output, print_as
from berth.cli.terminal import escaped, table
from berth.errors import BerthError, InputError
from berth.text import parse_seconds, span

if TYPE_CHECKING:
    from berth.explain.drain import DrainedJob
    from berth.kube.client import Client

Cluster = Annotated[str, Parameter(help="Its name on the hub.")]
_LONGEST_SECONDS = 365 * 86_400


def cordon(cluster: Cluster, /, *, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Send no new Jobs to a cluster. Those that it has run on."""
    from berth.dispatch import draining

    async def main(hub: "Client") -> None:
        await draining.get_cluster(hub, cluster)
        await draining.cordon(hub, cluster)
        print(escaped(f"{cluster} gets no new Jobs until `berth uncordon {cluster}`."))

    run_connected(main, kubeconfig, context)


def uncordon(cluster: Cluster, /, *, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Send Jobs to a cluster again, and call off its drain."""
    from berth.dispatch import draining
    from berth.dispatch.lifecycle.maintenance import is_cordoned

    async def main(hub: "Client") -> None:
        was = is_cordoned(await draining.get_cluster(hub, cluster))
        await draining.uncordon(hub, cluster)
        print(escaped(f"{cluster} {'gets Jobs again' if was else 'was not cordoned'}."))

    run_connected(main, kubeconfig, context)


def drain(
    cluster: Cluster,
    /,
    *,
    deadline: str = "1h",
    dry_run: Switch = False,
    yes: Switch = False,
    wait: bool = True,
    output: Output = None,
    kueue_namespace: KnownKueueNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Empty a cluster: show what that would cost, cordon it, let its Jobs finish, and move the rest.

    Parameters
    ----------
    deadline
        How long its Jobs may run on, like 90m, or 0 to move them now.
    dry_run
        Only show the cost.
    yes
        On a terminal, do not ask before work may be lost.
    wait
        Return only when the cluster has no Job. The hub goes on either way.
    """
    from berth.dispatch import draining

    seconds = 0 if deadline in ("0", "0s") else parse_seconds("--deadline", deadline, or_else="0")
    if seconds > _LONGEST_SECONDS:
        raise InputError(f"--deadline {deadline} is over a year; `berth cordon` sets none")

    async def preview(hub: "Client") -> "list[DrainedJob]":
        from berth.explain.drain import preview
        from berth.registration.kueue_namespace import kueue_namespace_of

        await draining.get_cluster(hub, cluster)
        there, now = await draining.workloads_on(hub, cluster), datetime.now(UTC)
        if not all(each.is_berths for each in there):
            raise InputError(
                "only Kueue can evict these Jobs; run `berth cordon`, and then pause and resume each"
            )
        namespace = await kueue_namespace_of(hub, kueue_namespace)
        return await preview(hub, cluster, there, namespace, now, now + timedelta(seconds=seconds))

    async def start(hub: "Client") -> None:
        await draining.cordon(hub, cluster, end := datetime.now(UTC) + timedelta(seconds=seconds))
        _say(f"{cluster} is cordoned. The Jobs that it still has at {end:%Y-%m-%d %H:%M:%S} UTC are moved.")
        if wait:
            async for progress in draining.until_empty(hub, cluster):
                _say(progress)
            _say(f"{cluster} has no Jobs of the hub's. `berth uncordon {cluster}` opens it again.")

    jobs = run_connected(preview, kubeconfig, context)
    lost = round(sum(each.lost_gpu_hours for each in jobs), 3)
    if output:
        print_as(output, {"cluster": cluster, "jobs": jobs, "lostGpuHours": lost})
    elif jobs:
        print(*_lines(jobs), sep="\n")
        print(f"\nThese Jobs lose at most {lost:,.1f} GPU-hours. Any that they preempt lose theirs too.")
    elif dry_run:
        print(escaped(f"No Job is on {cluster}."))
    sys.stdout.flush()
    if dry_run:
        return
    if not (yes or all(each.ends_in_time for each in jobs) or _agrees(cluster)):
        raise BerthError(f"{cluster} is left as it was")
    run_connected(start, kubeconfig, context, f"the drain goes on; `berth uncordon {cluster}` calls it off")


def _lines(jobs: "list[DrainedJob]") -> list[str]:
    rows = [("NAMESPACE", "NAME", "GPUS", "RUNNING", "LOST GPU-HOURS", "THEN")]
    for each in jobs:
        then = f"goes to {each.cluster}" if each.cluster else f"waits. {each.reason}"
        amounts = (
            f"{each.gpus:g}",
            span(timedelta(seconds=each.running_seconds)),
            f"{each.lost_gpu_hours:,.1f}",
        )
        rows.append(
            (each.namespace, each.name, *amounts, "has ended by its limit" if each.ends_in_time else then)
        )
    return list(table(rows))


def _agrees(cluster: str) -> bool:
    """A script is not asked."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    print(escaped(f"Drain {cluster}? [y/N] "), end="", file=sys.stderr, flush=True)
    try:
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        return False


def _say(news: str) -> None:
    print(escaped(news), file=sys.stderr)
