"""One round of one score: query, score, and name the items. `berth score try` runs the same code."""

import asyncio
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from berth.errors import BerthError, InputError
from berth.kube.credentials import Stored
from berth.net.addresses import http_url
from berth.net.calls import NO_TOKEN, Caller, CallError, Token
from berth.objects.scoring_api import NO_SOURCE, QUERY_RANGE_PATH
from berth.prometheus.client import SIZE_LIMIT, Prometheus
from berth.score import api, metric
from berth.score.agent import metrics
from berth.score.api import MetricEntry, SecretRef
from berth.score.entries import Entry, ScorerEntry
from berth.score.options import TOKEN_HOSTS_ANNOTATION
from berth.score.origins import is_among
from berth.score.promql import split_queries
from berth.score.results import MAX_REPLY_BYTES, Scores, ScoringError, Trouble, read_results, scores_of

MAX_QUERIES = 32
_BARE_HOST = re.compile(r"https?://[^/]+/?")


@dataclass(frozen=True)
class Settings:
    prometheus: str = ""
    """For MetricScores that name none."""
    prometheus_token_file: Path | None = None
    ca_file: Path | None = None

    def check(self) -> None:
        """Raises InputError."""
        if self.prometheus:
            http_url("--prometheus", self.prometheus, "http://prometheus.monitoring.svc:9090")
        elif self.prometheus_token_file:
            raise InputError("--prometheus-token-file goes only to --prometheus; give that too")
        self.prometheus_token()
        Caller(self.ca_file)

    def prometheus_token(self) -> Token:
        """Read each time, as the kubelet rotates such files."""
        if not self.prometheus_token_file:
            return Token(absence="give a token with --prometheus-token-file")
        return Token(Stored(self.prometheus_token_file).read().token)


@dataclass(frozen=True)
class Rounds:
    caller: Caller
    cluster: str
    settings: Settings
    token_of: Callable[[SecretRef], Token]

    async def score(self, entry: Entry, now: float) -> Scores:
        """Raises ScoringError."""
        if isinstance(entry, MetricEntry):
            value, nodes = await self.measure(entry, now)
            return replace(metric.scores_of_value(entry, value), nodes=nodes)
        summary = entry.summary
        source_fix = _path_fix(summary.source_endpoint, f"source.path, such as {QUERY_RANGE_PATH}")
        with _step("SourceFailed", source_fix), metrics.timing(metrics.FETCH_SECONDS, entry.name):
            series = await self._fetch(entry, math.ceil(now))  # Rounding down would miss the newest scrape.
        scoring_fix = _path_fix(summary.scoring_endpoint, "scoring.path, such as /scoring")
        with _step("ScorerFailed", scoring_fix), metrics.timing(metrics.PERFORM_SECONDS, entry.name):
            answer = await self.caller.call(
                summary.scoring_endpoint,
                limit=MAX_REPLY_BYTES,
                body=msgspec.json.encode({"data": series}),
                token=self._token(entry.scoring_secret, entry.options.withhold_scoring_token),
            )
        template = summary.score_dimension_format or api.DEFAULT_FORMAT
        results = read_results(answer.body)
        scores = scores_of(results, template, self.cluster, entry.name, entry.options.aggregation)
        if scores.trouble and not results:
            cause = f" for {len(series)} series" + (f"; it says: {answer.warning}" if answer.warning else "")
            return replace(scores, trouble=Trouble(scores.trouble.reason, scores.trouble.message + cause))
        return scores

    async def measure(self, entry: MetricEntry, now: float) -> tuple[float, dict[str, int]]:
        """The value that is then put on the scale, and the scores by node. Raises ScoringError."""
        spec, window, ahead = entry.spec, entry.spec.window, entry.spec.forecast
        if ahead:
            window = api.Window(ahead.history_seconds, ahead.step_seconds)
        if spec.problem:
            raise ScoringError("InvalidSpec", spec.problem)
        with _step("SourceFailed"), metrics.timing(metrics.FETCH_SECONDS, entry.name):
            prometheus = self._prometheus_of(spec.prometheus)
            if window:  # Whole steps back from now, so that the last point is the newest.
                start = now - window.seconds // window.step_seconds * window.step_seconds
                series = await prometheus.range(spec.query, start, now, window.step_seconds)
            else:
                series = await prometheus.instant(spec.query, now)
        if ahead:
            return await asyncio.to_thread(
                metric.measure_ahead, spec, ahead, [each.points for each in series], now
            ), {}
        values = [[value for _, value in each.points] for each in series]
        nodes = (each.labels.get("node", "") for each in series)
        return metric.measure(spec, values), metric.by_node(spec, zip(nodes, values, strict=True))

    async def _fetch(self, entry: ScorerEntry, now: int) -> list[msgspec.Raw]:
        summary = entry.summary
        if summary.source_type.lower() == NO_SOURCE.lower():
            return []
        queries = split_queries(summary.source_query)
        if len(queries) > MAX_QUERIES:
            raise CallError(f"the source has over {MAX_QUERIES} queries; join some with `or`")
        is_own = is_among(summary.source_endpoint, [self.settings.prometheus])
        token = self._token(entry.source_secret, entry.options.withhold_source_token and not is_own)
        prometheus = Prometheus(self.caller, summary.source_endpoint, token)
        series: list[msgspec.Raw] = []
        for query in queries:
            start = now - summary.source_range
            series += await prometheus.raw_range(query, start, now, summary.source_step, path="")
            if sum(map(len, series)) > SIZE_LIMIT:
                raise CallError(
                    f"the queries give over {SIZE_LIMIT >> 20} MiB; aggregate them, as with `sum by`"
                )
        return series

    def _prometheus_of(self, spec: api.PrometheusSpec) -> Prometheus:
        if not (url := spec.url or self.settings.prometheus):
            raise CallError("no Prometheus is named; set spec.prometheus.url, or give the agent --prometheus")
        if spec.url or spec.token_secret_ref:
            return Prometheus(self.caller, url, self._token(spec.token_secret_ref))
        return Prometheus(self.caller, url, self.settings.prometheus_token())

    def _token(self, secret: SecretRef | None, withhold: bool = False) -> Token:
        """A call goes ahead without its token, since the server may not need one."""
        if secret and withhold:
            fix = f"name it in the spec, or in the annotation {TOKEN_HOSTS_ANNOTATION}"
            return Token(absence=f"its token was withheld, because /config chose this host: {fix}")
        return self.token_of(secret) if secret else NO_TOKEN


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
