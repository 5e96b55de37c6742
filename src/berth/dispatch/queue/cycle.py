"""One pass over the waiting Workloads, in queue order. Quota and a cluster are granted together.

So a Job that fits nowhere holds no quota. Only another controller's check makes it take quota first.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import IntEnum, auto
from typing import NamedTuple

from berth.api.codec import FieldError
from berth.api.kueue import Admission, AdmissionCheck, Workload
from berth.api.selectors import matches
from berth.dispatch.clusters.choice import Choice, Route, Unavailable, choose, narrowed_to_quotas
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.queues import Queue, Queues
from berth.dispatch.queue.quota import FlavorAssignment, QuotaUsage, flavors_of, offers

_UNDATED = datetime.max.replace(tzinfo=UTC)


class _Pass(IntEnum):
    OWN_QUOTA = auto()
    BORROWING = auto()
    SPECULATIVE = auto()


class PendingWorkload(NamedTuple):
    workload: Workload
    demand: WorkloadInfo
    shunned: Mapping[str, str] = {}


class Nomination(NamedTuple):
    admission: Admission
    checks: list[str]
    choice: Choice | None
    """None while checks of other controllers must pass first."""


class Inadmissible(NamedTuple):
    reason: str
    message: str
    choice: Choice | None = None
    displaces: tuple[str, ...] = ()
    """The speculative Workloads with whose quota it would start now."""


def steered(demand: WorkloadInfo, admission: Admission, queues: Queues) -> WorkloadInfo:
    """As it was admitted: with the node labels and tolerations of its flavors, and perhaps fewer pods."""
    if len(demand.parts) == 1 and 0 < (admitted := admission.pods) < demand.parts[0].pods:
        demand = demand.narrowed(admitted)
    parts = []
    for part in demand.parts:
        for name in flavors_of(admission, part.name):
            if flavor := queues.flavors.get(name):
                part = part.steered(flavor.node_labels, flavor.tolerations)
        parts.append(part)
    return demand._replace(parts=tuple(parts))


def in_queue_order(applicants: Iterable[PendingWorkload]) -> list[PendingWorkload]:
    """Times are whole seconds, so the order in which they were given breaks ties."""

    def position(applicant: PendingWorkload) -> tuple[int, datetime]:
        workload = applicant.workload
        return -workload.spec.priority, workload.metadata.creation_timestamp or _UNDATED

    return sorted(applicants, key=position)


@dataclass
class Cycle:
    """Each grant is entered in the ledger and in its cluster's room before the next Workload is tried."""

    queues: Queues
    ledger: QuotaUsage
    namespace_labels: Callable[[str], Mapping[str, str]]
    route: Callable[[AdmissionCheck], Route]
    look_up: Callable[[str], FitChecker | Unavailable]
    speculative: Mapping[str, Admission] = field(default_factory=dict)
    """The Workloads that hold quota for nodes that may never come. They give it up to any that can start."""
    _refused: dict[tuple[str, WorkloadInfo], Inadmissible] = field(default_factory=dict)
    _blocked: dict[str, Inadmissible] = field(default_factory=dict)

    def verdicts(
        self, applicants: Iterable[PendingWorkload]
    ) -> Iterator[tuple[Workload, Nomination | Inadmissible]]:
        """Every queue uses its own quota before any borrows, and a speculative grant takes what is left."""
        waiting = in_queue_order(applicants)
        for allowed in _Pass:
            later, borrowing = [], set[str]()
            for applicant in waiting:
                queue = self.queues.behind(applicant.workload.local_queue)
                name = queue.name if queue else ""
                verdict = _Pass.BORROWING if name in borrowing else self._judge(applicant, allowed)
                if isinstance(verdict, _Pass):
                    later.append(applicant)
                    borrowing.update([name] if verdict is _Pass.BORROWING else [])
                else:
                    yield applicant.workload, verdict
            waiting = later

    def send(
        self, applicant: PendingWorkload, admission: Admission, checks: list[str]
    ) -> Nomination | Inadmissible:
        """For a Workload whose quota is settled."""
        if not (check := self.queues.routing_check(checks)):
            return Inadmissible(
                "Inadmissible",
                f"no check of ClusterQueue {admission.cluster_queue} names clusters for its flavors",
            )
        demand = steered(applicant.demand, admission, self.queues)
        choice = choose(demand, self.route(check), self.look_up, applicant.shunned)
        if not choice.chosen:
            return Inadmissible("NoClusterFits", choice.summary(), choice)
        return Nomination(admission, checks, choice)

    def hold(self, applicant: PendingWorkload, grant: Nomination) -> Nomination:
        workload = applicant.workload
        self.ledger.record(workload.key, grant.admission)
        if grant.choice and isinstance(room := self.look_up(grant.choice.cluster), FitChecker):
            room.expect(
                workload.job_key or workload.key, steered(applicant.demand, grant.admission, self.queues)
            )
        return grant

    def _judge(self, applicant: PendingWorkload, allowed: _Pass) -> Nomination | Inadmissible | _Pass:
        """Gives a later pass if its grant must wait for that."""
        try:
            return self._verdict(applicant, allowed)
        except Exception as error:  # A bug that one Workload brings out must not stop the others.
            return Inadmissible("Inadmissible", f"berth failed on it, with {error!r}; please report this")

    def _verdict(self, applicant: PendingWorkload, allowed: _Pass) -> Nomination | Inadmissible | _Pass:
        workload = applicant.workload
        if admission := workload.status.admission:
            verdict = self.send(
                applicant, admission, [each.name for each in workload.status.admission_checks]
            )
            return self.hold(applicant, verdict) if isinstance(verdict, Nomination) else verdict

        activity, queue = (
            self.queues.local_activity(workload.local_queue),
            self.queues.behind(workload.local_queue),
        )
        if not (queue and activity.active):
            return Inadmissible("Inadmissible", activity.message)
        selector = queue.spec.namespace_selector
        if selector is None or not matches(selector.requirements, self.namespace_labels(workload.namespace)):
            fix = "; write `namespaceSelector: {}` to allow all" if selector is None else ""
            return Inadmissible(
                "Inadmissible",
                f"the namespaceSelector of ClusterQueue {queue.name} excludes {workload.namespace}{fix}",
            )
        if wait := self._blocked.get(queue.name):
            return wait

        # Room only shrinks during a round, so one refusal holds for all that are alike.
        alike = queue.name, applicant.demand
        outcome: Nomination | Inadmissible
        if alike in self._refused and not applicant.shunned:
            outcome = self._refused[alike]
        else:
            outcome, needed = self._apply(applicant, queue)
            if needed > allowed:
                return needed
            if isinstance(outcome, Inadmissible) and outcome.reason == "Pending":
                outcome = outcome._replace(displaces=self._in_its_way(applicant, queue))
        if isinstance(outcome, Inadmissible):
            if not applicant.shunned:
                self._refused[alike] = outcome
            if queue.spec.queueing_strategy == "StrictFIFO":
                ahead = f"ClusterQueue {queue.name} is StrictFIFO, and an earlier Workload still waits"
                self._blocked[queue.name] = Inadmissible("Pending", ahead)
        return self.hold(applicant, outcome) if isinstance(outcome, Nomination) else outcome

    def _apply(self, applicant: PendingWorkload, queue: Queue) -> tuple[Nomination | Inadmissible, _Pass]:
        """With the first pass in which that verdict may be given."""
        if check := self.queues.routing_check(queue.checks_for({flavor for flavor, _ in queue.limits})):
            demand = narrowed_to_quotas(applicant.demand, self.route(check), self.look_up)
            applicant = applicant._replace(demand=demand)
        part = applicant.demand.parts[0]
        try:
            found = offers(part, part.totals(), queue, self.queues, self.ledger)
        except FieldError as error:
            return Inadmissible("Inadmissible", f"its pods would be refused: {error}"), _Pass.OWN_QUOTA
        if isinstance(found, str):
            return Inadmissible("Pending", found), _Pass.OWN_QUOTA
        outcomes: list[tuple[FlavorAssignment, Nomination | Inadmissible]] = []
        for offer in found:
            outcomes.append((offer, outcome := self._take(applicant, queue, offer)))
            if not _delay(outcome):
                break
        offer, outcome = min(outcomes, key=lambda each: _delay(each[1]))
        if isinstance(outcome, Inadmissible):
            return outcome, _Pass.OWN_QUOTA
        if outcome.choice and outcome.choice.speculative and queue.spec.queueing_strategy != "StrictFIFO":
            return outcome, _Pass.SPECULATIVE
        return outcome, _Pass.BORROWING if offer.borrows else _Pass.OWN_QUOTA

    def _in_its_way(self, applicant: PendingWorkload, queue: Queue) -> tuple[str, ...]:
        """The fewest speculative Workloads, in their order, without whose quota it would start now."""
        members = (
            {each.name for each in self.queues.cohort(queue)} if queue.spec.cohort_name else {queue.name}
        )
        released: list[str] = []
        try:
            for key, admission in self.speculative.items():
                if admission.cluster_queue in members and queue.spec.queueing_strategy != "StrictFIFO":
                    released.append(key)
                    self.ledger.record(key, None)
                    if not _delay(self._apply(applicant, queue)[0]):
                        return tuple(released)
            return ()
        finally:
            for key in released:
                self.ledger.record(key, self.speculative[key])

    def _take(
        self, applicant: PendingWorkload, queue: Queue, offer: FlavorAssignment
    ) -> Nomination | Inadmissible:
        checks = queue.checks_for(set(flavors_of(offer.admission)))
        if not all(map(self.queues.is_own, checks)):
            return Nomination(offer.admission, checks, None)
        return self.send(applicant, offer.admission, checks)


def _delay(verdict: Nomination | Inadmissible) -> int:
    """A flavor that fits now is better than one whose nodes are yet to come, and that is better than none."""
    if isinstance(verdict, Inadmissible):
        return 3
    return verdict.choice.after_scale_up + verdict.choice.speculative if verdict.choice else 0
