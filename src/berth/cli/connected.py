"""The start-up of a command that works with one cluster."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from berth.cli.options import LogLevel

if TYPE_CHECKING:
    from berth.kube.client import Client

T = TypeVar("T")


def run_connected(
    work: Callable[["Client"], Awaitable[T]],
    kubeconfig: Path | None,
    context: str | None,
    log_level: LogLevel = "info",
) -> T | None:
    """Gives what `work` returns, or None if a signal stopped it."""
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.runtime import logs, process

    async def main() -> T:
        async with Client(load_connection(kubeconfig, context)) as client:
            return await work(client)

    logs.configure(log_level)
    return process.run(main())
