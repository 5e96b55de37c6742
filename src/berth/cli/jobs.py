"""`berth jobs` and `berth logs`."""

import sys
from datetime import UTC, datetime
from itertools import compress
from typing import Annotated

from cyclopts import Parameter, validators

from berth.cli.connected import run_connected
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig
from berth.cli.output import Output, print_as
from berth.cli.terminal import escaped, table
from berth.errors import BerthError
from berth.text import span

Namespace = Annotated[str, Parameter(alias="-n", help="Default: that of the context.")]


def jobs(
    *,
    namespace: Namespace = "",
    all_namespaces: Annotated[bool, Parameter(alias="-A", negative=())] = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the hub's queued Jobs: the queue, the cluster, the state, when each should start, and why."""
    from berth.dispatch.lifecycle.states import JobSummary
    from berth.dispatch.queries import job_summaries, unknown_jobs
    from berth.explain.starts import with_starts
    from berth.kube.client import Client

    async def main(client: Client) -> tuple[str, list[JobSummary]]:
        for warning in await unknown_jobs(client):
            print(escaped(f"warning: {warning}"), file=sys.stderr)
        scope = "" if all_namespaces else namespace or client.connection.namespace
        return scope, await with_starts(client, await job_summaries(client, scope), now)

    now = datetime.now(UTC)
    scope, found = run_connected(main, kubeconfig, context)
    if output:
        print_as(output, {"jobs": [each._asdict() for each in found]})
    elif found:
        shown = {
            "NAMESPACE": all_namespaces,
            **dict.fromkeys(("PLACE", "STARTS IN"), any(each.estimate for each in found)),
        }
        header = "NAMESPACE", "NAME", "QUEUE", "CLUSTER", "STATE", "AGE", "PLACE", "STARTS IN", "REASON"
        rows = [header]
        for each in found:
            where = each.namespace, each.name, each.queue, each.cluster or "-", each.state
            start = (str(each.estimate.place), each.estimate.in_brief()) if each.estimate else ("-", "-")
            rows.append((*where, span(now - (each.created or now)), *start, each.reason))
        print(
            *table(list(compress(row, (shown.get(title, True) for title in header))) for row in rows),
            sep="\n",
        )
    else:
        print(f"No Job has a queue{f' in namespace {escaped(scope)}' if scope else ''}.", file=sys.stderr)


def logs(
    job: str,
    /,
    *,
    namespace: Namespace = "",
    follow: Annotated[bool, Parameter(alias="-f", negative=())] = False,
    tail: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    pod: str = "",
    container: Annotated[str, Parameter(alias="-c")] = "",
    cluster_context: str = "",
    kueue_namespace: KnownKueueNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the logs of a hub's Job, from the cluster that it was sent to.

    Parameters
    ----------
    job
        Its name on the hub.
    follow
        Keep printing until the pods that exist now have ended.
    tail
        Only so many of the last lines of each pod.
    pod
        Only this pod. With several pods, each line begins with its pod's name.
    container
        Default: the first.
    cluster_context
        Read with this context of your kubeconfig, and not with the hub's credential.
    """
    from berth.dispatch import queries
    from berth.explain.logs import read_logs
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.runtime import process

    request = queries.LogRequest(pod, container, tail, follow)

    async def main() -> None:
        async with Client(load_connection(kubeconfig, context)) as hub:
            found, cluster = await queries.locate(hub, job_name(job), namespace or hub.connection.namespace)
            if cluster_context:
                remote = Client(load_connection(kubeconfig, cluster_context))
            else:
                try:
                    remote = await queries.client_for(hub, cluster, kueue_namespace)
                except queries.NoCredentialError as error:
                    raise BerthError(f"{error}; or use --cluster-context") from None
        async with remote:
            await read_logs(remote, found, cluster, request, _print_line)

    process.run(main())


def job_name(argument: str) -> str:
    """It may be as `kubectl -o name` prints it."""
    return argument.removeprefix("job/").removeprefix("job.batch/")


def _print_line(prefix: str, line: bytes) -> None:
    """A terminal gets no control character but a tab. A pipe gets the bytes as they are."""
    if sys.stdout.isatty():
        line = "\t".join(map(escaped, line.decode(errors="replace").rstrip("\r").split("\t"))).encode()
    sys.stdout.buffer.write(prefix.encode() + line + b"\n")
    sys.stdout.buffer.flush()
