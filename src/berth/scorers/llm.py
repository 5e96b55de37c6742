"""The llm-forecast score: the next value of each series, according to an OpenAI-compatible endpoint."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
import msgspec
from yarl import URL

from berth.errors import BerthError
from berth.net.addresses import proxy_from_environment
from berth.net.causes import describe
from berth.scorers.api import Score, Series
from berth.scorers.prompt import forecast_in, prompt_for

CONCURRENT_CALLS = 8
CALL_SECONDS = 15.0
ROUND_SECONDS = 25.0
"""Leaves time to send the scores that there are, before the agent gives up."""
MAX_REPLY_BYTES = 64 << 10
_FIXES = {
    401: "; check INFERENCE_API_KEY",
    403: "; check INFERENCE_API_KEY",
    404: "; check MODEL_NAME, and that INFERENCE_ENDPOINT ends in /completions",
}


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    text: str | None = None
    message: _Message | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class _NoAnswerError(Exception):
    """Its text is logged, so it quotes neither the URL nor the reply: either may hold a key."""


class LanguageModel:
    def __init__(self, endpoint: URL | None, model: str = "", api_key: str = "", context: str = "") -> None:
        self._endpoint = endpoint
        self._model = model
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._context = context
        self._calls = asyncio.Semaphore(CONCURRENT_CALLS)

    async def score(self, batch: Sequence[Series]) -> list[Score]:
        endpoint = self._endpoint
        if endpoint is None:
            raise BerthError("INFERENCE_ENDPOINT is not set; start the scorer with the model's URL in it")
        late = f"the model did not get to it within {ROUND_SECONDS:g} s"
        scores = [Score(series.labels, None, note=late) for series in batch]
        waiting = enumerate(batch)

        async def work(session: aiohttp.ClientSession) -> None:
            for index, series in waiting:
                async with self._calls:
                    scores[index] = await self._score_one(session, endpoint, series)

        proxy = proxy_from_environment(endpoint) or None
        async with aiohttp.ClientSession(headers=self._headers, proxy=proxy) as session:
            with suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS), asyncio.TaskGroup() as workers:
                    for _ in range(CONCURRENT_CALLS):
                        workers.create_task(work(session))
        return scores

    async def _score_one(self, session: aiohttp.ClientSession, endpoint: URL, series: Series) -> Score:
        if not len(series.values):
            return Score(series.labels, None, note="no points")
        try:
            async with asyncio.timeout(CALL_SECONDS):
                answer = await self._ask(session, endpoint, prompt_for(series, self._context))
        except TimeoutError:
            problem = f"the model gave no answer in {CALL_SECONDS:g} s"
        except (aiohttp.ClientError, OSError) as error:
            problem = f"cannot reach the model: {describe(error)}"
        except _NoAnswerError as error:
            problem = str(error)
        else:
            if (value := forecast_in(answer, series)) is not None:
                return Score(series.labels, value)
            problem = "the model's answer holds no forecast"
        return Score(series.labels, None, note=problem)

    async def _ask(self, session: aiohttp.ClientSession, endpoint: URL, prompt: str) -> str:
        question: dict[str, object] = {"model": self._model} if self._model else {}
        if endpoint.path.rstrip("/").endswith("/chat/completions"):
            question["messages"] = [{"role": "user", "content": prompt}]
        else:
            question["prompt"] = prompt
        question |= {"temperature": 0.7, "max_tokens": 64}
        async with session.post(endpoint, json=question, allow_redirects=False) as response:
            if response.status != 200:
                raise _NoAnswerError(f"the model answered {response.status}{_FIXES.get(response.status, '')}")
            try:
                await response.content.readexactly(MAX_REPLY_BYTES + 1)
            except asyncio.IncompleteReadError as whole:
                return _text_of(whole.partial)
            raise _NoAnswerError(f"the model's reply is over {MAX_REPLY_BYTES >> 10} KiB")


def _text_of(reply: bytes) -> str:
    try:
        choice = msgspec.json.decode(reply, type=_Completion).choices[0]
    except (ValueError, IndexError, RecursionError):
        raise _NoAnswerError("the model's reply is not an OpenAI completion") from None
    return choice.text or (choice.message and choice.message.content) or ""
