"""The hub's side: answering for one namespace, with the hub's own rights. Any replica can."""

import asyncio
import hmac
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import msgspec

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.job_queries import JobQuery
from berth.api.kueue import MultiKueueCluster
from berth.api.meta import Namespace
from berth.dispatch import queries
from berth.dispatch.commands import usable_classes
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.queue.estimates import Estimate
from berth.errors import BerthError, InputError
from berth.explain import live
from berth.explain.explanation import Explanation
from berth.explain.starts import with_starts
from berth.kube.client import Client, NotFound
from berth.logs.readers import ClusterReader
from berth.runtime.permissions import Permission
from berth.selfservice import privacy, questions
from berth.selfservice.questions import VALID_SECONDS, Answer, Question

ANSWER_SECONDS = 25.0
"""An API server waits 30."""
_AT_ONCE, _AT_ONCE_A_NAMESPACE = 32, 8
_LONGEST_REUSE_SECONDS = 60.0
_UNKNOWN = "the key is not that of a JobQuery of the last ten minutes; run the command again"
_BUSY = Answer(error="the hub is busy with other questions; try again", is_busy=True)


def permissions(kueue_namespace: str) -> tuple[Permission, ...]:
    """Beyond those of dispatch."""
    return (
        Permission(JobQuery.resource, ("get", "list", "delete")),
        Permission(Job.resource, ("get",)),
        Permission(MultiKueueCluster.resource, ("get",)),
        Permission(Secret.resource, ("get",), namespace=kueue_namespace),
    )


class Answerer:
    def __init__(self, client: Client, kueue_namespace: str) -> None:
        self._client, self._kueue_namespace = client, kueue_namespace
        self._asking = Counter[str]()
        self._reading_all: asyncio.Future[object] | None = None
        self._waiting, self._waiting_until = list[JobSummary](), 0.0

    async def answer(self, query: JobQuery) -> str:
        """`query` is as the caller gave it, so nothing in it is trusted but a key that fits."""
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._check_key(query)
                answer = await self._answer(query.namespace, _question_in(query))
        except BerthError as error:
            answer = Answer(error=str(error), is_input_error=isinstance(error, InputError))
        except TimeoutError:
            answer = Answer(error=f"the hub found no answer in {ANSWER_SECONDS:g} s; try again")
        return questions.packed(answer)

    async def delete_expired(self) -> None:
        """Runs until cancelled. A command that is killed leaves its JobQuery."""
        while True:
            await asyncio.sleep(VALID_SECONDS)
            for query in filter(_has_expired, await self._client.list(JobQuery)):
                with suppress(NotFound):
                    await self._client.delete(query.resource, query.name, query.namespace)

    async def _check_key(self, query: JobQuery) -> None:
        with suppress(NotFound):
            if query.namespace and query.name:
                stored = await self._client.get(JobQuery, query.name, query.namespace)
                fits = hmac.compare_digest(stored.spec.key_hash, questions.hash_of(query.spec.key))
                if fits and stored.namespace == query.namespace and not _has_expired(stored):
                    return
        raise BerthError(_UNKNOWN)

    async def _answer(self, namespace: str, question: Question) -> Answer:
        if self._asking.total() >= _AT_ONCE or self._asking[namespace] >= _AT_ONCE_A_NAMESPACE:
            return _BUSY
        self._asking[namespace] += 1
        try:
            match question:
                case questions.AskLogs() | questions.AskLogPage():
                    value = await self._logs(namespace, question)
                case questions.AskPriorities():
                    value = await usable_classes(self._client, namespace)
                case questions.AskStarts():
                    value = await self._in_thread(partial(self._starts, namespace))
                case questions.AskExplanation():
                    value = await self._in_thread(partial(self._explanation, namespace, question.job))
            return Answer(msgspec.Raw(msgspec.json.encode(value)))
        finally:
            self._asking -= Counter([namespace])

    async def _logs(self, namespace: str, question: questions.AskLogs | questions.AskLogPage) -> object:
        connect = partial(queries.client_for, self._client, kueue_namespace=self._kueue_namespace)
        async with ClusterReader(self._client, question.job, namespace, connect) as reader:
            if isinstance(question, questions.AskLogs):
                return await reader.logs(question.container)
            return await reader.page(question.source, question.tail, question.after)

    async def _starts(self, namespace: str, hub: Client) -> dict[str, Estimate]:
        """Those of all namespaces are worked out together, and in a tenth of the time at most."""
        if (started := time.monotonic()) >= self._waiting_until:
            jobs = await with_starts(hub, await queries.job_summaries(hub, ""), datetime.now(UTC))
            self._waiting = [each for each in jobs if each.estimate]
            self._waiting_until = started + min(10 * (time.monotonic() - started), _LONGEST_REUSE_SECONDS)
        return {
            each.argument: each.estimate
            for each in self._waiting
            if each.estimate and each.namespace == namespace
        }

    async def _explanation(self, namespace: str, job: str, hub: Client) -> Explanation:
        whole = await live.explain(hub, "job", job, namespace, self._kueue_namespace)
        others = {each.name for each in await hub.list(Namespace)} - {namespace, self._kueue_namespace}
        return privacy.without(whole, others)

    async def _in_thread(self, work: Callable[[Client], Awaitable[object]]) -> object:
        """Reading the whole fleet must not hold up dispatch. So one such runs at a time, on its own loop."""

        async def run() -> object:
            async with asyncio.timeout(ANSWER_SECONDS), Client(self._client.connection) as client:
                return await work(client)

        while self._reading_all and not self._reading_all.done():
            await asyncio.wait([self._reading_all])
        self._reading_all = asyncio.ensure_future(asyncio.to_thread(lambda: asyncio.run(run())))
        return await asyncio.shield(self._reading_all)


def _question_in(query: JobQuery) -> Question:
    try:
        question: Question = msgspec.json.decode(query.spec.question, type=Question)
    except msgspec.DecodeError as error:
        raise InputError(f"the hub does not know this question ({error}); use its version of berth") from None
    return question


def _has_expired(query: JobQuery) -> bool:
    created = query.metadata.creation_timestamp
    return not created or time.time() - created.timestamp() > VALID_SECONDS
