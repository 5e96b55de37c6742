"""Brings a snapshot to where a scheduler would find it: pods admitted, workloads expanded, claims bound."""

from collections.abc import Iterable
from typing import Any, get_args

from msgspec.structs import replace

from berth.api.batch import JOB_CONTROLLER
from berth.api.codec import FieldError, encode
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.foreign_groups import FOREIGN_GROUP_KINDS
from berth.api.gang import PodGroup
from berth.api.job_kinds import JobObject
from berth.api.meta import Labels, Object, ObjectMeta, OwnerReference
from berth.api.node import Node
from berth.api.pod import Pod, PodSpec
from berth.api.pod_policies import LimitRange, PriorityClass, RuntimeClass
from berth.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from berth.api.storage import ClaimSource, ClaimTemplate, PersistentVolumeClaim, Volume
from berth.errors import InputError
from berth.manifests.defaulting import PodAdmission, device_tolerations, with_label_keys
from berth.manifests.validation import check_claim, check_pod
from berth.plan.budgets import with_status
from berth.plan.names import NameGenerator
from berth.plan.ownership import Ownership
from berth.plan.snapshot import KINDS, Entry, SettledPod, Snapshot
from berth.plan.volumes import VolumeController
from berth.plan.workloads import (
    DaemonSet,
    Deployment,
    Job,
    PodTemplate,
    Replica,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Workload,
)
from berth.schedule.core import cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.gangs import EndedSpec, FailedPod, SucceededPod

MAX_MADE = 150_000
"""Of pods that workloads make, and of their claims. It is the most pods that Kubernetes supports."""
MAX_MADE_BYTES = 512 << 20
"""Of those pods, written out as JSON with the fields that berth reads."""


class Expansion:
    def __init__(self, snapshot: Snapshot) -> None:
        kinds: tuple[type[Object], ...] = (*cluster.KINDS, PodGroup, Job)
        models = (KINDS[each.resource.kind] for each in kinds if each is not Pod)
        self.cluster = cluster.Cluster(
            item for model in (*models, *FOREIGN_GROUP_KINDS) for item in snapshot.objects(model)
        )
        self.pending: list[Pod] = []
        """In the order of the scheduler's queue."""
        self.unadmitted: set[str] = set()
        """The namespaces with a pending pod that no API server has accepted yet."""

        pods = snapshot.objects(Pod)
        self._snapshot, self._findings = snapshot, snapshot.findings
        self._admission = PodAdmission(
            snapshot.objects(PriorityClass), snapshot.objects(RuntimeClass), snapshot.objects(LimitRange)
        )
        self._tolerates_devices = snapshot.tolerates_devices
        self._volumes = VolumeController(self.cluster.storage)
        self._names = NameGenerator()
        self._pod_keys = {pod.key for pod in pods}
        self._pods_left = self._claims_left = MAX_MADE
        self._bytes_left = MAX_MADE_BYTES

        self._add_claims(snapshot.entries(PersistentVolumeClaim))
        makers = [
            Pod,
            *get_args(Workload),
            *(each for each in snapshot.models() if issubclass(each, JobObject)),
        ]
        entries: list[Entry[Any]] = [entry for model in makers for entry in snapshot.entries(model)]
        others = [each.item for each in entries if not isinstance(each.item, Pod)]
        self._ownership = Ownership(pods, snapshot.objects(ReplicaSet), others)
        for entry in sorted(entries, key=lambda entry: entry.position):
            try:
                if isinstance(entry.item, JobObject):
                    self._add_job_object(entry)
                else:
                    (self._add_pod if isinstance(entry.item, Pod) else self._add_workload)(entry)
            except FieldError as error:
                self._findings.errors.append(InputError(f"{entry}: {error}"))
        self._add_budgets(snapshot.entries(PodDisruptionBudget))
        self.pending.sort(key=self.cluster.gangs.urgency)

    def _add_budgets(self, entries: list[Entry[PodDisruptionBudget]]) -> None:
        for entry in entries:
            try:
                self.cluster.put(entry.item if entry.stored else with_status(entry.item, self.cluster))
            except FieldError as error:
                self._findings.errors.append(InputError(f"{entry}: {error}"))

    def _add_claims(self, entries: list[Entry[PersistentVolumeClaim]]) -> None:
        # Those that name a volume go first, so that no other takes it.
        for entry in sorted(entries, key=lambda entry: not entry.item.spec.volume_name):
            claim = entry.item
            bound_by_hand = claim.status.phase == "Bound" and not claim.bound
            if (bound_by_hand or not entry.stored) and (problem := self._volumes.create(claim)):
                self._findings.warn(entry, problem)

    def _add_pod(self, entry: Entry[Pod]) -> None:
        pod = entry.item
        if isinstance(pod, SettledPod):
            self._count_pod(pod, pod.footprint)
        elif entry.stored:
            check_pod(pod.spec)
            self._count_pod(pod)
        else:
            self._create_pod(replace(pod, spec=self._admit(pod.spec, entry)), entry)

    def _add_workload(self, entry: Entry[Workload]) -> None:
        workload = entry.item
        is_replicated = isinstance(workload, ReplicaSet | ReplicationController)
        if is_replicated and (entry.stored or workload.metadata.owner_references):
            return
        workload.spec.validate()
        if isinstance(workload, DaemonSet):
            workload = workload.on(self._snapshot.objects(Node))
            if not (workload.wanted or entry.stored):
                self._findings.name(entry, "passed over, as it would run on no node")
        if held := _why_held(workload):
            self._findings.name(entry, f"passed over, as {held}")
        if workload.metadata.deletion_timestamp:
            return
        existing = self._ownership.pods_of(workload)
        if 0 < existing < workload.wanted:
            problem = "has fewer pods than it wants; only a workload with no pods at all is expanded"
            self._findings.name(entry, problem)
        elif existing and not (entry.stored or held):
            problem = "passed over with any change to it, as it has pods; leave them out to have it planned"
            self._findings.name(entry, problem)
        if existing or not workload.wanted:
            return
        try:
            spec = self._admit(workload.spec.template.spec, entry)
        except FieldError as error:
            raise FieldError("", f"spec.template.{error}") from None
        claims = workload.spec.volume_claim_templates if isinstance(workload, StatefulSet) else ()
        for index, claim in enumerate(claims):
            check_claim(f"spec.volumeClaimTemplates[{index}].spec", claim.spec)
        field = "spec.parallelism" if isinstance(workload, Job) else "spec.replicas"
        self._count(field, workload, workload.wanted, replace(workload.spec.template, spec=spec), claims)
        if isinstance(workload, Deployment):
            self.cluster.put(workload := workload.replica_set())
        self._expand(workload, workload.replicas(), replace(workload.spec.template, spec=spec), claims, entry)

    def _add_job_object(self, entry: Entry[JobObject]) -> None:
        """One that has made anything yet is left to that."""
        from berth.dispatch.jobs.custom import CustomJob, UndispatchableError
        from berth.dispatch.jobs.kinds import adapted
        from berth.plan import operators

        job = adapted(entry.item, lambda model: {each.key: each for each in self._snapshot.objects(model)})
        assert isinstance(job, CustomJob)
        if (
            job.outcome
            or job.metadata.deletion_timestamp
            or self._ownership.owns_any(job.item, job.name_label)
        ):
            return
        if job.suspended or job.is_dispatched:
            self._findings.name(
                entry, f"passed over, as it is {'suspended' if job.suspended else 'dispatched'}"
            )
            return
        try:
            pod_sets = [each for each in operators.pods_of(job) if each.wanted]
        except UndispatchableError as error:
            self._findings.name(entry, f"passed over: {error}")
            return
        templates = []
        for each in pod_sets:
            try:
                templates.append(replace(each.template, spec=self._admit(each.template.spec, entry)))
            except FieldError as error:
                raise FieldError("", f"{each.field}.{error}") from None
            self._count(each.field, job.item, each.wanted, templates[-1], ())
        for each, template in zip(pod_sets, templates, strict=True):
            self._expand(job.item, each.replicas(), template, (), entry)
        if not pod_sets:
            self._findings.name(entry, "passed over, as it wants no pods")

    def _count(
        self,
        field: str,
        owner: Object,
        pods: int,
        template: PodTemplate,
        templates: tuple[ClaimTemplate, ...],
    ) -> None:
        labels, spec = template.metadata.labels, template.spec
        claims_each = len(templates) + sum(volume.ephemeral is not None for volume in spec.volumes)
        size = pods * (len(encode((labels, spec, templates))) + len(owner.name) * (1 + claims_each))
        too_many = f"{pods:,} is too many; one plan makes at most"
        if pods > self._pods_left or pods * claims_each > self._claims_left:
            raise FieldError(field, f"{too_many} {MAX_MADE:,} pods and as many claims")
        if size > self._bytes_left:
            raise FieldError(field, f"{too_many} {MAX_MADE_BYTES >> 20} MiB of pods")
        self._pods_left -= pods
        self._claims_left -= pods * claims_each
        self._bytes_left -= size

    def _expand(
        self,
        owner: Object,
        replicas: Iterable[Replica],
        template: PodTemplate,
        claims: tuple[ClaimTemplate, ...],
        entry: Entry[Any],
    ) -> None:
        namespace, usual, spec = owner.namespace, template.metadata, template.spec
        for name, labels, annotations, node in replicas:
            if name.endswith("-"):
                name = self._names.generate(namespace, name, self._pod_keys)
            elif f"{namespace}/{name}" in self._pod_keys:
                self._findings.warn(entry, "a pod of another owner has the name of one of its pods")
                continue
            metadata = ObjectMeta(
                name,
                namespace=namespace,
                labels=Labels(usual.labels | labels) if labels else usual.labels,
                annotations={**usual.annotations, **annotations} if annotations else usual.annotations,
                owner_references=_owned_by(owner),
            )
            for claim in claims:
                self._create_claim(claim, namespace, f"{claim.metadata.name}-{name}", (), entry)
            own = _with_claims(spec, claims, name) if claims else _only_on(node, spec) if node else spec
            self._create_pod(Pod(metadata, own), entry)

    def _admit(self, spec: PodSpec, entry: Entry[Any]) -> PodSpec:
        for doubt in self._admission.doubts(spec):
            self._findings.warn(entry, doubt)
        spec = self._admission.admit(spec, entry.item.namespace)
        if self._tolerates_devices and (added := device_tolerations(spec)):
            return replace(spec, tolerations=spec.tolerations + added)
        return spec

    def _create_pod(self, pod: Pod, entry: Entry[Any]) -> None:
        pod = replace(pod, spec=with_label_keys(pod.spec, pod.metadata.labels))
        self._pod_keys.add(pod.key)
        if pod.awaits_node:
            self.unadmitted.add(pod.namespace)
        for volume in pod.spec.volumes:
            if volume.ephemeral:
                template, name = volume.ephemeral.volume_claim_template, f"{pod.name}-{volume.name}"
                self._create_claim(template, pod.namespace, name, _owned_by(pod), entry)
        self._count_pod(pod)

    def _count_pod(self, pod: Pod, footprint: Footprint | None = None) -> None:
        self.cluster.put_pod(pod, footprint)
        if pod.awaits_node:
            self.pending.append(pod)
        elif pod.status.phase == "Succeeded":
            self.cluster.put(SucceededPod(pod.metadata, EndedSpec(pod.spec.scheduling_group)))
        elif pod.status.phase == "Failed" and pod.spec.node_name:
            self.cluster.put(FailedPod(pod.metadata, EndedSpec(pod.spec.scheduling_group)))

    def _create_claim(
        self,
        template: ClaimTemplate,
        namespace: str,
        name: str,
        owners: tuple[OwnerReference, ...],
        entry: Entry[Any],
    ) -> None:
        metadata = replace(template.metadata, name=name, namespace=namespace, owner_references=owners)
        claim = PersistentVolumeClaim(metadata, template.spec)
        if claim.key not in self.cluster.storage.claims and (problem := self._volumes.create(claim)):
            self._findings.warn(entry, problem)


def _why_held(workload: Workload) -> str:
    if isinstance(workload, Deployment) and workload.spec.paused:
        return "it is paused"
    if not isinstance(workload, Job) or workload.status.ended:
        return ""
    if workload.spec.managed_by != JOB_CONTROLLER:
        return f"it is managed by {workload.spec.managed_by}"
    return "it is suspended" if workload.spec.suspend else ""


def _owned_by(owner: Object) -> tuple[OwnerReference]:
    kind = owner.resource
    return (OwnerReference(kind.api_version, kind.kind, owner.name, owner.metadata.uid, controller=True),)


def _only_on(node: str, spec: PodSpec) -> PodSpec:
    named = NodeSelector((NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (node,)),)),))
    affinity = replace(spec.affinity, node_affinity=replace(spec.affinity.node_affinity, required=named))
    return replace(spec, affinity=affinity)


def _with_claims(spec: PodSpec, claims: Iterable[ClaimTemplate], pod_name: str) -> PodSpec:
    """A StatefulSet's claim replaces a volume of the same name."""
    names = [claim.metadata.name for claim in claims]
    own = (Volume(name=name, persistent_volume_claim=ClaimSource(f"{name}-{pod_name}")) for name in names)
    return replace(spec, volumes=(*own, *(volume for volume in spec.volumes if volume.name not in names)))
