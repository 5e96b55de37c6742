"""How many pods of a gang must be placed at once. Its size binds only its start."""

from typing import NamedTuple

REPLACEMENT_WAIT_SECONDS = 30
"""How long the replacements of a whole gang wait for further ones, where no Job says how many will come."""


class MemberCounts(NamedTuple):
    """One run of a gang, as the cluster's objects show it."""

    lacking: int
    """Its size, less the members that run or have succeeded."""
    waiting: int
    running: int = 0
    done: int = 0
    """Members that get no replacement: they have succeeded, or their index has failed for good."""
    failed: int = 0
    wanted: int | None = None
    """How many pods its Jobs keep in being, those that run included. None if it has other members."""
    waited: float = 0
    """Seconds since the pod that asks was made."""


class Quorum(NamedTuple):
    at_least: int
    """So many are placed at once, or none. With 0, they are ordinary pods."""
    expires: bool = False
    """Whether time alone will lower it."""


def quorum(counts: MemberCounts) -> Quorum:
    lacking = counts.lacking
    if lacking <= 0 or counts.done:
        return Quorum(0)
    if not (counts.running or counts.failed):
        return Quorum(lacking)  # It has not started.
    if counts.running and counts.failed:
        return Quorum(1)  # A retry.
    # It starts again as a whole, or its start was cut short. Only pods that will come are waited for.
    if counts.wanted is not None:
        return Quorum(min(lacking, max(counts.wanted - counts.running, 1)))
    if not counts.running and counts.waiting < lacking and counts.waited < REPLACEMENT_WAIT_SECONDS:
        return Quorum(lacking, expires=True)
    return Quorum(min(lacking, max(counts.waiting, 1)))
