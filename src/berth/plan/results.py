"""Every pending pod and every Placement of a snapshot, decided."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from berth.api.placement import Placement
from berth.place.core import decision as place
from berth.place.core.decide import decide
from berth.place.core.explain import ClusterResult
from berth.plan.expansion import Expansion
from berth.plan.node_scores import add_node_scores
from berth.plan.snapshot import Snapshot
from berth.plan.warnings import warn_of_limits, warn_of_nodes, warn_of_scores
from berth.schedule.core import decision as schedule
from berth.schedule.core.framework import Profile
from berth.schedule.core.schedule_one import schedule_one
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.schedule.plugins.dynamic_resources import devices_of
from berth.schedule.plugins.gpu_shares import device_of

if TYPE_CHECKING:
    from berth.plan.dispatched import Dispatched


class PodResult(NamedTuple):
    namespace: str
    name: str
    decision: schedule.Decision

    def to_json(self) -> dict[str, Any]:
        decision = self.decision
        answer: dict[str, Any] = {
            "namespace": self.namespace,
            "name": self.name,
            "node": decision.node,
            "message": decision.message,
        }
        if (device := device_of(decision)) is not None:
            answer["gpuDevice"] = device
        if devices := devices_of(decision):
            answer["devices"] = devices
        if decision.preemption and decision.preemption.node:
            victims = list(map(_victim, decision.preemption.victims))
            answer["preemption"] = {"node": decision.preemption.node, "victims": victims}
        if decision.explanation is not None:
            feasible = sorted(decision.explanation.feasible, key=lambda each: each.node)
            answer["feasible"] = [each.node for each in feasible]
            answer["scores"] = {each.node: each.scores for each in feasible if each.scores}
            answer["rejected"] = [each._asdict() for each in decision.explanation.rejected]
        return answer


class PlacementResult(NamedTuple):
    namespace: str
    name: str
    decision: place.PlacementResult
    explained: bool

    def to_json(self) -> dict[str, Any]:
        decision = self.decision
        answer: dict[str, Any] = {
            "namespace": self.namespace,
            "name": self.name,
            "clusters": list(decision.clusters),
            "satisfied": decision.satisfied,
            "reason": decision.reason,
            "groups": [
                {"name": group.name, "index": group.index, "clusters": list(group.clusters)}
                for group in decision.groups
            ],
        }
        if self.explained:
            answer["message"] = decision.message
            answer["misconfiguration"] = decision.misconfiguration
            answer["candidates"] = list(map(_candidate, decision.explain()))
        return answer


class Plan:
    """What is wrong with the input is in `snapshot.findings` once this is made.

    `only` limits the answers to one namespace. The pods of the others still take their room.
    `profiles` are by schedulerName, and the first is also for the pods that name none of them.
    `node_scores` are the keys of the ConfigMaps that they read.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        now: datetime,
        *,
        explain: bool = False,
        only: str = "",
        profiles: Mapping[str, Profile] | None = None,
        node_scores: Sequence[str] = (),
        dispatched: "Dispatched | None" = None,
    ) -> None:
        self.dispatched, self.jobs = dispatched, dispatched.jobs if dispatched else None
        """None unless queued Jobs were dispatched."""
        self._profiles = profiles or {"": DEFAULT_PROFILE}
        self._explain, self._only = explain, only
        self._expansion = Expansion(snapshot)
        add_node_scores(self._expansion.cluster, snapshot, node_scores, now)
        self.pod_count = sum(self._shows(pod.namespace) for pod in self._expansion.pending)
        self.placements = self._place(snapshot, now)
        warn_of_nodes(snapshot, self._expansion.pending)
        warn_of_limits(snapshot, self._expansion.unadmitted)
        warn_of_scores(snapshot, now, [said for each in self.placements for said in each.decision.warnings])
        if not (
            self.pod_count
            or self.placements
            or (dispatched and any(dispatched[:2]))
            or snapshot.findings.errors
        ):
            snapshot.findings.warn(
                "nothing to decide", "found no pending pod, no workload that would make one, and no Placement"
            )

    def pods(self) -> Iterator[PodResult]:
        """In queue order, and only once. They come one by one, as explanations can outgrow memory."""
        schedulers = {name: Scheduler(self._expansion.cluster, each) for name, each in self._profiles.items()}
        first, settled = next(iter(schedulers.values())), set[str]()
        for pod in self._expansion.pending:
            if settled and pod.key in settled:
                continue
            shown = self._shows(pod.namespace)
            scheduler = schedulers.get(pod.spec.scheduler_name, first)
            for member, decision in schedule_one(scheduler, pod, explain=self._explain and shown):
                if self._expansion.cluster.gangs.of(member):
                    if member.key in settled:
                        continue
                    settled.add(member.key)
                if shown:
                    yield PodResult(member.namespace, member.name, decision)

    def _place(self, snapshot: Snapshot, now: datetime) -> list[PlacementResult]:
        fleet = snapshot.fleet()
        answers = []
        for entry in snapshot.entries(Placement):
            if self._shows(entry.item.namespace):
                decision = decide(entry.item, fleet, now)
                answers.append(
                    PlacementResult(entry.item.namespace, entry.item.name, decision, self._explain)
                )
                if decision.misconfiguration:
                    snapshot.findings.warn(entry, f"misconfigured: {decision.misconfiguration}")
                for warning in decision.warnings:
                    snapshot.findings.warn(entry, warning)
        return answers

    def _shows(self, namespace: str) -> bool:
        return self._only in ("", namespace)


def _victim(victim: schedule.Victim) -> dict[str, Any]:
    namespace, _, name = victim.key.partition("/")
    return {
        "namespace": namespace,
        "name": name,
        "node": victim.node,
        "priority": victim.priority,
        "beyondBudget": victim.beyond_budget,
    }


def _candidate(outcome: ClusterResult) -> dict[str, Any]:
    return {
        "cluster": outcome.cluster,
        "lostAt": outcome.lost_at,
        "reasons": list(outcome.reasons),
        "rank": outcome.rank,
        "total": outcome.total,
        "scores": [
            {"prioritizer": each.prioritizer, "weight": each.weight, "score": each.score, "note": each.note}
            for each in outcome.scores
        ],
    }
