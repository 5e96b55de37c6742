"""The scheduler process: wait for the Lease, list the cluster, then commit until the Lease is lost."""

import asyncio
import re
from contextlib import suppress
from functools import partial

import structlog

from berth.api.batch import Job
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.gang import GANG_LABEL, OLD_GANG_LABEL, PodGroup
from berth.api.lease import Lease
from berth.api.meta import Object
from berth.api.pod import UNFINISHED, Pod
from berth.api.storage import PersistentVolume, PersistentVolumeClaim
from berth.errors import InputError
from berth.kube.client import ApiError, Client, NotFound
from berth.kube.errors import Unreachable
from berth.kube.paths import path_of
from berth.runtime.events import EVENTS, EventRecorder
from berth.runtime.informer import Reflector
from berth.runtime.leader_election import Leadership, lead_repeatedly
from berth.runtime.permissions import Permission, require
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller import metrics, node_scores, profiles
from berth.schedule.controller.committer import Committer
from berth.schedule.core.cluster import WATCHED_KINDS
from berth.schedule.core.gangs import FailedPod, SucceededPod

CRD_POLL_SECONDS = 2
_KINDS: tuple[type[Object], ...] = (*WATCHED_KINDS, PodDisruptionBudget)
_ENDED = {SucceededPod: "status.phase=Succeeded", FailedPod: "status.phase=Failed,spec.nodeName!="}
_NAME = re.compile(r"(?=.{1,63}$)[a-z0-9]+(?:(?:-+|\.)[a-z0-9]+)*")
"""What both a Lease's name and an Event's reportingController allow."""

log = structlog.get_logger()


class SchedulerService:
    def __init__(self, client: Client, name: str, lease_namespace: str, settings: SchedulerSettings) -> None:
        """`name` is that of its Lease and its Events."""
        if not _NAME.fullmatch(name):
            rule = "use at most 63 small letters and digits, with '-' or '.' between them"
            raise InputError(f"--scheduler-name: {name!r} cannot name a scheduler; {rule}")
        self._client = client
        self._name = name
        self._settings = settings
        self._lease = lease_namespace, f"{name}-scheduler"
        self._committer: Committer | None = None
        self._reflectors: list[Reflector[Object]] = []
        metrics.LEADING.set_function(lambda: self._committer is not None)
        metrics.PENDING.set_function(lambda: len(self._committer.queue) if self._committer else 0)
        metrics.PARKED.set_function(lambda: self._committer.queue.parked if self._committer else 0)

    def ready(self) -> bool:
        """A standby is ready too, or a rolling update could never replace the leader."""
        return all(reflector.connected for reflector in self._reflectors)

    async def check_permissions(self) -> None:
        namespace, lease = self._lease
        needed = [
            *(Permission(kind.resource, ("list", "watch")) for kind in _KINDS),
            *node_scores.permissions(self._settings),
            Permission(PodGroup.resource, ("list", "watch")),
            Permission(Job.resource, ("list", "watch")),
            Permission(Pod.resource, ("create",), "binding"),
            Permission(Pod.resource, ("patch",), "status"),
            Permission(PersistentVolume.resource, ("patch",)),
            Permission(PersistentVolumeClaim.resource, ("patch",)),
            Permission(EVENTS, ("create", "patch")),
            Permission(Lease.resource, ("create",), namespace=namespace),
            Permission(Lease.resource, ("get", "patch"), namespace=namespace, name=lease),
        ]
        if any(profile.preemption for profile in self._settings.profiles.values()):
            needed.append(Permission(Pod.resource, ("delete",)))
        await require(self._client, needed)

    async def run(self) -> None:
        """Runs until cancelled. It fails only before its first term, where a failure means a wrong set-up."""
        async with EventRecorder(self._client, self._name, hold_while=self._binding, writers=32) as events:
            await lead_repeatedly(self._client, *self._lease, partial(self._lead, events=events))

    async def _lead(self, leadership: Leadership, events: EventRecorder) -> None:
        fence = leadership.took_over
        # Listing starts only now: the list then holds every pod that a former leader can have read.
        committer = self._committer = self._new_committer(leadership, events)
        self._reflectors = [
            *(self._reflector(kind, committer, fields=UNFINISHED if kind is Pod else "") for kind in _KINDS),
            *(
                self._reflector(kind, committer, label, fields)
                for kind, fields in _ENDED.items()
                for label in (GANG_LABEL, OLD_GANG_LABEL)
            ),
        ]
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(profiles.announce(self._client, leadership, *self._lease, self._settings))
                for reflector in self._reflectors:
                    group.create_task(reflector.run())
                await self._follow_pod_groups(group, committer)
                await node_scores.follow(
                    group, self._client, self._settings, committer.on_update, committer.on_delete
                )
                for reflector in self._reflectors:
                    await reflector.synced.wait()
                group.create_task(self._follow_jobs(group, committer))
                if committer.has_gangs:  # so that one which was left half bound is not overtaken
                    committer.needs_jobs.set()
                    await committer.knows_jobs.wait()
                if fence:
                    await committer.fence.close(committer.queue)
                    fence = False
                log.info(
                    "scheduling",
                    scheduler_name=", ".join(self._settings.profiles),
                    pending=len(committer.queue),
                )
                group.create_task(committer.reporter.run())
                group.create_task(committer.evictor.run())
                await committer.run(fresh=self.ready)
        finally:
            leadership.release_on_exit = not (fence or committer.in_doubt)
            self._committer, self._reflectors = None, []

    def _new_committer(self, leadership: Leadership, events: EventRecorder) -> Committer:
        return Committer(self._client, self._settings, leadership, events)

    async def _follow_pod_groups(self, tasks: asyncio.TaskGroup, committer: Committer) -> None:
        """Returns when they are listed, or at once if the server has no such kind."""
        groups = self._reflector(PodGroup, committer)
        tasks.create_task(_follow_once_served(groups, committer))
        with suppress(ApiError):
            await self._client.request("GET", path_of(PodGroup.resource), query={"limit": 1})
            await groups.synced.wait()

    async def _follow_jobs(self, tasks: asyncio.TaskGroup, committer: Committer) -> None:
        """Only gangs depend on Jobs, so a cluster that has none does not pay for this watch."""
        await committer.needs_jobs.wait()
        jobs = self._reflector(Job, committer)
        tasks.create_task(jobs.run())
        await jobs.synced.wait()
        self._reflectors.append(jobs)
        committer.jobs_listed()

    def _reflector(
        self, kind: type[Object], committer: Committer, labels: str = "", fields: str = ""
    ) -> Reflector[Object]:
        on_delete = partial(committer.on_delete, kind)
        return Reflector(self._client, kind, committer.on_update, on_delete, "", labels, fields)

    def _binding(self) -> bool:
        return self._committer is not None and self._committer.binding


async def _follow_once_served(groups: Reflector[Object], committer: Committer) -> None:
    """The CRD is optional, and is asked for again only while some pod is in a gang."""
    while True:
        with suppress(NotFound, Unreachable):
            await groups.run()
        await asyncio.sleep(CRD_POLL_SECONDS)
        while not committer.has_gangs:  # noqa: ASYNC110 - part of the polling
            await asyncio.sleep(CRD_POLL_SECONDS)
