from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import serve_connected
from berth.cli.options import Context, Host, Kubeconfig, LeaseNamespace, LogLevel, Port

if TYPE_CHECKING:
    from berth.kube.client import Client
    from berth.schedule.config.settings import SchedulerSettings
    from berth.schedule.controller.service import SchedulerService
    from berth.schedule.distributed.broker import Broker
    from berth.schedule.distributed.worker import Worker

SchedulerConfig = Annotated[Path | None, Parameter(help="A KubeSchedulerConfiguration file.")]
ProfileName = Annotated[
    str,
    Parameter(help="The built-in profile, such as gpu-packing or epsilon. Those of --config start from it."),
]


def scheduler(
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: Annotated[str, Parameter(help="Schedule the pods with this schedulerName.")] = "berth",
    config: SchedulerConfig = None,
    profile: ProfileName = "default",
    lease_namespace: LeaseNamespace = "kube-system",
    port: Port = 0,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
) -> None:
    """Bind the pending pods whose schedulerName is berth, until stopped."""
    from berth.schedule.config.settings import load_settings
    from berth.schedule.controller.service import SchedulerService

    settings = load_settings(config, profile, scheduler_name)
    run_scheduling(
        lambda client: SchedulerService(client, scheduler_name, lease_namespace, settings),
        settings,
        kubeconfig=kubeconfig,
        context=context,
        host=host,
        port=port,
        log_level=log_level,
    )


def run_scheduling(
    service_for: Callable[["Client"], "SchedulerService | Worker"],
    settings: "SchedulerSettings",
    broker: "Broker | None" = None,
    *,
    kubeconfig: Path | None,
    context: str | None,
    host: str,
    port: int,
    log_level: LogLevel,
) -> None:
    """The life of a scheduler, a coordinator or a worker."""
    import structlog

    from berth.runtime.health import serve_health

    async def main(client: "Client") -> None:
        for warning in settings.warnings:
            structlog.get_logger().warning(warning)
        service = service_for(client)
        await service.check_permissions()
        if broker:
            await broker.check()
        async with serve_health(port, service.ready, host):
            await service.run()

    serve_connected(main, kubeconfig or settings.kubeconfig, context, log_level)
