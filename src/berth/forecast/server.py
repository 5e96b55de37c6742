"""The three routes of the predictive cluster sizer's prediction server."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np
import structlog
from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from berth.api.codec import encode
from berth.errors import InputError
from berth.forecast.history import WEEK, Floats, History, carried_forward
from berth.forecast.model import MAX_HORIZON, Model, fit
from berth.forecast.table import TableOptions, read_table
from berth.http.server import listening
from berth.tables import timestamps

MAX_BODY_BYTES = 64 << 20
MAX_UPLOADS = 4
DEADLINE_SECONDS = 60.0
_TYPES = {"resource": ("cpu", "memory"), "requests": ("requests",)}
_NO_PREDICTION = {"cpu": "unknown", "memory": "unknown"}
"""That sizer ignores the status, and takes absent numbers for zero. Text makes its decoder fail instead."""

log = structlog.get_logger()


@dataclass(frozen=True, eq=False)
class _Curve:
    """The history, and then its forecast."""

    model: Model
    times: Floats
    values: Floats

    @classmethod
    def of(cls, history: History, quantile: float | None) -> Self:
        model = fit(history, min(math.ceil(2 * WEEK / history.step), MAX_HORIZON))
        past, forecast = model.history, model.forecast(history, quantile or 0.5)
        coming = forecast.value if quantile is None else forecast.upper
        return cls(
            model, np.append(past.times, forecast.times), np.append(carried_forward(past.values), coming)
        )

    def at(self, time: float) -> float:
        """The sizer uploads once and asks for ever, so beyond either end the longest season repeats."""
        first, last = self.times[0], self.times[-1]
        if period := max((each for each in self.model.periods if each <= last - first), default=0):
            time += period * (
                math.ceil(max(first - time, 0) / period) - math.ceil(max(time - last, 0) / period)
            )
        return float(np.interp(time, self.times, self.values))


class _Predictor:
    def __init__(self, quantile: float | None) -> None:
        self._quantile = quantile
        self._curves: dict[str, _Curve] = {}
        self._uploads = 0
        self._fitting = asyncio.Lock()

    async def fit_model(self, request: web.Request) -> object:
        def curves(data: bytes) -> dict[str, _Curve]:
            return {name: _Curve.of(history, self._quantile) for name, history in _histories(data).items()}

        async with self._uploaded(request) as data:
            fitted = await asyncio.to_thread(curves, data)
            self._curves |= fitted
        log.info("fitted", **{name: curve.model.name for name, curve in fitted.items()})
        return {f"{name}_model": curve.model.name for name, curve in fitted.items()}

    async def predict(self, request: web.Request) -> object:
        if not (names := _TYPES.get(request.query.get("type", ""))):
            raise InputError("type must be resource or requests")
        text = request.query.get("timestamp", "")
        try:  # A plus sign that is not escaped arrives as a space.
            moment = datetime.fromisoformat(text[:11] + text[11:].replace(" ", "+"))
        except ValueError:
            raise InputError("timestamp must be a time like 2026-01-31T12:00:00") from None
        if any(name not in self._curves for name in names):
            raise web.HTTPInternalServerError(
                text=f"no model is fitted; upload {' and '.join(names)} to /fit-model"
            )
        time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return {name: round(self._curves[name].at(time)) for name in names}

    async def forecast(self, request: web.Request) -> object:
        def next_step(data: bytes) -> object:
            forecasts = {
                name: fit(history, 1).forecast(history) for name, history in _histories(data).items()
            }
            time = (
                timestamps.rfc3339(next(iter(forecasts.values())).times[0])
                .removesuffix("Z")
                .replace("T", " ")
            )
            return {"timestamp": time} | {name: float(each.value[0]) for name, each in forecasts.items()}

        async with self._uploaded(request) as data:
            return await asyncio.to_thread(next_step, data)

    @asynccontextmanager
    async def _uploaded(self, request: web.Request) -> AsyncIterator[bytes]:
        if self._uploads >= MAX_UPLOADS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_UPLOADS} uploads are in progress; try again")
        self._uploads += 1
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                data = await _file(request)
            async with self._fitting:
                yield data
        except TimeoutError:
            raise web.HTTPRequestTimeout(text=f"the upload took over {DEADLINE_SECONDS:g} s") from None
        finally:
            self._uploads -= 1


async def _file(request: web.Request) -> bytes:
    try:
        if request.content_type != "multipart/form-data":
            return await request.read()
        async for part in await request.multipart():
            if isinstance(part, BodyPartReader) and part.name == "file":
                if not (part.filename or "").lower().endswith((".csv", ".json")):
                    raise InputError("the file's name must end in .csv or .json")
                return bytes(await part.read(decode=True))
    except (ValueError, RuntimeError, HttpProcessingError, web.RequestPayloadError):
        raise InputError("the body is cut short, or does not match its headers") from None
    raise InputError("the form has no part named file")


def _histories(data: bytes) -> dict[str, History]:
    found = {
        name.casefold(): history for name, history in read_table(data, TableOptions()).histories().items()
    }
    if not (names := [name for group in _TYPES.values() if found.keys() >= set(group) for name in group]):
        raise InputError("the table needs numbers in the columns cpu and memory, or in requests")
    return {name: found[name] for name in names}


def _route(
    answer: Callable[[web.Request], Awaitable[object]], beside_errors: dict[str, str] | None = None
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        try:
            status, body = 200, await answer(request)
        except InputError as error:
            status, body = 400, {"error": str(error), **(beside_errors or {})}
        except web.HTTPError as refusal:
            status, body = refusal.status, {"error": refusal.text, **(beside_errors or {})}
        return web.Response(body=encode(body), status=status, content_type="application/json")

    return handle


@asynccontextmanager
async def serving(
    port: int = 0, host: str = "127.0.0.1", quantile: float | None = None
) -> AsyncIterator[int]:
    """Gives the port. /predict answers with the `quantile`, or else with the median."""
    predictor, app = _Predictor(quantile), web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_post("/fit-model", _route(predictor.fit_model))
    app.router.add_get("/predict", _route(predictor.predict, _NO_PREDICTION))
    app.router.add_post("/forecast", _route(predictor.forecast))
    async with listening(app, host, port) as port:
        log.info("serving", host=host, port=port)
        yield port


async def serve_forever(port: int, host: str, quantile: float | None) -> None:
    async with serving(port, host, quantile):
        await asyncio.Event().wait()
