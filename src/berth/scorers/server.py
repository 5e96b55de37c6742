"""Scorers over HTTP. Reading and scoring happen in threads, so that /healthz answers meanwhile."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

import structlog
from aiohttp import web

from berth.api.codec import encode
from berth.errors import BerthError, InputError
from berth.http.server import listening
from berth.runtime import process
from berth.scorers import wire
from berth.scorers.api import Scorer
from berth.scorers.tables import Table

MAX_BODY_BYTES = 64 << 20
MAX_HELD_BYTES = 256 << 20
"""Of all the requests in progress."""
MAX_REQUESTS = 1024
DEADLINE_SECONDS = 28.0
"""An agent gives up after 30."""
THREADS = 4

T = TypeVar("T")

log = structlog.get_logger()


def serve(*scorers: Scorer, port: int = 8000, host: str = "127.0.0.1") -> None:
    """Serves until SIGINT or SIGTERM; call it from the main thread. Port 0 takes a free one."""
    process.run(serve_forever(scorers, port, host))


async def serve_forever(scorers: Sequence[Scorer], port: int, host: str, reset_path: str = "") -> None:
    async with serving(scorers, port, host, reset_path):
        await asyncio.Event().wait()


@asynccontextmanager
async def serving(
    scorers: Sequence[Scorer], port: int = 0, host: str = "127.0.0.1", reset_path: str = ""
) -> AsyncIterator[int]:
    """Gives the port. `reset_path` is for clients that expect kept models: there are none to forget."""
    if not scorers or len({scorer.prefix for scorer in scorers}) < len(scorers):
        raise InputError("serve one scorer, or several that each have their own prefix")
    scoring = _Scoring()
    app = web.Application()
    app.router.add_get("/healthz", partial(_constant, {"status": "ok"}))
    if reset_path:
        app.router.add_post(reset_path, partial(_constant, {"status": "ok"}))
    for scorer in scorers:
        app.router.add_get(f"{scorer.prefix}/config", partial(_constant, wire.config_of(scorer)))
        app.router.add_post(f"{scorer.prefix}/scoring", partial(scoring.answer, scorer))
    with closing(scoring):
        async with listening(app, host, port) as port:
            log.info(
                "serving", host=host, port=port, configs=[f"{scorer.prefix}/config" for scorer in scorers]
            )
            yield port


class _RefusedError(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class _Scoring:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="scorer")
        self._requests = self._held_bytes = 0
        self._last_warnings: dict[str, list[str]] = {}

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def answer(self, scorer: Scorer, request: web.Request) -> web.Response:
        deadline = asyncio.timeout(DEADLINE_SECONDS)
        try:
            async with deadline:
                with self._admitted() as body:
                    await self._read(request, body)
                    reply, warnings = await self._score(scorer, body)
        except _RefusedError as refusal:
            return _failure(scorer, refusal.status, str(refusal))
        except BerthError as error:
            return _failure(scorer, 503, str(error))
        except Exception as error:
            if deadline.expired():
                return _failure(scorer, 504, f"not scored within {DEADLINE_SECONDS:g} s")
            log.exception("the scorer failed", scorer=scorer.name)
            return _json({"detail": f"the scorer raised {type(error).__name__}; see its log"}, 500)
        for warning in warnings:
            if warning not in self._last_warnings.get(scorer.prefix, ()):
                log.warning(warning, scorer=scorer.name)
        self._last_warnings[scorer.prefix] = warnings
        headers = [("Warning", f'299 - "{warning}"') for warning in warnings]
        return web.Response(body=reply, content_type="application/json", headers=headers)

    @contextmanager
    def _admitted(self) -> Iterator[bytearray]:
        if self._requests >= MAX_REQUESTS:
            raise _RefusedError(503, f"{MAX_REQUESTS:,} requests are in progress; run more replicas")
        body = bytearray()
        self._requests += 1
        try:
            yield body
        finally:
            self._requests -= 1
            self._held_bytes -= len(body)

    async def _read(self, request: web.Request, body: bytearray) -> None:
        try:
            async for chunk in request.content.iter_any():
                body += chunk
                self._held_bytes += len(chunk)
                if max(len(body), request.content_length or 0) > MAX_BODY_BYTES:
                    raise _RefusedError(
                        413, f"the body is over {MAX_BODY_BYTES >> 20} MiB; aggregate the query"
                    )
                if self._held_bytes > MAX_HELD_BYTES:
                    raise _RefusedError(503, "too much data is waiting to be scored; run more replicas")
        except web.RequestPayloadError:
            raise _RefusedError(
                400, "the body is cut short, or does not match its Content-Encoding"
            ) from None

    async def _score(self, scorer: Scorer, body: bytearray) -> tuple[bytes, list[str]]:
        if isinstance(scorer.score, Table):  # needs no input, so any body will do
            return await self._in_thread(partial(wire.write_reply, scorer.score.scores))
        try:
            batch, unreadable = await self._in_thread(lambda: wire.read_request(body))
        except InputError as error:
            raise _RefusedError(
                413 if isinstance(error, wire.TooManySeriesError) else 422, str(error)
            ) from None
        # For an `async def` the thread only makes the coroutine, which then runs here.
        answer = await self._in_thread(lambda: scorer.score(batch))
        scores = await answer if inspect.isawaitable(answer) else answer
        return await self._in_thread(lambda: wire.write_reply(chain(scores, unreadable)))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


async def _constant(value: object, _: web.Request) -> web.Response:
    return _json(value)


def _failure(scorer: Scorer, status: int, detail: str) -> web.Response:
    log.warning("request not scored", scorer=scorer.name, status=status, detail=detail)
    return _json({"detail": detail}, status)


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")
