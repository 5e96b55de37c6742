from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from berth.cli.options import Context, Host, Kubeconfig, LeaseNamespace, LogLevel, Port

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
    import structlog

    from berth.kube import logs, process
    from berth.kube.client import Client
    from berth.kube.health import serve_health
    from berth.kube.kubeconfig import load_connection
    from berth.schedule.config.settings import load_settings
    from berth.schedule.live.service import SchedulerService

    async def main() -> None:
        settings = load_settings(config, profile, scheduler_name)
        for warning in settings.warnings:
            structlog.get_logger().warning(warning)
        async with Client(load_connection(kubeconfig or settings.kubeconfig, context)) as client:
            service = SchedulerService(client, scheduler_name, lease_namespace, settings)
            await service.check_permissions()
            async with serve_health(port, service.ready, host):
                await service.run()

    logs.configure(log_level)
    process.run(main())
