from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import serve_connected
from berth.cli.options import (
    Context,
    FairSharing,
    Host,
    Kubeconfig,
    KueueNamespace,
    LeaseNamespace,
    LogLevel,
    Port,
)
from berth.errors import InputError

if TYPE_CHECKING:
    from berth.kube.client import Client


def hub(
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    disable: Annotated[
        tuple[str, ...],
        Parameter(negative=(), help="A controller not to run. Repeat it, or separate names with commas."),
    ] = (),
    beside_ocm: Annotated[
        bool, Parameter(negative=(), help="Decide only the Placements that OCM is told to leave alone.")
    ] = False,
    standalone: Annotated[
        bool, Parameter(negative=(), help="Take Kueue's place. Needs `berth install --standalone`.")
    ] = False,
    fair_sharing: FairSharing = False,
    kueue_namespace: KueueNamespace = "kueue-system",
    unschedulable_timeout: Annotated[
        str, Parameter(help="A Job of which no pod can start for this long is sent elsewhere.")
    ] = "2m",
    scale_up_timeout: Annotated[str, Parameter(help="The same, on an elastic cluster.")] = "15m",
    lost_timeout: Annotated[
        str,
        Parameter(
            help="Of --standalone. Jobs leave a cluster that is cut off for this long, and may run twice."
        ),
    ] = "never",
    keep_finished: Annotated[
        str, Parameter(help="Of --standalone. How long a finished Job stays on its cluster, for its logs.")
    ] = "1h",
    webhook_port: Annotated[
        int, Parameter(help="Of --standalone. 0 takes a free one or, with a URL or a Service, 9443.")
    ] = 0,
    webhook_url: Annotated[
        str,
        Parameter(help="https://HOST:PORT, if the API server reaches that port on --host from elsewhere."),
    ] = "",
    webhook_service: Annotated[
        str, Parameter(help="NAMESPACE/NAME[:PORT], if the API server reaches that port through a Service.")
    ] = "",
    lease_namespace: LeaseNamespace = "kube-system",
    port: Port = 0,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
) -> None:
    """Run the fleet's controllers against a hub, until stopped."""
    from berth.app.hub import Hub, HubSettings, choose, controllers_for
    from berth.dispatch.lifecycle.failover import parse_timeout
    from berth.dispatch.settings import Timeouts
    from berth.dispatch.webhook.endpoint import endpoint_of
    from berth.runtime.health import serve_health
    from berth.text import parse_seconds

    if not standalone and (webhook_port or webhook_url or webhook_service):
        raise InputError(
            "only a standalone hub has webhooks; add --standalone, or remove the --webhook flags"
        )
    if fair_sharing and not standalone:
        raise InputError(
            "--fair-sharing is of --standalone; beside Kueue, turn it on in Kueue's configuration"
        )
    settings = HubSettings(
        disabled=tuple(",".join(disable).replace(",", " ").split()),
        lease_namespace=lease_namespace,
        kueue_namespace=kueue_namespace,
        beside_ocm=beside_ocm,
        standalone=standalone,
        fair_sharing=fair_sharing,
        webhooks=endpoint_of(host, webhook_port, webhook_url, webhook_service),
        timeouts=Timeouts(
            unschedulable=parse_seconds("--unschedulable-timeout", unschedulable_timeout),
            scale_up=parse_seconds("--scale-up-timeout", scale_up_timeout),
            lost=parse_timeout("--lost-timeout", lost_timeout),
            keep_finished=parse_seconds("--keep-finished", keep_finished),
        ),
    )
    choose(controllers_for(settings), settings.disabled)  # A wrong flag is said before a wrong kubeconfig.

    async def main(client: "Client") -> None:
        service = Hub(client, settings)
        await service.check()
        # A standby is ready too, or a rolling update could never replace the leader.
        async with service.serving_webhooks(), serve_health(port, lambda: True, host):
            await service.run()

    serve_connected(main, kubeconfig, context, log_level)
