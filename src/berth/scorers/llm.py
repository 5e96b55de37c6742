"""The llm-forecast score: the next value of each series, according to an OpenAI-compatible endpoint."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from yarl import URL

from berth.errors import BerthError
from berth.http.client import CallError, HttpClient, Token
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


class LanguageModel:
    def __init__(self, endpoint: URL | None, model: str = "", api_key: str = "", context: str = "") -> None:
        self._endpoint = endpoint
        self._model = model
        self._key = Token(api_key)
        self._context = context
        self._calls = asyncio.Semaphore(CONCURRENT_CALLS)

    async def score(self, batch: Sequence[Series]) -> list[Score]:
        endpoint = self._endpoint
        if endpoint is None:
            raise BerthError("INFERENCE_ENDPOINT is not set; start the scorer with the model's URL in it")
        late = f"the model did not get to it within {ROUND_SECONDS:g} s"
        scores = [Score(series.labels, None, note=late) for series in batch]
        waiting = enumerate(batch)

        async def work(caller: HttpClient) -> None:
            for index, series in waiting:
                async with self._calls:
                    scores[index] = await self._score_one(caller, endpoint, series)

        async with HttpClient(seconds=CALL_SECONDS, ca_setting="SSL_CERT_FILE", alias="the model") as caller:
            with suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS), asyncio.TaskGroup() as workers:
                    for _ in range(CONCURRENT_CALLS):
                        workers.create_task(work(caller))
        return scores

    async def _score_one(self, caller: HttpClient, endpoint: URL, series: Series) -> Score:
        if not len(series.values):
            return Score(series.labels, None, note="no points")
        question = self._question(endpoint, prompt_for(series, self._context))
        try:
            reply = await caller.call(str(endpoint), limit=MAX_REPLY_BYTES, body=question, token=self._key)
            answer = _text_of(reply.body)
        except CallError as error:
            return Score(series.labels, None, note=f"{error}{_FIXES.get(error.status, '')}")
        if (value := forecast_in(answer, series)) is None:
            return Score(series.labels, None, note="the model's answer holds no forecast")
        return Score(series.labels, value)

    def _question(self, endpoint: URL, prompt: str) -> bytes:
        question: dict[str, object] = {"model": self._model} if self._model else {}
        if endpoint.path.rstrip("/").endswith("/chat/completions"):
            question["messages"] = [{"role": "user", "content": prompt}]
        else:
            question["prompt"] = prompt
        return msgspec.json.encode(question | {"temperature": 0.7, "max_tokens": 64})


def _text_of(reply: bytearray) -> str:
    try:
        choice = msgspec.json.decode(reply, type=_Completion).choices[0]
    except (ValueError, IndexError, RecursionError):
        raise CallError("the model's reply is not an OpenAI completion") from None
    return choice.text or (choice.message and choice.message.content) or ""
