"""A plan's input as it arrives: one cluster or a hub, and a dump for each of the hub's clusters."""

from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from berth.api.meta import Object
from berth.api.node_scores import NodeScores
from berth.api.resource_quota import ResourceQuota
from berth.manifests.reader import Manifest
from berth.plan.passed_over import PassedOver
from berth.plan.results import Plan
from berth.plan.snapshot import MODELS, Snapshot
from berth.schedule.config.settings import SchedulerSettings

if TYPE_CHECKING:
    from berth.plan.jobs import Fleet, JobResult


class PlanOptions(NamedTuple):
    now: datetime
    settings: SchedulerSettings
    namespace: str = "default"
    """Of objects that name none."""
    only: str = ""
    explain: bool = False
    kueue_namespace: str | None = None
    """With one, queued Jobs are dispatched."""


class PlanInput:
    def __init__(self, question: PlanOptions) -> None:
        self._question = question
        models: tuple[type[Object], ...] = (*MODELS, ResourceQuota)
        self.snapshot = Snapshot(
            question.namespace, (*models, NodeScores) if question.settings.node_scores else models
        )
        self._passed_over = PassedOver(
            self.snapshot.findings, dispatching=question.kueue_namespace is not None
        )
        self._jobs: Fleet | None = None
        if question.kueue_namespace is not None:
            from berth.plan import jobs

            self._jobs = jobs.Fleet(self.snapshot, question.namespace, question.kueue_namespace)

    def add(self, cluster: str, manifest: Manifest) -> None:
        """No cluster means the main input."""
        self._passed_over.note(manifest, cluster)
        if self._jobs:
            self._jobs.add(manifest, cluster)
        else:
            self.snapshot.add(manifest)

    def decided(self) -> "tuple[Plan, list[JobResult] | None]":
        question = self._question
        self._passed_over.finish()
        dispatched = self._jobs.results(question.now) if self._jobs else None
        plan = Plan(
            self.snapshot,
            question.now,
            explain=question.explain,
            only=question.only,
            profiles=question.settings.profiles,
            node_scores=question.settings.node_scores,
            has_jobs=bool(dispatched),
        )
        return plan, dispatched
