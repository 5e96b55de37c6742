"""Getting thousands of objects into a cluster, and the pods back out."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from benchmarks.scheduler.workloads import Manifest
from berth.api.node import Node
from berth.api.pod import Pod
from berth.kube.client import Client

T = TypeVar("T")


async def for_each(items: Iterable[T], send: Callable[[T], Awaitable[object]], at_once: int = 32) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await send(item)

    await asyncio.gather(*(work() for _ in range(at_once)))


async def load(
    client: Client, nodes: list[Manifest], pods: list[Manifest], scheduler_name: str = "berth"
) -> None:
    await for_each(nodes, lambda node: client.create(Node.resource, node))
    for_scheduler = (pod | {"spec": pod["spec"] | {"schedulerName": scheduler_name}} for pod in pods)
    await for_each(for_scheduler, lambda pod: client.create(Pod.resource, pod, "default"))
