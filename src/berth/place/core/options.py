"""The annotations by which a Placement opts in to what OCM has no field for."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from berth.api.codec import FieldError

MARGIN = "berth.dev/switch-margin"
DWELL = "berth.dev/dwell-time"
MINIMUM = "berth.dev/min-score"
UNKNOWN = "berth.dev/unknown-scores"

UNKNOWN_POLICIES = ("Zero", "Last", "Exclude", "Hold")
_UNITS = {"h": 3600, "m": 60, "s": 1}


class PlacementOptions(NamedTuple):
    margin: int | None = None
    dwell_seconds: int = 0
    minimum: int | None = None
    unknown: str = "Zero"


def options_of(annotations: Mapping[str, str]) -> PlacementOptions:
    """Raises FieldError."""

    def read(key: str, pattern: str, fix: str) -> str:
        if key not in annotations:
            return ""
        if not re.fullmatch(pattern, text := annotations[key].strip(), re.IGNORECASE | re.ASCII):
            raise FieldError(f"metadata.annotations[{key}]", f"cannot be {text[:80]!r}; write {fix}")
        return text

    margin = read(MARGIN, r"\+?\d{1,6}", "a whole number of points from 0 to 999999")
    dwell = read(DWELL, r"0|(\d{1,6}[hms]){1,3}", "a time such as 30s, 5m or 1h30m")
    minimum = read(MINIMUM, r"[-+]?\d{1,6}", "a whole number of at most 6 digits")
    unknown = read(UNKNOWN, "|".join(UNKNOWN_POLICIES), f"one of {', '.join(UNKNOWN_POLICIES)}")
    return PlacementOptions(
        int(margin) if margin else None,
        int(seconds_of(dwell.lower())),
        int(minimum) if minimum else None,
        unknown.capitalize() or "Zero",
    )


def seconds_of(duration: str) -> float:
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall("([0-9]+)([hms])", duration))
