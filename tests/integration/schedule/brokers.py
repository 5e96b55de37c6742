"""Talking to a sandbox's RabbitMQ as Epsilon does, and reading what coordinators and workers report."""

import json
import signal
from contextlib import asynccontextmanager

import aio_pika
from prometheus_client.parser import text_string_to_metric_families

from tests.waiting import eventually


class Mailbox:
    def __init__(self, channel):
        self.channel = channel

    async def declare(self, name):
        return await self.channel.declare_queue(name, durable=True)

    async def send(self, queue, message):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        await self.channel.default_exchange.publish(aio_pika.Message(body, content_type="text/json"), queue)

    async def take(self, name):
        """The next message, once there is one."""
        queue = await self.channel.get_queue(name)
        return await eventually(lambda: queue.get(no_ack=True, fail=False), seconds=20)

    async def purge(self, *names):
        return sum([(await (await self.channel.get_queue(name)).purge()).message_count for name in names])


@asynccontextmanager
async def mailbox(broker):
    async with await aio_pika.connect(broker.url, timeout=20) as connection:
        yield Mailbox(await connection.channel())


def request(key, wait=2):
    return {"Key": key, "NextBackOffTime": wait, "ProcessedTime": 1200, "Message": ""}


def start_coordinator(stage, url, *further, **options):
    """The stage's queues bear its name, so that it shares a broker with others."""
    queues = f"--default-queue={stage.name}.work", f"--retry-queue={stage.name}.retry"
    return stage.start(f"--amqp-url={url}", *queues, *further, command="coordinator", **options)


def start_worker(stage, url, *further):
    return stage.start(f"--amqp-url={url}", f"--receive-queue={stage.name}.work", *further, command="worker")


async def metric(process, name, **labels):
    families = text_string_to_metric_families((await process.get("/metrics"))[1])
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


async def decisions(coordinator, proposal):
    return await metric(coordinator, "berth_coordinator_decisions_total", proposal=proposal)


async def until_workers(coordinator, queue, count):
    async def counted():
        assert await metric(coordinator, "berth_coordinator_workers", queue=queue) == count
        return True

    await eventually(counted)


def pause(*processes):
    for process in processes:
        process.child.send_signal(signal.SIGSTOP)


def resume(*processes):
    for process in processes:
        process.child.send_signal(signal.SIGCONT)
