"""A plan's input as it arrives: one cluster or a hub, and a dump for each of the hub's clusters."""

import itertools
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from berth.api.job_kind import JobKind
from berth.api.meta import Object
from berth.api.node_scores import NodeScores
from berth.api.resource_quota import ResourceQuota
from berth.api.topology import Topology
from berth.manifests.reader import Manifest
from berth.plan.cron_jobs import next_job
from berth.plan.passed_over import PassedOver
from berth.plan.results import Plan
from berth.plan.snapshot import FURTHER_MODELS, MODELS, Snapshot, is_another_products
from berth.schedule.config.settings import SchedulerSettings

if TYPE_CHECKING:
    from berth.plan.dispatched import Dispatched
    from berth.plan.jobs import Fleet

_KUEUE = "kueue.x-k8s.io"


class PlanOptions(NamedTuple):
    now: datetime
    settings: SchedulerSettings
    namespace: str = "default"
    """Of objects that name none."""
    only: str = ""
    explain: bool = False
    kueue_namespace: str | None = None
    """With one, queued Jobs are dispatched."""
    fair_sharing: bool = False


class PlanInput:
    """`progress` gets the number of objects so far."""

    def __init__(self, options: PlanOptions, progress: Callable[[int], object] = lambda _: None) -> None:
        self.options, self._progress, self._count = options, progress, itertools.count(1)
        models: tuple[type[Object], ...] = (*MODELS, *FURTHER_MODELS, ResourceQuota, JobKind)
        self.snapshot = Snapshot(
            options.namespace, (*models, NodeScores) if options.settings.node_scores else models
        )
        self.passed_over = PassedOver(self.snapshot, dispatching=options.kueue_namespace is not None)
        self.fleet: Fleet | None = None
        self._of_kueue: list[Manifest] = []
        """Without clusters, they are read only if there is a Workload to decide."""
        self._of_unknown_kinds: list[tuple[Manifest, str]] = []
        """A JobKind may yet declare them."""
        if options.kueue_namespace is not None:
            from berth.plan import jobs

            self.fleet = jobs.Fleet(
                self.snapshot, options.namespace, options.kueue_namespace, fair_sharing=options.fair_sharing
            )

    def add(self, manifest: Manifest, cluster: str = "") -> None:
        """No cluster means the main input."""
        self._put(manifest, cluster)
        self._progress(next(self._count))

    def add_all(self, manifests: Iterable[tuple[str, Manifest]]) -> None:
        """Each with its cluster."""
        for cluster, manifest in manifests:
            self.add(manifest, cluster)

    def _put(self, manifest: Manifest, cluster: str) -> None:
        if not self.fleet and manifest.group == _KUEUE and manifest.kind != Topology.resource.kind:
            self._of_kueue.append(manifest)
        elif (manifest.group, manifest.kind) == ("batch", "CronJob"):
            if job := next_job(manifest, self.snapshot.findings):
                self._put_known(job, cluster)
        elif is_another_products(manifest.group) and not self.snapshot.reads(manifest):
            self._of_unknown_kinds.append((manifest, cluster))
        else:
            self._put_known(manifest, cluster)

    def _declare_kinds(self) -> None:
        if kinds := self.snapshot.objects(JobKind):
            from berth.dispatch.jobs.declared import adapters_of

            problem = "passed over, as berth knows a kind of that name"
            adapters = adapters_of(
                kinds, lambda each: self.snapshot.findings.name(f"JobKind {each.name}", problem)
            )
            for each in adapters:
                self.snapshot.add_model(each.model)
            if self.fleet:
                self.fleet.declare(adapters)
        for manifest, cluster in self._of_unknown_kinds:
            self._put_known(manifest, cluster)
        self._of_unknown_kinds.clear()

    def _put_known(self, manifest: Manifest, cluster: str) -> None:
        self.passed_over.note(manifest, cluster)
        if self.fleet:
            self.fleet.add(manifest, cluster)
        else:
            self.snapshot.add(manifest)

    def dispatched(self) -> "Dispatched | None":
        """Once all the input is added."""
        self._declare_kinds()
        options, fleet = self.options, self.fleet
        if any(map(_is_bare_and_pending, self._of_kueue)):
            from berth.plan import jobs

            fleet = jobs.Fleet(
                self.snapshot, options.namespace, "", fair_sharing=options.fair_sharing, by_quota_alone=True
            )
        for manifest in self._of_kueue:
            self.passed_over.note_kueues(manifest, is_read=bool(fleet))
            if fleet:
                fleet.add(manifest)
        self.passed_over.finish()
        return fleet.results(options.now) if fleet else None


def _is_bare_and_pending(manifest: Manifest) -> bool:
    metadata, status = (manifest.body.get(each) for each in ("metadata", "status"))
    has_owner = isinstance(metadata, dict) and metadata.get("ownerReferences")
    return manifest.kind == "Workload" and not (
        has_owner or (isinstance(status, dict) and status.get("admission"))
    )


def plan(given: PlanInput) -> Plan:
    """For the command, what-if and the server alike. What is wrong is then in `given.snapshot.findings`."""
    options, dispatched = given.options, given.dispatched()
    return Plan(
        given.snapshot,
        options.now,
        explain=options.explain,
        only=options.only,
        profiles=options.settings.profiles,
        node_scores=options.settings.node_scores,
        dispatched=dispatched,
    )
