"""`berth doctor`."""

import sys
from functools import partial

from berth.cli.connected import run_connected
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig, LeaseNamespace
from berth.cli.output import Output, print_as
from berth.cli.terminal import Progress, escaped


def doctor(
    *,
    output: Output = None,
    kueue_namespace: KnownKueueNamespace = "",
    lease_namespace: LeaseNamespace = "kube-system",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Look for the usual mistakes on a hub and its clusters, and give each fix. Exits 1 if there is one."""
    from berth.doctor.live import examine
    from berth.doctor.rules import Mistake
    from berth.kube.client import Client

    progress = Progress()

    async def main(client: Client) -> list[Mistake]:
        show = partial(progress.show, "Examining {}")
        return [each async for each in examine(client, kueue_namespace, lease_namespace, show)]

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
