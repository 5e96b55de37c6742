"""What berth adds to a DynamicScorer: how its results are merged, and where its tokens may go."""

from berth.api.schema import check_choice, check_shape
from berth.api.scoring import BASE_URL, ITEM_AGGREGATIONS, DynamicScorer, ScorerOptions, Summary
from berth.score.core.origins import is_among

AGGREGATION_ANNOTATION = "berth.dev/aggregation"
"""On a DynamicScorer: which of ITEM_AGGREGATIONS merges results that have one item name."""
TOKEN_HOSTS_ANNOTATION = "berth.dev/token-hosts"
"""On a DynamicScorer: URLs, between commas, of further hosts to which `/config` may direct its tokens.

On a Secret: those to which an agent may send it.
"""


def options_of(scorer: DynamicScorer, summary: Summary) -> ScorerOptions | None:
    """None if there is nothing to add. Raises ValueError, which names the annotation that is wrong."""
    spec, annotations = scorer.spec, scorer.metadata.annotations
    aggregation = annotations.get(AGGREGATION_ANNOTATION, "Last").strip().capitalize()
    check_choice(f"the annotation {AGGREGATION_ANNOTATION}", aggregation, ITEM_AGGREGATIONS)
    allowed = annotations.get(TOKEN_HOSTS_ANNOTATION, "").replace(",", " ").split()
    for url in allowed:
        check_shape(f"the annotation {TOKEN_HOSTS_ANNOTATION}", url, BASE_URL, "URLs like https://host:9091")
    # A scorer that could name itself as the source would be handed the token of Prometheus.
    source = spec.source.host or (spec.config_url if spec.config_sync_mode == "None" else "")
    options = ScorerOptions(
        summary.score_name,
        aggregation,
        bool(spec.source.auth) and not is_among(summary.source_endpoint, [source, *allowed]),
        bool(spec.scoring.auth)
        and not is_among(summary.scoring_endpoint, [spec.scoring.host, spec.config_url, *allowed]),
    )
    return None if options == ScorerOptions(summary.score_name) else options
