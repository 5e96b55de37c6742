"""What can be said of a pending Workload, and all that it depends on."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from berth.api.kueue import Admission, Workload
from berth.dispatch.clusters.choice import Choice, Route, Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.preemption import Holder
from berth.dispatch.queue.queues import Queues
from berth.dispatch.queue.quota import QuotaUsage

INADMISSIBLE, LACKS_QUOTA, NO_CLUSTER_FITS = "Inadmissible", "Pending", "NoClusterFits"


class Precedence(IntEnum):
    """Every queue uses its own quota before any borrows, and a speculative Workload takes what is left."""

    OWN_QUOTA = 0
    BORROWING = 1
    SPECULATIVE = 2


Rank: TypeAlias = tuple[float, ...]
"""A Precedence, and what orders borrowers: the height of the cohort, or the shares from the root down."""
FIRST: Rank = (Precedence.OWN_QUOTA,)


class PendingWorkload(NamedTuple):
    workload: Workload
    info: WorkloadInfo
    avoided: Mapping[str, str] = {}
    """The clusters that lately failed it, each with the reason."""
    seconds: float = math.inf
    """How long it should run."""
    likely_wait: Callable[[], float] = lambda: math.inf
    """For nodes to come free."""


class Nomination(NamedTuple):
    admission: Admission
    checks: list[str]
    choice: Choice | None
    """None while checks of other controllers must pass first."""
    rank: Rank = FIRST


class Inadmissible(NamedTuple):
    reason: str
    message: str
    choice: Choice | None = None
    displaces: tuple[str, ...] = ()
    """The speculative Workloads with whose quota it would start now."""
    preemption: Hold | None = None
    """Whom to evict, and what to hold for it meanwhile."""
    rank: Rank = FIRST


Verdict: TypeAlias = Nomination | Inadmissible


@dataclass(frozen=True)
class AdmissionContext:
    """All that a verdict depends on. Asking for one changes nothing."""

    queues: Queues
    usage: QuotaUsage
    routes: Mapping[str, Route]
    """By admission check. Without any, quota alone decides."""
    look_up: Callable[[str], FitChecker | Unavailable]
    namespace_labels: Callable[[str], Mapping[str, str]]
    speculative: Callable[[], Mapping[str, Admission]] = dict
    """The Workloads that hold quota for nodes that may never come. They give it up to any that can start."""
    holders: Callable[[QuotaNode], Iterable[Holder]] = lambda _: ()
    """Of one ClusterQueue: those that berth can stop, or see to end."""
    holds: Mapping[str, Hold] = field(default_factory=dict)
    now: Callable[[], float] = float
    fair_sharing: bool = False
    local_usage: Callable[[str], float] = lambda _: 0.0
    """By LocalQueue, under admission fair sharing."""
