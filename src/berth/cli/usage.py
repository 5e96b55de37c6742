"""`berth usage`."""

import sys
import time
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig
from berth.cli.output import print_as
from berth.cli.terminal import escaped, table
from berth.cli.times import parse_moment, parse_zone
from berth.errors import InputError
from berth.text import span

if TYPE_CHECKING:
    from berth.api.kueue import ResourceFlavor
    from berth.kube.client import Client
    from berth.usage.report import Dimension, Totals
    from berth.usage.runs import Run

_DIMENSIONS: "tuple[Dimension, ...]" = ("queue", "namespace", "user", "cluster")
_HEADER = "JOBS", "GPU-HOURS", "COST", "MEAN WAIT", "90% WAIT", "PREEMPTIONS", "LOST GPU-HOURS"


def usage(
    *,
    by: Annotated[tuple[str, ...], Parameter(negative=())] = ("queue",),
    since: str = "30d",
    until: str = "",
    timezone: str | None = None,
    namespace: Annotated[str, Parameter(alias="-n")] = "",
    price: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    trace: Annotated[bool, Parameter(negative=())] = False,
    output: Annotated[Literal["csv", "json", "yaml"] | None, Parameter(alias="-o")] = None,
    kueue_namespace: KnownKueueNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show who used the fleet's GPUs, at what cost, how long they waited and what work they lost.

    Parameters
    ----------
    by
        queue, namespace, user or cluster. Repeat it, or separate several with commas.
    since
        A date, a time, or a duration before now.
    until
        The same, for the first moment that is left out. Default: now.
    timezone
        Of dates, like Europe/Berlin. Default: UTC.
    namespace
        Only this one. Default: all.
    price
        Of a GPU for an hour, in place of the flavors' own: PRICE, or FLAVOR=PRICE.
    trace
        Print the jobs instead, as a table for `berth simulate`.
    output
        A format for programs and spreadsheets.
    """
    from berth.usage import export
    from berth.usage.prices import Prices
    from berth.usage.report import Report

    dimensions, now, zone = _dimensions(by), time.time(), parse_zone(timezone) or UTC
    start = parse_moment("--since", since, now, zone)
    end = parse_moment("--until", until, now, zone) if until else now + 1
    if start >= end:
        raise InputError(f"--since {since} is not before {f'--until {until}' if until else 'now'}")
    if trace and output not in (None, "csv"):
        raise InputError(f"--trace prints CSV; leave out -o {output}")
    Prices(given=price)  # A wrong flag is said before a wrong kubeconfig.

    runs, flavors = run_connected(lambda hub: _read(hub, kueue_namespace), kubeconfig, context)
    clusters = {each.cluster for each in runs}
    flavor_names = {each.name for each in flavors}.union(*(each.gpus_by_flavor for each in runs))
    runs = [each for each in runs if namespace in ("", each.namespace)]
    if trace:
        print(export.trace_of(runs, start, end), end="")
        return
    report = Report(runs, start, end, prices := Prices(flavors, price))
    rows, total = report.by(dimensions), report.total()
    for problem in (*prices.problems, *prices.unmatched(flavor_names, clusters)):
        _warn(problem)
    if prices and report.unpriced:
        _warn(f"no price is set for {', '.join(sorted(report.unpriced))}, so some costs are unknown")
    if output == "csv":
        print(_csv(dimensions, rows), end="")
    elif output:
        from msgspec import to_builtins

        groups = [dict(zip(dimensions, names, strict=True)) | to_builtins(totals) for names, totals in rows]
        first, last = (datetime.fromtimestamp(int(each), UTC) for each in (start, end))
        print_as(output, {"since": first, "until": last, "usage": groups, "total": total})
    elif rows:
        _print(dimensions, rows, total)
    else:
        print("No job ran in that time. Only a standalone hub keeps records.", file=sys.stderr)


async def _read(hub: "Client", kueue_namespace: str) -> "tuple[list[Run], list[ResourceFlavor]]":
    from berth.api.kueue import ResourceFlavor, Workload
    from berth.kube import installer
    from berth.registration.kueue_namespace import kueue_namespace_of
    from berth.usage.history import read_runs

    await installer.require_served(hub, [Workload.resource], "berth install --standalone")
    runs = await read_runs(hub, await kueue_namespace_of(hub, kueue_namespace), warn=_warn)
    return runs, await hub.list(ResourceFlavor)


def _dimensions(by: tuple[str, ...]) -> "list[Dimension]":
    known = {str(each): each for each in _DIMENSIONS}
    names = dict.fromkeys(",".join(by).replace(",", " ").split())
    if not names or names.keys() - known:
        raise InputError(f"--by {','.join(by)!r}: choose from {', '.join(known)}")
    return [known[each] for each in names]


def _csv(dimensions: "list[Dimension]", rows: "list[tuple[tuple[str, ...], Totals]]") -> str:
    from msgspec.structs import astuple, fields

    from berth.usage.export import as_text, csv_of
    from berth.usage.report import Totals

    header = [*dimensions, *(each.encode_name for each in fields(Totals))]
    return csv_of(header, ([*map(as_text, names), *astuple(totals)] for names, totals in rows))


def _print(
    dimensions: "list[Dimension]", rows: "list[tuple[tuple[str, ...], Totals]]", total: "Totals"
) -> None:
    def wait(seconds: float | None) -> str:
        return "-" if seconds is None else span(timedelta(seconds=seconds))

    lines = [(*(each.upper() for each in dimensions), *_HEADER)]
    for names, each in [*rows, (("(all)", *" " * (len(dimensions) - 1)), total)]:
        cost = "-" if each.cost is None else f"{each.cost:,.2f}"
        waits = wait(each.mean_wait_seconds), wait(each.p90_wait_seconds)
        amounts = f"{each.jobs:,}", f"{each.gpu_hours:,.2f}", cost, *waits, f"{each.preemptions:,}"
        lines.append((*(name or "-" for name in names), *amounts, f"{each.lost_gpu_hours:,.2f}"))
    print(*table(lines), sep="\n")


def _warn(problem: str) -> None:
    print(escaped(f"warning: {problem}"), file=sys.stderr)
