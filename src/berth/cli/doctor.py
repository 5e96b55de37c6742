"""`berth doctor`."""

import sys
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import (
    CaFile,
    Context,
    KnownKueueNamespace,
    Kubeconfig,
    LeaseNamespace,
    PrometheusTokenFile,
)
from berth.cli.output import Output, print_as
from berth.cli.prometheus import NO_LOGIN, PrometheusLogin
from berth.cli.terminal import Progress, escaped


def doctor(
    *,
    prometheus: Annotated[
        tuple[str, ...],
        Parameter(
            negative=(),
            help="Where to find idle GPUs: a URL for all clusters, or CLUSTER=URL. Can be repeated.",
        ),
    ] = (),
    prometheus_token_file: PrometheusTokenFile = None,
    login: PrometheusLogin = NO_LOGIN,
    ca_file: CaFile = None,
    output: Output = None,
    kueue_namespace: KnownKueueNamespace = "",
    lease_namespace: LeaseNamespace = "kube-system",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Look for the usual mistakes on a hub and its clusters, and give each fix. Exits 1 if there is one."""
    from berth.doctor.live import examine
    from berth.doctor.rules import Mistake
    from berth.explain.utilization import sources_of
    from berth.kube.client import Client

    progress, sources = Progress(), sources_of(prometheus, login.settings("", prometheus_token_file, ca_file))

    async def main(client: Client) -> list[Mistake]:
        show = partial(progress.show, "Examining {}")
        return [each async for each in examine(client, kueue_namespace, lease_namespace, show, sources)]

    try:
        mistakes = run_connected(main, kubeconfig, context, "stopped before everything was examined")
    finally:
        progress.clear()
    if output:
        print_as(output, {"mistakes": mistakes})
    else:
        for each in mistakes:
            print(
                escaped(f"{each.subject}: {each.problem.rstrip('.')}."),
                escaped(f"  Fix: {each.fix}."),
                sep="\n",
            )
        print(f"Found {len(mistakes) or 'no'} {'mistake' if len(mistakes) == 1 else 'mistakes'}.")
    if mistakes:
        sys.exit(1)
