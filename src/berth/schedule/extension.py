"""All that a user's plugin imports. These names are kept from release to release."""

from berth.api.pod import Pod
from berth.api.selectors import Requirement
from berth.columns import Mask
from berth.schedule.core.cluster import Change
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import (
    MAX_SCORE,
    Arguments,
    FilterPlugin,
    Rejection,
    ScorePlugin,
    Scores,
    Unschedulable,
    share_of_highest,
)

__all__ = [
    "MAX_SCORE",
    "Arguments",
    "Change",
    "FilterPlugin",
    "Footprint",
    "Mask",
    "Pod",
    "Rejection",
    "Requirement",
    "ScorePlugin",
    "Scores",
    "Unschedulable",
    "share_of_highest",
]
