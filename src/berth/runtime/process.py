"""The life of a long-running command."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

import structlog

from berth.errors import BerthError
from berth.runtime import logs, memory
from berth.signals import STOP_SIGNALS, end_at_once_on

T = TypeVar("T")

log = structlog.get_logger()


def serve(main: Coroutine[Any, Any, object]) -> None:
    """`run` for a controller."""
    from berth.runtime.event_loop import EventLoop

    run(main, EventLoop)


def run_to_end(main: Coroutine[Any, Any, T], unfinished: str) -> T:
    """`run` for a command that ends. If a signal stops it, this raises BerthError with `unfinished`."""

    async def boxed() -> tuple[T]:
        return (await main,)

    if not (result := run(boxed())):
        raise BerthError(unfinished)
    return result[0]


def run(
    main: Coroutine[Any, Any, T], new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None
) -> T | None:
    """Gives what `main` returns, or None if a signal stopped it.

    SIGTERM or SIGINT cancels `main` and waits for its clean-up; a second one ends the process at once.
    Tasks often fail together for one cause, so of several BerthErrors only the first is raised.
    """
    if not structlog.is_configured():
        logs.configure()
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(_until_stopped(main))
    except ExceptionGroup as group:
        failures = list(_leaves(group))
        if all(isinstance(failure, BerthError) for failure in failures):
            raise failures[0] from None
        raise


async def _until_stopped(main: Coroutine[Any, Any, T]) -> T | None:
    loop = asyncio.get_running_loop()
    task = asyncio.create_task(main)
    releasing = asyncio.create_task(memory.release_regularly())
    stopped = False

    def stop(received: signal.Signals) -> None:
        nonlocal stopped
        stopped = True
        log.info("stopping", signal=received.name)
        for number in STOP_SIGNALS:
            loop.remove_signal_handler(number)
            end_at_once_on(number)
        task.cancel()

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stop, number)
    try:
        return await task
    except asyncio.CancelledError:
        if not stopped:
            raise
        return None
    finally:
        releasing.cancel()


def _leaves(error: Exception) -> Iterator[Exception]:
    if isinstance(error, ExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
