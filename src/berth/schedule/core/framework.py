"""What a plugin is.

A plugin reads the cluster and never changes it. It takes and returns arrays over all rows. The arrays
that it returns may be shared with a cache: nobody else writes to them, or keeps them past the decision.

`pre_filter` and `pre_score` run once for all pods that are alike, and again when what they may read has
changed: the pod's namespace, labels, owner and spec, `cluster.replicas`, and the nodes apart from their pods.
What depends on other pods belongs in `filter` and `score`. A pod with claims or disks is like no other, so
`pre_filter` may also read its name, its storage and its devices.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from berth.api.meta import Model
from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.nodes import Amounts
from berth.schedule.core.reservation import Reservation

State = TypeVar("State")
Scores: TypeAlias = NDArray[np.int32] | NDArray[np.int8] | int
"""From 0 to 100 on the feasible rows, and anything on the others. One number stands for every row."""

MAX_SCORE = 100
_LARGEST_FACTOR = np.iinfo(np.int32).max // MAX_SCORE


class Rejection(Struct, gc=False):
    reason: str
    nodes: Mask
    before_filters: bool = False
    """This reason is given for these nodes even if an earlier plugin rejects them too."""
    evicting_helps: bool = False
    """Preemption tries these nodes."""
    is_error: bool = False
    """If no earlier plugin rejects one of these nodes, the pod goes nowhere. Only for pods with devices."""
    deallocate: str = ""
    """The key of a ResourceClaim whose allocation may be taken back to lift this."""


class Need(NamedTuple):
    """An amount that must be free, and the reason to give where it is not."""

    resource: str
    amount: int
    reason: str


class Room(NamedTuple):
    """At most how many such pods each node takes, and the reason that one more is given."""

    pods: Amounts
    reason: str


class Arguments(Model, forbid_unknown_fields=True):
    """A plugin's `args` in a configuration. `__post_init__` may raise ValueError."""


class Unschedulable(Exception):  # noqa: N818 - an answer, not a fault
    """Raised by `pre_filter` when no node could do. The text is the reason."""


class Plugin:
    Args: ClassVar[type[Arguments] | None] = None
    """A plugin that has some is made with them as its second parameter."""

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        self.name = type(self).__name__
        self.args = args
        self.cluster = cluster
        self.nodes = cluster.nodes


class FilterPlugin(Plugin, ABC, Generic[State]):
    retry_on: ClassVar[Change] = Change.NOTHING
    """Besides a change to a node: what can undo this plugin's rejections."""
    gives_every_reason: ClassVar[bool] = False
    """Whether a node that is rejected several times reports each reason, or only the first."""
    reads_only_node_rules: ClassVar[bool] = False
    """Whether all that it reads of pods is this one's tolerations, node selector and node affinity."""
    reads_any_label = True
    """False if `pre_filter` does not depend on the pod's labels, but through its own terms."""

    @cached_property
    def reads_pods(self) -> bool:
        return bool(self.retry_on & (Change.POD_ARRIVED | Change.POD_LEFT))

    @abstractmethod
    def pre_filter(self, pod: Pod, footprint: Footprint) -> State | None:
        """What `filter` needs to know of the pod, or None if the plugin has nothing to check."""

    @abstractmethod
    def filter(self, state: State, /) -> Iterable[Rejection]: ...

    def reserve(self, state: State, row: int, /) -> Sequence[Reservation]:
        """What the pod takes besides its requests, if it goes to `row`."""
        return ()

    def minds(self, state: State, other: Footprint, /) -> bool:
        """Whether such a pod on a node can change what `filter` says. False makes preemption faster."""
        return True

    def minds_only_terms(self, state: State, /) -> bool:
        """Whether it minds no pod but those that have affinity terms. True makes preemption faster still."""
        return False

    def room(self, state: State, /) -> Room | None:
        """A limit that holds whatever other pods arrive. It lets a gang be placed without trial and error."""
        return None

    def room_is_exact(self, state: State, /) -> bool:
        """Whether all that `room` allows will pass `filter`, and need no reservation."""
        return self.reads_only_node_rules

    def excludes(self, state: State, other: Footprint, /) -> bool:
        """Whether it is certain that the pod cannot join such a pod on any node."""
        return False

    def may_take_long(self, state: State, /) -> bool:
        """Whether `filter` would now take more than a few milliseconds."""
        return False


class ResourceFilter(FilterPlugin[tuple[Need, ...]], ABC):
    """The one filter that compares requests with what is free. Preemption does its sums for it."""

    def room_is_exact(self, state: tuple[Need, ...], /) -> bool:
        return True


Verdict: TypeAlias = tuple[FilterPlugin[Any], list[Rejection]]
Blame: TypeAlias = tuple[FilterPlugin[Any], Rejection, Mask]
"""The nodes for which a rejection is the reason that is given."""


class ScorePlugin(Plugin, ABC, Generic[State]):
    @abstractmethod
    def pre_score(self, pod: Pod, footprint: Footprint) -> State | None:
        """What `score` needs to know of the pod, or None if the plugin has no opinion."""

    @abstractmethod
    def score(self, state: State, feasible: Mask, /) -> Scores | None:
        """Called only when two or more nodes are feasible. None is no opinion after all."""


class PreemptionArgs(Arguments):
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100

    def __post_init__(self) -> None:
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError(
                "minCandidateNodesPercentage and minCandidateNodesAbsolute are both 0; raise one"
            )


class Profile(NamedTuple):
    filters: tuple[type[FilterPlugin[Any]], ...]
    """In order: a node reports the first that rejects it."""
    weights: dict[type[ScorePlugin[Any]], int]
    args: Mapping[type[Plugin], Arguments] = {}
    preemption: PreemptionArgs | None = PreemptionArgs()
    """None turns it off."""
    gangs: bool = True

    def has_filter(self, name: str) -> bool:
        return any(each.__name__ == name for each in self.filters)

    def args_of(self, plugin: type[Plugin]) -> Any:
        return self.args.get(plugin) or (plugin.Args() if plugin.Args else None)


def share_of_highest(raw: NDArray[np.int32], feasible: Mask) -> Scores:
    """Values of zero or more, scaled so that the highest on a feasible node is 100."""
    highest = int((raw * feasible).max())
    if highest > _LARGEST_FACTOR:
        return (MAX_SCORE * raw.astype(np.int64) // highest).astype(np.int32)
    return MAX_SCORE * raw // highest if highest else 0
