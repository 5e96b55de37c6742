"""`berth jobs`."""

import sys
from datetime import UTC, datetime
from functools import cache
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, Kubeconfig
from berth.cli.output import print_as
from berth.cli.terminal import escaped, table
from berth.text import span

if TYPE_CHECKING:
    from berth.api.kueue import JobKey
    from berth.dispatch.lifecycle.states import JobSummary
    from berth.dispatch.queries import JobDetails
    from berth.kube.client import Client

Namespace = Annotated[str, Parameter(alias="-n", help="Default: that of the context.")]
_DETAILS = "PODS", "GPUS", "PRIORITY", "USER"
_HEADER = "NAMESPACE", "NAME", "QUEUE", "CLUSTER", "STATE", "AGE", *_DETAILS, "PLACE", "STARTS IN", "REASON"


def jobs(
    *names: Annotated[str, Parameter(name="NAME", help="Only these, each as NAME or KIND/NAME.")],
    namespace: Namespace = "",
    all_namespaces: Annotated[
        bool, Parameter(alias="-A", negative=(), help="Those of every namespace.")
    ] = False,
    selector: Annotated[
        str, Parameter(alias="-l", help="Only those with these labels, such as team=vision.")
    ] = "",
    watch: Annotated[
        bool, Parameter(alias="-w", negative=(), help="Go on, and print each Job again when it changes.")
    ] = False,
    output: Annotated[
        Literal["wide", "json", "yaml"] | None,
        Parameter(
            alias="-o", help="wide adds each Job's size, priority and user. The others are for programs."
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the hub's queued Jobs: the queue, the cluster, the state, when each should start, and why."""
    from berth.dispatch.lookup import NoSuchObjectError, is_named
    from berth.dispatch.queries import job_details, unknown_jobs
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.runtime import logs, process
    from berth.selfservice.access import JobLister
    from berth.selfservice.asking import Asker

    is_table = output in (None, "wide")

    async def main(client: "Client") -> None:
        async def show(found: "list[JobSummary]", *, is_first: bool = True) -> None:
            if output in ("json", "yaml"):
                print("---\n" * (output == "yaml" and not is_first), end="")
                print_as(output, {"jobs": [each._asdict() for each in found]})
            elif found:
                has_places = watch or any(each.estimate for each in found)
                details = await job_details(client, scope) if output else None
                print(*_lines(found, all_namespaces, has_places, details)[not is_first :], sep="\n")
            sys.stdout.flush()

        for warning in await unknown_jobs(client):
            _warn(warning)
        scope = "" if all_namespaces else namespace or client.connection.namespace
        where = (f" in namespace {scope}" if scope else "") + (f" and matches {selector}" if selector else "")
        async with Asker(client, scope) as asker:
            lister = JobLister(client, scope, asker, _warn, names, selector)
            await show(found := await lister.jobs(datetime.now(UTC)))
            if absent := [name for name in names if not any(is_named(each.key, name) for each in found)]:
                raise NoSuchObjectError(
                    f"no Job named {' or '.join(absent)} has a queue{where}; `berth jobs -A` lists all"
                )
            if is_first := is_table and not found:
                print(escaped(f"No Job has a queue{where}."), file=sys.stderr)
            if watch:
                async for changed in lister.changes(found):
                    await show(changed, is_first=is_first)
                    is_first = False

    async def until_stopped() -> None:
        async with Client(load_connection(kubeconfig, context)) as client:
            await main(client)

    if watch:
        logs.configure("warning")
        process.run(until_stopped())
    else:
        run_connected(main, kubeconfig, context)


def _lines(
    found: "list[JobSummary]",
    has_namespaces: bool,
    has_places: bool,
    details: "dict[JobKey, JobDetails] | None",
) -> list[str]:
    shown = {"NAMESPACE": has_namespaces, "PLACE": has_places, "STARTS IN": has_places}
    shown |= dict.fromkeys(_DETAILS, details is not None)
    rows: list[tuple[str, ...]] = [_HEADER]
    now = datetime.now(UTC)
    for each in found:
        where = each.namespace, each.argument, each.queue, each.cluster or "-", each.state
        size = ("-",) * len(_DETAILS)
        if known := details and details.get(each.key):
            size = str(known.pods), f"{known.gpus:g}", str(known.priority), known.user or "-"
        start = (str(each.estimate.place), each.estimate.in_brief()) if each.estimate else ("-", "-")
        rows.append((*where, span(now - (each.created or now)), *size, *start, each.reason))
    return list(table(list(compress(row, (shown.get(title, True) for title in _HEADER))) for row in rows))


@cache
def _warn(warning: str) -> None:
    """Once."""
    print(escaped(f"warning: {warning}"), file=sys.stderr)


def job_name(argument: str) -> str:
    """It may be as `kubectl -o name` prints it."""
    return argument.removeprefix("job/").removeprefix("job.batch/")
