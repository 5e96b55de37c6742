import sys
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, Kubeconfig
from berth.cli.terminal import table
from berth.errors import BerthError, InputError

if TYPE_CHECKING:
    from berth.kube.client import Client


def install(
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    standalone: Annotated[
        bool, Parameter(negative=(), help="Also install Kueue's kinds, for `berth hub --standalone`.")
    ] = False,
    sizer: Annotated[
        bool, Parameter(negative=(), help="Install only SizingPolicy, in a cluster that `berth sizer` sizes.")
    ] = False,
    starter_queue: Annotated[
        tuple[str, ...],
        Parameter(
            negative=(), help="A namespace that gets the queue `default`, with no quota. Can be repeated."
        ),
    ] = (),
    print_only: Annotated[
        bool, Parameter(name="--print", negative=(), help="Print it all as YAML, and contact no cluster.")
    ] = False,
    downgrade: Annotated[
        bool, Parameter(negative=(), help="Also replace CRDs that a later version of berth installed.")
    ] = False,
) -> None:
    """Install or upgrade berth's CRDs and admission policy on a hub. Another product's are left alone."""
    from berth.api.registration import check_namespace_name
    from berth.app import install as installing
    from berth.app import starter_queue as starter
    from berth.kube import installer
    from berth.manifests.yaml import dump
    from berth.runtime.permissions import require

    if sizer and standalone:
        raise InputError("--sizer is for a sized cluster and --standalone for a hub; run each by itself")
    namespaces = sorted(set(",".join(starter_queue).replace(",", " ").split()))
    for namespace in namespaces:
        check_namespace_name("--starter-queue", namespace)
    if namespaces and not standalone:
        raise InputError("--starter-queue is for a hub without Kueue; add --standalone")
    if print_only:
        manifests = installing.manifests(standalone=standalone, sizer=sizer)
        sys.stdout.write(
            "---\n".join(map(dump, manifests + (starter.manifests(namespaces) if namespaces else [])))
        )
        return

    async def main(client: "Client") -> list[installer.InstallResult]:
        needed = installing.permissions(standalone=standalone, sizer=sizer)
        await require(client, needed + (starter.permissions(namespaces) if namespaces else []))
        await starter.check(client, namespaces)
        outcomes = await installing.install(client, standalone=standalone, sizer=sizer, downgrade=downgrade)
        if namespaces and not any(outcome.failed for outcome in outcomes):
            outcomes += await starter.install(client, namespaces)
        return outcomes

    outcomes = run_connected(
        main, kubeconfig, context, "stopped before every CRD was installed; run `berth install` again"
    )
    print(*table((outcome.name, outcome.note or outcome.action) for outcome in outcomes), sep="\n")
    if failed := [outcome.name for outcome in outcomes if outcome.failed]:
        raise BerthError(f"could not install {', '.join(failed)}")
