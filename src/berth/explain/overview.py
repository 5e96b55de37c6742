"""The fleet in figures: each cluster's health and GPUs, and each team's quota.

All are read from a DispatchCache, so they are the figures that dispatch decides with.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from berth.api.codec import FieldError
from berth.api.gpu import GPUS, whole_gpus
from berth.api.kueue import ClusterQueue, MultiKueueCluster
from berth.api.managed_clusters import ManagedCluster
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.pod import Pod, Toleration, tolerated
from berth.api.requests import in_units
from berth.api.resource import ResourceClaim, ResourceSlice
from berth.dispatch import other_namespaces
from berth.dispatch.cache import DispatchCache
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle import maintenance
from berth.dispatch.queue.holding import plan_hold
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.status import QueueCounts
from berth.registration.core.liveness import AVAILABLE, NEVER_HEARD
from berth.schedule.core.nodes import NodeWithConditions
from berth.score.core.claimed_gpus import ClaimedGpus

NODES_HELD = "Some nodes are held for "
"""In the reason of a Workload that a hold keeps off some nodes."""
UNLIMITED = 1_000_000
_IN_BYTES = "memory", "ephemeral-storage", "hugepages-"
_OWN_TAINTS = tuple(Toleration(each, "Exists") for each in GPUS)

HealthState: TypeAlias = Literal["Healthy", "Cordoned", "No agent", "Unreachable"]


class Health(NamedTuple):
    state: HealthState
    reason: str = ""


class GpuCount(NamedTuple):
    """Each GPU is in one of these."""

    used: int = 0
    """A pod has it, or a share of it."""
    held: int = 0
    """It is kept for a job that was sent there and has no node yet, or for a large one that waits."""
    free: int = 0
    unusable: int = 0

    @property
    def total(self) -> int:
        return sum(self)


class NodeGpus(NamedTuple):
    name: str
    gpus: GpuCount
    shared: int
    """Of the used ones, those that hold shares."""
    problem: str
    """Why some are unusable."""
    held_for: str
    """The job for which the node is held."""


class Quota(NamedTuple):
    """Amounts are in thousandths."""

    flavor: str
    resource: str
    guarantee: int
    used: int
    borrowed: int
    available: int
    """What it could still take, with what it may borrow."""

    @property
    def is_unlimited(self) -> bool:
        """Kueue's kinds cannot say so, and the starter queue gives more than any fleet has."""
        return self.guarantee >= 1000 * (2**50 if self.resource.startswith(_IN_BYTES) else UNLIMITED)


class Team(NamedTuple):
    """A ClusterQueue."""

    name: str
    cohort: str
    problem: str
    """Why it admits nothing. Empty if it is active."""
    admitted: int
    waiting: int
    quotas: list[Quota]


def health(managed: ManagedCluster | None, access: MultiKueueCluster | None, failure: str = "") -> Health:
    """`failure` is why the caller could not read the cluster."""
    if outage := (access.status.message_if("Active", "False") if access else "") or failure:
        return Health("Unreachable", outage)
    said = (
        next((each for each in managed.status.conditions if each.type == AVAILABLE), None)
        if managed
        else None
    )
    if said and said.status == "False":
        return Health("Unreachable", said.message)
    if maintenance.is_cordoned(access):
        return Health("Cordoned", "It gets no new Jobs until `berth uncordon`.")
    if managed and not (said and said.status == "True"):
        return Health("No agent", said.message if said else NEVER_HEARD.message)
    return Health("Healthy")


def total(counts: Iterable[GpuCount]) -> GpuCount:
    return GpuCount(*map(sum, zip(*counts, strict=True)))


def node_holds(cache: DispatchCache) -> list[Hold]:
    """Those that the reasons of waiting Workloads name. A hub stores none, so they are planned again."""
    waiting = [each for each in cache.workloads.values() if not each.workload.status.admission]
    reasons = (each.workload.status.message_if("QuotaReserved", "False") for each in waiting)
    said = " ".join({each.partition(NODES_HELD)[2] for each in reasons})
    by_uid = {each.workload.metadata.uid: each.workload for each in waiting}
    named = {each[0] for each in other_namespaces.NAME.finditer(other_namespaces.named(said, by_uid))}
    context, found = cache.queue.context, dict[str, Hold]()
    for state in waiting:
        queue = context.queues.behind(state.workload.local_queue) if str(state.job) in named else None
        if queue and queue.activity.active and isinstance(state.info, WorkloadInfo):
            with suppress(FieldError):
                hold = plan_hold(replace(context, holds=found), state.as_pending(), queue, None)
                found |= {state.key: hold} if hold and hold.nodes else {}
    return list(found.values())


def node_gpus(
    cache: DispatchCache, cluster: str, objects: Iterable[Object], holds: Collection[Hold] = ()
) -> list[NodeGpus]:
    """Of the nodes that have GPUs, by name. `holds` are from `node_holds`.

    `objects` are the Nodes, Pods, ResourceSlices and ResourceClaims from which the cache has that cluster.
    """
    known, pods, claimed = dict[str, Node](), set[str](), ClaimedGpus()
    for item in objects:
        if isinstance(item, Node):
            known[item.name] = item
        elif isinstance(item, Pod):
            pods.add(item.key)
        elif isinstance(item, ResourceSlice):
            claimed.set_slice(item)
        elif isinstance(item, ResourceClaim):
            claimed.set_claim(item)
    fit = cache.remotes[cluster].fit
    fit.take_changes()  # That assumes the pods which are on their way.
    nodes, gpus, assumed = fit.nodes, fit.cluster.gpus, Counter[int]()
    for key, placed in fit.cluster.placed_pods.items():
        if not placed.uid and key not in pods:
            assumed[placed.row] += whole_gpus(dict(placed.footprint.requests.amounts))
    held_for = {name: str(each.job) for each in holds if each.cluster == cluster for name in each.nodes}
    flavors = cache.configuration.queues.flavors.values()
    tolerations = (*_OWN_TAINTS, *(each for flavor in flavors for each in flavor.tolerations))
    totals, spares = gpus.total_of_any_vendor().tolist(), gpus.spare_of_any_vendor().tolist()
    published, unclaimed = claimed.by_node()

    found = []
    for name, node in sorted(known.items()):
        row, advertised = nodes.row_of[name], whole_gpus(in_units(node.status.allocatable))
        count, spare = totals[row], max(spares[row], 0)
        if published[name] and not advertised:
            count, spare = published[name], max(unclaimed[name] - assumed[row], 0)
        failed = max(whole_gpus(in_units(node.status.capacity)) - count, 0)
        held = min(assumed[row], count - spare)
        used = count - spare - held
        if isinstance(node, NodeWithConditions) and node.status.conditions and not nodes.ready[row]:
            problem, counted = "it is not Ready", GpuCount(unusable=count + failed)
        elif problem := _closed_because(node, tolerations):
            counted = GpuCount(used, held, 0, spare + failed)
        else:
            kept = spare if name in held_for else 0
            counted = GpuCount(used, held + kept, spare - kept, failed)
            problem = f"its device plugin reports {failed} as unhealthy" if failed else ""
        if counted.total:
            shared = min(gpus.opened.item(row), counted.used)
            found.append(NodeGpus(name, counted, shared, problem, held_for.get(name, "")))
    return found


def _closed_because(node: Node, tolerations: tuple[Toleration, ...]) -> str:
    """A taint that is named after a GPU, or that a ResourceFlavor tolerates, keeps no job off."""
    if node.spec.unschedulable:
        return "it is cordoned"
    taints = (each for each in node.spec.taints if each.effect != "PreferNoSchedule")
    return next((f"it has the taint {each.key}" for each in taints if not tolerated(each, tolerations)), "")


def teams(cache: DispatchCache) -> list[Team]:
    """By name. Call it before a dry run, whose nominations take quota."""
    queues, counts = cache.configuration.queues, QueueCounts()
    for state in cache.workloads.values():
        counts.add(state.workload, 1)
    found = []
    for name, item in sorted(cache.configuration.all(ClusterQueue).items()):
        queue, node, status = queues.by_name[name], queues.nodes[name], counts.status(item, queues, cache.now)
        quotas = []
        for slot, limits in queue.limits.items():
            unused, available = cache.usage.unused(node, slot), cache.usage.available(node, slot)
            quotas.append(
                Quota(*slot, limits.nominal, limits.nominal - unused, max(-unused, 0), max(available, 0))
            )
        # What its controller wrote goes first: beside Kueue, that is Kueue.
        written = item.status.condition("Active")
        is_active = written.status == "True" if written else queue.activity.active
        problem = "" if is_active else (written or queue.activity).message
        admitted, waiting = status.reserving_workloads or 0, status.pending_workloads or 0
        found.append(Team(name, queue.spec.cohort_name, problem, admitted, waiting, quotas))
    return found
