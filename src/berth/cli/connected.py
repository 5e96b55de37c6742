"""The start-up of a command that works with one cluster."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from berth.cli.options import LogLevel

if TYPE_CHECKING:
    from berth.kube.client import Client

T = TypeVar("T")


def serve_connected(
    work: Callable[["Client"], Awaitable[None]],
    kubeconfig: Path | None,
    context: str | None,
    log_level: LogLevel,
) -> None:
    """Until a signal stops it."""
    from berth.runtime import logs, process

    logs.configure(log_level)
    process.serve(_connected(work, kubeconfig, context))


def run_connected(
    work: Callable[["Client"], Awaitable[T]],
    kubeconfig: Path | None,
    context: str | None,
    unfinished: str = "stopped before it was done; run the command again",
) -> T:
    """Gives what `work` returns. `unfinished` is the error if a signal stops it."""
    from berth.runtime import process

    return process.run_to_end(_connected(work, kubeconfig, context), unfinished)


async def _connected(
    work: Callable[["Client"], Awaitable[T]], kubeconfig: Path | None, context: str | None
) -> T:
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection

    async with Client(load_connection(kubeconfig, context)) as client:
        return await work(client)
