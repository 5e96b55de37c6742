"""One round of one score: query, score, and name the items. `berth score try` runs the same code."""

import asyncio
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import msgspec

from berth.api import scoring as api
from berth.api.scorer_protocol import NO_SOURCE, QUERY_RANGE_PATH
from berth.api.scoring import MetricEntry, SecretRef
from berth.errors import BerthError
from berth.http.client import NO_TOKEN, Answer, CallError, HttpClient, Token
from berth.prometheus.client import SIZE_LIMIT, Prometheus, Series
from berth.prometheus.settings import PrometheusSettings
from berth.score.agent import metrics
from berth.score.core import metric
from berth.score.core.entries import Entry, ScorerEntry
from berth.score.core.options import TOKEN_HOSTS_ANNOTATION
from berth.score.core.origins import is_among
from berth.score.core.promql import split_queries
from berth.score.core.results import (
    MAX_REPLY_BYTES,
    ScoreProblem,
    Scores,
    ScoringError,
    read_results,
    scores_of,
)

MAX_QUERIES = 32
TOKEN_WITHHELD = "TokenWithheld"
_CHOSEN_BY_CONFIG = Token.withheld(
    "a token was not sent, because /config chose its host; "
    f"name that in the spec, or in the DynamicScorer's annotation {TOKEN_HOSTS_ANNOTATION}"
)
_BARE_HOST = re.compile(r"https?://[^/]+/?")


@dataclass(frozen=True)
class Rounds:
    http: HttpClient
    cluster: str
    settings: PrometheusSettings
    token_of: Callable[[SecretRef, str, str], Token]
    """Takes the URL to be called, and the host that may have a Secret which names none."""

    async def score(self, entry: Entry, now: float) -> Scores:
        """A call goes ahead without its token, since the server may not need one. Raises ScoringError."""
        with _step("SourceFailed"):
            source_token = self._source_token(entry)
        with _step("ScorerFailed"):
            scoring_token = self._scoring_token(entry)
        withheld = "; ".join(token.absence for token in (source_token, scoring_token) if token.is_withheld)
        try:
            if isinstance(entry, MetricEntry):
                value, nodes = await self._measure(entry, now, source_token)
                scores = replace(metric.scores_of_value(entry, value), nodes=nodes)
            else:
                scores = await self._ask_scorer(entry, now, source_token, scoring_token)
        except ScoringError as error:
            if not withheld:
                raise
            raise ScoringError(TOKEN_WITHHELD, f"{withheld}. Without it: {error}") from None
        if not withheld:
            return scores
        outcome = f": {scores.problem.message}" if scores.problem else ", the scores were still computed"
        return replace(scores, problem=ScoreProblem(TOKEN_WITHHELD, f"{withheld}. Without it{outcome}"))

    async def measure(self, entry: MetricEntry, now: float) -> float:
        """The value that is then put on the scale. Raises ScoringError."""
        with _step("SourceFailed"):
            token = self._source_token(entry)
        value, _ = await self._measure(entry, now, token)
        return value

    async def _ask_scorer(self, entry: ScorerEntry, now: float, source_token: Token, token: Token) -> Scores:
        summary = entry.summary
        source_fix = _path_fix(summary.source_endpoint, f"source.path, such as {QUERY_RANGE_PATH}")
        with _step("SourceFailed", source_fix), metrics.timing(metrics.FETCH_SECONDS, entry.name):
            # Rounding down would miss the newest scrape.
            series = await self._fetch(entry, math.ceil(now), source_token)
        scoring_fix = _path_fix(summary.scoring_endpoint, "scoring.path, such as /scoring")
        with _step("ScorerFailed", scoring_fix), metrics.timing(metrics.PERFORM_SECONDS, entry.name):
            answer = await self.http.call(
                summary.scoring_endpoint,
                limit=MAX_REPLY_BYTES,
                body=msgspec.json.encode({"data": series}),
                token=token,
            )
        return await asyncio.to_thread(self._scores_of, entry, answer, len(series))

    def _scores_of(self, entry: ScorerEntry, answer: Answer, series: int) -> Scores:
        template = entry.summary.score_dimension_format or api.DEFAULT_FORMAT
        results = read_results(answer.body)
        scores = scores_of(results, template, self.cluster, entry.name, entry.options.aggregation)
        if not scores.problem or results:
            return scores
        cause = f" for {series} series" + (f"; it says: {answer.warning}" if answer.warning else "")
        return replace(scores, problem=ScoreProblem(scores.problem.reason, scores.problem.message + cause))

    async def _measure(self, entry: MetricEntry, now: float, token: Token) -> tuple[float, dict[str, int]]:
        """The value, and the scores by node."""
        spec, window, ahead = entry.spec, entry.spec.window, entry.spec.forecast
        if ahead:
            window = api.Window(ahead.history_seconds, ahead.step_seconds)
        if spec.problem:
            raise ScoringError("InvalidSpec", spec.problem)
        with _step("SourceFailed"), metrics.timing(metrics.FETCH_SECONDS, entry.name):
            prometheus = Prometheus(self.http, self._url_of(spec.prometheus), token)
            if window:  # Whole steps back from now, so that the last point is the newest.
                start = now - window.seconds // window.step_seconds * window.step_seconds
                series = await prometheus.range(spec.query, start, now, window.step_seconds)
            else:
                series = await prometheus.instant(spec.query, now)
        return await asyncio.to_thread(_measured, spec, series, now)

    async def _fetch(self, entry: ScorerEntry, now: int, token: Token) -> list[msgspec.Raw]:
        summary = entry.summary
        if not _has_source(entry):
            return []
        queries = split_queries(summary.source_query)
        if len(queries) > MAX_QUERIES:
            raise CallError(f"the source has over {MAX_QUERIES} queries; join some with `or`")
        prometheus = Prometheus(self.http, summary.source_endpoint, token)
        series: list[msgspec.Raw] = []
        for query in queries:
            start = now - summary.source_range
            series += await prometheus.raw_range(query, start, now, summary.source_step, path="")
            if sum(map(len, series)) > SIZE_LIMIT:
                raise CallError(
                    f"the queries give over {SIZE_LIMIT >> 20} MiB; aggregate them, as with `sum by`"
                )
        return series

    def _url_of(self, spec: api.PrometheusSpec) -> str:
        if not (url := spec.url or self.settings.prometheus):
            raise CallError("no Prometheus is named; set spec.prometheus.url, or give the agent --prometheus")
        return url

    def _source_token(self, entry: Entry) -> Token:
        own, token = self.settings.prometheus.rstrip("/"), self._chosen_source_token(entry)
        if isinstance(entry, MetricEntry):
            is_own = (entry.spec.prometheus.url or own).rstrip("/") == own
        else:  # Only for queries: a score's author must not reach other routes with the agent's certificate.
            is_own = entry.summary.source_endpoint == own + QUERY_RANGE_PATH
        return self.settings.with_tenant_and_certificate(token) if is_own else token

    def _chosen_source_token(self, entry: Entry) -> Token:
        own = self.settings.prometheus
        if isinstance(entry, MetricEntry):
            spec = entry.spec.prometheus
            if spec.token_secret_ref:
                return self.token_of(spec.token_secret_ref, self._url_of(spec), own)
            return NO_TOKEN if spec.url else self.settings.prometheus_token()
        if not (entry.source_secret and _has_source(entry)):
            return NO_TOKEN
        if entry.options.withhold_source_token and not is_among(entry.summary.source_endpoint, [own]):
            return _CHOSEN_BY_CONFIG
        return self.token_of(entry.source_secret, entry.summary.source_endpoint, own)

    def _scoring_token(self, entry: Entry) -> Token:
        if isinstance(entry, MetricEntry) or not entry.scoring_secret:
            return NO_TOKEN
        if entry.options.withhold_scoring_token:
            return _CHOSEN_BY_CONFIG
        return self.token_of(entry.scoring_secret, entry.summary.scoring_endpoint, "")


def _measured(spec: api.MetricScoreSpec, series: list[Series], now: float) -> tuple[float, dict[str, int]]:
    if spec.forecast:
        return metric.measure_ahead(spec, spec.forecast, [each.points for each in series], now), {}
    values = [[value for _, value in each.points] for each in series]
    nodes = (each.labels.get("node", "") for each in series)
    return metric.measure(spec, values), metric.by_node(spec, zip(nodes, values, strict=True))


def _has_source(entry: ScorerEntry) -> bool:
    return entry.summary.source_type.lower() != NO_SOURCE.lower()


def _path_fix(endpoint: str, field: str) -> str:
    """A path has no default, although the text of upstream's CRD names one."""
    return f"; set {field}" if _BARE_HOST.fullmatch(endpoint) else ""


@contextmanager
def _step(reason: str, fix: str = "") -> Iterator[None]:
    """`fix` is given when the server answers, with a status that no token would change."""
    try:
        yield
    except BerthError as error:
        applies = isinstance(error, CallError) and error.status not in (0, 401, 403)
        raise ScoringError(reason, f"{error}{fix if applies else ''}") from None
