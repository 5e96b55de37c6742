"""The user's side: putting questions to the hub."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self, TypeVar

import msgspec

from berth.api.job_queries import JobQuery
from berth.backoff import backoff
from berth.errors import BerthError, InputError
from berth.kube.client import ApiError, Client, NotFound
from berth.kube.paths import path_of
from berth.logs.pages import LogPage, LogPosition
from berth.logs.sources import JobLogs, LogSource
from berth.selfservice.questions import VALID_SECONDS, AskLogPage, AskLogs, Question, hash_of, unpacked

_PAUSE_SECONDS = 0.1
"""Between two questions, however many logs are followed."""
_QUIET_SECONDS = 1.0, 3.0
_ATTEMPTS = 8

T = TypeVar("T")


async def answers_questions(hub: Client) -> bool:
    """Only a standalone hub does."""
    with suppress(NotFound):
        return bool(await hub.discover(JobQuery.resource.api_version, JobQuery.resource.kind))
    return False


class Asker:
    """Use it with `async with`."""

    def __init__(self, hub: Client, namespace: str) -> None:
        self._hub, self._namespace = hub, namespace
        self._name = self._key = ""
        self._renew_at = self._next_at = 0.0
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._delete_query()

    async def ask(self, question: Question, shape: type[T]) -> T:
        """Raises what the hub did, as an InputError or a BerthError."""
        for attempt in range(1, _ATTEMPTS + 1):
            async with self._turn:
                await asyncio.sleep(self._next_at - time.monotonic())
                self._next_at = time.monotonic() + _PAUSE_SECONDS
                answer = unpacked(await self._send(question))
            if not answer.is_busy:
                break
            await asyncio.sleep(backoff(attempt, 0.25, 5))
        if answer.error:
            raise (InputError if answer.is_input_error else BerthError)(answer.error)
        return self._hub.read(answer.value, shape)

    async def _send(self, question: Question) -> str:
        if time.time() >= self._renew_at:  # By the wall clock, which goes on while a laptop sleeps.
            await self._delete_query()
            self._key = secrets.token_hex(32)
            header = {"apiVersion": JobQuery.resource.api_version, "kind": JobQuery.resource.kind}
            body = header | {"metadata": {"generateName": "berth-"}, "spec": {"keyHash": hash_of(self._key)}}
            reply = await self._hub.create(JobQuery.resource, body, self._namespace)
            self._name, self._renew_at = self._hub.read(reply, JobQuery).name, time.time() + VALID_SECONDS / 2
        try:
            reply = await self._hub.request(
                "PATCH",
                path_of(JobQuery.resource, self._namespace, self._name),
                query={"dryRun": "All"},
                body={"spec": {"key": self._key, "question": msgspec.json.encode(question).decode()}},
                content_type="application/merge-patch+json",
            )
        except NotFound:
            self._renew_at = 0
            raise
        except ApiError as error:
            if "failed calling webhook" not in str(error):
                raise
            raise BerthError(f"the hub does not answer; check that `berth hub` runs. {error}") from None
        if not (answer := self._hub.read(reply, JobQuery).spec.answer):
            raise BerthError("the hub does not answer questions; its owner must start or upgrade `berth hub`")
        return answer

    async def _delete_query(self) -> None:
        """The hub deletes any that is left."""
        name, self._name = self._name, ""
        with suppress(ApiError):
            if name:
                await self._hub.delete(JobQuery.resource, name, self._namespace)


class HubReader:
    """A LogReader for those who have no credential for the cluster."""

    def __init__(self, asker: Asker, job: str) -> None:
        self._asker, self._job = asker, job

    async def logs(self, container: str) -> JobLogs:
        return await self._asker.ask(AskLogs(self._job, container), JobLogs)

    async def lines(self, source: LogSource, tail: int | None, *, follow: bool) -> AsyncIterator[bytes]:
        after: LogPosition | None = None
        quiet = failures = 0
        while True:
            try:
                page = await self._asker.ask(AskLogPage(self._job, source, tail, after), LogPage)
            except BerthError as error:  # A hub that restarts does not end the log.
                failures += 1
                if not follow or isinstance(error, InputError) or failures >= 3 * _ATTEMPTS:
                    raise
                await asyncio.sleep(backoff(failures, *_QUIET_SECONDS))
                continue
            for line in page.lines:
                yield line
            after, quiet, failures = page.position, 1 if page.lines else quiet + 1, 0
            if page.is_last or not (follow or page.is_full):
                return
            await asyncio.sleep(0 if page.is_full else backoff(quiet, *_QUIET_SECONDS))
