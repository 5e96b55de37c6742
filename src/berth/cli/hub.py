from typing import Annotated

from cyclopts import Parameter

from berth.cli.options import Context, Host, Kubeconfig, LeaseNamespace, LogLevel, Port


def hub(
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    disable: Annotated[
        tuple[str, ...],
        Parameter(negative=(), help="A controller not to run. Repeat it, or separate names with commas."),
    ] = (),
    lease_namespace: LeaseNamespace = "kube-system",
    port: Port = 0,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
) -> None:
    """Run the fleet's controllers against a hub, until stopped."""
    from berth.fleet.hub import CONTROLLERS, Hub, choose
    from berth.kube import logs, process
    from berth.kube.client import Client
    from berth.kube.health import serve_health
    from berth.kube.kubeconfig import load_connection

    controllers = choose(CONTROLLERS, ",".join(disable).replace(",", " ").split())

    async def main() -> None:
        async with Client(load_connection(kubeconfig, context)) as client:
            service = Hub(client, controllers, lease_namespace)
            await service.check()
            # A standby is ready too, or a rolling update could never replace the leader.
            async with serve_health(port, lambda: True, host):
                await service.run()

    logs.configure(log_level)
    process.run(main())
