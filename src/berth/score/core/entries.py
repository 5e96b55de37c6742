"""Reading the ConfigMap: which scores an agent is to compute."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import msgspec

from berth.api import scoring
from berth.api.codec import FieldError, convert
from berth.api.scoring import MetricEntry, ScorerOptions, SecretRef, Summary
from berth.errors import InputError

MAX_SCORES = 500

T = TypeVar("T")


@dataclass(frozen=True)
class ScorerEntry:
    summary: Summary
    options: ScorerOptions

    @property
    def name(self) -> str:
        return self.summary.score_name

    @property
    def resource_name(self) -> str:
        return scoring.object_name(self.name)

    @property
    def source_secret(self) -> SecretRef | None:
        name, key = self.summary.source_endpoint_auth_name, self.summary.source_endpoint_auth_key
        return SecretRef(name, key) if name else None

    @property
    def scoring_secret(self) -> SecretRef | None:
        name, key = self.summary.scoring_endpoint_auth_name, self.summary.scoring_endpoint_auth_key
        return SecretRef(name, key) if name else None


Entry: TypeAlias = ScorerEntry | MetricEntry


def interval_of(entry: Entry) -> int:
    if isinstance(entry, MetricEntry):
        return entry.spec.interval_seconds
    return min(entry.summary.scoring_interval, scoring.DAY)


def secrets_of(entry: Entry) -> set[str]:
    if isinstance(entry, MetricEntry):
        references = [entry.spec.prometheus.token_secret_ref]
    else:
        references = [entry.source_secret, entry.scoring_secret]
    return {reference.name for reference in references if reference}


def read_entries(data: Mapping[str, str]) -> tuple[dict[str, Entry], list[str]]:
    """The entries by `resource_name`, and why each of the others was passed over.

    Raises InputError if a whole key is unreadable, or any option: a lost one could let a token go astray.
    """
    problems: list[str] = []
    options = {each.score_name: each for each in _read(data, scoring.OPTIONS_KEY, ScorerOptions, problems)}
    if problems:
        raise InputError(problems[0])
    found: list[Entry] = [
        ScorerEntry(summary, options.get(summary.score_name) or ScorerOptions(summary.score_name))
        for summary in _read(data, scoring.SUMMARIES_KEY, Summary, problems)
    ]
    found += _read(data, scoring.METRIC_SCORES_KEY, MetricEntry, problems)
    entries: dict[str, Entry] = {}
    for entry in found:
        if interval_of(entry) < 1:
            problems.append(f"{entry.name!r}: its interval must be 1 s or more")
        elif entry.resource_name in entries or any(entry.name == other.name for other in entries.values()):
            problems.append(f"{entry.name!r}: an earlier score has its name, or that of its object")
        elif len(entries) == MAX_SCORES:
            problems.append(f"an agent computes at most {MAX_SCORES} scores")
            break
        else:
            entries[entry.resource_name] = entry
    return entries, problems


def _read(data: Mapping[str, str], key: str, model: type[T], problems: list[str]) -> Iterator[T]:
    try:
        documents = msgspec.json.decode(data.get(key, "").strip() or "[]", type=list[Any] | None)
    except (ValueError, RecursionError) as error:
        raise InputError(f"data.{key} is not a JSON array: {error}") from None
    for index, document in enumerate(documents or ()):
        try:
            yield convert(document, model)
        except FieldError as error:
            problems.append(f"data.{key}[{index}]: {error}")
