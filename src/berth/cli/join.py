from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.options import AddonName, AddonNamespace, Context, KnownKueueNamespace, Kubeconfig
from berth.cli.terminal import escaped
from berth.errors import InputError

if TYPE_CHECKING:
    from berth.kube.connection import Connection

Name = Annotated[str, Parameter(help="The cluster's name on the hub.")]
HubKubeconfig = Annotated[Path | None, Parameter(help="The hub's kubeconfig. Default: the cluster's.")]
HubContext = Annotated[str | None, Parameter(help="The hub's context in it. Default: the current one.")]


def join(
    name: Name,
    /,
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    hub_kubeconfig: HubKubeconfig = None,
    hub_context: HubContext = None,
    label: Annotated[
        tuple[str, ...],
        Parameter(alias="-l", negative=(), help="KEY=VALUE for the ManagedCluster. Can be repeated."),
    ] = (),
    hub_server: Annotated[
        str, Parameter(help="The hub's URL as the agent reaches it, if not as in the hub's kubeconfig.")
    ] = "",
    job_namespace: Annotated[
        tuple[str, ...],
        Parameter(
            negative=(),
            help="Where the hub may run Jobs: the whole list. Without it, the list stays as it is.",
        ),
    ] = (),
    no_jobs: Annotated[bool, Parameter(negative=(), help="Close every namespace to the hub's Jobs.")] = False,
    kueue_namespace: KnownKueueNamespace = "",
    cluster_server: Annotated[
        str, Parameter(help="The cluster's URL as the hub reaches it, if not as in the kubeconfig.")
    ] = "",
    write_credential: Annotated[
        Path | None, Parameter(help="Also save the agent's hub kubeconfig in this file, which is secret.")
    ] = None,
    token_lifetime: Annotated[
        str,
        Parameter(
            help="Of the tokens, which renew themselves: like 30d, or unlimited. Default: as before, or 7d."
        ),
    ] = "",
    chart: Annotated[
        str, Parameter(help="Then install or upgrade this chart with helm, such as charts/cluster.")
    ] = "",
    values: Annotated[
        tuple[Path, ...], Parameter(negative=(), help="A file of values for --chart. Can be repeated.")
    ] = (),
    set_values: Annotated[
        tuple[str, ...], Parameter(name="--set", negative=(), help="KEY=VALUE for --chart. Can be repeated.")
    ] = (),
    addon_namespace: AddonNamespace = "dynamic-scoring",
    addon_name: AddonName = "dynamic-scoring-framework",
) -> None:
    """Register the cluster of --kubeconfig and --context with a hub that has no OCM."""
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.registration import join as joining
    from berth.registration.credential import check_may_overwrite, save_credential
    from berth.registration.job_access import JobAccess
    from berth.registration.release import Release
    from berth.runtime import process

    membership = joining.Membership(name, addon_namespace, addon_name)
    labels = _labels(label)
    namespaces = sorted(set(",".join(job_namespace).replace(",", " ").split()))
    if namespaces and no_jobs:
        raise InputError("--no-jobs and --job-namespace contradict each other; remove one")
    jobs = JobAccess(tuple(namespaces) if namespaces or no_jobs else None, kueue_namespace, cluster_server)
    to_hub = _hub_connection(kubeconfig, hub_kubeconfig, hub_context)
    if write_credential:
        check_may_overwrite(write_credential)
    release = Release(chart, values, set_values) if chart else None
    if release:
        release.check(membership)
    elif values or set_values:
        raise InputError("--values and --set are for --chart; give that too")

    async def main() -> bytes:
        async with Client(to_hub) as hub, Client(load_connection(kubeconfig, context)) as local:
            return await joining.join(
                hub,
                local,
                membership,
                labels=labels,
                hub_server=hub_server,
                jobs=jobs,
                token_lifetime=token_lifetime,
                report=_say,
            )

    credential = process.run_to_end(main(), f"stopped before {name} had joined; run the command again")
    if write_credential:
        save_credential(write_credential, credential)
        _say(
            f"An agent renews the token in {write_credential}. "
            "For a copy that it cannot write, give --token-lifetime unlimited."
        )
    if release:
        print(f"{name} has joined. Installing {escaped(chart)}, and waiting for its pods...", flush=True)
        release.install(membership, kubeconfig, context)
    else:
        print(f"{name} has joined. Run `berth agent` against it, unless one runs there already.")


def leave(
    name: Name,
    /,
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    hub_kubeconfig: HubKubeconfig = None,
    hub_context: HubContext = None,
    hub_only: Annotated[bool, Parameter(negative=(), help="Do not contact the cluster: it is gone.")] = False,
    force: Annotated[
        bool, Parameter(negative=(), help="Leave although Jobs run there. They run on.")
    ] = False,
    addon_namespace: AddonNamespace = "dynamic-scoring",
    addon_name: AddonName = "dynamic-scoring-framework",
) -> None:
    """Revoke the credentials between a cluster and its hub, and remove what `berth join` made for it."""
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.registration import leave as leaving
    from berth.registration.join import Membership
    from berth.runtime import process

    membership = Membership(name, addon_namespace, addon_name)
    to_hub = _hub_connection(kubeconfig, hub_kubeconfig, hub_context)

    async def main() -> bool:
        async with Client(to_hub) as hub:
            if hub_only:
                return await leaving.leave(hub, None, membership, _say, force=force)
            async with Client(load_connection(kubeconfig, context)) as local:
                return await leaving.leave(hub, local, membership, _say, force=force)

    was_member = process.run_to_end(main(), f"stopped before {name} had left; run the command again")
    print(f"{name} has left." if was_member else f"{name} is not a member of the hub at {to_hub.server}.")


def _say(line: str) -> None:
    print(escaped(line))


def _hub_connection(
    kubeconfig: Path | None, hub_kubeconfig: Path | None, context: str | None
) -> "Connection":
    from berth.kube.kubeconfig import load_connection

    if not (hub_kubeconfig or context):
        raise InputError("say which hub, with --hub-kubeconfig or --hub-context")
    return load_connection(hub_kubeconfig or kubeconfig, context)


def _labels(flags: tuple[str, ...]) -> dict[str, str]:
    labels = {}
    for pair in filter(None, map(str.strip, ",".join(flags).split(","))):
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--label: {pair!r} has no value; write KEY=VALUE")
        labels[key] = value
    return labels
