"""Would these pods fit? The scheduler's gangs, dispatch and the sizer all ask here.

Pods that ask for a topology get the tightest domain that holds them. Others go to their best nodes one after
another, the largest first. If that fails, a bounded search looks for any packing.
"""

from collections.abc import Callable, Sequence
from itertools import tee

from msgspec.structs import replace

from berth.api.gpu import GPU_SHARE, WHOLE
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.api.topology import TOPOLOGY_ANNOTATIONS
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision, Explanation
from berth.schedule.core.domain_placer import DomainPlacer
from berth.schedule.core.footprint import POD_SET_OWNER
from berth.schedule.core.groups import Group, groups_of, may_have_groups
from berth.schedule.core.placer import NewNodes, Placer
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.shapes import PodSet, shapes_of
from berth.schedule.core.transaction import Transaction

__all__ = ["Fit", "NewNodes", "PodSet", "check", "largest_first", "no_domain", "place", "strict_groups"]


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
        self.looseness = 0, 0
        """Of pods that ask for a topology; less is tighter. The levels by which their preference was widened,
        and how many more of them their domains would hold."""
        self.steps = 0
        """What the answer cost, in decisions."""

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
    """Like `place` for all of the pods, but the cluster stays as it is. A lone pod is only filtered.

    Pods that fit wherever there is room are only counted, and the answer then names no node.
    """
    if len(pods) == 1 and isinstance(pods[0], PodSet) and _surely_fit(scheduler, *pods[0]):
        fit = Fit(scheduler.cluster)
        fit.fits, fit.found = True, pods[0].size
        return fit
    if len(pods) != 1 or _as_set(pods[0]).size != 1 or may_have_groups([_as_set(pods[0]).template]):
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
    cluster = scheduler.cluster
    fit, ordered = Fit(cluster), sorted(_with_owner(cluster, pods), key=largest_first(cluster), reverse=True)
    needed = sum(_as_set(each).size for each in pods) if at_least is None else at_least
    fit.steps = 1 + len(pods) // 10
    try:
        for each in pods:
            if isinstance(each, Pod):
                fit.evict(each.key)
        if needed >= 2 and not new_nodes and _is_ruled_out(scheduler, fit, ordered, needed, explain):
            return fit
        copies = [pod for each in ordered for pod in _copies(each)]
        with Placer(scheduler, copies, explain) as placer:
            try:
                if may_have_groups([_as_set(each).template for each in ordered] * min(len(copies), 2)):
                    _place_groups(placer, fit, copies, needed, new_nodes, explain)
                else:
                    fit.fits = placer.one_by_one(copies, needed, new_nodes=new_nodes, alike=alike) or (
                        not (new_nodes or alike)
                        and _then_the_rest(placer, copies, placer.exactly(copies, needed))
                    )
            finally:
                placer.hand_over(fit)
        _record(placer, fit)
    finally:
        if not fit.fits:
            fit.undo()
    return fit


def strict_groups(scheduler: Scheduler, pod_sets: Sequence[PodSet]) -> tuple[list[Group], list[PodSet]]:
    """Those whose pods must share domains, and the pod sets that are in none of them."""
    if not may_have_groups([each.template for each in pod_sets] * 2):
        return [], list(pod_sets)
    pods = [pod for each in _with_owner(scheduler.cluster, pod_sets) for pod in _copies(each)]
    groups = [
        each
        for each in groups_of(scheduler, pods)[0]
        if each.request.is_required or each.has_slices or each.by_affinity
    ]
    grouped = {pod.name.rpartition("#")[0] for each in groups for shape in each.shapes for pod in shape.pods}
    return groups, [each for each in pod_sets if each.template.name not in grouped]


def no_domain(cluster: Cluster, message: str, explain: bool) -> Decision:
    retry_on = Change.NODE | Change.POD_LEFT | Change.DEVICES | Change.STORAGE
    explanation = Explanation([], []) if explain else None
    return Decision(cluster.nodes.count, message=message, retry_on=retry_on, explanation=explanation)


def largest_first(cluster: Cluster) -> Callable[[Pod | PodSet], tuple[bool, float, int, int]]:
    """A key to sort by in reverse: those that have a nominated node, then by devices, CPU and memory."""

    def size(each: Pod | PodSet) -> tuple[bool, float, int, int]:
        pod = _as_set(each).template
        amounts = dict(pod_requests(pod).amounts)
        share = amounts.pop(GPU_SHARE, 0) / WHOLE
        devices = share + sum(amount for resource, amount in amounts.items() if "/" in resource)
        return pod.key in cluster.nominated_pods, devices, amounts.get("cpu", 0), amounts.get("memory", 0)

    return size


def _surely_fit(scheduler: Scheduler, pod: Pod, size: int) -> bool:
    if size < 2 or any(each.is_storage for each in pod.spec.volumes) or may_have_groups([pod, pod]):
        return False
    return scheduler.room_is_exact(pod) and scheduler.capacity(pod, size) == size


def _is_ruled_out(
    scheduler: Scheduler, fit: Fit, pods: Sequence[Pod | PodSet], needed: int, explain: bool
) -> bool:
    """Whether too few would fit even if the pods of each shape had the free resources to themselves."""
    shapes = shapes_of(scheduler.cluster, pods)
    capacities = [(each.pod, each.size, scheduler.capacity(each.pod, each.size)) for each in shapes]
    short = [(pod, capacity) for pod, size, capacity in capacities if capacity < size]
    if (found := sum(capacity for *_, capacity in capacities)) >= needed or not short:
        return False
    pod, capacity = short[0]
    if (refusal := scheduler.filter(pod, explain=explain)).chosen:
        refusal = scheduler.refusal_when_full(pod, explain=explain)
    else:
        found -= capacity
    fit.found, fit.refused[pod.key] = found, refusal
    return True


def _place_groups(
    placer: Placer, fit: Fit, pods: list[Pod], needed: int, new_nodes: NewNodes | None, explain: bool
) -> None:
    groups, others = groups_of(placer.scheduler, pods)
    by_domain = DomainPlacer(placer, groups, others, needed)
    if groups and by_domain.group_by_group():
        fit.fits, fit.looseness = True, by_domain.looseness
        return
    fit.looseness = sum(len(each.levels.labels) for each in groups), 0
    is_strict = any(each.request.is_required or each.has_slices for each in groups)
    if new_nodes:
        fit.fits = _place_on_new_nodes(placer, pods, needed, new_nodes)
    elif is_strict:
        fit.fits = by_domain.all_at_once()
    else:
        fit.fits = placer.one_by_one(pods, needed) or _then_the_rest(
            placer, pods, placer.exactly(pods, needed)
        )
    if is_strict and not fit.fits and by_domain.refusal:
        pod, fit.found, message = by_domain.refusal
        alone = placer.scheduler.filter(pod, explain=explain)
        fit.refused[pod.key] = no_domain(fit.cluster, message, explain) if alone.chosen else alone


def _place_on_new_nodes(placer: Placer, pods: list[Pod], needed: int, new_nodes: NewNodes) -> bool:
    """The first pod fixes the domain, so it is tried on a new node too, although an old one would hold it."""
    first, second = tee(new_nodes)
    if placer.one_by_one(pods, needed, new_nodes=first):
        return True
    new = next(second, None)
    if (
        new
        and placer.try_on(pods[0], new_node=new)
        and placer.one_by_one(pods[1:], needed - 1, new_nodes=second)
    ):
        return True
    placer.rewind(0)
    return False


def _then_the_rest(placer: Placer, pods: list[Pod], has_enough: bool) -> bool:
    return has_enough and placer.one_by_one([each for each in pods if each.key not in placer.placed], 0)


def _record(placer: Placer, fit: Fit) -> None:
    fit.steps += placer.wasted + len(placer.placed)
    if fit.fits:
        fit.placed, fit.refused, fit.new_nodes = (
            placer.placed,
            placer.refused,
            list(placer.new_nodes.values()),
        )
        fit.found = len(fit.placed)
    elif not fit.refused:
        fit.placed, fit.refused = placer.first_failure or ({}, placer.refused)
        fit.found = len(fit.placed)


def _with_owner(cluster: Cluster, pods: Sequence[Pod | PodSet]) -> list[Pod | PodSet]:
    """The pod sets of one question are of one job, and no pod that is placed already is of the same."""

    def owned(pod: Pod) -> Pod:
        if TOPOLOGY_ANNOTATIONS.isdisjoint(pod.metadata.annotations):
            return pod
        annotations = pod.metadata.annotations | {POD_SET_OWNER: f"{cluster.nodes.clock} {pod.name}"}
        return replace(pod, metadata=replace(pod.metadata, annotations=annotations))

    return [PodSet(owned(each.template), each.size) if isinstance(each, PodSet) else each for each in pods]


def _as_set(pods: Pod | PodSet) -> PodSet:
    return pods if isinstance(pods, PodSet) else PodSet(pods, 1)


def _copies(pods: Pod | PodSet) -> list[Pod]:
    if isinstance(pods, Pod):
        return [pods]
    pod = pods.template
    return [replace(pod, metadata=replace(pod.metadata, name=f"{pod.name}#{n}")) for n in range(pods.size)]
