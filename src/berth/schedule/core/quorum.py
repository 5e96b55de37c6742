"""How many pods of a gang must be placed at once. Its size binds only its start."""

from typing import NamedTuple

PATIENCE_SECONDS = 30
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


def quorum(member_counts: MemberCounts) -> Quorum:
    lacking = member_counts.lacking
    if lacking <= 0 or member_counts.done:
        return Quorum(0)
    if not (member_counts.running or member_counts.failed):
        return Quorum(lacking)  # It has not started.
    if member_counts.running and member_counts.failed:
        return Quorum(1)  # A retry.
    # It starts again as a whole, or its start was cut short. Only pods that will come are waited for.
    if member_counts.wanted is not None:
        return Quorum(min(lacking, max(member_counts.wanted - member_counts.running, 1)))
    if (
        not member_counts.running
        and member_counts.waiting < lacking
        and member_counts.waited < PATIENCE_SECONDS
    ):
        return Quorum(lacking, expires=True)
    return Quorum(min(lacking, max(member_counts.waiting, 1)))
