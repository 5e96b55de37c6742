from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import serve_connected
from berth.cli.options import Context, Host, Kubeconfig, LogLevel, Port, PrometheusTokenFile
from berth.cli.prometheus import NO_LOGIN, PrometheusLogin

if TYPE_CHECKING:
    from berth.kube.client import Client


def sizer(
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    history_dir: Annotated[
        Path | None, Parameter(help="The folder whose files a policy may name as its history.")
    ] = None,
    prometheus: Annotated[str, Parameter(help="The URL for the queries of policies.")] = "",
    prometheus_token_file: PrometheusTokenFile = None,
    login: PrometheusLogin = NO_LOGIN,
    ca_file: Annotated[
        Path | None,
        Parameter(help="Further authorities to trust for Prometheus and predictors, in PEM form."),
    ] = None,
    lease_namespace: Annotated[
        str, Parameter(help="Where replicas elect their leader, and the observed history is kept.")
    ] = "kube-system",
    placeholder_namespace: Annotated[
        str, Parameter(help="Where the placeholders of pools are kept.")
    ] = "berth-placeholders",
    placeholder_image: Annotated[
        str, Parameter(help="Of placeholder pods. It must have `sleep`.")
    ] = "busybox:1.37",
    port: Port = 0,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
) -> None:
    """Size the node groups that SizingPolicies name, until stopped."""
    from berth.runtime.health import serve_health
    from berth.size.controller.placeholders import PlaceholderSettings
    from berth.size.controller.service import SizerService
    from berth.size.controller.sources import Sources

    sources = Sources(login.settings(prometheus, prometheus_token_file, ca_file), history_dir)
    sources.check()

    async def main(client: "Client") -> None:
        service = SizerService(
            client, lease_namespace, sources, PlaceholderSettings(placeholder_namespace, placeholder_image)
        )
        await service.check()
        async with serve_health(port, service.ready, host):
            await service.run()

    serve_connected(main, kubeconfig, context, log_level)
