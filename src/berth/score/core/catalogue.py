"""Which scores go to which clusters, and why the others go to none."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

from berth.api import scoring
from berth.api.codec import encode
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.api.meta import Object
from berth.api.scoring import DynamicScorer, DynamicScoringConfig, MetricScore
from berth.errors import InputError
from berth.score.core.entries import MAX_SCORES
from berth.score.core.findings import DISTRIBUTED, Finding, not_sent, some
from berth.score.core.options import options_of
from berth.score.core.resolve import summarise

MAX_BYTES = 480_000
"""OCM refuses a ManifestWork whose manifests pass 512,000."""

Source: TypeAlias = DynamicScorer | MetricScore


class Listing(NamedTuple):
    """One score, ready to send."""

    name: str
    resource_name: str
    publishes: bool
    entries: dict[str, str]
    """JSON, by the key of the ConfigMap whose array it joins."""
    masked: frozenset[str] = frozenset()


class Catalogue:
    """Of two that want one name, the older is sent, so that a newer one never displaces a working score."""

    def __init__(self, configs: Iterable[DynamicScoringConfig], sources: Iterable[Source]) -> None:
        self._configs = {
            config.namespace: config
            for config in configs
            if config.name == scoring.CONFIG_NAME and not config.metadata.deletion_timestamp
        }
        self._masks: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for namespace, config in self._configs.items():
            for mask in config.spec.masks:
                self._masks[namespace, mask.score_name].add(mask.cluster_name)
        self.refusals: dict[str, Finding] = {}
        """By `title`, as is `sent`. A scorer that has not been checked yet is in neither."""
        self._holders: dict[tuple[str, str], Source] = {}
        self._size = 0
        self.sent: dict[str, Listing] = {}
        for source in sorted(sources, key=_age_order):
            verdict = self._judge(source)
            if isinstance(verdict, Listing):
                self._admit(source, verdict)
            elif verdict:
                self.refusals[title(source)] = verdict
        self.listings = sorted(self.sent.values(), key=lambda listing: listing.name)

    @property
    def is_wanted(self) -> bool:
        """Whether the clusters get a ConfigMap at all."""
        return bool(self._configs or self.sent)

    def manifest_for(self, cluster: str) -> dict[str, Any] | None:
        if not self.is_wanted:
            return None
        arrays: dict[str, list[str]] = {scoring.SUMMARIES_KEY: []}
        for listing in self.listings:
            if cluster not in listing.masked:
                for key, entry in listing.entries.items():
                    arrays.setdefault(key, []).append(entry)
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": scoring.CONFIG_NAME, "namespace": AGENT_NAMESPACE},
            "data": {key: f"[{','.join(entries)}]" for key, entries in arrays.items()},
        }

    def judge_config(self, config: DynamicScoringConfig, clusters: Collection[str]) -> Finding:
        if config.name != scoring.CONFIG_NAME:
            return not_sent("WrongName", f"Only a DynamicScoringConfig named {scoring.CONFIG_NAME} acts.")
        names = {
            name
            for (role, name), holder in self._holders.items()
            if role == "score" and holder.namespace == config.namespace
        }
        message = f"Scores sent from this namespace: {len(names)}."
        if idle := {
            f"{mask.cluster_name[:80]}/{mask.score_name[:80]}"
            for mask in config.spec.masks
            if mask.score_name not in names or mask.cluster_name not in clusters
        }:
            message += f" Masks that match no cluster or no such score: {some(idle)}."
        return Finding(DISTRIBUTED, "True", "Sent", message)

    def _judge(self, source: Source) -> Listing | Finding | None:
        if source.metadata.deletion_timestamp:
            return None
        if isinstance(source, MetricScore):
            if source.spec.problem:
                return not_sent("InvalidSpec", source.spec.problem)
            entry = source.entry
            return Listing(entry.name, entry.resource_name, True, {scoring.METRIC_SCORES_KEY: _json(entry)})
        if not source.status:
            return None
        if source.status.health_status != "Active":
            return not_sent("Inactive", "It is sent to no cluster until it passes a health check.")
        try:
            summary = summarise(source, source.status.last_synced_config)
            options = options_of(source, summary)
        except (InputError, ValueError) as error:
            return not_sent("InvalidSpec", str(error))
        if source.namespace not in self._configs:
            fix = f"create one named {scoring.CONFIG_NAME} there, even an empty one"
            return not_sent("NoConfig", f"namespace {source.namespace} has no DynamicScoringConfig; {fix}")
        entries = {scoring.SUMMARIES_KEY: _json(summary)} | (
            {scoring.OPTIONS_KEY: _json(options)} if options else {}
        )
        publishes = summary.score_destination == scoring.TO_PLACEMENT_SCORE
        return Listing(summary.score_name, scoring.object_name(summary.score_name), publishes, entries)

    def _admit(self, source: Source, listing: Listing) -> None:
        claims = ("score", listing.name), (scoring.TO_PLACEMENT_SCORE, listing.resource_name)
        size = self._size + sum(len(encode(entry)) for entry in listing.entries.values())
        if taken := next((claim for claim in claims if claim in self._holders), None):
            role, name = taken
            message = f"{title(self._holders[taken])} already has the {role} name {name[:253]!r}; rename one"
            self.refusals[title(source)] = not_sent("NameClash", message)
        elif len(self.sent) == MAX_SCORES or size > MAX_BYTES:
            message = f"a fleet's scores are limited to {MAX_SCORES}, and to {MAX_BYTES:,} bytes; delete some"
            self.refusals[title(source)] = not_sent("TooMany", message)
        else:
            self._holders |= dict.fromkeys(claims, source)
            self._size = size
            masked = frozenset(self._masks.get((source.namespace, listing.name), ()))
            self.sent[title(source)] = listing._replace(masked=masked)


def title(obj: Object) -> str:
    return f"{obj.resource.kind} {obj.key}"


def _age_order(source: Source) -> tuple[float, str]:
    created = source.metadata.creation_timestamp
    return created.timestamp() if created else 0, title(source)


def _json(entry: object) -> str:
    return encode(entry).decode()
