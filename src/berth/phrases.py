"""Wording that many messages share."""

from collections.abc import Collection
from itertools import islice


def some_of(names: Collection[str], limit: int) -> str:
    """As in "a, b and 3 more"."""
    shown, rest = ", ".join(islice(names, limit)), len(names) - limit
    return f"{shown} and {rest:,} more" if rest > 0 else shown
