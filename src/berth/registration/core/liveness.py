"""Whether a cluster is available, and the taints that follow. Times are on the hub's own clock."""

from datetime import datetime
from typing import NamedTuple

from berth.api.managed_clusters import GROUP, ClusterTaint

AVAILABLE = "ManagedClusterConditionAvailable"
UNREACHABLE = f"{GROUP}/unreachable"
UNAVAILABLE = f"{GROUP}/unavailable"

_TAINT_FOR_STATUS = {"Unknown": UNREACHABLE, "False": UNAVAILABLE}
_MESSAGE_LIMIT = 1024


class AvailableCondition(NamedTuple):
    status: str
    reason: str
    message: str


ALIVE = AvailableCondition(
    "True", "ManagedClusterAvailable", "The agent sends heartbeats, and its API server answers."
)
SILENT = AvailableCondition(
    "Unknown", "ManagedClusterLeaseUpdateStopped", "The agent has stopped sending heartbeats."
)
NEVER_HEARD = SILENT._replace(message="No heartbeat has come yet. Run `berth agent` for this cluster.")


class Heartbeat(NamedTuple):
    stamp: str
    """The agent's time. It is only ever compared with the one before."""
    problem: str = ""
    heard_at: float | None = None
    """When the stamp was seen to change. None for one that was already there, which may be of any age."""


def deadline(heartbeat: Heartbeat | None, listening_since: float, lease_duration: float) -> float:
    """Silence counts only while the hub was there to hear."""
    if heartbeat is None or heartbeat.heard_at is None:
        return listening_since + lease_duration
    return max(heartbeat.heard_at, listening_since) + lease_duration


def judge(
    heartbeat: Heartbeat | None,
    *,
    listening_since: float,
    lease_duration: float,
    judged_before: bool,
    now: float,
) -> AvailableCondition | None:
    """None where there is no news, so that the last verdict stands."""
    if heartbeat is None and not judged_before:
        return NEVER_HEARD
    if now >= deadline(heartbeat, listening_since, lease_duration):
        return SILENT if heartbeat else NEVER_HEARD
    if heartbeat is None or heartbeat.heard_at is None or now >= heartbeat.heard_at + lease_duration:
        return None
    if heartbeat.problem:
        return AvailableCondition(
            "False", "ManagedClusterKubeAPIServerUnavailable", heartbeat.problem[:_MESSAGE_LIMIT]
        )
    return ALIVE


def taints_for(status: str, taints: tuple[ClusterTaint, ...], now: datetime) -> tuple[ClusterTaint, ...]:
    """Users' taints stay as they are, and one that is still due keeps its time."""
    due = _TAINT_FOR_STATUS.get(status)
    kept = tuple(taint for taint in taints if taint.key == due or taint.key not in (UNREACHABLE, UNAVAILABLE))
    if due is None or any(taint.key == due for taint in kept):
        return kept
    return (*kept, ClusterTaint(due, "NoSelect", time_added=now.replace(microsecond=0)))
