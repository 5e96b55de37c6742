"""Would these pods fit? The scheduler's gangs, dispatch and the sizer all ask here.

Pods go to their best nodes one after another, the largest first, and one that may need another's company is
tried again after the others. So pods that differ can be refused although some packing of them exists.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.api.gpu import GPU_SHARE, WHOLE
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.schedule.core.cluster import Change, Cluster, NominatedPod
from berth.schedule.core.decision import Decision
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.transaction import Transaction


class PodSet(NamedTuple):
    """Copies of one pod. They get the keys `KEY#0`, `KEY#1` and so on, so give each set its own name."""

    template: Pod
    size: int


NewNodes: TypeAlias = Iterator[tuple[Node, Sequence[Pod]]]
"""Nodes that may be added, each with its daemons."""


class Fit(Transaction):
    """The answer. If the pods fit they hold their nodes until it is undone, and otherwise nothing is held."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.fits = False
        self.placed: dict[str, Decision] = {}
        """By the pod's key."""
        self.refused: dict[str, Decision] = {}
        """Only the pods that were tried. There is one at least if they do not fit."""
        self.found = 0
        """How many found a node. If requests alone rule the pods out, how many those allow."""
        self.new_nodes: list[str] = []

    @property
    def message(self) -> str:
        """Why the first pod that was refused has no node, in kube-scheduler's words."""
        return next((each.message for each in self.refused.values()), "")

    @property
    def retry_on(self) -> Change:
        """What can alter a refusal. The pods that found nodes may choose others once any pod has left."""
        change = Change.POD_LEFT if self.found else Change.NOTHING
        for each in self.refused.values():
            change |= each.retry_on
        return change


def check(scheduler: Scheduler, pods: Sequence[Pod | PodSet]) -> Fit:
    """Like `place` for all of the pods, but the cluster stays as it is. A lone pod is only filtered."""
    if len(pods) != 1 or _as_set(pods[0]).size != 1:
        with place(scheduler, pods) as fit:
            return fit
    fit, [pod] = Fit(scheduler.cluster), _copies(pods[0])
    decision = scheduler.filter(pod)
    fit.fits = decision.chosen is not None
    fit.found = int(fit.fits)
    (fit.placed if fit.fits else fit.refused)[pod.key] = decision
    return fit


def place(
    scheduler: Scheduler,
    pods: Sequence[Pod | PodSet],
    *,
    at_least: int | None = None,
    new_nodes: NewNodes | None = None,
    alike: bool = False,
    explain: bool = False,
) -> Fit:
    """Reserve nodes for all of the pods, or for as many as fit if that is `at_least`. Otherwise for none.

    The next of the `new_nodes` is added for each pod that fits on no other node, if the pod fits on it.
    If the pods are `alike`, the first that is refused stands for the rest.
    """
    fit, ordered = Fit(scheduler.cluster), sorted(pods, key=largest_first(scheduler.cluster), reverse=True)
    total = sum(_as_set(each).size for each in pods)
    needed = total if at_least is None else at_least
    try:
        for each in pods:
            if isinstance(each, Pod):
                fit.evict(each.key)
        placer = _Placer(scheduler, fit, new_nodes, explain)
        if needed < 2 or new_nodes or not placer.rules_out(ordered, needed):
            placer.place([pod for each in ordered for pod in _copies(each)], total - needed, alike=alike)
            fit.found = len(fit.placed)
            fit.fits = fit.found >= needed
    finally:
        if not fit.fits:
            fit.undo()
    return fit


def largest_first(cluster: Cluster) -> Callable[[Pod | PodSet], tuple[bool, float, int, int]]:
    """A key to sort by in reverse: those that have a nominated node, then by devices, CPU and memory."""

    def size(each: Pod | PodSet) -> tuple[bool, float, int, int]:
        pod = _as_set(each).template
        amounts = dict(pod_requests(pod).amounts)
        share = amounts.pop(GPU_SHARE, 0) / WHOLE
        devices = share + sum(amount for resource, amount in amounts.items() if "/" in resource)
        return pod.key in cluster.nominated_pods, devices, amounts.get("cpu", 0), amounts.get("memory", 0)

    return size


class _Placer:
    def __init__(self, scheduler: Scheduler, fit: Fit, new_nodes: NewNodes | None, explain: bool) -> None:
        self._scheduler, self._fit, self._new_nodes, self._explain = scheduler, fit, new_nodes, explain
        self._nominations: dict[str, NominatedPod] = {}

    def rules_out(self, pods: Sequence[Pod | PodSet], needed: int) -> bool:
        """Whether too few would fit even if the pods of each size had the free resources to themselves."""
        scheduler, sets = self._scheduler, dict[Hashable, PodSet]()
        for pod, size in map(_as_set, pods):
            spec = pod.spec
            key = pod_requests(pod).amounts, spec.node_selector, spec.affinity.node_affinity, spec.tolerations
            first, before = sets.get(key, (pod, 0))
            sets[key] = PodSet(first, before + size)
        capacities = [(pod, size, scheduler.capacity(pod, size)) for pod, size in sets.values()]
        short = [(pod, capacity) for pod, size, capacity in capacities if capacity < size]
        if (found := sum(capacity for *_, capacity in capacities)) >= needed or not short:
            return False
        pod, capacity = short[0]
        if (refusal := scheduler.filter(pod, explain=self._explain)).chosen:
            refusal = scheduler.refusal_when_full(pod, explain=self._explain)
        else:
            found -= capacity
        self._fit.found, self._fit.refused[pod.key] = found, refusal
        return True

    def place(self, pods: list[Pod], spare: int, *, alike: bool) -> None:
        """It stops once more than `spare` pods are refused for good."""
        fit, nominated = self._fit, self._fit.cluster.nominated_pods
        # The pods need not keep nodes free for each other, which would cost each a look at all the others.
        self._nominations = {pod.key: nominated.pop(pod.key) for pod in pods if pod.key in nominated}
        try:
            while pods:
                again, placed = [], len(fit.placed)
                for pod in pods:
                    decision = self._schedule(pod)
                    if decision.chosen:
                        fit.placed[pod.key] = decision
                        fit.refused.pop(pod.key, None)
                        continue
                    fit.refused[pod.key] = decision
                    if alike:
                        return
                    if Change.POD_ARRIVED in decision.retry_on:
                        again.append(pod)
                    elif (spare := spare - 1) < 0:
                        return
                pods = again if len(fit.placed) > placed else []
        finally:
            nominated.update({key: each for key, each in self._nominations.items() if key not in fit.placed})

    def _schedule(self, pod: Pod) -> Decision:
        fit, nominated = self._fit, self._fit.cluster.nominated_pods
        if pod.key in self._nominations:
            nominated[pod.key] = self._nominations[pod.key]
        decision = fit.schedule(self._scheduler, pod, explain=self._explain)
        if decision.chosen:
            return decision
        nominated.pop(pod.key, None)
        if not (self._new_nodes and (new := next(self._new_nodes, None))):
            return decision
        fit.include(growth := Transaction(fit.cluster))
        growth.add_node(*new)
        if (decision := growth.schedule(self._scheduler, pod)).chosen:
            fit.new_nodes.append(new[0].name)
        else:
            growth.undo()
            self._new_nodes = chain([new], self._new_nodes)
        return decision


def _as_set(pods: Pod | PodSet) -> PodSet:
    return pods if isinstance(pods, PodSet) else PodSet(pods, 1)


def _copies(pods: Pod | PodSet) -> list[Pod]:
    if isinstance(pods, Pod):
        return [pods]
    pod = pods.template
    return [replace(pod, metadata=replace(pod.metadata, name=f"{pod.name}#{n}")) for n in range(pods.size)]
