"""The nodes that a cluster would add for a Job's pods, by the offers of its SizingPolicies."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.kueue import JobKey
from berth.api.meta import Labels, ObjectMeta
from berth.api.node import HOSTNAME, Node, NodeSpec, NodeStatus
from berth.api.node_groups import GroupOffer
from berth.api.pod import Pod, PodAffinity
from berth.api.resource import ResourceSlice
from berth.dispatch.clusters.empty import alone
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.fit import Fit, NewNodes, PodSet, largest_first, place
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.transaction import Transaction
from berth.schedule.plugins.default import DEFAULT_PROFILE


class Growth(NamedTuple):
    nodes: int
    """0 if those that are on their way have room to spare."""
    price: float | None
    """Of them all, for an hour. None if a group names none."""
    seconds: int
    """Until they are Ready."""


class GrowthPlanner:
    """It keeps a cluster of nothing but new nodes, with the pods of the jobs that were sent to wait for them.

    `real` lends its classes and templates of devices.
    """

    def __init__(self, real: Cluster, offers: Sequence[GroupOffer]) -> None:
        self._cluster = cluster = Cluster(real.devices.classes.values())
        cluster.devices.templates = real.devices.templates
        self._scheduler = Scheduler(cluster, DEFAULT_PROFILE)
        self._offers = [each for each in offers if not each.offer.not_before]
        self._added = Counter[int]()
        """By the index of the offer."""
        self._sent: dict[JobKey, Sequence[PodSet]] = {}
        self._serials = itertools.count()

    def follow(self, sent: Mapping[JobKey, Sequence[PodSet]]) -> bool:
        """Takes in the pods that wait there without a node. False if some have gone: then make a new one."""
        if any(sent.get(job) != pods for job, pods in self._sent.items()):
            return False
        for job in [each for each in sent if each not in self._sent]:
            self._sent[job] = sent[job]
            room = {
                at: each.offer.nodes + each.upcoming - self._added[at] for at, each in enumerate(self._offers)
            }
            self._added.update(self._grow(Transaction(self._cluster), sent[job], room) or {})
        return True

    def growth(self, pod_sets: Sequence[PodSet]) -> Growth | str:
        """Or why none would do."""
        room = {
            at: each.offer.nodes - max(self._added[at] - each.upcoming, 0)
            for at, each in enumerate(self._offers)
        }
        with Transaction(self._cluster) as trial:
            added = self._grow(trial, pod_sets, room)
        if added is None:
            return self._why_not(pod_sets)
        groups = [self._offers[at].offer for at in added or +self._added]
        prices = [self._offers[at].offer.price for at in added]
        price = sum((each or 0) * nodes for each, nodes in zip(prices, added.values(), strict=True))
        seconds = max((each.ready_seconds for each in groups), default=0)
        return Growth(added.total(), None if None in prices else price, seconds)

    def _grow(
        self, trial: Transaction, pod_sets: Sequence[PodSet], room: dict[int, int]
    ) -> Counter[int] | None:
        """As the sizer does: one group for all the pods if any can, or else pod set by pod set."""
        pods = [PodSet(self._alone(pod), size) for pod, size in pod_sets]
        pods.sort(key=largest_first(self._cluster), reverse=True)
        if (fit := place(self._scheduler, pods)).fits:
            trial.include(fit)
            return Counter()
        if (best := self._cheapest(pods, room, None)) is not None:
            trial.include(fit := self._pack(pods, best, room[best], None))
            return Counter({best: len(fit.new_nodes)})
        added, parts = Counter[int](), Transaction(self._cluster)
        for pod, size in pods:
            while size:
                part = [PodSet(self._alone(pod), size)]
                if not (fit := place(self._scheduler, part, at_least=1)).fits:
                    if (best := self._cheapest(part, room, 1)) is None:
                        parts.undo()
                        return None
                    fit = self._pack(part, best, room[best], 1)
                    room[best] -= len(fit.new_nodes)
                    added[best] += len(fit.new_nodes)
                parts.include(fit)
                size -= fit.found
        trial.include(parts)
        return +added

    def _cheapest(self, pods: Sequence[PodSet], room: Mapping[int, int], at_least: int | None) -> int | None:
        """Of the first policy that can take them, the group with the least cost a pod."""
        costs: dict[int, tuple[str, float]] = {}
        for at, each in enumerate(self._offers):
            if room[at] > 0:
                with self._pack(pods, at, room[at], at_least) as fit:
                    if fit.fits:
                        price = math.inf if each.offer.price is None else each.offer.price
                        costs[at] = each.policy, price * max(len(fit.new_nodes), 1) / fit.found
        return min(costs, key=costs.__getitem__, default=None)

    def _pack(self, pods: Sequence[PodSet], at: int, most: int, at_least: int | None) -> Fit:
        new_nodes = itertools.islice(self._nodes_of(self._offers[at]), most)
        return place(self._scheduler, pods, at_least=at_least, new_nodes=new_nodes, alike=len(pods) == 1)

    def _why_not(self, pod_sets: Sequence[PodSet]) -> str:
        if not self._offers:
            return "its node groups do not grow for now, after a scale-up that failed"
        for pod, _ in pod_sets:
            if (
                self._cheapest([PodSet(self._alone(pod), 1)], dict.fromkeys(range(len(self._offers)), 1), 1)
                is None
            ):
                return "no node that it can add would hold a pod"
        return "it cannot add enough nodes"

    def _nodes_of(self, group: GroupOffer) -> NewNodes:
        slices = [ResourceSlice(ObjectMeta(str(at)), each) for at, each in enumerate(group.devices)]
        for name in self._names("node"):
            metadata = ObjectMeta(name, labels=Labels(group.template.labels | {HOSTNAME: name}))
            spec, status = NodeSpec(taints=group.template.taints), NodeStatus(allocatable=group.offer.free)
            yield Node(metadata, spec, status), (), slices

    def _alone(self, pod: Pod) -> Pod:
        """Under a new name, and without what depends on the cluster's present pods, volumes and claims."""
        spec = alone(pod.spec)
        apart = tuple(
            each for each in pod.spec.affinity.pod_anti_affinity.required if each.topology_key == HOSTNAME
        )
        spec = replace(spec, affinity=replace(spec.affinity, pod_anti_affinity=PodAffinity(apart)))
        return Pod(replace(pod.metadata, name=next(self._names("pod"))), spec)

    def _names(self, kind: str) -> Iterator[str]:
        return (f"new-{kind}-{serial}" for serial in self._serials)
