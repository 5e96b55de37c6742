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
    print_only: Annotated[
        bool, Parameter(name="--print", negative=(), help="Print it all as YAML, and contact no cluster.")
    ] = False,
    downgrade: Annotated[
        bool, Parameter(negative=(), help="Also replace CRDs that a later version of berth installed.")
    ] = False,
) -> None:
    """Install or upgrade berth's CRDs and admission policy on a hub. Another product's are left alone."""
    from berth.app import install as installing
    from berth.kube import installer
    from berth.manifests.yaml import dump
    from berth.runtime.permissions import require

    if sizer and standalone:
        raise InputError("--sizer is for a sized cluster and --standalone for a hub; run each by itself")
    if print_only:
        sys.stdout.write("---\n".join(map(dump, installing.manifests(standalone=standalone, sizer=sizer))))
        return

    async def main(client: "Client") -> list[installer.InstallResult]:
        await require(client, installing.permissions(standalone=standalone, sizer=sizer))
        return await installing.install(client, standalone=standalone, sizer=sizer, downgrade=downgrade)

    outcomes = run_connected(
        main, kubeconfig, context, "stopped before every CRD was installed; run `berth install` again"
    )
    print(*table((outcome.name, outcome.note or outcome.action) for outcome in outcomes), sep="\n")
    if failed := [outcome.name for outcome in outcomes if outcome.failed]:
        raise BerthError(f"could not install {', '.join(failed)}")
