"""`berth status`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from berth.cli.connected import run_connected
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig, LeaseNamespace
from berth.cli.output import Output, print_as
from berth.cli.terminal import table

if TYPE_CHECKING:
    from berth.explain.status import FleetStatus

_ROWS = 15
"""Of each table, so that it all fits one screen."""


def status(
    *,
    output: Output = None,
    kueue_namespace: KnownKueueNamespace = "",
    lease_namespace: LeaseNamespace = "kube-system",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each cluster's health and GPUs, each queue's use of its quota, and how many Jobs wait."""
    from berth.explain.status import fleet_status

    found = run_connected(
        lambda hub: fleet_status(hub, kueue_namespace, lease_namespace, datetime.now(UTC)),
        kubeconfig,
        context,
    )
    if output:
        print_as(output, found)
    else:
        print(*lines(found), sep="\n")


def lines(found: "FleetStatus") -> Iterator[str]:
    from berth.explain.overview import UNLIMITED

    if not found.hub_runs:
        yield "berth hub is not running, so no Job is sent and these states may be old.\n"
    rows = []
    for each in sorted(found.clusters, key=lambda each: each.state == "Healthy"):
        gpus = map(str, each.gpus.values()) if each.gpus else "????"
        rows.append((each.name, each.state, str(each.jobs), *gpus, each.reason))
    header = "CLUSTER", "STATE", "JOBS", "GPUS USED", "HELD", "FREE", "UNUSABLE", ""
    yield from _table(header, rows, "No cluster has joined; run `berth join`.")

    rows = []
    for team in sorted(found.queues, key=lambda each: (not each.problem, -each.waiting)):
        limit = ", no limit" if team.guarantee >= UNLIMITED else f" of {team.guarantee:g}"
        amounts = f"{team.used:g}{limit}", f"{team.borrowed:g}"
        rows.append(
            (team.name, team.cohort or "-", *amounts, str(team.admitted), str(team.waiting), team.problem)
        )
    titles = "QUEUE", "COHORT", "GPUS USED", "BORROWED", "ADMITTED", "WAITING", ""
    yield from _table(titles, rows, "There is no ClusterQueue.")
    counts = ", ".join(f"{count:,} {state}" for state, count in found.jobs.items())
    yield f"Jobs: {counts}." if counts else "No Job has a queue."


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]], if_empty: str) -> Iterator[str]:
    yield from table([header, *rows[:_ROWS]]) if rows else [if_empty]
    if len(rows) > _ROWS:
        yield f"... and {len(rows) - _ROWS:,} more, which `-o yaml` shows."
    yield ""
