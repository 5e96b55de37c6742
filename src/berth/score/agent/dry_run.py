"""Rounds of a score that has not been applied. Flags stand in for the cluster's Secrets."""

from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from berth.api import scoring
from berth.api.scorer_protocol import QUERY_RANGE_PATH
from berth.api.scoring import DynamicScorer, MetricEntry, MetricScore, ScorerOptions
from berth.errors import InputError
from berth.http.client import CallError, HttpClient, Token
from berth.http.errors import printable
from berth.kube.credentials import Stored
from berth.manifests.reader import Manifest, read_manifests
from berth.prometheus.settings import PrometheusSettings
from berth.score.agent.rounds import Rounds
from berth.score.core import metric, resolve
from berth.score.core.entries import Entry, ScorerEntry
from berth.score.core.options import options_of
from berth.score.core.origins import origin_of
from berth.score.core.results import ScoringError, check_storable
from berth.text import some_of

_KINDS = {(model.resource.group, model.resource.kind): model for model in (MetricScore, DynamicScorer)}
_SOURCE, _SCORER = "--prometheus-token-file", "--scorer-token-file"


class Round(msgspec.Struct, rename="camel"):
    kind: str
    name: str
    resource_name: str
    time: datetime
    value: float | None = None
    """A MetricScore's, before it is put on the scale."""
    scores: dict[str, int] = {}
    reason: str = ""
    message: str = ""


def read_definitions(paths: list[str]) -> list[Manifest]:
    """Raises InputError at the first fault, before any call is made."""
    errors: list[InputError] = []
    found = [each for each in read_manifests(paths, errors.append) if (each.group, each.kind) in _KINDS]
    if errors:
        raise errors[0]
    if not found:
        kinds = " or ".join(
            f"{model.resource.kind} ({model.resource.api_version})" for model in _KINDS.values()
        )
        raise InputError(f"{', '.join(paths)}: there is no {kinds}")
    for manifest in found:
        definition = _definition(manifest)
        if stray := next(_strays(manifest.body["spec"], definition.spec, "spec"), None):
            raise manifest.error(f"{stray} is not a field; check its spelling and indentation")
        if definition.name != scoring.object_name(definition.name):
            fix = "write lower-case letters, digits and '-'"
            raise manifest.error(f"metadata.name cannot be {definition.name[:80]!r}; {fix}")
        if isinstance(definition, MetricScore) and definition.spec.problem:
            raise manifest.error(definition.spec.problem)
    return found


def check_one_scorer_gets_the_token(manifests: Iterable[Manifest]) -> None:
    """Raises InputError. A folder of scorers must not hand each the token of another."""
    scorers = [each for each in map(_definition, manifests) if isinstance(each, DynamicScorer)]
    by_host = {
        origin_of(each.spec.scoring.host or each.spec.config_url): each.name
        for each in scorers
        if each.spec.scoring.auth
    }
    if len(by_host) > 1:
        names = some_of(sorted(by_host.values()), 3)
        raise InputError(f"{_SCORER} would go to the different hosts of {names}; try one at a time")


class DryRun:
    def __init__(
        self, http: HttpClient, cluster: str, settings: PrometheusSettings, scorer_token_file: Path | None
    ) -> None:
        self._http = http
        self._prometheus = settings.prometheus.rstrip("/")
        tokens = {
            _SOURCE: settings.prometheus_token(),
            _SCORER: _token(_SCORER, scorer_token_file),
        }
        self._rounds = Rounds(http, cluster, settings, lambda secret, *_: tokens[secret.name])

    async def run(self, manifest: Manifest, times: Iterable[datetime]) -> AsyncIterator[Round]:
        """Raises InputError if no round could work."""
        definition = _definition(manifest)
        try:
            if isinstance(definition, MetricScore):
                entry: Entry = self._metric_entry(definition)
            else:
                entry = await self._scorer_entry(definition)
        except (InputError, ValueError) as error:
            raise manifest.error(error) from None
        except CallError as error:
            for time in times:
                yield Round(manifest.kind, definition.name, "", time, reason="Inactive", message=str(error))
            return
        for time in times:
            yield await self._score(entry, Round(manifest.kind, definition.name, entry.resource_name, time))

    async def _score(self, entry: Entry, result: Round) -> Round:
        try:
            if isinstance(entry, MetricEntry):
                result.value = await self._rounds.measure(entry, result.time.timestamp())
                scores = metric.scores_of_value(entry, result.value)
            else:
                scores = await self._rounds.score(entry, result.time.timestamp())
            check_storable(scores.items)
        except ScoringError as error:
            result.reason, result.message = error.reason, str(error)
        else:
            result.scores = dict(scores.items)
            result.reason, result.message = scores.problem or ("", "")
        return result

    def _metric_entry(self, definition: MetricScore) -> MetricEntry:
        if not (url := self._prometheus or definition.spec.prometheus.url):
            raise InputError("spec.prometheus.url is not set; give --prometheus")
        source = scoring.PrometheusSpec(url, scoring.SecretRef(_SOURCE, ""))
        return MetricEntry(definition.name, msgspec.structs.replace(definition.spec, prometheus=source))

    async def _scorer_entry(self, scorer: DynamicScorer) -> ScorerEntry:
        config = None
        if resolve.syncs(scorer.spec):
            answer = await self._http.call(resolve.check_address(scorer.spec), limit=resolve.MAX_CONFIG_BYTES)
            config = resolve.read_config(answer.body)
        summary = resolve.summarise(scorer, config)
        options = options_of(scorer, summary) or ScorerOptions(summary.score_name)
        summary = msgspec.structs.replace(
            summary,
            source_endpoint=self._prometheus + QUERY_RANGE_PATH
            if self._prometheus
            else summary.source_endpoint,
            source_endpoint_auth_name=_SOURCE,
            scoring_endpoint_auth_name=_SCORER if scorer.spec.scoring.auth else "",
        )
        return ScorerEntry(summary, options)


def _definition(manifest: Manifest) -> MetricScore | DynamicScorer:
    if manifest.kind == MetricScore.resource.kind:
        return manifest.to(MetricScore)
    return manifest.to(DynamicScorer)


def _strays(written: dict[str, Any], read: msgspec.Struct, path: str) -> Iterator[str]:
    """kubectl would refuse these. Passing over them would try another score than the one that was meant."""
    values = dict(zip(read.__struct_encode_fields__, msgspec.structs.astuple(read), strict=True))
    for key, value in written.items():
        if key not in values:
            yield f"{path}.{printable(key)}"
        elif isinstance(value, dict):
            yield from _strays(value, values[key], f"{path}.{key}")


def _token(flag: str, file: Path | None) -> Token:
    return Token(Stored(file).read().token) if file else Token(absence=f"give a token with {flag}")
