"""Running berth's commands on a sandbox, and telling the user."""

import asyncio
import textwrap
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth.errors import BerthError
from berth.sandbox.cluster import Cluster
from berth.sandbox.processes import Process
from berth.sandbox.sandbox import Sandbox

T = TypeVar("T")

STEP_SECONDS = 120


class Runner:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._services: list[Process] = []

    async def show(self, cluster: Cluster, *arguments: str) -> None:
        output = await cluster.berth(*arguments)
        say(f"\n$ berth {' '.join(arguments)}\n{output}")

    def start(self, cluster: Cluster, service: str, *arguments: str) -> None:
        self._services.append(cluster.start_berth(service, *arguments))

    async def until(
        self, what: str, look: Callable[[], Awaitable[T | None]], seconds: int = STEP_SECONDS
    ) -> T:
        """What `look` gives, once that is not None. Fails if it takes too long, or a service exits."""
        deadline = asyncio.get_running_loop().time() + seconds
        while (found := await look()) is None:
            for service in self._services:
                if not service.running:
                    raise service.failure("exited")
            if asyncio.get_running_loop().time() > deadline:
                raise BerthError(f"waited {seconds} s in vain for {what}")
            await asyncio.sleep(0.25)
        return found


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def say(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "   "), flush=True)


def expect(holds: bool, problem: str) -> None:
    if not holds:
        raise BerthError(f"the demo went wrong: {problem}")
