"""Where the hub's queued Jobs would go, from its manifests and one dump for each cluster."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.api import kueue, kueue_conversion
from berth.api.codec import convert
from berth.api.kueue import Workload
from berth.api.meta import Namespace, Object
from berth.api.multikueue import NAMED_KINDS, OPTIONAL_FIT_KINDS, POLICY_KINDS
from berth.api.placement import Placement
from berth.api.pod import Pod
from berth.api.pod_policies import PriorityClass
from berth.api.quantity import ResourceList
from berth.api.resource_quota import ResourceQuota, ResourceQuotaStatus, usage_of_requests
from berth.dispatch.clusters.choice import Choice, Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.routes import Routes
from berth.dispatch.jobs.batch_job import Job, why_not_queued, workload_for
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cycle import Cycle, Inadmissible, Nomination, PendingWorkload, steered
from berth.dispatch.queue.queues import Queues
from berth.dispatch.queue.quota import QuotaUsage
from berth.errors import InputError
from berth.manifests.reader import Manifest
from berth.plan import workloads
from berth.plan.expansion import Expansion
from berth.plan.snapshot import KINDS, ObjectT, Snapshot
from berth.schedule.core.cluster import Cluster

QUEUE_KINDS: tuple[type[Object], ...] = (
    kueue.ClusterQueue,
    kueue.LocalQueue,
    kueue.ResourceFlavor,
    kueue.AdmissionCheck,
    kueue.WorkloadPriorityClass,
    kueue.MultiKueueConfig,
    kueue.MultiKueueCluster,
    Workload,
    Job,
)
_MUST_EXIST: tuple[type[Object], ...] = (Namespace, *NAMED_KINDS)
_NO_DUMP = Unavailable("no --cluster names a dump of it")


class JobResult(NamedTuple):
    namespace: str
    name: str
    queue: str
    cluster: str
    message: str
    choice: Choice | None = None

    def to_json(self) -> dict[str, Any]:
        passed_over = dict(self.choice.passed_over) if self.choice else {}
        fields = {"namespace": self.namespace, "name": self.name, "queue": self.queue}
        return fields | {"cluster": self.cluster or None, "message": self.message, "passedOver": passed_over}


class Stage(NamedTuple):
    """The fleet just before a round."""

    turn: Cycle
    settled: list[JobResult]
    waiting: list[PendingWorkload]


class JobPlan:
    """`hub` has the Placements and clusters, and collects what is wrong with any of the input."""

    def __init__(self, hub: Snapshot, namespace: str, kueue_namespace: str) -> None:
        self._hub, self._namespace, self._kueue_namespace = hub, namespace, kueue_namespace
        self._queued = Snapshot(namespace, QUEUE_KINDS, hub.findings)
        self._dumps: dict[str, Snapshot] = {}
        self._complete: set[str] = set()

    def add(self, manifest: Manifest) -> None:
        """An object of the hub. A queued Job makes no pods there."""
        metadata = manifest.body.get("metadata")
        labels = metadata.get("labels") if isinstance(metadata, dict) else None
        if manifest.group == kueue.GROUP:
            try:
                self._queued.add(
                    Manifest(manifest.source, kueue_conversion.convert(manifest.body, kueue.VERSION))
                )
            except (InputError, AttributeError, TypeError):
                self._queued.add(manifest)  # which names what is wrong with it
        elif manifest.kind == "Job" and isinstance(labels, dict) and kueue.QUEUE_LABEL in labels:
            self._queued.add(manifest)
        else:
            self._hub.add(manifest)

    def dump_of(self, cluster: str, *, complete: bool = False) -> Snapshot:
        """A dump seldom has Secrets. Unless it is `complete`, a kind of which it has none is not checked."""
        if complete:
            self._complete.add(cluster)
        models = (*KINDS.values(), *NAMED_KINDS, *OPTIONAL_FIT_KINDS)
        return self._dumps.setdefault(cluster, Snapshot(self._namespace, models, self._hub.findings))

    def answers(self, now: datetime) -> list[JobResult]:
        """Those that are on a cluster already come first, and the rest in the order of their admission."""
        turn, settled, waiting = self.stage(now)
        return settled + [_judged(*each) for each in turn.verdicts(waiting)]

    def stage(self, now: datetime, unknown: Mapping[str, Unavailable] | None = None) -> Stage:
        """`unknown` says why some clusters have no dump."""
        checks, clusters = self._by_key(kueue.AdmissionCheck), self._by_key(kueue.MultiKueueCluster)
        placements = {each.key: each for each in self._hub.objects(Placement)}
        known = self._hub.fleet()
        for name in self._dumps.keys() - known.table.row_of.keys() if placements else ():
            self._hub.findings.warn(f"--cluster {name}", "no ManagedCluster has this name")
        routes = Routes(
            checks, self._by_key(kueue.MultiKueueConfig), placements, known, self._kueue_namespace, now
        )
        queues = Queues(
            self._by_key(kueue.ClusterQueue),
            self._by_key(kueue.LocalQueue),
            self._by_key(kueue.ResourceFlavor),
            checks,
            routes.activity,
        )
        rooms = {
            name: _room(dump, clusters.get(name), name in self._complete)
            for name, dump in self._dumps.items()
        }
        labels = {each.name: each.metadata.labels for each in self._hub.objects(Namespace)}
        turn = Cycle(
            queues,
            QuotaUsage(),
            lambda name: {**labels.get(name, {}), "kubernetes.io/metadata.name": name},
            lambda check: routes.by_check[check.name],
            lambda name: rooms.get(name) or (unknown or {}).get(name, _NO_DUMP),
        )
        answers, waiting = [], []
        for job, applicant in self._applicants():
            workload, admission = applicant.workload, applicant.workload.status.admission
            turn.ledger.record(workload.key, admission)
            if admission and workload.cluster:
                if room := rooms.get(workload.cluster):
                    room.expect(workload.job_key, steered(applicant.demand, admission, queues))
                answers.append(_answer(workload, workload.cluster, "It is there already."))
            elif hindrance := why_not_queued(job, workload):
                answers.append(_answer(workload, "", hindrance))
            else:
                waiting.append(applicant)
        return Stage(turn, answers, waiting)

    def _applicants(self) -> Iterator[tuple[Job, PendingWorkload]]:
        stored = {each.job_key: each for each in self._queued.objects(Workload)}
        classes = self._by_key(kueue.WorkloadPriorityClass)
        pod_classes = {each.name: each for each in self._hub.objects(PriorityClass)}
        for entry in self._queued.entries(Job):
            job = entry.item
            try:
                convert({"metadata": {}, "spec": job.spec}, workloads.Job).spec.validate()
                if not (workload := stored.get(job.key)):
                    workload = convert(workload_for(job, classes, pod_classes), Workload)
                    born = replace(workload.metadata, creation_timestamp=job.metadata.creation_timestamp)
                    workload = replace(workload, metadata=born)
                if not (job.status.outcome or workload.finished):
                    yield job, PendingWorkload(workload, WorkloadInfo.of(workload))
            except InputError as error:
                self._hub.findings.errors.append(InputError(f"{entry}: {error}"))

    def _by_key(self, model: type[ObjectT]) -> Mapping[str, ObjectT]:
        return {each.key: each for each in self._queued.objects(model)}


def _room(dump: Snapshot, access: kueue.MultiKueueCluster | None, complete: bool) -> FitChecker:
    unchecked = [kind.resource.kind for kind in _MUST_EXIST if not (complete or dump.objects(kind))]
    cluster = Expansion(dump).cluster
    room = FitChecker(access.namespaces if access else None, cluster, unchecked)
    for kind in _MUST_EXIST + POLICY_KINDS + OPTIONAL_FIT_KINDS:
        for item in dump.objects(kind):
            room.put(_with_use(item, cluster) if isinstance(item, ResourceQuota) else item)
    for pod in dump.objects(Pod):
        room.pods.put(pod)
    return room


def _with_use(quota: ResourceQuota, cluster: Cluster) -> ResourceQuota:
    """A manifest has no status. The pods on nodes then tell the use, as far as their requests go."""
    if quota.status.used or quota.is_scoped:
        return quota
    used = Counter[str]()
    for footprint in (each.footprint for each in cluster.placed_pods.values()):
        if footprint.label_class.namespace == quota.namespace:
            used.update(usage_of_requests(footprint.requests.amounts))
    return replace(quota, status=ResourceQuotaStatus(ResourceList(used)))


def _judged(workload: Workload, verdict: Nomination | Inadmissible) -> JobResult:
    if isinstance(verdict, Inadmissible):
        return _answer(workload, "", verdict.message, verdict.choice)
    if not verdict.choice:
        return _answer(workload, "", "It gets quota, and then waits for the checks of other controllers.")
    return _answer(workload, verdict.choice.cluster, verdict.choice.summary(), verdict.choice)


def _answer(workload: Workload, cluster: str, message: str, choice: Choice | None = None) -> JobResult:
    name = workload.job_key.partition("/")[2]
    return JobResult(workload.namespace, name, workload.spec.queue_name, cluster, message, choice)
