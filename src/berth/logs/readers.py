"""Reading a job's pods and logs from its cluster."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Protocol, Self

from berth.api.container_states import PodWithContainerStates
from berth.dispatch import queries
from berth.errors import BerthError
from berth.kube.client import Client, NotFound
from berth.kube.paths import path_of
from berth.logs.pages import LogPage, LogPosition, PageBuilder
from berth.logs.sources import JobLogs, LogSource, log_of

MAX_LOG_BYTES = 16 * 2**20
_SILENCE_SECONDS = 24 * 3600.0
_PAGE_SECONDS = 15.0


class LogReader(Protocol):
    async def logs(self, container: str) -> JobLogs: ...

    def lines(self, source: LogSource, tail: int | None, *, follow: bool) -> AsyncIterator[bytes]: ...


class ClusterReader:
    """Use it with `async with`. `connect` gives the client for a cluster."""

    def __init__(
        self, hub: Client, name: str, namespace: str, connect: Callable[[str], Awaitable[Client]]
    ) -> None:
        self._hub, self._name, self._namespace, self._connect = hub, name, namespace, connect
        self._clients, self._open = dict[str, Client](), AsyncExitStack()
        self._pods: dict[str, tuple[Client, PodWithContainerStates]] = {}
        """By uid, as they were last listed."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    async def logs(self, container: str) -> JobLogs:
        job, summary = await queries.locate(self._hub, self._name, self._namespace)
        pods = list[PodWithContainerStates]()
        if cluster := summary.cluster:
            if cluster not in self._clients:
                self._clients[cluster] = await self._open.enter_async_context(await self._connect(cluster))
            with suppress(NotFound):
                pods = await queries.pods_of(self._clients[cluster], job)
        self._pods = {each.metadata.uid: (self._clients[cluster], each) for each in pods}
        found = tuple(log_of(each, container) for each in pods)
        return JobLogs(f"{job.key.kind} {job.key}", summary.state, cluster, summary.reason, found)

    def lines(self, source: LogSource, tail: int | None, *, follow: bool) -> AsyncIterator[bytes]:
        query: dict[str, str | int] = {"container": source.container}
        client, path = self._client_for(source)
        return _lines(client, path, query if tail is None else query | {"tailLines": tail}, follow)

    async def page(self, source: LogSource, tail: int | None, after: LogPosition | None) -> LogPage:
        """Only of a pod that is the job's own."""
        await self.logs("")
        (client, path), builder = self._client_for(source), PageBuilder(after, tail)
        _, pod = self._pods[source.uid]
        state = next((each for each in pod.container_states if each.name == source.container), None)
        query = builder.query | {"container": source.container}
        if has_restarted := bool(state and state.restart_count > source.restarts):
            query["previous"] = "true"
        async with aclosing(client.lines(path, query, _PAGE_SECONDS, with_rest=True)) as batches:
            async for batch in batches:
                for line in batch:
                    builder.add(line)
                    if builder.page.is_full:
                        return builder.page
        builder.page.is_last = has_restarted or pod.finished or bool(state and not state.state.running)
        return builder.page

    def _client_for(self, source: LogSource) -> tuple[Client, str]:
        if not (found := self._pods.get(source.uid)):
            raise BerthError(f"pod {source.pod} is gone")
        client, pod = found
        return client, path_of(pod.resource, pod.namespace, pod.name, "log")


async def _lines(
    client: Client, path: str, query: dict[str, str | int], follow: bool
) -> AsyncIterator[bytes]:
    if follow:
        stream = client.lines(path, query | {"follow": "true"}, _SILENCE_SECONDS, with_rest=True)
        async with aclosing(stream) as batches:
            async for batch in batches:
                for line in batch:
                    yield line
        return
    text = await client.request("GET", path, query=query | {"limitBytes": MAX_LOG_BYTES})
    for line in text.removesuffix(b"\n").split(b"\n") if text else ():
        yield line
    if len(text) >= MAX_LOG_BYTES:
        raise BerthError(f"its log is cut at {MAX_LOG_BYTES >> 20} MiB; use --tail or --follow")
