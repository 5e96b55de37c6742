"""Where the hub's queued Jobs would go, from its manifests and one dump for each cluster."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from berth.api import kueue, kueue_conversion
from berth.api.batch import Job
from berth.api.codec import convert
from berth.api.dependencies import DEPENDENCY_KINDS
from berth.api.job_kinds import JOB_KINDS, RUNTIME_KINDS
from berth.api.kueue import JobKey, Workload
from berth.api.lease import Lease
from berth.api.meta import Namespace, Object, ObjectMeta
from berth.api.multikueue import (
    OPTIONAL_FIT_KINDS,
    ORIGIN_LABEL,
    POLICY_KINDS,
    SCHEDULER_LEASE,
    NamedServiceAccount,
)
from berth.api.placement import Placement
from berth.api.pod import Pod
from berth.api.pod_policies import PriorityClass
from berth.api.quantity import ResourceList
from berth.api.resource_quota import ResourceQuota, ResourceQuotaStatus, usage_of_requests
from berth.dispatch import configuration
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters import claims
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.configuration import Configuration
from berth.dispatch.dry_run import dry_run
from berth.dispatch.jobs.custom import HELD_ANNOTATION, CustomJob, UndispatchableError
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import Unread, adapted
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.jobs.workloads import workload_for
from berth.dispatch.lifecycle import transitions
from berth.dispatch.queue.estimates import Estimate
from berth.dispatch.settings import DispatchSettings
from berth.dispatch.starts import starts
from berth.errors import InputError
from berth.manifests.reader import Manifest
from berth.place.core import cache as placement_cache
from berth.plan import workloads
from berth.plan.dependencies import DependencyInput
from berth.plan.dispatched import Dispatched, QueueResult, is_bare_and_pending, job_result, workload_result
from berth.plan.expansion import Expansion
from berth.plan.snapshot import FURTHER_MODELS, KINDS, Snapshot
from berth.schedule.core.cluster import Cluster

QUEUE_KINDS: tuple[type[Object], ...] = (
    *configuration.QUEUE_KINDS,
    kueue.WorkloadPriorityClass,
    kueue.MultiKueueConfig,
    kueue.MultiKueueCluster,
    Workload,
    Job,
)
_MUST_EXIST: tuple[type[Object], ...] = (Namespace, NamedServiceAccount)
_NO_DUMP = Unavailable("no --cluster names a dump of it")


class Fleet:
    """The manifests of a hub and its clusters. `hub` collects what is wrong with any of them."""

    def __init__(
        self,
        hub: Snapshot,
        namespace: str,
        kueue_namespace: str,
        *,
        fair_sharing: bool = False,
        by_quota_alone: bool = False,
    ) -> None:
        self.hub, self.dumps = hub, dict[str, Snapshot]()
        self.unavailable: dict[str, Unavailable] = {}
        """Why some clusters have no dump."""
        self.unread_kinds: dict[str, dict[str, Unread]] = {}
        """By cluster, where that is known."""
        self.shown_sources: Container[str] | None = None
        """Of the jobs to report on, if not all. The others still take their turns."""
        self._namespace = namespace
        self._settings = DispatchSettings(
            "",
            kueue_namespace,
            fair_sharing=fair_sharing,
            decides_workloads=True,
            by_quota_alone=by_quota_alone,
            reports=False,
        )
        self._queued = Snapshot(namespace, (*QUEUE_KINDS, *JOB_KINDS), hub.findings)
        self._dependencies = defaultdict[str, DependencyInput](lambda: DependencyInput(namespace))
        """By cluster, with the hub's under the empty name."""
        self._copies: dict[str, Snapshot] = {}
        self._complete: set[str] = set()

    def declare(self, adapters: Iterable[type[GenericJob]]) -> None:
        """Before any job of those kinds is added."""
        self._settings = self._settings._replace(declared=tuple(adapters))
        for snapshot in self._queued, *self._copies.values():
            for each in self._settings.declared:
                snapshot.add_model(each.model)

    @property
    def _job_models(self) -> list[type[Object]]:
        return [Job, *JOB_KINDS, *(each.model for each in self._settings.declared)]

    def add(self, manifest: Manifest, cluster: str = "") -> None:
        """Of the hub, unless a cluster is named. A queued Job makes no pods on the hub."""
        metadata = manifest.body.get("metadata")
        labels = metadata.get("labels") if isinstance(metadata, dict) else None
        is_job = manifest.group != kueue.GROUP and self._queued.reads(manifest)
        labels = labels if is_job and isinstance(labels, dict) else {}
        self.add_dependency(manifest, cluster)
        if cluster:
            dump = self.dump_of(cluster)
            (self._copies[cluster] if ORIGIN_LABEL in labels else dump).add(manifest)
        elif manifest.group == kueue.GROUP:
            try:
                self._queued.add(
                    Manifest(manifest.source, kueue_conversion.convert(manifest.body, kueue.VERSION))
                )
            except (InputError, AttributeError, TypeError):
                self._queued.add(manifest)  # which names what is wrong with it
        else:
            (self._queued if kueue.QUEUE_LABEL in labels else self.hub).add(manifest)

    def add_queued(self, items: Iterable[Object], server: str) -> None:
        """Jobs and Kueue's kinds as the hub has given them, each in place of any earlier one of its name."""
        for item in items:
            self._queued.add_stored(item, server)

    def add_dependency(self, manifest: Manifest, cluster: str = "") -> None:
        """In place of an earlier one of its name, whose content may not have been read."""
        self._dependencies[cluster].add(manifest)

    def dump_of(self, cluster: str, *, complete: bool = False) -> Snapshot:
        """A dump seldom has Secrets. Unless it is `complete`, a kind of which it has none is not checked."""
        if complete:
            self._complete.add(cluster)
        if cluster not in self.dumps:
            models: tuple[type[Object], ...] = (
                *KINDS.values(),
                *FURTHER_MODELS,
                NamedServiceAccount,
                *OPTIONAL_FIT_KINDS,
                Lease,
            )
            self.dumps[cluster] = Snapshot(self._namespace, models, self.hub.findings)
            self._copies[cluster] = Snapshot(self._namespace, self._job_models, self.hub.findings)
        return self.dumps[cluster]

    def hub_objects(self) -> Iterator[Object]:
        """All that dispatch reads there, apart from Jobs and Workloads."""
        model: type[Object]
        for model in (*placement_cache.KINDS, Placement, Namespace, PriorityClass):
            yield from self.hub.objects(model)
        for model in RUNTIME_KINDS:
            yield from self.hub.objects(model)
        for model in QUEUE_KINDS:
            yield from () if model in (Job, Workload) else self._queued.objects(model)

    def configuration(self, now: datetime, *, standalone: bool = True) -> Configuration:
        return self._configured(now, self._settings._replace(standalone=standalone)).configuration

    def _configured(self, now: datetime, settings: DispatchSettings) -> DispatchCache:
        cache = DispatchCache(settings)
        for name in self.dumps:  # A dump stands for a cluster that has joined.
            cache.put(kueue.MultiKueueCluster(ObjectMeta(name)))
        cache.no_remote = _NO_DUMP
        for item in self.hub_objects():
            cache.put(item)
        cache.advance(now)
        return cache

    def cache(self, now: datetime) -> DispatchCache:
        """As a hub would have it once it has read everything."""
        cache = self._configured(now, self._settings)
        known = cache.configuration.clusters.table.row_of
        for name in sorted(self.dumps.keys() - known.keys()) if self.hub.objects(Placement) else ():
            self.hub.findings.warn(f"--cluster {name}", "no ManagedCluster has this name")
        accesses = cache.configuration.all(kueue.MultiKueueCluster)
        for name, reason in self.unavailable.items():
            cache.add_cluster(name, FitChecker())
            cache.set_unavailable(name, reason)
        stored = {each.job_key: each for each in self._queued.objects(Workload)}
        standalone = all(each.is_berths for each in stored.values() if each.metadata.controller)
        for name, dump in self.dumps.items():
            there, access = self._dependencies[name], accesses.get(name)
            cache.add_cluster(name, _fit_checker(dump, there, access, name in self._complete, standalone))
            cache.set_unavailable(name, None)
            cache.set_unread_kinds(self.unread_kinds.get(name, {}), name)
            for runtime in (each for model in RUNTIME_KINDS for each in dump.objects(model)):
                cache.put(runtime, name)
            for each, is_whole in there:
                cache.sources.put_stored(name, each, is_own=cache.is_sent(each, name), is_whole=is_whole)
            for copy in (each for model in self._job_models for each in self._copies[name].objects(model)):
                cache.put(copy, name)
        for each, is_whole in self._dependencies[""] if standalone else ():
            cache.sources.put(each, is_whole=is_whole)
        for kind in claims.HUB_KINDS if standalone else ():
            for item in self.hub.objects(kind):
                cache.put(item)
        for item in self._jobs(stored, cache):
            cache.put(item)
        for workload in stored.values():
            cache.put(workload)
        return cache

    def results(self, now: datetime) -> Dispatched:
        """Those that are on a cluster already come first, and the rest in the order of their turns."""
        cache = self.cache(now)
        nodes = cache.configuration.queues.nodes
        queues = [QueueResult(name, cache.usage.weighted_share(node)) for name, node in nodes.items()]
        states, turns = list(cache.workloads.values()), dict.fromkeys(dry_run(cache, now))
        states = [*(each for each in states if each not in turns), *turns]
        holds, estimates = cache.queue.holds.by_key, self._starts(cache, now)
        hidden = {
            JobKey(model.resource.kind, entry.item.namespace, entry.item.name)
            for model in self._job_models
            for entry in self._queued.entries(model)
            if not self._shows(entry.source)
        }
        return Dispatched(
            [
                job_result(each, holds.get(each.key), estimates.get(each.job))
                for each in states
                if each.job in cache.jobs and each.job not in hidden
            ],
            [
                workload_result(each, holds.get(each.key))
                for each in states
                if is_bare_and_pending(each.workload)
            ],
            queues,
        )

    def _starts(self, cache: DispatchCache, now: datetime) -> dict[JobKey, Estimate]:
        """As `berth jobs` would give them, once the verdicts were written."""
        if not any(each.reason for each in cache.workloads.values()):
            return {}
        workloads = {each.job_key: each for each in self._queued.objects(Workload)}
        for state in cache.workloads.values():
            workloads[state.job] = workload = state.workload
            if state.nomination:
                status = transitions.nominated(workload, state.nomination, cache.configuration.queues, now)
                workloads[state.job] = replace(workload, status=status)
        queues = (each for model in configuration.QUEUE_KINDS for each in self._queued.objects(model))
        return starts(
            queues, workloads.values(), now, {key: each.reason for key, each in cache.workloads.items()}
        )

    def _jobs(self, stored: dict[JobKey, Workload], cache: DispatchCache) -> Iterator[Object]:
        """Each as the webhook would leave it, with the Workload that it takes from `stored`, or a new one."""
        classes = cache.configuration.all(kueue.WorkloadPriorityClass), cache.configuration.all(PriorityClass)
        entries = (each for model in self._job_models for each in self._queued.entries(model))
        for entry in sorted(entries, key=lambda each: each.position):
            try:
                job = adapted(_held(entry.item), cache.configuration.all)
                if not (workload := stored.pop(job.key, None)):
                    workload = workload_for(job, *classes)
                    born = replace(workload.metadata, creation_timestamp=job.metadata.creation_timestamp)
                    workload = replace(workload, metadata=born)
                if not (job.outcome or workload.finished):
                    WorkloadInfo.of(workload)
                    yield job.item
                    yield replace(workload, metadata=replace(workload.metadata, name=job.workload_name))
            except InputError as error:
                if not self._shows(entry.source):
                    continue
                if isinstance(error, UndispatchableError):
                    self.hub.findings.name(entry, f"passed over, as a hub would not queue it: {error}")
                else:
                    self.hub.findings.errors.append(InputError(f"{entry}: {error}"))

    def _shows(self, source: str) -> bool:
        return self.shown_sources is None or source in self.shown_sources


def _held(item: Any) -> Object:
    """Raises InputError."""
    if not isinstance(job := adapted(item), CustomJob):
        convert({"metadata": {}, "spec": job.spec}, workloads.Job).spec.validate()
        return type(item)(item.metadata, job.spec | {"managedBy": kueue.MULTIKUEUE}, item.status)  # type: ignore[no-any-return]
    marks = job.metadata.annotations | ({} if job.is_mirrored else {HELD_ANNOTATION: "true"})
    return job.model(replace(job.metadata, annotations=marks), job.held_spec(), job.status)


def _fit_checker(
    dump: Snapshot,
    there: DependencyInput,
    access: kueue.MultiKueueCluster | None,
    complete: bool,
    standalone: bool,
) -> FitChecker:
    unchecked = [kind.resource.kind for kind in (*_MUST_EXIST, *RUNTIME_KINDS) if not dump.objects(kind)]
    unchecked = [] if complete else unchecked + [kind for kind in DEPENDENCY_KINDS if not there.has(kind)]
    cluster = Expansion(dump).cluster
    fit = FitChecker(
        access.namespaces if access else None,
        cluster,
        unchecked,
        sets_scheduler=standalone,
        berth_schedules=True,
    )
    # A dump that no MultiKueueCluster describes stands for a cluster that has just joined.
    fit.dependencies.are_taken = (
        not access or not access.spec.cluster_source.kube_config or access.takes_dependencies
    )
    for kind in _MUST_EXIST + POLICY_KINDS + OPTIONAL_FIT_KINDS:
        for item in dump.objects(kind):
            fit.put(_with_use(item, cluster) if isinstance(item, ResourceQuota) else item)
    for pod in dump.objects(Pod):
        fit.pods.put(pod)
    # Unless a cluster has been read whole, berth's scheduler is taken to run there.
    leases = [each for each in dump.objects(Lease) if each.key == SCHEDULER_LEASE]
    if leases or complete:
        fit.set_scheduler(next((each for each in leases if each.spec.holder_identity), None))
    return fit


def _with_use(quota: ResourceQuota, cluster: Cluster) -> ResourceQuota:
    """A manifest has no status. The pods on nodes then tell the use, as far as their requests go."""
    if quota.status.used or quota.is_scoped:
        return quota
    used = Counter[str]()
    for footprint in (each.footprint for each in cluster.placed_pods.values()):
        if footprint.label_class.namespace == quota.namespace:
            used.update(usage_of_requests(footprint.requests.amounts))
    return replace(quota, status=ResourceQuotaStatus(ResourceList(used)))
