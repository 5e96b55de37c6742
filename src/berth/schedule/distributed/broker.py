"""The connection to RabbitMQ. Whatever goes wrong ends the whole session, and another begins.

Nothing is lost by that: the broker delivers again what was not acknowledged, and the truth is in Kubernetes.
"""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

import aio_pika
import msgspec
import structlog
from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq import exceptions

from berth.backoff import backoff
from berth.errors import BerthError
from berth.http.errors import describe, printable
from berth.schedule.distributed import metrics
from berth.schedule.distributed.address import Address
from berth.schedule.distributed.messages import GarbageError
from berth.schedule.distributed.queues import BrokerQueues

CALL_SECONDS = 10
CLOSE_SECONDS = 1
HEARTBEAT_SECONDS = 10
DEAD_LETTER_BYTES = 64 * 1024

Handler: TypeAlias = Callable[[bytes], Awaitable[None]]

_WRONG_SET_UP: dict[type[Exception], str] = {
    exceptions.AuthenticationError: "check the user and the password",
    exceptions.ProbableAuthenticationError: "check the user and the password",
    exceptions.ChannelPreconditionFailed: "delete that queue, or name another",
    exceptions.ChannelAccessRefused: "let the user configure, write and read the queues",
    exceptions.InvalidFrameError: "check the virtual host, and the user's rights in it",
    ssl.SSLCertVerificationError: "give its authority with --amqp-ca-file",
}

log = structlog.get_logger()


class Session:
    def __init__(self, connection: AbstractConnection, queues: BrokerQueues) -> None:
        self._connection = connection
        self._queues = queues
        self._ended = asyncio.Event()
        self._cause: object = None

    async def open(self) -> None:
        self._channel = await self._open_channel()
        for name in self._queues.all:
            await self.declare(name)

    async def declare(self, name: str) -> int:
        """Gives the number of its consumers."""
        arguments: Any = self._queues.arguments(name)
        async with asyncio.timeout(CALL_SECONDS):
            queue = await self._channel.declare_queue(name, durable=True, arguments=arguments)
        return queue.declaration_result.consumer_count or 0

    async def publish(self, queue: str, message: msgspec.Struct, *, lifetime: float) -> None:
        """Returns once the broker has confirmed it. The lifetime, in seconds, bounds Epsilon's queues."""
        body = msgspec.json.encode(message)
        await self._publish(queue, body, content_type="text/json", expiration=lifetime)

    async def consume(self, queue: str, handle: Handler, *, prefetch: int, priority: int = 0) -> None:
        """Runs until cancelled. Each message is acknowledged when `handle` has returned."""
        deliveries = asyncio.Queue[Any]()  # bounded by the prefetch
        async with asyncio.timeout(CALL_SECONDS):
            # Raw, since aio-pika's wrapper fails on odd properties, and that message would never be settled.
            channel = await (await self._open_channel()).get_underlay_channel()
            channel.on_consumer_cancel_callbacks.add(lambda _: self._end(None, f"{queue} was deleted"))
            await channel.basic_qos(prefetch_count=prefetch)
            await channel.basic_consume(queue, deliveries.put, arguments={"x-priority": priority})
        async with asyncio.TaskGroup() as handlers:
            while True:
                handlers.create_task(self._settle(queue, await deliveries.get(), handle))

    async def fail_when_ended(self) -> None:
        await self._ended.wait()
        raise self._cause if isinstance(self._cause, Exception) else BerthError(self._cause or "closed")

    async def _settle(self, queue: str, delivery: Any, handle: Handler) -> None:
        try:
            await handle(delivery.body)
        except GarbageError as error:
            headers = {"x-berth-queue": queue, "x-berth-problem": printable(str(error)[:500])}
            await self._publish(self._queues.dead_letters, delivery.body[:DEAD_LETTER_BYTES], headers=headers)
            metrics.DEAD_LETTERS.inc()
        async with asyncio.timeout(CALL_SECONDS):
            await delivery.channel.basic_ack(delivery.delivery_tag)

    async def _publish(self, queue: str, body: bytes, **properties: Any) -> None:
        message = aio_pika.Message(body, delivery_mode=aio_pika.DeliveryMode.PERSISTENT, **properties)
        async with asyncio.timeout(CALL_SECONDS):
            await self._channel.default_exchange.publish(message, queue, mandatory=True)

    async def _open_channel(self) -> AbstractChannel:
        channel = await self._connection.channel(publisher_confirms=True, on_return_raises=True)
        channel.close_callbacks.add(self._end)
        return channel

    def _end(self, _: object, cause: object) -> None:
        self._cause = self._cause or cause
        self._ended.set()


class Broker:
    def __init__(self, address: Address, queues: BrokerQueues) -> None:
        self.queues = queues
        self.connected = False
        self._address = address
        metrics.CONNECTED.set_function(lambda: self.connected)
        for library in ("aio_pika", "aiormq"):  # They print a traceback for each failure that is logged here.
            logging.getLogger(library).setLevel(logging.CRITICAL)

    async def check(self) -> None:
        """Raises BerthError for a wrong set-up. A broker that is only down is not one."""

        async def connect() -> None:
            async with self._session():
                pass

        error = await _failure_of(connect())
        for kind, fix in _WRONG_SET_UP.items():
            if isinstance(error, kind) or (error and isinstance(error.__cause__, kind)):
                raise BerthError(f"{self._address}: {_problem(error)}; {fix}")

    async def keep(self, work: Callable[[Session], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` in one session after another, until cancelled."""
        failures, logged = 0, ""
        while True:
            started = time.monotonic()
            problem = _problem(await _failure_of(self._serve(work)))
            failures = 1 if time.monotonic() - started > 2 * CALL_SECONDS else failures + 1
            if failures == 1 or problem != logged:
                log.warning("cannot use the broker; trying again", broker=str(self._address), error=problem)
            logged = problem
            await asyncio.sleep(backoff(failures, 0.1, 2))

    async def _serve(self, work: Callable[[Session], Coroutine[Any, Any, None]]) -> None:
        async with self._session() as session:
            log.info("connected to the broker", broker=str(self._address))
            self.connected = True
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(work(session))
                    await session.fail_when_ended()
            finally:
                self.connected = False

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[Session]:
        url = self._address.url.with_query(heartbeat=HEARTBEAT_SECONDS)
        connection = aio_pika.Connection(url, ssl_context=self._address.tls)
        try:
            async with asyncio.timeout(CALL_SECONDS):
                await connection.connect()
                session = Session(connection, self.queues)
                await session.open()
            yield session
        finally:
            with suppress(Exception):
                await asyncio.wait_for(connection.close(), CLOSE_SECONDS)


async def _failure_of(attempt: Coroutine[Any, Any, None]) -> BaseException | None:
    """In a task of its own, because the library cancels a call whose connection closes."""
    (error,) = await asyncio.gather(attempt, return_exceptions=True)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _problem(error: BaseException | None) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {CALL_SECONDS} s"
    if isinstance(error, exceptions.InvalidFrameError):
        return "the broker broke off the handshake"
    if isinstance(error, exceptions.PublishError):
        return "a queue was deleted"
    if isinstance(error, OSError) and (isinstance(error.errno, int) or isinstance(error.__cause__, OSError)):
        return describe(error)
    return printable(str(error)[:500]) or type(error).__name__
