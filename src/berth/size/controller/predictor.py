"""An external prediction server. Whatever is not a plausible answer is an error, and never a zero."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp
import msgspec

from berth.api.sizing import CPU, MEMORY
from berth.http.client import NO_TOKEN, CallError, HttpClient, quoted, shown

PREDICT_SECONDS = 5.0
_UPLOAD_SECONDS = 60.0
_MAX_POINTS = 12
_REPLY_BYTES = 64 << 10


class _Prediction(msgspec.Struct):
    cpu: float
    memory: float


class _Fitted(msgspec.Struct):
    error: object = None


async def fit(http: HttpClient, url: str, rows: Sequence[str]) -> None:
    """Raises CallError."""
    address, form = f"{url.rstrip('/')}/fit-model", aiohttp.FormData()
    table = "\n".join(["timestamp,cpu,memory", *rows, ""])
    form.add_field("file", table.encode(), filename="history.csv", content_type="text/csv")
    answer = await http.call(address, limit=_REPLY_BYTES, body=form, seconds=_UPLOAD_SECONDS)
    with suppress(ValueError, RecursionError):  # The original server also reports errors with 200.
        if complaint := msgspec.json.decode(answer.body, type=_Fitted).error:
            raise CallError(f"{shown(address)} refused the history: {quoted(str(complaint), NO_TOKEN)}")


async def peak(http: HttpClient, url: str, now: float, lead: float, step: float) -> dict[str, float]:
    """The highest prediction from now to `lead` seconds ahead. Raises CallError."""
    address, points = f"{url.rstrip('/')}/predict", min(max(math.ceil(lead / step), 1), _MAX_POINTS)
    highest = {CPU: 0.0, MEMORY: 0.0}
    try:
        async with asyncio.timeout(PREDICT_SECONDS):
            for point in range(points + 1):
                moment = datetime.fromtimestamp(now + lead * point / points, UTC)
                query = {"type": "resource", "timestamp": f"{moment:%Y-%m-%dT%H:%M:%S}"}
                answer = await http.call(address, limit=_REPLY_BYTES, query=query)
                prediction = _read(answer.body, address)
                highest = {name: max(amount, getattr(prediction, name)) for name, amount in highest.items()}
    except TimeoutError:
        raise CallError(f"{shown(address)} gave no forecast within {PREDICT_SECONDS:g} s") from None
    return highest


def _read(body: bytearray, address: str) -> _Prediction:
    try:
        prediction = msgspec.json.decode(body, type=_Prediction)
    except (ValueError, RecursionError):
        raise CallError(f"{shown(address)} does not answer with numbers for cpu and memory") from None
    if min(prediction.cpu, prediction.memory) < 0:
        raise CallError(f"{shown(address)} predicts a negative demand")
    return prediction
