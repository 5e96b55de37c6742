"""Reading with the user's own rights where they are enough, and else by asking the hub."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial

from berth.api.config import Secret
from berth.api.kueue import MultiKueueCluster, Workload, WorkloadPriorityClass
from berth.dispatch import queries
from berth.dispatch.commands import usable_classes
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.lookup import is_named
from berth.dispatch.queue.estimates import Estimate
from berth.errors import BerthError
from berth.explain import live
from berth.explain.explanation import Explanation, Kind
from berth.explain.starts import with_starts
from berth.kube.client import Client, Forbidden, Unreachable
from berth.logs.readers import ClusterReader, LogReader
from berth.registration.kueue_namespace import kueue_namespace_of
from berth.runtime.permissions import Permission, missing
from berth.selfservice.asking import Asker, HubReader, answers_questions
from berth.selfservice.questions import AskExplanation, AskPriorities, AskStarts

WATCH_SECONDS = 2.0


class JobLister:
    """`asker` is for the same namespace. No namespace means all, and so do no names."""

    def __init__(
        self,
        hub: Client,
        namespace: str,
        asker: Asker,
        warn: Callable[[str], object],
        names: Sequence[str] = (),
        selector: str = "",
    ) -> None:
        self._names, self._selector = names, selector
        self._hub, self._namespace, self._asker, self._warn = hub, namespace, asker, warn
        self._asks: bool | None = None

    async def jobs(self, now: datetime) -> list[JobSummary]:
        found = await queries.job_summaries(self._hub, self._namespace, self._selector)
        if self._names:
            found = [each for each in found if any(is_named(each.key, name) for name in self._names)]
        if not any(each.state == "Waiting" for each in found):
            return await queries.with_names(self._hub, found)
        if self._asks is None:
            self._asks = await _must_ask(self._hub, Permission(Workload.resource, ("list",)))
        if not self._asks:
            return await with_starts(self._hub, await queries.with_names(self._hub, found), now)
        try:
            starts = await self._asker.ask(AskStarts(), dict[str, Estimate])
        except BerthError as error:
            self._warn(f"the places in line are not known: {error}")
            return found
        return [
            each._replace(estimate=starts.get(each.argument)) if each.state == "Waiting" else each
            for each in found
        ]

    async def changes(self, known: list[JobSummary]) -> AsyncIterator[list[JobSummary]]:
        """Without end. It lists again and again, since other namespaces' jobs change the places too."""
        took = 0.0
        while True:
            await asyncio.sleep(max(WATCH_SECONDS, 4 * took))
            started = time.monotonic()
            try:
                found = await self.jobs(datetime.now(UTC))
            except Unreachable as error:
                self._warn(f"{error} Trying again.")
                continue
            took, before = time.monotonic() - started, set(map(_gist, known))
            names = {each.key for each in found}
            changed = [each for each in found if _gist(each) not in before]
            changed += [
                each._replace(state="Deleted", reason="", estimate=None)
                for each in known
                if each.key not in names
            ]
            known = found
            if changed:
                yield changed


def _gist(job: JobSummary) -> object:
    return job._replace(estimate=None), job.estimate and job.estimate.place


async def priority_classes(hub: Client, namespace: str) -> dict[str, int]:
    """Those that the namespace may use, with their values."""
    if not await _must_ask(hub, Permission(WorkloadPriorityClass.resource, ("list",))):
        return await usable_classes(hub, namespace)
    async with Asker(hub, namespace) as asker:
        return await asker.ask(AskPriorities(), dict[str, int])


async def explain(hub: Client, kind: Kind, name: str, namespace: str, kueue_namespace: str) -> Explanation:
    try:
        return await live.explain(hub, kind, name, namespace, kueue_namespace)
    except Forbidden:
        if kind != "job" or not await answers_questions(hub):
            raise
    async with Asker(hub, namespace or hub.connection.namespace) as asker:
        return await asker.ask(AskExplanation(name), Explanation)


@asynccontextmanager
async def log_reader(hub: Client, job: str, namespace: str, kueue_namespace: str) -> AsyncIterator[LogReader]:
    kueue_namespace = await kueue_namespace_of(hub, kueue_namespace)
    credentials = Permission(Secret.resource, ("get",), namespace=kueue_namespace)
    if await _must_ask(hub, credentials, Permission(MultiKueueCluster.resource, ("get",))):
        async with Asker(hub, namespace) as asker:
            yield HubReader(asker, job)
    else:
        async with ClusterReader(hub, job, namespace, partial(_client_for, hub, kueue_namespace)) as reader:
            yield reader


async def _client_for(hub: Client, kueue_namespace: str, cluster: str) -> Client:
    try:
        return await queries.client_for(hub, cluster, kueue_namespace)
    except (queries.NoCredentialError, Forbidden) as error:
        raise BerthError(f"{str(error).rstrip('.')}; or use --cluster-context") from None


async def _must_ask(hub: Client, *needed: Permission) -> bool:
    return bool(await missing(hub, needed)) and await answers_questions(hub)
