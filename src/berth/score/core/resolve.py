"""From a DynamicScorer and its `/config` reply to the Summary that agents get, or the reason why not."""

from urllib.parse import urlsplit

import msgspec

from berth.api import scoring as api
from berth.api.codec import FieldError, decode
from berth.api.scorer_protocol import NO_SOURCE, PROMETHEUS, ScorerConfig
from berth.api.scoring import (
    DynamicScorer,
    DynamicScorerSpec,
    QueryParams,
    ScoreParams,
    Summary,
    SyncedConfig,
)
from berth.errors import InputError
from berth.score.core.origins import origin_of

MAX_CONFIG_BYTES = 64 << 10
DEFAULT_RANGE, DEFAULT_STEP, DEFAULT_INTERVAL = 3600, 60, 30

_MAX_SECONDS = 2**31 - 1
_NO_QUERY, _NO_SCORE = QueryParams("", 0, 0), ScoreParams("", 0)
_NO_CONFIG = SyncedConfig("", "", api.SyncedSource("", _NO_QUERY), api.SyncedScoring("", _NO_SCORE))
_NO_AUTH = api.Auth(api.SecretRef("", ""))


def syncs(spec: DynamicScorerSpec) -> bool:
    return spec.config_sync_mode == "Full"


def check_address(spec: DynamicScorerSpec) -> str:
    """What to GET: the config, or the health route if the spec does not sync. Raises InputError."""
    origin = _origin("spec.configURL", spec.config_url)
    return spec.config_url.strip() if syncs(spec) else f"{origin}/healthz"


def read_config(body: bytes | bytearray) -> SyncedConfig:
    """Raises InputError."""
    try:
        config = decode(bytes(body), ScorerConfig)
    except FieldError as error:
        raise InputError(f"the reply of spec.configURL is not a scorer's config: {error}") from None
    except (ValueError, RecursionError):
        raise InputError("the reply of spec.configURL is not JSON; check the URL's path") from None
    if config == ScorerConfig():
        fix = "check the URL's path, or set spec.configSyncMode to None"
        raise InputError(f"the reply of spec.configURL has no name, source or scoring; {fix}")
    source, scoring = config.source, config.scoring
    if max(map(abs, (source.params.range, source.params.step, scoring.params.interval))) > _MAX_SECONDS:
        raise InputError(f"the reply of spec.configURL has a range, step or interval over {_MAX_SECONDS:,} s")
    query = QueryParams(*msgspec.structs.astuple(source.params))
    score = ScoreParams(*msgspec.structs.astuple(scoring.params))
    return SyncedConfig(
        config.name,
        config.description,
        api.SyncedSource(source.path, query, source.type, source.host),
        api.SyncedScoring(scoring.path, score, scoring.host),
    )


def summarise(scorer: DynamicScorer, config: SyncedConfig | None) -> Summary:
    """Field by field, `config` beats the spec, which beats the default. Raises InputError."""
    spec = scorer.spec
    synced = config if config and syncs(spec) else _NO_CONFIG
    query, own_query = synced.source.params, spec.source.params or _NO_QUERY
    score, own_score = synced.scoring.params, spec.scoring.params or _NO_SCORE
    text = query.query or own_query.query
    source_type = _source_type(synced.source.type or spec.source.type, text)
    queries = source_type == PROMETHEUS
    source_secret = (spec.source.auth or _NO_AUTH).token_secret_ref
    scoring_secret = (spec.scoring.auth or _NO_AUTH).token_secret_ref
    return Summary(
        name=scorer.name,
        score_name=score.name or own_score.name or scorer.name,
        source_type=source_type,
        source_endpoint=_endpoint("source", synced.source, spec.source, spec.config_url),
        source_endpoint_auth_name=source_secret.name,
        source_endpoint_auth_key=source_secret.key,
        source_query=text,
        source_range=_first_positive(query.range, own_query.range, DEFAULT_RANGE if queries else 0),
        source_step=_first_positive(query.step, own_query.step, DEFAULT_STEP if queries else 0),
        scoring_endpoint=_endpoint("scoring", synced.scoring, spec.scoring, spec.config_url),
        scoring_interval=_first_positive(score.interval, own_score.interval, DEFAULT_INTERVAL),
        scoring_endpoint_auth_name=scoring_secret.name,
        scoring_endpoint_auth_key=scoring_secret.key,
        location=spec.location or "Internal",
        score_destination=spec.score_destination or api.NOWHERE,
        score_dimension_format=spec.score_dimension_format or api.DEFAULT_FORMAT,
    )


def _source_type(given: str | None, query: str) -> str:
    kind = (given or PROMETHEUS).strip().capitalize()
    if kind not in (PROMETHEUS, NO_SOURCE):
        raise InputError(f"/config has the source.type {kind[:80]!r}; make it {PROMETHEUS} or {NO_SOURCE}")
    if kind == PROMETHEUS and not query.strip():
        fix = f"give one in the spec or in /config, or set source.type to {NO_SOURCE}"
        raise InputError(f"source.params.query is empty; {fix}")
    return kind


def _endpoint(
    side: str,
    synced: api.SyncedSource | api.SyncedScoring,
    own: api.SourceSpec | api.ScoringSpec,
    config_url: str,
) -> str:
    if host := synced.host or own.host:
        _origin(f"{side}.host in /config" if synced.host else f"spec.{side}.host", host)
    base = urlsplit(host.strip() or _origin("spec.configURL", config_url))
    path = (synced.path or own.path).strip().lstrip("/")
    return base._replace(path=base.path.rstrip("/") + (f"/{path}" if path else "")).geturl()


def _origin(field: str, url: str) -> str:
    """The message leaves the URL out, as it may hold a password."""
    if not origin_of(url) or (parts := urlsplit(url.strip())).scheme not in ("http", "https"):
        raise InputError(f"{field} is not a URL; write one like http://host:8000")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _first_positive(*numbers: int) -> int:
    return next((number for number in numbers if number > 0), 0)
