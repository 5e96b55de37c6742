"""`berth coordinator` and `berth worker`."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from berth.cli.options import Context, Host, Kubeconfig, LeaseNamespace, LogLevel, Port
from berth.cli.scheduler import ProfileName, SchedulerConfig, run_scheduling

WORK_QUEUE = "epsilon.distributed"

SchedulerName = Annotated[
    str,
    Parameter(help="Take the pods with this schedulerName. berth, without --config, also takes custom."),
]
AmqpUrl = Annotated[
    str | None,
    Parameter(env_var="AMQP_URL", help="The broker. Default: $MQ_HOST, $MQ_PORT, $MQ_USER and $MQ_PASS."),
]
AmqpCaFile = Annotated[Path | None, Parameter(help="The broker's authority, in PEM form. It implies TLS.")]


def coordinator(
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerName = "berth",
    config: SchedulerConfig = None,
    profile: ProfileName = "default",
    amqp_url: AmqpUrl = None,
    amqp_ca_file: AmqpCaFile = None,
    default_queue: Annotated[
        str, Parameter(env_var="DEFAULT_QUEUE", help="For pods with no epsilon.queue label.")
    ] = WORK_QUEUE,
    retry_queue: Annotated[
        str, Parameter(env_var="RETRY_QUEUE", help="Where a pod that failed waits.")
    ] = "epsilon.backoff",
    queue: Annotated[
        tuple[str, ...], Parameter(negative=(), help="A further queue that the label may name. Repeatable.")
    ] = (),
    lease_namespace: LeaseNamespace = "kube-system",
    port: Port = 0,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
) -> None:
    """Bind pending pods to the nodes that workers propose over RabbitMQ, until stopped."""
    from berth.schedule.distributed.address import find_address
    from berth.schedule.distributed.broker import Broker
    from berth.schedule.distributed.coordinator import CoordinatorService
    from berth.schedule.distributed.queues import BrokerQueues
    from berth.schedule.distributed.settings import load_distributed_settings

    settings = load_distributed_settings(config, profile, scheduler_name)
    queues = BrokerQueues(scheduler_name, default_queue, retry_queue, queue)
    broker = Broker(find_address(amqp_url, amqp_ca_file, os.environ), queues)
    run_scheduling(
        lambda client: CoordinatorService(client, scheduler_name, lease_namespace, settings, broker),
        settings,
        broker,
        kubeconfig=kubeconfig,
        context=context,
        host=host,
        port=port,
        log_level=log_level,
    )


def worker(
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerName = "berth",
    config: SchedulerConfig = None,
    profile: ProfileName = "default",
    amqp_url: AmqpUrl = None,
    amqp_ca_file: AmqpCaFile = None,
    receive_queue: Annotated[
        str, Parameter(env_var="RECEIVE_QUEUE", help="The queue to answer. epsilon.shortjob is not scored.")
    ] = WORK_QUEUE,
    port: Port = 0,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
) -> None:
    """Propose nodes to a coordinator, until stopped. It only reads the cluster."""
    from berth.schedule.distributed.address import find_address
    from berth.schedule.distributed.broker import Broker
    from berth.schedule.distributed.queues import BrokerQueues
    from berth.schedule.distributed.settings import load_distributed_settings
    from berth.schedule.distributed.worker import Worker

    settings = load_distributed_settings(config, profile, scheduler_name)
    broker = Broker(
        find_address(amqp_url, amqp_ca_file, os.environ), BrokerQueues(scheduler_name, receive_queue)
    )
    run_scheduling(
        lambda client: Worker(client, settings, broker),
        settings,
        broker,
        kubeconfig=kubeconfig,
        context=context,
        host=host,
        port=port,
        log_level=log_level,
    )
