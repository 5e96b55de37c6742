"""One scheduling cycle: a pod is placed, alone or with its gang, or victims are chosen for it.

A gang is placed in one step, and holds nothing while it waits for room. So no two gangs can each take half.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.foreign_groups import why_not_alone
from berth.api.gang import is_implied
from berth.api.pod import Pod
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision, Explanation, Preemption
from berth.schedule.core.fit import Fit, largest_first, no_domain, place
from berth.schedule.core.footprint import DeviceClaims, PodTopology
from berth.schedule.core.gang_preemption import GangPreemptor, Preemptions
from berth.schedule.core.gangs import Gang
from berth.schedule.core.groups import groups_of
from berth.schedule.core.nodes import MAX_AMOUNT
from berth.schedule.core.preemption import NEVER, STILL_LEAVING, nominate, victim
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.shapes import limits


class PodDecision(NamedTuple):
    pod: Pod
    decision: Decision


class GangStart(NamedTuple):
    """What a pending pod of a gang needs before it can be bound."""

    at_least: int = 0
    """So many of the `members` must be placed at once. With 0, it is an ordinary pod."""
    members: Sequence[Pod] = ()
    waits_for: str = ""
    """Why no node would help, in place of the other two."""


def gang_start(cluster: Cluster, gang: Gang, pod: Pod) -> GangStart:
    if (size := cluster.gangs.size(gang)) is None:
        return GangStart(waits_for=cluster.gangs.why_no_size(gang))
    if not (needed := cluster.quorum(pod).at_least):
        return GangStart()
    members = cluster.gangs.peers(gang, pod) if len(gang.unbound) >= needed else []
    if len(members) < needed:
        size = min(size, needed + len(gang.placed))
        return GangStart(waits_for=f"gang {gang.key} waits until it has {size} pods.")
    return GangStart(needed, sorted(members, key=largest_first(cluster), reverse=True))


def schedule_one(scheduler: Scheduler, pod: Pod, *, explain: bool = False) -> list[PodDecision]:
    """The pod's decision, and those of the members that were decided with it.

    Those with a node are bound together. The cluster gets the assumed pods, nominations and victims. It must
    have been given the pods of a gang.
    """
    gangs = scheduler.cluster.gangs
    gang = gangs.of(pod)
    if gang and scheduler.profile.gangs and not pod.spec.scheduling_gates:
        start = gang_start(scheduler.cluster, gang, pod)
        if start.waits_for or start.at_least:
            return _GangCycle(scheduler, gang, pod, start, explain).run()
    elif scheduler.profile.gangs and not pod.spec.scheduling_gates and (problem := why_not_alone(pod)):
        scheduler.cluster.nominate(pod, "")
        return [PodDecision(pod, _waiting(scheduler.cluster, problem, Change.NOTHING, explain))]
    return [PodDecision(pod, _alone(scheduler, pod, explain))]


class _GangCycle:
    def __init__(self, scheduler: Scheduler, gang: Gang, pod: Pod, start: GangStart, explain: bool) -> None:
        self._needed, self._members, self._waits_for = start
        self._scheduler = scheduler
        self._cluster = scheduler.cluster
        self._gang = gang
        self._pod = pod
        self._explain = explain

    def run(self) -> list[PodDecision]:
        if self._waits_for:
            return self._wait(self._waits_for)
        pod = self._pod
        fit = place(self._scheduler, self._members, at_least=self._needed, explain=self._explain)
        if not fit.fits:
            return self._refuse(fit)
        decided = [
            PodDecision(each, fit.placed[each.key]) for each in self._members if each.key in fit.placed
        ]
        if pod.key not in fit.placed:
            decided += schedule_one(self._scheduler, pod, explain=self._explain)
        return decided

    def _wait(self, message: str) -> list[PodDecision]:
        """The others were told in their own cycles. Those that hold a nomination lose it."""
        cluster, pod = self._cluster, self._pod
        nominated = [self._gang.unbound[key] for key in cluster.nominated_pods if key in self._gang.unbound]
        decision = _waiting(cluster, message, Change.GANG, self._explain)
        for member in nominated:
            cluster.nominate(member, "")
        others = [each for each in nominated if each.key != pod.key]
        same_scheduler = [each for each in others if each.spec.scheduler_name == pod.spec.scheduler_name]
        return [PodDecision(each, decision) for each in (pod, *same_scheduler)]

    def _refuse(self, fit: Fit) -> list[PodDecision]:
        first = next(iter(fit.refused.values()))
        retry_on = Change.GANG | Change.POD_LEFT | fit.retry_on
        progress = (
            f"needs {self._needed} more pods at once"
            if self._gang.placed
            else f"needs {self._needed} pods at once"
        )
        message = f"gang {self._gang.key} {progress}, and found room for {fit.found}: {first.message}"
        refusal = replace(first, message=message if self._needed > 1 else first.message, retry_on=retry_on)
        # A retry may take free room alone, but nothing is evicted for less than all that the gang lacks.
        self._needed = max(self._needed, min(self._cluster.gangs.shortfall(self._gang), len(self._members)))
        preemptions = self._preemptions()
        for member in self._members:
            nominate(self._cluster, member, preemptions.get(member.key, Preemption()))
        names = {each.name for each in self._members}
        return [
            PodDecision(
                each,
                replace(refusal, preemption=preemptions.get(each.key), deallocate=self._held_by(each, names)),
            )
            for each in self._members
        ]

    def _held_by(self, member: Pod, members: set[str]) -> tuple[str, ...] | None:
        """What a start that failed has left allocated. A gang that waits holds nothing."""
        if not (claims := DeviceClaims.of(member)):
            return None
        return tuple(
            [each.key for each in claims.claims if self._cluster.devices.may_deallocate(each.key, members)]
        )

    def _preemptions(self) -> Preemptions:
        cluster, members = self._cluster, self._members
        if self._scheduler.profile.preemption is None:
            return {}
        if any(each.spec.preemption_policy == "Never" for each in members):
            return {each.key: Preemption(remark=NEVER) for each in members}
        nominated = {each.key: one.node for each in members if (one := cluster.nominated_pods.get(each.key))}
        if cluster.devices.releasing and any(map(cluster.devices.is_releasing_on, nominated.values())):
            return {key: Preemption(node, remark=STILL_LEAVING) for key, node in nominated.items()}
        if _awaits_victims(cluster, members) and (held := self._nodes_without(cluster.evicting)):
            return {key: Preemption(node, remark=STILL_LEAVING) for key, node in held.items()}
        for member in members:
            cluster.nominate(member, "")
        return GangPreemptor(self._scheduler, members, self._needed).search() or self._break_deadlock()

    def _break_deadlock(self) -> Preemptions:
        """Gangs that have lost members can each hold what another lacks. Then one gives way."""
        cluster, gangs = self._cluster, self._cluster.gangs
        if not gangs.is_partial(self._gang) or self._needed < gangs.shortfall(self._gang):
            return {}
        others = (gang for _, gang in sorted(gangs.by_key.items()) if gang is not self._gang)
        yielding = [set(gangs.running(gang)) for gang in others if self._must_yield(gang)]
        if not yielding:
            return {}
        leaving = {key for key, each in cluster.placed_pods.items() if each.footprint.label_class.terminating}
        leaving |= cluster.evicting
        if self._nodes_without(leaving) or not (nodes := self._nodes_without(set().union(*yielding))):
            return {}
        victims = set[str]().union(*yielding)
        for members in sorted(yielding, key=len, reverse=True):
            if fewer := self._nodes_without(victims - members):
                victims, nodes = victims - members, fewer
        found = {key: Preemption(node) for key, node in nodes.items()}
        first = next(iter(found))
        return found | {
            first: Preemption(nodes[first], tuple(victim(cluster, key) for key in sorted(victims)))
        }

    def _must_yield(self, gang: Gang) -> bool:
        """Whether it is partial, stuck, and of no higher priority. An implied one may be at work even so."""
        cluster, gangs = self._cluster, self._cluster.gangs
        if not gang.unbound or not gangs.is_partial(gang) or is_implied(gang.key):
            return False
        priority, pending = min(each.spec.priority or 0 for each in self._members), gang.pending
        if any(cluster.placed_pods[key].footprint.priority > priority for key in gang.placed):
            return False
        if len(pending) < gangs.shortfall(gang) or _awaits_victims(cluster, pending):
            return False
        with place(self._scheduler, pending, at_least=gangs.shortfall(gang)) as fit:
            return not fit.fits

    def _nodes_without(self, pods: set[str]) -> dict[str, str]:
        return GangPreemptor(self._scheduler, self._members, self._needed).nodes_without(pods)


def _alone(scheduler: Scheduler, pod: Pod, explain: bool) -> Decision:
    """The first pod of a pod set chooses a domain for those that follow, but holds no room for them."""
    cluster, topology = scheduler.cluster, PodTopology.of(pod)
    if not topology or topology.group in cluster.topologies.members.rows or pod.key in cluster.nominated_pods:
        return scheduler.schedule(pod, explain=explain, preempt=True)
    known = cluster.gangs.wanted_by_job(pod) if topology.group else 1
    for group in groups_of(scheduler, [pod])[0]:
        [shape] = group.shapes
        shape.size, rooms = known or MAX_AMOUNT, {shape: limits(scheduler, pod).room()}
        if domain := next(group.domains(rooms, known or 1), None):
            within = domain.rows & (rooms[shape] > 0)
            if scheduler.decide(pod, within=within).chosen:
                return scheduler.schedule(pod, explain=explain, within=within)
        elif topology.request.is_required and scheduler.filter(pod).chosen:
            return no_domain(cluster, group.why_no_domain(rooms)[1], explain)
    return scheduler.schedule(pod, explain=explain, preempt=True)


def _waiting(cluster: Cluster, message: str, retry_on: Change, explain: bool) -> Decision:
    """For a pod that is tried on no node."""
    explanation = Explanation([], []) if explain else None
    return Decision(cluster.nodes.count, message=message, retry_on=retry_on, explanation=explanation)


def _awaits_victims(cluster: Cluster, members: Sequence[Pod]) -> bool:
    nodes = {cluster.nominated_pods[each.key].node for each in members if each.key in cluster.nominated_pods}
    rows = (cluster.nodes.row_of[node] for node in nodes if node in cluster.nodes.row_of)
    return any(not cluster.evicting.isdisjoint(cluster.pods_on(row)) for row in rows)
