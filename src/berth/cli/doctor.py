"""`berth doctor`."""

import sys
from functools import partial

from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig, LeaseNamespace
from berth.cli.output import Output, print_as
from berth.cli.terminal import Progress, escaped
from berth.errors import BerthError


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
    from berth.kube.kubeconfig import load_connection
    from berth.runtime import process

    progress = Progress()

    async def main() -> list[Mistake]:
        async with Client(load_connection(kubeconfig, context)) as client:
            show = partial(progress.show, "Examining {}")
            return [each async for each in examine(client, kueue_namespace, lease_namespace, show)]

    mistakes = process.run(main())
    progress.clear()
    if mistakes is None:
        raise BerthError("stopped before everything was examined")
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
