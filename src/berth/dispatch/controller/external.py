"""Beside a real Kueue, as its external dispatcher: berth names the cluster, and Kueue does the rest."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, assert_never

from berth.api.kueue import MULTIKUEUE, PLACEMENT_CONTROLLER, AdmissionCheckState, Workload
from berth.api.multikueue import ORIGIN_LABEL
from berth.dispatch.actions import BackOffCluster, Event, PatchWorkloadStatus, StepAgain
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.controller import metrics
from berth.dispatch.controller.dispatcher import Dispatcher, Flight
from berth.dispatch.controller.remote import RemoteClient
from berth.dispatch.jobs.batch_job import Job
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle import external
from berth.dispatch.lifecycle.external import ClusterView, PendingChoice, SetCheck, View, is_reserved
from berth.dispatch.lifecycle.pods_ready import left
from berth.dispatch.lifecycle.transitions import with_state
from berth.dispatch.queue.cycle import Inadmissible
from berth.dispatch.timeouts import Timeouts
from berth.kube.client import ApiError, Client, Conflict, Document, NotFound
from berth.runtime.events import EventRecorder

KUEUE_MANAGER = "kueue-admission"
_LOOK_FOR_SCHEDULER_SECONDS = 5.0


class _Sent(NamedTuple):
    workload: Workload
    """As it was last seen."""
    flight: Flight


class ExternalDispatcher(Dispatcher):
    def __init__(self, client: Client, events: EventRecorder, namespace: str, timeouts: Timeouts) -> None:
        super().__init__(client, events, namespace, timeouts)
        self._sent: dict[str, _Sent] = {}
        """The Workloads, deleted ones too, whose copy may exist. Their clusters stay in the config."""

    def applicants(self) -> Iterator[Workload]:
        for workload in map(self.workloads.objects.__getitem__, self.unplaced):
            status, is_own = workload.status, self.board.queues.is_own
            if not self._awaits_choice(workload):
                continue
            if not (multikueue := self._check(workload, MULTIKUEUE)):
                self.defer(
                    workload,
                    Inadmissible("", f"its ClusterQueue has no AdmissionCheck of {MULTIKUEUE}; add one"),
                )
            elif multikueue.state == "Pending" and all(
                each.state == "Ready" or (is_own(each.name) and each.state == "Pending")
                for each in status.admission_checks
            ):
                yield workload

    def look_up(self, cluster: str) -> FitChecker | Unavailable:
        outage = self._kueue_outage(cluster)
        return Unavailable(outage) if outage else super().look_up(cluster)

    def objections(self, demand: WorkloadInfo) -> dict[str, str]:
        reasons = {runs: external.scheduler_objection(demand, berth_schedules=runs) for runs in (False, True)}
        if not any(reasons.values()):
            return {}
        found = {name: why for name, remote in self.sites.all() if (why := reasons[remote.berth_schedules])}
        if found and not reasons[True]:
            self.rounds.request_after(_LOOK_FOR_SCHEDULER_SECONDS)
        return found

    async def explain(self, workload: Workload, wait: Inadmissible, now: datetime) -> None:
        check = self._check(workload, PLACEMENT_CONTROLLER)
        if (
            check
            and self._awaits_choice(workload)
            and check.state != "Retry"
            and check.message != wait.message
        ):
            await self._set_check(workload, check, SetCheck("Pending", wait.message))
            self.events.record(workload, "NoClusterFits", "Dispatching", wait.message, warning=True)

    def needs_room(self, workload: Workload) -> bool:
        status = workload.status
        if not workload.job_key and status.holds("Admitted"):
            return left(status.since("Admitted"), external.ARRIVAL_SECONDS, datetime.now(UTC)) > 0
        return super().needs_room(workload)

    async def reconcile(self, subject: str) -> float | None:
        """A Workload that was sent is stepped under its own key, since it can outlast its flight."""
        workload = self.in_flight(subject)
        if workload and workload.key != subject and workload.key in self._sent:
            self.due.add(workload.key)
            workload = None
        if sent := self._sent.get(subject):
            workload = sent.workload
        if not (workload and (view := await self._view(workload))):
            return None
        again = None
        for action in external.step(view, datetime.now(UTC)):
            if isinstance(action, StepAgain):
                again = action.seconds
            else:
                await self._perform(view, action)
        return again

    async def _view(self, workload: Workload) -> View | None:
        check, grant = self._check(workload, PLACEMENT_CONTROLLER), self.memory(workload).grant
        if check and grant and grant.choice and (demand := self.demand(workload)):
            name = grant.choice.cluster
            multikueue = self.board.checks.get((self._check(workload, MULTIKUEUE) or check).name)
            listing = self.checks.listing(
                multikueue.spec.parameters.name if multikueue else "", check.name, name
            )
            pending = PendingChoice(grant.choice, demand, *listing)
            return View(workload, check, self._cluster(name, workload), self.timeouts, pending)
        if not (sent := self._sent.get(workload.key)):
            return None
        is_deleted = workload.key not in self.workloads.objects
        if not is_deleted:
            self.account(workload)
        cluster = self._cluster(sent.flight.cluster, workload)
        remote = self.sites.current(cluster.name, workload.namespace)
        if remote and (is_deleted or not external.is_running(workload)):
            cluster = await _with_copy(cluster, remote, workload)
        return View(workload, check, cluster, self.timeouts, is_deleted=is_deleted)

    def _cluster(self, name: str, workload: Workload) -> ClusterView:
        view = ClusterView(
            name,
            kueue_outage=self._kueue_outage(name),
            is_joined=name in self.board.clusters,
            is_elastic=name in self.board.elastic,
        )
        if remote := self.sites.current(name, workload.namespace):
            job, pods = remote.copies.get(workload.job_key), remote.room.pods.of(workload.job_key)
            return view._replace(berth_schedules=remote.berth_schedules, job=job, pods=pods)
        if isinstance(state := self.sites.look_up(name), Unavailable):
            return view._replace(outage=state.reason, is_loading=state.loading)
        return view._replace(outage=f"its namespace {workload.namespace} is not open to the hub")

    async def _perform(self, view: View, action: external.Action) -> None:
        workload = view.workload
        match action:
            case SetCheck():
                assert view.check
                await self._set_check(workload, view.check, action)
                if view.pending:
                    metrics.SENT.labels(action.nominated).inc()
            case PatchWorkloadStatus(status):
                await self.workloads.patch(workload, {"status": status}, "status")
            case external.ClearActivePods():
                await self._stored(workload)
                job = workload.metadata.controller
                assert job
                body = {"metadata": {"uid": job.uid}, "status": {"active": 0, "ready": 0, "terminating": 0}}
                await self.client.patch(
                    Job.resource, job.name, body, workload.namespace, subresource="status"
                )
            case external.ReleaseCluster():
                sent = self._sent.get(workload.key)
                latest = self.workloads.objects.get(workload.key)
                if sent and not (latest and external.cluster_of_copy(latest)):
                    self._count(self._sent.pop(workload.key).flight, -1)
                    self.rounds.request()
            case external.RevokeChoice():
                self.revoke(workload)
            case external.Withdrawn(cause, message):
                self.events.record(workload, "Withdrawn", "Dispatching", message, warning=True)
                metrics.WITHDRAWN.labels(cause).inc()
            case BackOffCluster(cluster, reason, seconds):
                self.back_off(workload, cluster, reason, seconds)
            case Event(reason, message, warning):
                self.events.record(workload, reason, "Dispatching", message, warning=warning)
            case StepAgain():
                pass
            case _:
                assert_never(action)

    async def _set_check(self, workload: Workload, check: AdmissionCheckState, change: SetCheck) -> None:
        """Kueue clears nominations by leaving them out of its own apply, so they are applied in its name.

        An apply drops whatever it omits of that manager's fields, so this one repeats the whole status.
        """
        status, now = (await self._stored(workload))["status"], datetime.now(UTC).replace(microsecond=0)
        since = with_state(check, change.state, change.message, now).last_transition_time
        status.pop("nominatedClusterNames", None)
        if change.nominated and not workload.status.cluster_name:
            status["nominatedClusterNames"], since = [change.nominated], now
        for entry in status["admissionChecks"]:
            if entry["name"] == check.name:
                entry.update(state=change.state, message=change.message, lastTransitionTime=since)
        metadata = {"name": workload.name, "resourceVersion": workload.metadata.resource_version}
        reply = await self.client.apply(
            workload.resource,
            {"metadata": metadata, "status": status},
            workload.namespace,
            subresource="status",
            field_manager=KUEUE_MANAGER,
        )
        self.workloads.written(workload, reply)

    async def _stored(self, workload: Workload) -> Document:
        """With the fields that berth does not know. Raises Conflict if it has changed."""
        stored = await self.client.get_dict(workload.resource, workload.name, workload.namespace)
        if stored["metadata"]["resourceVersion"] != workload.metadata.resource_version:
            raise Conflict(f"Workload {workload.key} has changed")
        return stored

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        super()._workload_changed(before, after)
        workload = after or before
        assert workload
        sent = self._sent.get(workload.key)
        if cluster := external.cluster_of_copy(workload) or (sent.flight.cluster if sent else ""):
            checks = tuple(each.name for each in workload.status.admission_checks)
            self._sent[workload.key] = _Sent(workload, flight := Flight(workload.key, cluster, checks))
            self._count(flight, 1)
            if sent:
                self._count(sent.flight, -1)
            self.due.add(workload.key)

    def _access_changed(self) -> None:
        super()._access_changed()
        self.rounds.request()
        for key, sent in self._sent.items():
            if not sent.workload.status.cluster_name:
                self.due.add(key)

    def _awaits_choice(self, workload: Workload) -> bool:
        has_check = self._check(workload, PLACEMENT_CONTROLLER)
        return bool(has_check and is_reserved(workload) and workload.key not in self._sent)

    def _kueue_outage(self, cluster: str) -> str:
        access = self.board.clusters.get(cluster)
        said = access.status.message_if("Active", "False") if access else ""
        return said and f"Kueue cannot reach it: {said}"

    def _check(self, workload: Workload, controller: str) -> AdmissionCheckState | None:
        for state in workload.status.admission_checks:
            if (check := self.board.checks.get(state.name)) and check.spec.controller_name == controller:
                return state
        return None


async def _with_copy(cluster: ClusterView, remote: RemoteClient, workload: Workload) -> ClusterView:
    try:
        with suppress(NotFound):
            copy = await remote.client.get(Workload, workload.name, workload.namespace)
            return cluster._replace(workload=copy) if ORIGIN_LABEL in copy.metadata.labels else cluster
        if cluster.pods.existing and not cluster.job:
            with suppress(NotFound):
                job = await remote.client.get(Job, workload.job_key.partition("/")[2], workload.namespace)
                if ORIGIN_LABEL not in job.metadata.labels:  # The cluster's own, of the same name.
                    return cluster._replace(pods=JobPods())
    except ApiError as error:
        return cluster._replace(outage=str(error))
    return cluster
