"""The ConfigMap in which an agent leaves one score's values by node, for the scheduler of its cluster."""

from typing import Annotated

import msgspec

from berth.api.codec import FieldError
from berth.api.config import ConfigMap
from berth.api.meta import Model, Time

NODE_SCORES_PREFIX = "node-scores."
"""The name of the score's AddOnPlacementScore follows."""
NODE_SCORES_LABEL = "berth.dev/node-scores"
SAMPLE_KEY = "sample"


class NodeSample(Model):
    """Later releases may add keys."""

    sampled_at: Time
    valid_until: Time
    scores: dict[str, Annotated[int, msgspec.Meta(ge=-100, le=100)]]


class NodeScores(ConfigMap):
    def sample(self) -> NodeSample:
        """Raises FieldError."""
        try:
            return msgspec.json.decode(self.data.get(SAMPLE_KEY, "null"), type=NodeSample)
        except (ValueError, RecursionError) as error:
            fix = "write JSON with sampledAt, validUntil and scores"
            raise FieldError(f"data.{SAMPLE_KEY}", f"{error}; {fix}") from None
