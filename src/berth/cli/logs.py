"""`berth logs`."""

import sys
from typing import Annotated

from cyclopts import Parameter, validators

from berth.cli.jobs import Namespace, job_name
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig
from berth.cli.terminal import escaped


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
        Wait for its pods, and keep printing through retries and moves until it ends.
    tail
        Only so many of the last lines of each pod.
    pod
        Only this pod. With several pods, each line begins with its pod's name.
    container
        Default: the first, or an init container that has failed.
    cluster_context
        Read with this context of your kubeconfig, and not through the hub.
    """
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.logs.printing import LogPrinter, LogRequest
    from berth.logs.readers import ClusterReader
    from berth.runtime import process
    from berth.selfservice.access import log_reader

    async def own_client(_: str) -> Client:
        return Client(load_connection(kubeconfig, cluster_context))

    async def main() -> None:
        async with Client(load_connection(kubeconfig, context)) as hub:
            subject = hub, job_name(job), namespace or hub.connection.namespace
            async with (
                ClusterReader(*subject, own_client)
                if cluster_context
                else log_reader(*subject, kueue_namespace)
            ) as reader:
                printer = LogPrinter(reader, LogRequest(pod, container, tail), _print_line, _print_note)
                await (printer.follow() if follow else printer.print_once())

    process.run(main())


def _print_note(note: str) -> None:
    print(escaped(note), file=sys.stderr)


def _print_line(prefix: str, line: bytes) -> None:
    """A terminal gets no control character but a tab. A pipe gets the bytes as they are."""
    if sys.stdout.isatty():
        line = "\t".join(map(escaped, line.decode(errors="replace").rstrip("\r").split("\t"))).encode()
    sys.stdout.buffer.write(prefix.encode() + line + b"\n")
    sys.stdout.buffer.flush()
