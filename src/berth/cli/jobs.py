"""`berth jobs`."""

import sys
from datetime import UTC, datetime
from functools import cache
from itertools import compress
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, Kubeconfig
from berth.cli.output import Output, print_as
from berth.cli.terminal import escaped, table
from berth.text import span

if TYPE_CHECKING:
    from berth.dispatch.lifecycle.states import JobSummary
    from berth.kube.client import Client

Namespace = Annotated[str, Parameter(alias="-n", help="Default: that of the context.")]
_HEADER = "NAMESPACE", "NAME", "QUEUE", "CLUSTER", "STATE", "AGE", "PLACE", "STARTS IN", "REASON"


def jobs(
    *,
    namespace: Namespace = "",
    all_namespaces: Annotated[bool, Parameter(alias="-A", negative=())] = False,
    watch: Annotated[
        bool, Parameter(alias="-w", negative=(), help="Go on, and print each Job again when it changes.")
    ] = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the hub's queued Jobs: the queue, the cluster, the state, when each should start, and why."""
    from berth.dispatch.queries import unknown_jobs
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.runtime import process
    from berth.selfservice.access import JobLister
    from berth.selfservice.asking import Asker

    def show(found: "list[JobSummary]", *, is_first: bool = True) -> None:
        if output:
            print("---\n" * (output == "yaml" and not is_first), end="")
            print_as(output, {"jobs": [each._asdict() for each in found]})
        elif found:
            has_places = watch or any(each.estimate for each in found)
            print(*_lines(found, all_namespaces, has_places)[not is_first :], sep="\n")
        sys.stdout.flush()

    async def main(client: "Client") -> None:
        for warning in await unknown_jobs(client):
            _warn(warning)
        scope = "" if all_namespaces else namespace or client.connection.namespace
        async with Asker(client, scope) as asker:
            lister = JobLister(client, scope, asker, _warn)
            show(found := await lister.jobs(datetime.now(UTC)))
            if not (found or output):
                print(
                    f"No Job has a queue{f' in namespace {escaped(scope)}' if scope else ''}.",
                    file=sys.stderr,
                )
            is_first = not (found or output)
            if watch:
                async for changed in lister.changes(found):
                    show(changed, is_first=is_first)
                    is_first = False

    async def until_stopped() -> None:
        async with Client(load_connection(kubeconfig, context)) as client:
            await main(client)

    if watch:
        process.run(until_stopped())
    else:
        run_connected(main, kubeconfig, context)


def _lines(found: "list[JobSummary]", has_namespaces: bool, has_places: bool) -> list[str]:
    shown, now = (
        {"NAMESPACE": has_namespaces, "PLACE": has_places, "STARTS IN": has_places},
        datetime.now(UTC),
    )
    rows = [_HEADER]
    for each in found:
        where = each.namespace, each.argument, each.queue, each.cluster or "-", each.state
        start = (str(each.estimate.place), each.estimate.in_brief()) if each.estimate else ("-", "-")
        rows.append((*where, span(now - (each.created or now)), *start, each.reason))
    return list(table(list(compress(row, (shown.get(title, True) for title in _HEADER))) for row in rows))


@cache
def _warn(warning: str) -> None:
    """Once."""
    print(escaped(f"warning: {warning}"), file=sys.stderr)


def job_name(argument: str) -> str:
    """It may be as `kubectl -o name` prints it."""
    return argument.removeprefix("job/").removeprefix("job.batch/")
