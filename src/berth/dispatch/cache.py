"""All that dispatch knows. Watches, files and the simulator feed it alike, by `put` and `delete`.

An event does only its bookkeeping here: it charges quota and room, and marks what needs a step.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from berth.api import kueue
from berth.api.codec import FieldError
from berth.api.config import ConfigMap
from berth.api.dependencies import DEPENDENCY_LABEL, Dependency
from berth.api.job_kinds import Runtime
from berth.api.kueue import Admission, JobKey, MultiKueueCluster, Workload
from berth.api.lease import Lease
from berth.api.meta import Namespace, Object
from berth.api.multikueue import CLUSTER_ANNOTATION, HUB_ANNOTATION
from berth.api.pod import Pod
from berth.api.resource import DeviceClass
from berth.dispatch.clusters import claims
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.remote import RemoteCluster
from berth.dispatch.clusters.routes import Routes
from berth.dispatch.configuration import PRIORITY_KINDS, Configuration
from berth.dispatch.due import DueKeys
from berth.dispatch.holders import Holders
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import ADAPTERS, Unread
from berth.dispatch.jobs.priorities import allowed_classes
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle import external, maintenance
from berth.dispatch.lifecycle.adoption import admission_of
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.view import Notes
from berth.dispatch.patience import Patience
from berth.dispatch.queue.flavors import as_admitted
from berth.dispatch.queue.manager import QueueManager
from berth.dispatch.queue.pending import Line
from berth.dispatch.queue.queues import Queues
from berth.dispatch.queue.quota import QuotaUsage
from berth.dispatch.queue.status import QueueCounts
from berth.dispatch.queue.verdicts import AdmissionContext, Nomination
from berth.dispatch.sending import Sources
from berth.dispatch.settings import DispatchSettings
from berth.dispatch.state import WorkloadState, info_of
from berth.schedule.core.nodes import Nodes

NO_CREDENTIAL = Unavailable("it has no MultiKueueCluster; run `berth join --job-namespace` for it")
_CORDONED = Unavailable("it is cordoned for maintenance, until `berth uncordon`")
_LEASE_SECONDS = 1.0
_STATUS_SECONDS = 1.0
"""Between two writes of a queue's counts."""


class DispatchCache:
    """`cluster` says where an object is. It is empty for the hub."""

    def __init__(self, settings: DispatchSettings) -> None:
        self.settings = settings
        self.now = datetime.min.replace(tzinfo=UTC)
        self.configuration = Configuration(settings)
        self.adapters = ADAPTERS | {each.model.resource.kind: each for each in settings.declared}
        self.unread_kinds: Collection[str] = ()
        """Those of which the hub may have jobs that are not known yet."""
        self.jobs: dict[JobKey, GenericJob] = {}
        """Those that are to be dispatched."""
        self.workloads: dict[str, WorkloadState] = {}
        self.workloads_of: dict[JobKey, list[WorkloadState]] = {}
        """A job that is made again under its name has had several."""
        self.remotes: dict[str, RemoteCluster] = {}
        self.claims = claims.ClaimResolver(self.remotes)
        self.slow: dict[WorkloadState, None] = {}
        """The unfinished Workloads for which a step may take long. All with claims are among them."""
        self.no_remote = NO_CREDENTIAL
        """What is said of any other cluster."""
        self.copies_of: dict[JobKey, dict[str, None]] = {}
        """The clusters that have one."""
        self.usage = QuotaUsage(self.configuration.queues.nodes)
        self.counts = QueueCounts()
        self.in_use = Counter[tuple[str, str]]()
        """The Workloads that may have a copy, by admission check and cluster."""
        self.due = DueKeys[JobKey]()
        self.failures = Counter[JobKey]()
        """Of a key's tasks, in a row."""
        self.queue = QueueManager(self._nodes_of, explains=settings.reports)
        self._holders = Holders(self.workloads, self.remotes, self.queue)
        self.patience = Patience(self.queue, self.workloads)
        self.queue.context = self._context()
        self.has_read_all = False
        """Until all clusters have been tried, any job may have a copy on one."""
        self._assigned = defaultdict[str, dict[WorkloadState, None]](dict)
        """By cluster, with the finished ones."""
        self._finished_on_hub = 0
        self._leases: dict[str, Lease] = {}
        self._leases_read_at = 0.0
        self._touched: dict[str, None] = {}
        """The clusters with changes that the queue has yet to hear of."""
        self._arrivals = itertools.count()
        self.sources = Sources(self.remotes, settings.kueue_namespace, self.due.add, self._touched.setdefault)

    @property
    def next_time(self) -> float:
        """When time alone next calls for a step, in Unix seconds."""
        until = self.configuration.routes.valid_until
        return min(
            self.due.next_time,
            self.queue.next_time,
            self.patience.next_time,
            until.timestamp() if until else float("inf"),
        )

    @property
    def waiting(self) -> int:
        """The unfinished Workloads without a cluster."""
        return len(self.workloads) - sum(map(len, self._assigned.values())) - self._finished_on_hub

    def put(self, item: Object, cluster: str = "") -> None:
        if cluster:
            self._put_remote(self.remotes[cluster], cluster, item)
        elif isinstance(item, Workload):
            self._put_workload(item)
        elif adapter := self.adapters.get(item.resource.kind):
            job = adapter(item, self.configuration.all)
            self._set_job(job.key, job if job.is_queued else None)
        elif isinstance(item, Dependency):
            self.sources.put(item)
        elif isinstance(item, claims.HUB_KINDS):
            self.claims.put(item)
        else:
            self._configured(self.configuration.put(item), item)

    def delete(self, model: type[Object], key: str, cluster: str = "") -> None:
        if cluster:
            self._delete_remote(self.remotes[cluster], cluster, model, key)
        elif model is Workload:
            self._delete_workload(self.workloads[key])
        elif model.resource.kind in self.adapters:
            self._set_job(JobKey(model.resource.kind, *key.split("/")), None)
        elif issubclass(model, Dependency):
            self.sources.delete(model, key)
        elif model in claims.HUB_KINDS:
            self.claims.delete(model, key)
        elif before := self.configuration.all(model).get(key):
            self.configuration.delete(model, key)
            self._configured(None, before)

    def add_cluster(self, name: str, fit: FitChecker) -> None:
        """In place of all that was known of it, as with a new credential. It is being read at first."""
        self.remove_cluster(name)
        self.remotes[name], fit.dependencies.hub = RemoteCluster(fit), self.sources.by_key
        self._cluster_changed(name)

    def remove_cluster(self, name: str) -> None:
        if remote := self.remotes.get(name):
            for key in list(remote.copies):
                self._set_copy(remote, name, key, None)
            del self.remotes[name]
            self.claims.note_change(DeviceClass)
            self._leases.pop(name, None)
            self._touched.pop(name, None)
            self.queue.pending.cluster_removed(name)
            self._cluster_changed(name)

    def set_unavailable(self, name: str, reason: Unavailable | None) -> None:
        if (remote := self.remotes[name]).unavailable != reason:
            remote.unavailable = reason
            self._cluster_changed(name)

    def set_unread_kinds(self, unread: Mapping[str, Unread], cluster: str = "") -> None:
        if not cluster:
            before, self.unread_kinds = self.unread_kinds, set(unread)
            for key in (
                (*self.jobs, *self.workloads_of, *self.copies_of) if before != self.unread_kinds else ()
            ):
                self.due.add(key)
        elif (fit := self.remotes[cluster].fit).unread_kinds != unread:
            fit.unread_kinds = unread
            self._cluster_changed(cluster)

    def look_up(self, name: str) -> FitChecker | Unavailable:
        if maintenance.is_cordoned(self.configuration.all(MultiKueueCluster).get(name)):
            return _CORDONED
        if not self.settings.standalone and (outage := self.kueue_outage(name)):
            return Unavailable(outage)
        remote = self.remotes.get(name)
        return remote.unavailable or remote.fit if remote else self.no_remote

    def kueue_outage(self, cluster: str) -> str:
        access = self.configuration.all(MultiKueueCluster).get(cluster)
        said = access.status.message_if("Active", "False") if access else ""
        return said and f"Kueue cannot reach it: {said}"

    def advance(self, now: datetime) -> None:
        """Works out what follows from the events so far, and from the time."""
        if self.claims.is_outdated:
            self._resolve_claims()
        if now is self.now and self.has_read_all and self.configuration.is_current:
            return
        if now != self.now:
            self.now = now
            self.due.advance(seconds := now.timestamp())
            self.queue.advance(seconds)
            self.patience.advance()
            if seconds >= self._leases_read_at + _LEASE_SECONDS:
                self._leases_read_at = seconds
                for cluster in [name for name, lease in self._leases.items() if not lease.seems_held(now)]:
                    self._set_scheduler(cluster, None)
        queues, routes = self.configuration.queues, self.configuration.routes
        if self.configuration.refresh(now):
            self._reconfigured(queues, routes)
        for key in self.queue.sample_usage():
            self.report(kueue.LocalQueue, key)
        if not self.has_read_all:
            states = (each.unavailable for each in self.remotes.values())
            self.has_read_all = not any(each and each.loading for each in states)

    def _resolve_claims(self) -> None:
        self.claims.is_outdated = False
        for state in self.slow:
            if isinstance(state.info, WorkloadInfo) and state.info.has_claims:
                before, state.info = state.info, self.info_of(state.workload)
                if state.info != before:
                    self.account(state)
                    self.due.add(state.job)

    def info_of(self, workload: Workload) -> WorkloadInfo | FieldError:
        info = info_of(workload)
        return self.claims.resolved(info) if isinstance(info, WorkloadInfo) else info

    def _reconfigured(self, old_queues: Queues, old_routes: Routes) -> None:
        queue, queues = self.queue, self.configuration.queues
        queue.context = self._context()
        if old_queues is not queues:
            self.usage.set_tree(queues.nodes)
            queue.queues_changed()
            if not old_queues.admits_like(queues):
                queue.pending.examine_all()
                self._step_holders()
        for name in old_routes.elastic ^ self.configuration.routes.elastic:
            self._cluster_changed(name)
        queue.pending.limits_changed()
        queue.note_change()
        self._report_all(kueue.ClusterQueue, kueue.LocalQueue, kueue.AdmissionCheck, kueue.MultiKueueConfig)

    def wake_pending(self) -> None:
        """Tells the queue what has changed on the clusters."""
        while self._touched and self.queue.pending:
            name, _ = self._touched.popitem()
            fit, pending = self.remotes[name].fit, self.queue.pending
            changes = fit.take_changes()
            if changes.first_quota:
                pending.examine_all()
            if changes.of_others:
                pending.cluster_changed(name)
                self.queue.holds.drop_all(name)
            elif changes.of_pods:
                pending.pods_changed(name, fit.nodes, changes.freed_nodes)
            self.queue.note_change()

    def assume(self, state: WorkloadState, nomination: Nomination | None) -> None:
        """Or, with None, forget."""
        state.nomination, state.notes = nomination, Notes()
        state.held_nodes = nomination.choice.held_nodes if nomination and nomination.choice else frozenset()
        self.account(state)
        self.due.add(state.job)

    def forget_nomination(self, state: WorkloadState) -> None:
        self.use_cluster(state, "")
        self.assume(state, None)

    def step_in(self, key: JobKey, seconds: float) -> None:
        self.due.add_at(key, self.queue.now + seconds)

    def account(self, state: WorkloadState) -> None:
        """Makes quota and room agree with what a Workload holds now."""
        workload, nomination, standalone = state.workload, state.nomination, self.settings.standalone
        admission, cluster = None, workload.cluster
        if nomination:
            admission, cluster = nomination.admission, nomination.choice.cluster if nomination.choice else ""
        elif not (state.is_deleted or workload.finished):
            admission = state.recharged or workload.status.held or self._to_be_adopted(state)
        if standalone and not (admission or state.cluster or state.key in self.usage.held):
            return
        self._holders.note(state)
        self.queue.charge(state, admission)
        self._expect_pods(state, admission if nomination or self._awaits_pods(workload) else None, cluster)
        if standalone:
            self.use_cluster(state, cluster if admission else "")
        elif not state.is_deleted and (
            cluster := cluster if nomination else external.cluster_of_copy(workload)
        ):
            self.use_cluster(state, cluster)

    def _expect_pods(self, state: WorkloadState, admission: Admission | None, cluster: str) -> None:
        remote = self.remotes.get(cluster) if admission else None
        if state.expected_on and (not remote or state.expected_on != cluster):
            if earlier := self.remotes.get(state.expected_on):
                earlier.fit.release(state.job)
                self._touched[state.expected_on] = None
            state.expected_on = ""
        if remote and admission and isinstance(state.info, WorkloadInfo):
            on_hub = self.jobs.get(state.job) if state.workload.status.cluster_name else None
            job = remote.copies.get(state.job) or on_hub
            info = as_admitted(state.info, admission, self.configuration.queues).avoiding(state.held_nodes)
            remote.fit.expect(state.job, info, job.pods_due() if job else {})
            state.expected_on, self._touched[cluster] = cluster, None

    def use_cluster(self, state: WorkloadState, cluster: str) -> None:
        """The cluster that may have its copy. Beside Kueue it stays until the lifecycle releases it."""
        if cluster == state.cluster:
            return
        nomination, checks = state.nomination, state.workload.status.admission_checks
        self._count_use(state, -1)
        state.cluster = cluster
        state.checks = tuple(nomination.checks if nomination else (each.name for each in checks))
        self._count_use(state, 1)
        if state.is_deleted and not cluster:
            self._forget(state)

    def _count_use(self, state: WorkloadState, sign: int) -> None:
        for check in state.checks if state.cluster else ():
            self.in_use[slot := (check, state.cluster)] += sign
            if self.in_use[slot] == max(sign, 0):
                self._report_all(kueue.MultiKueueConfig)
            if not self.in_use[slot]:
                del self.in_use[slot]

    def report(self, model: type[Object], key: str, after: float = 0.0) -> None:
        """Its status is due."""
        if self.settings.reports:
            namespace, _, name = key.rpartition("/")
            self.step_in(JobKey(model.resource.kind, namespace, name), after)

    # The hub

    def _set_job(self, key: JobKey, job: GenericJob | None) -> None:
        if job:
            self.jobs[key] = job
        elif not self.jobs.pop(key, None):
            return
        self.due.add(key)

    def _put_workload(self, workload: Workload) -> None:
        key, job = workload.key, workload.job_key
        state = self.workloads.get(key)
        if state and (state.job != job or state.workload.metadata.uid != workload.metadata.uid):
            self._delete_workload(state)
            state = None
        if not state:
            state = self.workloads[key] = WorkloadState(
                workload, key, job, self.info_of(workload), next(self._arrivals)
            )
            self.workloads_of.setdefault(job, []).append(state)
        else:
            self._index(state, -1)
            before, state.workload, state.recharged = state.workload, workload, None
            state.notes.fetched.clear()
            if external.cluster_of_copy(workload):
                self.queue.remove(state)
            if before.spec.pod_sets != workload.spec.pod_sets:
                state.info = self.info_of(workload)
            if before.cluster and before.cluster != workload.cluster:
                state.notes, state.explained_kind = Notes(), None
            if state.nomination and before.metadata.resource_version != workload.metadata.resource_version:
                state.nomination = None  # It has been written, or it rests on a version that is gone.
                if not workload.cluster:
                    self.use_cluster(state, "")
        if not state.is_learnt and workload.finished and isinstance(state.info, WorkloadInfo):
            state.is_learnt = True
            self.queue.durations.learn(workload, state.info)
        self._index(state, 1)
        self.account(state)
        self.due.add(job)

    def _delete_workload(self, state: WorkloadState) -> None:
        del self.workloads[state.key]
        self._index(state, -1)
        self.queue.remove(state)
        state.is_deleted, state.nomination = True, None
        had_cluster = state.cluster
        self.account(state)
        if not had_cluster:
            self._forget(state)
        self.due.add(state.job)

    def _forget(self, state: WorkloadState) -> None:
        if state in (states := self.workloads_of.get(state.job, [])):
            states.remove(state)
            if not states:
                del self.workloads_of[state.job]

    def _index(self, state: WorkloadState, sign: int) -> None:
        workload = state.workload
        if sign < 0:
            self.slow.pop(state, None)
        elif isinstance(state.info, WorkloadInfo) and state.info.may_take_long and not workload.finished:
            self.slow[state] = None
        if cluster := workload.cluster:
            if sign < 0:
                del self._assigned[cluster][state]
            else:
                self._assigned[cluster][state] = None
        elif workload.finished:
            self._finished_on_hub += sign
        if self.settings.reports and self.settings.standalone:
            self.counts.add(workload, sign)
            self.report(kueue.LocalQueue, workload.local_queue, _STATUS_SECONDS)
            queue = self.configuration.queues.behind(workload.local_queue)
            admission = workload.status.admission
            if name := admission.cluster_queue if admission else queue and queue.name:
                self.report(kueue.ClusterQueue, name, _STATUS_SECONDS)

    def _configured(self, before: Object | None, item: Object) -> None:
        if isinstance(item, Namespace):
            if not before or before.metadata.labels != item.metadata.labels:
                self.queue.pending.examine_all(None if before else Line())
            if allowed_classes(item) != allowed_classes(before if isinstance(before, Namespace) else None):
                for key in (each for each in self.jobs if each.namespace == item.name):
                    self.due.add(key)
        elif isinstance(item, PRIORITY_KINDS):
            for key in self.jobs:
                if key not in self.workloads_of:
                    self.due.add(key)
        elif isinstance(item, Runtime):
            for key in (key for key, job in self.jobs.items() if not job.owns_templates):
                self.due.add(key)
        elif isinstance(item, MultiKueueCluster):
            self.report(MultiKueueCluster, item.name)
            self._report_all(kueue.MultiKueueConfig)
            was = before if isinstance(before, MultiKueueCluster) else None
            activity_changed = (was and was.status.holds("Active")) != item.status.holds("Active")
            maintenance_changed = maintenance.state_of(was) != maintenance.state_of(item)
            if maintenance_changed or (activity_changed and not self.settings.standalone):
                self._cluster_changed(item.name)
        elif isinstance(item, kueue.ClusterQueue | kueue.LocalQueue):
            self.report(type(item), item.key, _STATUS_SECONDS)
            if before and before.metadata.annotations != item.metadata.annotations:
                self._step_holders()  # Their lost time-out may have changed.

    def _step_holders(self) -> None:
        for key in self.usage.held:
            self.due.add(self.workloads[key].job)

    def _report_all(self, *models: type[Object]) -> None:
        for model in models if self.settings.reports else ():
            keys = list(self.configuration.all(model))
            if model is kueue.MultiKueueConfig:  # That of a Placement may not exist yet.
                keys += [each.spec.parameters.name for each in self.configuration.queues.checks.values()]
            for key in keys:
                self.report(model, key)

    def _to_be_adopted(self, state: WorkloadState) -> Admission | None:
        """A copy that is found running has its quota from then on, and not only once that is written."""
        for cluster in self.copies_of.get(state.job, ()) if self.settings.standalone else ():
            copy = Copy(cluster, (remote := self.remotes[cluster]).copies[state.job])
            is_own = copy.belongs_to(self.jobs.get(state.job), state.workload)
            if is_own and copy.is_live and not remote.unavailable:
                return admission_of(state.workload, state.info, copy.job, self.configuration.queues)
        return None

    def _awaits_pods(self, workload: Workload) -> bool:
        if workload.metadata.deletion_timestamp or workload.status.holds("Evicted"):
            return False
        return self.settings.standalone or external.awaits_pods(workload, self.now)

    def _context(self) -> AdmissionContext:
        configuration = self.configuration
        return AdmissionContext(
            configuration.queues,
            self.usage,
            {} if self.settings.by_quota_alone else configuration.routes.by_check,
            self.look_up,
            configuration.namespace_labels,
            self._holders.speculative if self.settings.standalone else dict,
            self._holders.of,
            self.queue.holds.by_key,
            lambda: self.queue.now,
            self.settings.fair_sharing,
            self.queue.local_usage.of,
        )

    # The clusters

    def _nodes_of(self, cluster: str) -> Nodes | None:
        fit = self.remotes[cluster].fit
        return None if fit.offers or cluster in self.configuration.routes.elastic else fit.nodes

    def _put_remote(self, remote: RemoteCluster, cluster: str, item: Object) -> None:
        if isinstance(item, Pod):
            self._pods_changed(cluster, remote.fit.put_pod(item))
        elif adapter := self.adapters.get(item.resource.kind):
            job = adapter(item, remote.runtimes.__getitem__)
            self._set_copy(remote, cluster, job.key, job if self.is_own(item, cluster) else None)
        elif isinstance(item, Dependency | Runtime):
            if isinstance(item, Runtime):
                remote.runtimes[type(item)][item.key] = item
            self.sources.put_stored(cluster, item, is_own=self.is_sent(item, cluster))
        elif isinstance(item, ConfigMap):
            self._set_record(remote, item.namespace, item)
        elif isinstance(item, Lease):
            self._set_scheduler(cluster, item if item.seems_held(self.now) else None)
        else:
            remote.fit.put(item)
            self.claims.note_change(type(item))
            self._touched[cluster] = None

    def _delete_remote(self, remote: RemoteCluster, cluster: str, model: type[Object], key: str) -> None:
        if issubclass(model, Pod):
            self._pods_changed(cluster, remote.fit.delete_pod(key))
        elif model.resource.kind in self.adapters:
            self._set_copy(remote, cluster, JobKey(model.resource.kind, *key.split("/")), None)
        elif issubclass(model, Dependency | Runtime):
            remote.runtimes[model].pop(key, None)
            self.sources.delete(model, key, cluster)
        elif model is ConfigMap:
            self._set_record(remote, key.partition("/")[0], None)
        elif model is Lease:
            self._set_scheduler(cluster, None)
        else:
            remote.fit.delete(model, key)
            self.claims.note_change(model)
            self._touched[cluster] = None

    def is_own(self, copy: Object, cluster: str) -> bool:
        marks, hub = copy.metadata.annotations, self.settings.hub
        if not self.settings.standalone:
            return True
        if (owner := copy.metadata.controller) and owner.kind in self.adapters:
            return False  # A RayJob hands its labels and annotations down to its RayCluster.
        return marks.get(CLUSTER_ANNOTATION) == cluster and hub in ("", marks.get(HUB_ANNOTATION))

    def is_sent(self, item: Object, cluster: str) -> bool:
        """Whether this hub made it there for the pods of its jobs."""
        return (
            self.settings.standalone
            and DEPENDENCY_LABEL in item.metadata.labels
            and self.is_own(item, cluster)
        )

    def _pods_changed(self, cluster: str, job: JobKey | None) -> None:
        self._touched[cluster] = None
        if job and job in self.workloads_of:
            self.due.add(job)

    def _set_copy(self, remote: RemoteCluster, cluster: str, key: JobKey, copy: GenericJob | None) -> None:
        if copy:
            if self.settings.standalone and copy.outcome and remote.note_success(Copy(cluster, copy)):
                self.due.add(JobKey(ConfigMap.resource.kind, key.namespace, cluster))
            remote.copies[key] = copy
            self.copies_of.setdefault(key, {})[cluster] = None
        elif remote.copies.pop(key, None):
            del self.copies_of[key][cluster]
            if not self.copies_of[key]:
                del self.copies_of[key]
            remote.unknown.discard(key)
            self.report(MultiKueueCluster, cluster, _STATUS_SECONDS)
        else:
            return
        self.sources.copy_changed(cluster, key, copy)
        for state in self.workloads_of.get(key, ()):
            if state.expected_on == cluster or not state.cluster:
                self.account(state)
        self.due.add(key)

    def _set_record(self, remote: RemoteCluster, namespace: str, stored: ConfigMap | None) -> None:
        for key in remote.ended[namespace].put(stored):
            self.due.add(key)

    def _set_scheduler(self, cluster: str, lease: Lease | None) -> None:
        self._leases.pop(cluster, None)
        if lease:
            self._leases[cluster] = lease
        self.remotes[cluster].fit.set_scheduler(lease)
        self._touched[cluster] = None

    def _cluster_changed(self, name: str) -> None:
        """In whether it can be read, or can grow."""
        self.report(MultiKueueCluster, name)
        self.queue.note_change()
        self.queue.holds.drop_all(name)
        for state in self._assigned.get(name, ()):
            self.account(state)
            self.due.add(state.job)
        for key, states in () if self.settings.standalone else self.workloads_of.items():
            if any(each.cluster == name for each in states):
                self.due.add(key)
        if not (remote := self.remotes.get(name)):
            self.queue.pending.limits_changed()
            return
        self.queue.pending.cluster_changed(name)
        self.sources.review(name)
        for key in remote.copies:
            for state in self.workloads_of.get(key, ()):
                self.account(state)
            self.due.add(key)
        ended = (
            set() if remote.unavailable else {uid for each in remote.ended.values() for uid in each.entries}
        )
        for key, job in self.jobs.items() if ended else ():
            if job.metadata.uid in ended and not job.outcome:
                self.due.add(key)
