"""The victims for one Workload, chosen once for the fleet: on the cluster where preemption costs least."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from berth.dispatch.clusters.choice import allowed
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.in_the_way import JobsInTheWay
from berth.dispatch.queue import holds
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.flavors import FlavorAssignment, as_admitted
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.preemption import Holder, Preemptor, Victim
from berth.dispatch.queue.queues import Queue
from berth.dispatch.queue.quota import flavors_of, usage_of
from berth.dispatch.queue.verdicts import LACKS_QUOTA, AdmissionContext, Inadmissible, PendingWorkload
from berth.text import some_of

NAMES_SHOWN = 3
AWAITS_VICTIMS = "Pending the preemption of"


class VictimSearch:
    """`binding` are the holds that it must leave alone. It sees the fleet as once those have started."""

    def __init__(
        self, context: AdmissionContext, pending: PendingWorkload, queue: Queue, binding: Sequence[Hold]
    ) -> None:
        self._context, self._pending, self._queue, self._binding = context, pending, queue, binding
        self._node, self._spoken_for = context.queues.nodes[queue.name], holds.awaited_by(binding)
        created = pending.workload.metadata.creation_timestamp
        self.preemptor = Preemptor(
            self._node,
            queue.spec.preemption,
            (pending.workload.spec.priority, created.timestamp() if created else math.inf),
            context.usage,
            self._evictable,
            self._loss,
            fair_sharing=context.fair_sharing,
            local_usage=context.local_usage,
        )

    def verdict(self, assignment: FlavorAssignment) -> Inadmissible:
        """For flavors that lack quota, or nodes, or both."""
        request = usage_of(assignment.admission)
        contested = assignment.contested or [slot for slot in request if "/" in slot[1]] or list(request)
        clusters: Sequence[JobsInTheWay | None] = (
            self._clusters(assignment) if self._context.routes else [None]
        )
        with ExitStack() as later:
            for each in filter(None, clusters):
                later.enter_context(each.after([hold for hold in self._binding if hold.reasons]))
            if not assignment.contested and any(each and each.fits_without(()) for each in clusters):
                return Inadmissible(
                    LACKS_QUOTA, "It will fit once the victims of other Workloads have stopped"
                )
            found = dict(self.preemptor.victims(request, contested, clusters))
            if not found:
                lack = f"ClusterQueue {self._queue.name} has insufficient unused quota"
                return Inadmissible(
                    LACKS_QUOTA, f"{lack}, and no preemption would give it both quota and nodes"
                )
            best = min(found, key=lambda index: self._cost([each.holder for each in found[index]]))
            hold = self._hold(assignment, found[best], clusters[best])
        return awaiting_victims(hold)._replace(preemption=hold)

    def _hold(
        self, assignment: FlavorAssignment, victims: list[Victim], cluster: JobsInTheWay | None
    ) -> Hold:
        workload, request = self._pending.workload, usage_of(assignment.admission)
        hold = Hold.of(workload, self._node, request, self._context.now(), borrows=bool(assignment.height))
        hold.awaited = {holder.key: holder for holder, _ in victims}
        hold.reasons = {holder.key: reason for holder, reason in victims}
        if cluster:
            hold.keep(cluster.name, cluster.pods_without(hold.awaited.values()))
        return hold

    def _clusters(self, assignment: FlavorAssignment) -> list[JobsInTheWay]:
        """Those on which it fits, or lacks only room."""
        context, found = self._context, []
        info = as_admitted(self._pending.info, assignment.admission, context.queues)
        check = context.queues.routing_check(self._queue.checks_for(flavors_of(assignment.admission)))
        of_large_jobs = [each for each in self._binding if not each.reasons]
        for candidate, fit in allowed(context.routes[check], context.look_up):
            if isinstance(fit, FitChecker) and candidate.name not in self._pending.avoided and info.pods:
                here = info.avoiding(holds.nodes_of(of_large_jobs, candidate.name))
                if not (failure := fit.check(here)) or failure.lacks_room:
                    found.append(JobsInTheWay(candidate.name, fit, here, self._cost))
        return found

    def _evictable(self, node: QuotaNode) -> Iterator[Holder]:
        protection, now = (
            self._context.queues.by_name[node.name].policies.min_run_seconds,
            self._context.now(),
        )
        for each in self._context.holders(node):
            is_protected = protection and not each.is_evicted and now < each.reserved + protection
            if not (is_protected or each.is_assumed or each.key in self._spoken_for):
                yield each

    def _loss(self, holder: Holder) -> float:
        """In device-seconds. By quota alone it is Kueue's order: the latest to get quota loses least."""
        if not self._context.routes:
            return -holder.reserved
        seconds = 0.0 if holder.is_evicted else max(self._context.now() - holder.reserved, 1.0)
        return seconds * (holder.devices or 1e-3)

    def _cost(self, holders: list[Holder]) -> tuple[tuple[float, ...], float, int]:
        stopped = [each for each in holders if not each.is_evicted]
        worst = max(map(self.preemptor.rank, stopped), default=())
        return worst, sum(map(self._loss, stopped)), len(stopped)


def awaiting_victims(hold: Hold) -> Inadmissible:
    names = some_of([str(each.job) for each in hold.awaited.values()], NAMES_SHOWN)
    where = f", to start on {hold.cluster}" if hold.cluster else ""
    return Inadmissible(LACKS_QUOTA, f"{AWAITS_VICTIMS} {len(hold.awaited)} workload(s){where}: {names}")
