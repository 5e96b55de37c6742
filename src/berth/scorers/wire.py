"""Between the JSON of the scoring API and a scorer's series and scores."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

import msgspec
import numpy as np

from berth.api import scorer_protocol as api
from berth.api.codec import encode
from berth.errors import InputError
from berth.scorers.api import Score, Scorer, Series

MAX_SERIES = 50_000
MAX_SERIES_BYTES = 4 << 20
"""Prometheus gives a series at most 11,000 points, a tenth of this."""
MAX_WARNINGS = 10
_WARNING_LENGTH = 600
_NAMED_IN_WARNING = 8


class TooManySeriesError(InputError):
    def __init__(self) -> None:
        super().__init__(f"more than {MAX_SERIES:,} series; aggregate the query, as with `sum by`")


class _UnreadSeries(msgspec.Struct, gc=False):
    """Read one by one later, so that a bad one fails alone and other threads run in between."""

    metric: msgspec.Raw = msgspec.Raw(b"null")
    values: msgspec.Raw = msgspec.Raw(b"null")


class _Request(msgspec.Struct):
    data: list[_UnreadSeries] | None


def config_of(scorer: Scorer) -> api.ScorerConfig:
    source = api.Source(type=api.NO_SOURCE)
    if scorer.query:
        params = api.SourceParams(scorer.query, scorer.range_seconds, scorer.step_seconds)
        source = api.Source(api.PROMETHEUS, scorer.prometheus, api.QUERY_RANGE_PATH, params)
    scoring = api.Scoring(
        path=f"{scorer.prefix}/scoring",
        params=api.ScoringParams(scorer.score_name or scorer.name, scorer.interval_seconds),
    )
    return api.ScorerConfig(scorer.name, scorer.description, source, scoring)


def read_request(body: bytes | bytearray) -> tuple[list[Series], list[Score]]:
    """The series, and a note on each that is unreadable. Raises InputError if all of them are."""
    # Each series opens two braces. Counting them refuses a flood before it takes any memory.
    if body.count(b"{") > 10 * MAX_SERIES:
        raise TooManySeriesError
    try:
        unread = msgspec.json.decode(body, type=_Request).data or []
    except (ValueError, RecursionError) as error:
        raise InputError(f'{error}; send {{"data": [SERIES, ...]}}, as Prometheus writes series') from None
    if len(unread) > MAX_SERIES:
        raise TooManySeriesError
    batch, unreadable = [], []
    for index, item in enumerate(unread):
        try:
            batch.append(_series(item))
        except (ValueError, RecursionError) as error:
            unreadable.append(Score({}, None, note=f"data[{index}] is unreadable: {error}"))
    if unreadable and not batch:
        raise InputError(unreadable[0].note[:_WARNING_LENGTH])
    return batch, unreadable


def write_reply(scores: Iterable[Score]) -> tuple[bytes, list[str]]:
    """The body, and one line of ASCII for each different note."""
    results = []
    noted: defaultdict[str, list[Score]] = defaultdict(list)
    for score in scores:
        if score.value is not None and math.isfinite(score.value):
            labels = msgspec.convert(dict(score.labels), dict[str, str])
            results.append(api.Result(labels, float(score.value)))
            if score.note:
                noted[score.note].append(score)
        else:
            noted[f"left out: {score.note or 'the score is not a finite number'}"].append(score)
    warnings = [_warning(note, alike) for note, alike in islice(noted.items(), MAX_WARNINGS)]
    if len(noted) > MAX_WARNINGS:
        warnings[-1] = f"and {len(noted) - MAX_WARNINGS + 1} more notes"
    return encode(api.ScoringReply(results)), warnings


def _series(item: _UnreadSeries) -> Series:
    if len(item.metric) + len(item.values) > MAX_SERIES_BYTES:
        raise ValueError(f"over {MAX_SERIES_BYTES >> 20} MiB; query a shorter range or a longer step")
    try:
        labels = msgspec.json.decode(item.metric, type=dict[str, str])
    except msgspec.ValidationError as error:
        raise ValueError(f"metric: {error}") from None
    try:
        pairs = msgspec.json.decode(item.values, type=list[tuple[float | str, float | str]])
        points = np.array([(float(time), float(value)) for time, value in pairs]).reshape(-1, 2)
    except ValueError as error:
        raise ValueError(f"values: {error}") from None
    points = points[np.isfinite(points).all(axis=1)]
    points = points[points[:, 0].argsort(kind="stable")]
    return Series(labels=labels, times=points[:, 0], values=points[:, 1])


def _warning(note: str, scores: list[Score]) -> str:
    names = [
        "{" + ",".join(f"{key}={value}" for key, value in score.labels.items()) + "}"
        for score in scores[:_NAMED_IN_WARNING]
        if score.labels
    ]
    text = f"{note} ({len(scores)}): {' '.join(names)}" if names else note
    # A label may hold a line break, which would end a header.
    escaped = json.dumps(text[:_WARNING_LENGTH])[1:-1].replace("\x7f", "?")
    return escaped if len(escaped) < _WARNING_LENGTH else escaped[:_WARNING_LENGTH].rstrip("\\") + "..."
