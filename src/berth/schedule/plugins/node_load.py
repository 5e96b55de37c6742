"""Prefers the nodes that one of berth's scores likes, less the pods that its last sample cannot have seen."""

from dataclasses import dataclass
from statistics import median
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from berth.api.gpu import GPU, GPU_SHARE, WHOLE
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.api.meta import object_key
from berth.api.node_scores import NODE_SCORES_PREFIX, NodeSample
from berth.api.pod import Pod
from berth.api.requests import Requests
from berth.api.schema import DNS_LABEL, DNS_NAME, check_shape
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, Arguments, ScorePlugin, Scores


class LoadArgs(Arguments):
    score: Annotated[str, Meta(max_length=253 - len(NODE_SCORES_PREFIX))]
    namespace: Annotated[str, Meta(max_length=63)] = AGENT_NAMESPACE
    resource: Annotated[str, Meta(min_length=1)] = "cpu"
    """A pod that requests all that a node has of it is taken to move the score from 100 to -100."""
    warm_up_seconds: Annotated[int, Meta(ge=0, le=86_400)] = 60
    """How long a pod must have run for a sample to show it."""
    least_pod_percent: Annotated[int, Meta(ge=0, le=100)] = 3
    """Of a node's CPU or memory: what a pod is taken to use until then, however little it requests."""

    def __post_init__(self) -> None:
        check_shape("score", self.score, f"^{DNS_NAME}$", "the name of its AddOnPlacementScore")
        check_shape("namespace", self.namespace, f"^{DNS_LABEL}$", "lower-case letters, digits and '-'")

    @property
    def key(self) -> str:
        """Of the ConfigMap."""
        return object_key(self.namespace, NODE_SCORES_PREFIX + self.score)


@dataclass(slots=True)
class _View:
    """One sample, by row."""

    sample: NodeSample
    typical: float
    """For a node that it lacks, which is neither better nor worse for that."""
    sampled: NDArray[np.float64]
    """From 0 to 100."""
    unseen: NDArray[np.float64]
    """What the pods request that it does not show."""
    clock: int = -1


class NodeLoad(ScorePlugin[float]):
    Args = LoadArgs

    def __init__(self, cluster: Cluster, args: LoadArgs) -> None:
        super().__init__(cluster, args)
        self._key = args.key
        self._view: _View | None = None
        self._least = args.least_pod_percent / 100 if args.resource in ("cpu", "memory") else 0

    def pre_score(self, pod: Pod, footprint: Footprint) -> float:
        return self._amount(footprint.requests)

    def score(self, amount: float, feasible: Mask) -> Scores | None:
        sample = self.cluster.samples.get(self._key)
        if sample is None or not sample.scores or sample.valid_until.timestamp() < self.cluster.now:
            return None
        nodes, view = self.nodes, self._view
        if view is None or view.sample is not sample or len(view.sampled) != nodes.width:
            typical = median(sample.scores.values())
            view = self._view = _View(sample, typical, np.zeros(nodes.width), np.zeros(nodes.width))
        self._catch_up(view)
        allocatable = np.maximum(nodes.allocatable[self.args.resource], 1)
        scores = (
            view.sampled
            - MAX_SCORE * (view.unseen + np.maximum(amount, self._least * allocatable)) / allocatable
        )
        whole: NDArray[np.int32] = np.maximum(scores, 0).astype(np.int32)
        return whole

    def _catch_up(self, view: _View) -> None:
        """A pod that has not started yet, as one that was just reserved, starts at infinity."""
        nodes, seen_until = self.nodes, view.sample.sampled_at.timestamp() - self.args.warm_up_seconds
        for row in (nodes.changed_at > view.clock).nonzero()[0].tolist():
            view.sampled[row] = (view.sample.scores.get(nodes.names[row], view.typical) + MAX_SCORE) / 2
            recent = (each for each in self.cluster.pods_on(row).values() if each.started > seen_until)
            least = self._least * nodes.allocatable[self.args.resource].item(row)
            view.unseen[row] = sum(max(self._amount(each.footprint.requests), least) for each in recent)
        view.clock = nodes.clock

    def _amount(self, requests: Requests) -> float:
        resource = self.args.resource
        if resource in ("cpu", "memory"):
            return requests.non_zero[0 if resource == "cpu" else 1]
        amounts = dict(requests.amounts, pods=1)
        return amounts.get(resource, 0) + (amounts.get(GPU_SHARE, 0) / WHOLE if resource == GPU else 0)
