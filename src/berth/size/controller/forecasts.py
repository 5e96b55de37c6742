"""One policy's histories and forecasts. They are renewed beside the rounds, which a slow one cannot stop."""

import asyncio
import math
import time
from collections.abc import Mapping

import structlog

from berth.api.sizing import CPU, MEMORY, RESOURCES, PolicySpec
from berth.errors import BerthError
from berth.http.client import CallError, HttpClient
from berth.size.controller import predictor
from berth.size.controller.sources import HistoryFile, Sources
from berth.size.core import rule
from berth.size.core.forecasts import Models
from berth.size.core.groups import Cause
from berth.size.core.history import NO_SAMPLES, Samples, for_predictor
from berth.size.core.plan import Forecasts
from berth.size.core.rule import ForecastPeak

FRESH_SECONDS = 60
REFIT_SECONDS = 3600
RETRY_SECONDS = 30
_MIN_OBSERVED_ROWS = 24
"""Fewer would replace a model that someone has fitted with a useless one."""

log = structlog.get_logger()


class Forecaster:
    """For one version of a policy's spec."""

    def __init__(self, spec: PolicySpec, sources: Sources, http: HttpClient) -> None:
        self.spec = spec
        self._sources, self._http = sources, http
        self._step = spec.history.step_seconds
        self._file = HistoryFile(sources.folder, spec.history.file, self._step)
        self._queried: dict[str, tuple[float, Samples]] = {}
        self._models = Models(spec)
        self._uploaded = -math.inf
        self._upload_due = -math.inf
        self._upload_error = ""
        self._latest, self._begun = Forecasts(), -math.inf

    @property
    def forecasts(self) -> Forecasts:
        if time.monotonic() - self._begun > FRESH_SECONDS:
            return Forecasts(unknown=Cause("Pending", "the history and the forecast are being read"))
        return self._latest

    async def renew(self, observed: Mapping[str, Samples]) -> None:
        begun, now = time.monotonic(), time.time()
        try:
            self._latest = await self._forecast(observed, now)
        except Exception:  # A bug that one policy brings out must not stop the others.
            log.exception("forecasting crashed")
            self._latest = Forecasts(unknown=Cause("HistoryFailed", "forecasting crashed; see the log"))
        self._begun = begun

    async def _forecast(self, observed: Mapping[str, Samples], now: float) -> Forecasts:
        samples, latest, unknown = await self._histories(observed, now)
        if not self.spec.forecast:
            return Forecasts(dict.fromkeys(RESOURCES, rule.DISABLED), latest, unknown)
        own = {
            name: each
            for name, each in samples.items()
            if not self.spec.predictor or name not in (CPU, MEMORY)
        }
        peaks = await asyncio.to_thread(self._models.peaks, own, now)
        for name, expected in peaks.items():
            if expected.reason == "StaleHistory":
                unknown = unknown or Cause(expected.reason, f"{name}: {expected.message}")
        if self.spec.predictor:
            url = self.spec.predictor.url
            if not unknown:
                await self._upload(url, samples)
            try:
                peak = await predictor.peak(self._http, url, now, self.spec.boot_seconds, self._step)
                peaks |= {name: ForecastPeak(n, "Forecast", "from the predictor") for name, n in peak.items()}
            except CallError as error:
                peaks |= dict.fromkeys((CPU, MEMORY), ForecastPeak(None, "PredictorFailed", str(error)))
                unknown = unknown or Cause("PredictorFailed", str(error))
                self._upload_due = min(
                    self._upload_due, self._uploaded + RETRY_SECONDS
                )  # It may have restarted.
            if self._upload_error:
                unknown = unknown or Cause("PredictorFailed", self._upload_error)
        return Forecasts(peaks, latest, unknown)

    async def _histories(
        self, observed: Mapping[str, Samples], now: float
    ) -> tuple[dict[str, Samples], dict[str, float], Cause | None]:
        samples, latest, unknown = {name: each.until(now) for name, each in observed.items()}, {}, None
        if file := self.spec.history.file:
            try:
                for name, read in (await asyncio.to_thread(self._file.samples)).items():
                    if not len((past := read.until(now + self._step / 2)).times):
                        unknown = Cause(
                            "HistoryFailed", f"history.file {file}: its times are all in the future"
                        )
                    samples[name] = past.continued_by(samples.get(name, NO_SAMPLES))
            except BerthError as error:
                unknown = Cause("HistoryFailed", f"history.file {file}: {error}")
        for name in RESOURCES:
            if query := getattr(self.spec.history.queries, name):
                try:
                    samples[name] = found = await self._query(name, query, now // self._step * self._step)
                except BerthError as error:
                    unknown = Cause("HistoryFailed", f"history.queries.{name}: {error}")
                    continue
                if len(found.times) and now - found.times[-1] <= rule.MAX_AGE_STEPS * self._step:
                    latest[name] = float(found.values[-1])
                else:
                    unknown = Cause("StaleHistory", f"history.queries.{name} has no recent value")
        return samples, latest, unknown

    async def _query(self, name: str, query: str, end: float) -> Samples:
        if name not in self._queried or self._queried[name][0] != end:
            self._queried[name] = end, await self._sources.query(self._http, name, query, end, self._step)
        return self._queried[name][1]

    async def _upload(self, url: str, samples: Mapping[str, Samples]) -> None:
        if time.monotonic() < self._upload_due:
            return
        rows = for_predictor(samples.get(CPU, NO_SAMPLES), samples.get(MEMORY, NO_SAMPLES))
        if len(rows) < (2 if self.spec.history.file or self._queried else _MIN_OBSERVED_ROWS):
            return
        try:
            await predictor.fit(self._http, url, rows)
            self._upload_error = ""
        except CallError as error:
            self._upload_error = str(error)
        self._uploaded = time.monotonic()
        self._upload_due = self._uploaded + (RETRY_SECONDS if self._upload_error else REFIT_SECONDS)
