"""Beside a real Kueue, as its external dispatcher: berth names the cluster, and Kueue does the rest."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from berth.api.kueue import (
    MAX_CONFIG_CLUSTERS,
    MULTIKUEUE,
    PLACEMENT_CONTROLLER,
    AdmissionCheckState,
    Workload,
)
from berth.dispatch.clusters.choice import Choice
from berth.dispatch.controller import metrics
from berth.dispatch.controller.dispatcher import Dispatcher
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.pods_ready import BACK_OFF_SECONDS, problem_of
from berth.dispatch.lifecycle.transitions import with_state
from berth.dispatch.queue.cycle import Inadmissible
from berth.kube.client import Conflict

KUEUE_MANAGER = "kueue-admission"
_ARRIVAL = timedelta(seconds=30)
"""After this, the pods of a kind that berth cannot recognise are taken to be on their nodes."""


class ExternalDispatcher(Dispatcher):
    def applicants(self) -> Iterator[Workload]:
        for workload in map(self.workloads.objects.__getitem__, self.unplaced):
            status, is_own = workload.status, self.board.queues.is_own
            if not (self._check(workload, PLACEMENT_CONTROLLER) and _is_reserved(workload)):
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

    async def explain(self, workload: Workload, wait: Inadmissible, now: datetime) -> None:
        check = self._check(workload, PLACEMENT_CONTROLLER)
        if check and _is_reserved(workload) and check.state != "Retry" and check.message != wait.message:
            await self._write(workload, check, "Pending", wait.message)
            self.events.record(workload, "NoClusterFits", "Dispatching", wait.message, warning=True)

    def needs_room(self, workload: Workload) -> bool:
        admitted = workload.status.condition("Admitted")
        if not workload.job_key and admitted and admitted.status == "True" and admitted.last_transition_time:
            return datetime.now(UTC) - admitted.last_transition_time < _ARRIVAL
        return super().needs_room(workload)

    async def reconcile(self, subject: str) -> float | None:
        workload = self.in_flight(subject)
        if not (
            workload and _is_reserved(workload) and (check := self._check(workload, PLACEMENT_CONTROLLER))
        ):
            return None
        if (grant := self.memory(workload).grant) and grant.choice:
            return await self._nominate(workload, check, grant.choice)
        if check.state == "Pending":  # A nomination outlived the reset of the checks.
            await self._write(workload, check, "Ready", f"Nominated {workload.cluster}")
        elif check.state == "Ready":
            return await self._follow(workload, check)
        return None

    async def _nominate(self, workload: Workload, check: AdmissionCheckState, choice: Choice) -> float | None:
        multikueue = self.board.checks.get((self._check(workload, MULTIKUEUE) or check).name)
        config = self.board.configs.get(name := multikueue.spec.parameters.name if multikueue else "")
        if not (config and choice.cluster in config.spec.clusters):
            if self.time_left(workload, at_most=5.0) > 0:
                return 0.02  # The sweep of the checks is adding it.
            cause = f"name it after the Placement, and note that it holds at most {MAX_CONFIG_CLUSTERS}"
            self.back_off(workload, choice.cluster, f"it is not in MultiKueueConfig {name}; {cause}", 30.0)
            self.revoke(workload)
            return None
        await self._write(workload, check, "Ready", choice.summary(), [choice.cluster])
        self.memory(workload).troubled_since = None
        metrics.SENT.labels(choice.cluster).inc()
        return None

    async def _follow(self, workload: Workload, check: AdmissionCheckState) -> float | None:
        """A lost cluster is Kueue's to give up on."""
        memory, cluster = self.memory(workload), workload.cluster
        self.account(workload)
        if not workload.status.cluster_name:
            if (left := self.time_left(workload)) > 0:
                return left
            reason = (
                "its own Kueue did not admit the Workload; look at the LocalQueue, quota and checks there"
            )
            await self._withdraw(workload, check, "Pending", "NotAdmitted", reason)
            return None
        site = self.sites.current(cluster, workload.namespace)
        job = site.copies.get(workload.job_key) if site else None
        copy = Copy(cluster, job, site.room.pods.of(job.key)) if site and job else None
        if copy and not copy.has_work and (problem := problem_of(copy)):
            if (left := self.time_left(workload)) > 0:
                return left
            await self._withdraw(
                workload, check, "Retry", "PodsReadyTimeout", f"no pod started there: {problem}"
            )
            return None
        memory.troubled_since = None
        return _ARRIVAL.total_seconds() if not workload.job_key and self.needs_room(workload) else None

    async def _withdraw(
        self, workload: Workload, check: AdmissionCheckState, state: str, cause: str, reason: str
    ) -> None:
        message = f"Withdrawn from {workload.cluster}: {reason}"
        self.back_off(workload, workload.cluster, reason, BACK_OFF_SECONDS)
        await self._write(workload, check, state, message, [])
        self.events.record(workload, "Withdrawn", "Dispatching", message, warning=True)
        metrics.WITHDRAWN.labels(cause).inc()

    async def _write(
        self,
        workload: Workload,
        check: AdmissionCheckState,
        state: str,
        message: str,
        nominated: list[str] | None = None,
    ) -> None:
        """Kueue clears nominations by leaving them out of its own apply, so they are applied in its name.

        An apply drops whatever it omits of that manager's fields, so this one repeats the whole status.
        """
        stored = await self.client.get_dict(workload.resource, workload.name, workload.namespace)
        version, status = stored["metadata"]["resourceVersion"], stored["status"]
        if version != workload.metadata.resource_version:
            raise Conflict(f"Workload {workload.key} has changed")
        since = with_state(check, state, message, datetime.now(UTC)).last_transition_time
        for entry in status["admissionChecks"]:
            if entry["name"] == check.name:
                entry.update(state=state, message=message, lastTransitionTime=since)
        if nominated:
            status["nominatedClusterNames"] = nominated
        elif nominated is not None:
            status.pop("nominatedClusterNames", None)
        body = {"metadata": {"name": workload.name, "resourceVersion": version}, "status": status}
        reply = await self.client.apply(
            workload.resource, body, workload.namespace, subresource="status", field_manager=KUEUE_MANAGER
        )
        self.workloads.written(workload, reply)

    def _check(self, workload: Workload, controller: str) -> AdmissionCheckState | None:
        for state in workload.status.admission_checks:
            if (check := self.board.checks.get(state.name)) and check.spec.controller_name == controller:
                return state
        return None


def _is_reserved(workload: Workload) -> bool:
    """A copy that is admitted while Evicted still holds is deactivated, so that must have passed."""
    status = workload.status
    return bool(
        status.admission
        and workload.spec.active
        and status.holds("QuotaReserved")
        and not status.holds("Evicted")
    )
