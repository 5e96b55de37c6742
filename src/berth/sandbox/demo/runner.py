"""Running berth's commands on a sandbox, and telling the user."""

import asyncio
import sys
import textwrap
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth.errors import BerthError
from berth.sandbox.cluster import Cluster
from berth.sandbox.processes import Process
from berth.sandbox.sandbox import Sandbox

T = TypeVar("T")

STEP_SECONDS = 120
_BERTH = (sys.executable, "-Pm", "berth")


class Runner:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._services: list[Process] = []

    async def run(self, cluster: Cluster, *arguments: str) -> str:
        """The output of a berth command that ends."""
        return await self.sandbox.group.run([*_BERTH, *arguments, f"--kubeconfig={cluster.kubeconfig}"])

    async def show(self, cluster: Cluster, *arguments: str) -> None:
        output = await self.run(cluster, *arguments)
        say(f"\n$ berth {' '.join(arguments)}\n{output}")

    def start(self, cluster: Cluster, service: str, *arguments: str) -> None:
        command = [*_BERTH, service, *arguments, f"--kubeconfig={cluster.kubeconfig}"]
        log = cluster.directory / f"berth-{service}.log"
        name = f"berth {service} on {cluster.name}"
        self._services.append(self.sandbox.group.start(name, command, log=log, cwd=cluster.directory))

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
