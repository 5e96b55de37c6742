"""The JSON that a scorer speaks: `GET /config` and `POST /scoring`.

Any field of a config may be absent, since a DynamicScorer's spec can supply it.
"""

from berth.api.meta import Model

PROMETHEUS = "Prometheus"
NO_SOURCE = "None"
QUERY_RANGE_PATH = "/api/v1/query_range"


class SourceParams(Model):
    query: str = ""
    range: int = 0
    """Seconds, as are `step` and `interval`."""
    step: int = 0


class Source(Model):
    type: str = ""
    """PROMETHEUS or NO_SOURCE, which scorers spell in any case."""
    host: str = ""
    path: str = ""
    params: SourceParams = SourceParams()


class ScoringParams(Model):
    name: str = ""
    interval: int = 0


class Scoring(Model):
    host: str = ""
    path: str = ""
    params: ScoringParams = ScoringParams()


class ScorerConfig(Model):
    name: str = ""
    description: str = ""
    source: Source = Source()
    scoring: Scoring = Scoring()


class Result(Model):
    metric: dict[str, str]
    score: float | None
    """Some scorers write NaN as null."""


class ScoringReply(Model):
    """berth's scorers explain what they left out or assumed in `Warning: 299 - "text"` headers."""

    results: list[Result]
