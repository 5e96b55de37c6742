"""Instant and range queries. Every failure is a CallError, and so is an answer that may lack some data."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import msgspec

from berth.api.scorer_protocol import QUERY_RANGE_PATH
from berth.http.client import NO_TOKEN, CallError, HttpClient, Token, quoted, shown

QUERY_PATH = "/api/v1/query"
SIZE_LIMIT = 64 << 20
_ABOUT_THE_QUERY = re.compile(r"PromQL (?:info|warning)|^\d+ more (?:\w+ )?annotations omitted")
"""The engine's own remarks. Any other warning comes from a store that could not be read."""

T = TypeVar("T")
_Point = tuple[float, str]


class Series(NamedTuple):
    labels: dict[str, str]
    points: list[tuple[float, float]]
    """Unix seconds and a value, which may be NaN or infinite. Native histograms give none."""


class _WireSeries(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: tuple[_Point, ...] = ()
    value: _Point | None = None


class _Data(msgspec.Struct, rename="camel"):
    result_type: str = "matrix"
    result: msgspec.Raw = msgspec.Raw(b"null")


class _Reply(msgspec.Struct, rename="camel"):
    status: str = "success"
    error: str = ""
    data: _Data | None = None
    warnings: list[str] | None = None
    is_partial: bool = False
    """VictoriaMetrics says it this way."""


@dataclass(frozen=True)
class Prometheus:
    """Times are Unix seconds."""

    http: HttpClient
    url: str
    """What comes before `/api/v1`."""
    token: Token = NO_TOKEN

    async def instant(self, query: str, time: float) -> list[Series]:
        """One point in each series. A scalar is a series with no labels."""
        data = await self._ask(QUERY_PATH, {"query": query, "time": _seconds(time)})
        match data.result_type:
            case "scalar":
                return [self._series(_WireSeries({}, value=self._read(data.result, tuple[float, str])))]
            case "vector":
                return await asyncio.to_thread(self._all_series, self._read(data.result, list[msgspec.Raw]))
        raise CallError("the query gives a range or a string; wrap a range in a function such as rate()")

    async def range(self, query: str, start: float, end: float, step: float) -> list[Series]:
        return await asyncio.to_thread(self._all_series, await self.raw_range(query, start, end, step))

    async def raw_range(
        self, query: str, start: float, end: float, step: float, path: str = QUERY_RANGE_PATH
    ) -> list[msgspec.Raw]:
        """The JSON of each series, untouched."""
        times = {"start": _seconds(start), "end": _seconds(end), "step": _seconds(step)}
        data = await self._ask(path, {"query": query, **times})
        return self._read(data.result, list[msgspec.Raw])

    async def _ask(self, path: str, query: Mapping[str, str]) -> _Data:
        address = self.url.rstrip("/") + path if path else self.url
        call = partial(self.http.call, address, limit=SIZE_LIMIT, token=self.token)
        try:  # By default, Thanos answers without a store that is down.
            answer = await call(query={**query, "partial_response": "false"})
        except CallError as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            answer = await call(query=query)  # Google's service refuses a parameter that it does not know.
        reply = self._read(answer.body, _Reply)
        if reply.status != "success":
            raise CallError(f"{shown(address)} refused the query: {quoted(reply.error, self.token)}")
        gaps = [each for each in reply.warnings or () if not _ABOUT_THE_QUERY.search(each)]
        if gaps or reply.is_partial:
            why = quoted(gaps[0], self.token) if gaps else "some of its stores did not answer"
            raise CallError(f"{shown(address)} gave a partial answer: {why}")
        return reply.data or _Data()

    def _read(self, data: bytearray | msgspec.Raw, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=shape)
        except (ValueError, RecursionError):
            raise self._not_prometheus() from None

    def _all_series(self, raw: list[msgspec.Raw]) -> list[Series]:
        """Of the largest answer, this takes seconds."""
        return [self._series(self._read(each, _WireSeries)) for each in raw]

    def _series(self, wire: _WireSeries) -> Series:
        points = [wire.value] if wire.value else wire.values
        try:
            return Series(wire.metric, [(time, float(value)) for time, value in points])
        except ValueError:
            raise self._not_prometheus() from None

    def _not_prometheus(self) -> CallError:
        return CallError(f"{shown(self.url)} does not answer as Prometheus does; check its address")


def _seconds(value: float) -> str:
    return f"{value:.3f}".removesuffix(".000")
