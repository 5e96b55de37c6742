"""An external prediction server. Whatever is not a plausible answer is an error, and never a zero."""

import asyncio
import math
from collections.abc import Sequence
from datetime import UTC, datetime

import aiohttp
import msgspec
from yarl import URL

from berth.net.addresses import proxy_from_environment
from berth.net.calls import NO_TOKEN, Caller, CallError, quoted, shown
from berth.size.api import CPU, MEMORY

PREDICT_SECONDS = 5.0
_UPLOAD_SECONDS = 60.0
_MAX_POINTS = 12
_REPLY_BYTES = 64 << 10


class _Prediction(msgspec.Struct):
    cpu: float
    memory: float


class _Fitted(msgspec.Struct):
    error: object = None


class Uploader(Caller):
    async def upload(self, address: str, table: str) -> None:
        """Raises CallError."""
        form = aiohttp.FormData()
        form.add_field("file", table.encode(), filename="history.csv", content_type="text/csv")
        server, url = shown(address), URL(address)
        try:
            async with (
                asyncio.timeout(_UPLOAD_SECONDS),
                self._session.post(
                    url,
                    data=form,
                    ssl=self._trust() if url.scheme == "https" else True,
                    proxy=proxy_from_environment(url) or None,
                    allow_redirects=False,
                ) as response,
            ):
                try:
                    reply = await response.content.readexactly(_REPLY_BYTES)
                except asyncio.IncompleteReadError as whole:
                    reply = whole.partial
        except TimeoutError:
            raise CallError(f"{server} gave no answer within {_UPLOAD_SECONDS:g} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise CallError(f"cannot reach {server}: {self._cause(error)}") from None
        try:
            complaint = msgspec.json.decode(reply, type=_Fitted).error
        except (ValueError, RecursionError):
            complaint = None
        if complaint or response.status != 200:  # The original server also reports errors with 200.
            said = f": {quoted(str(complaint), NO_TOKEN)}" if complaint else ""
            raise CallError(f"{server} refused the history with {response.status}{said}")


async def fit(caller: Uploader, url: str, rows: Sequence[str]) -> None:
    await caller.upload(f"{url.rstrip('/')}/fit-model", "\n".join(["timestamp,cpu,memory", *rows, ""]))


async def peak(caller: Caller, url: str, now: float, lead: float, step: float) -> dict[str, float]:
    """The highest prediction from now to `lead` seconds ahead. Raises CallError."""
    address, points = f"{url.rstrip('/')}/predict", min(max(math.ceil(lead / step), 1), _MAX_POINTS)
    highest = {CPU: 0.0, MEMORY: 0.0}
    try:
        async with asyncio.timeout(PREDICT_SECONDS):
            for point in range(points + 1):
                moment = datetime.fromtimestamp(now + lead * point / points, UTC)
                query = {"type": "resource", "timestamp": f"{moment:%Y-%m-%dT%H:%M:%S}"}
                answer = await caller.call(address, limit=_REPLY_BYTES, query=query)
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
