"""The scheduler process: wait for the Lease, list the cluster, then commit until the Lease is lost."""

import asyncio
import re
from functools import partial
from typing import Any

import structlog

from berth.api.batch import JobView
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.foreign_groups import FOREIGN_GROUP_KINDS, GROUP_KINDS, KUEUE_GROUP
from berth.api.gang import GANG_LABEL, OLD_GANG_LABEL, PodGroup
from berth.api.meta import Object
from berth.api.pod import UNFINISHED, Pod
from berth.api.resource import DEVICE_KINDS, ResourceClaim
from berth.api.storage import PersistentVolume, PersistentVolumeClaim
from berth.errors import InputError
from berth.kube.client import ApiError, Client, NotFound
from berth.runtime.events import EventRecorder
from berth.runtime.informer_set import InformerSet
from berth.runtime.leader_election import Leadership
from berth.runtime.permissions import Permission, require
from berth.runtime.service import LeaderElectedService, leader_permissions
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller import metrics, node_scores, profiles
from berth.schedule.controller.committer import Committer
from berth.schedule.core.cluster import OPTIONAL_KINDS, WATCHED_KINDS
from berth.schedule.core.gangs import FailedPod, SucceededPod

_KINDS: tuple[type[Object], ...] = (*WATCHED_KINDS, PodDisruptionBudget)
_ENDED = {SucceededPod: "status.phase=Succeeded", FailedPod: "status.phase=Failed,spec.nodeName!="}
_NAME = re.compile(r"(?=.{1,63}$)[a-z0-9]+(?:(?:-+|\.)[a-z0-9]+)*")
"""What both a Lease's name and an Event's reportingController allow."""

log = structlog.get_logger()


class SchedulerService(LeaderElectedService):
    def __init__(self, client: Client, name: str, lease_namespace: str, settings: SchedulerSettings) -> None:
        """`name` is that of its Lease and its Events."""
        if not _NAME.fullmatch(name):
            rule = "use at most 63 small letters and digits, with '-' or '.' between them"
            raise InputError(f"--scheduler-name: {name!r} cannot name a scheduler; {rule}")
        events = EventRecorder(client, name, hold_while=self._binding, writers=32)
        super().__init__(client, lease_namespace, f"{name}-scheduler", events, metrics.LEADING)
        self._settings = settings
        self._committer: Committer | None = None
        self._informers: list[InformerSet] = []
        metrics.PENDING.set_function(lambda: len(self._committer.queue) if self._committer else 0)
        metrics.PARKED.set_function(lambda: self._committer.queue.parked if self._committer else 0)

    def ready(self) -> bool:
        """A standby is ready too, or a rolling update could never replace the leader."""
        return all(each.connected for each in self._informers)

    async def check_permissions(self) -> None:
        needed = [
            *(Permission(kind.resource, ("list", "watch")) for kind in _KINDS + OPTIONAL_KINDS),
            Permission(ResourceClaim.resource, ("create", "patch")),
            *(Permission(ResourceClaim.resource, ("patch",), each) for each in ("status", "binding")),
            *node_scores.permissions(self._settings),
            *(Permission(kind.resource, ("list", "watch")) for kind in GROUP_KINDS),
            Permission(JobView.resource, ("list", "watch")),
            Permission(Pod.resource, ("create",), "binding"),
            Permission(Pod.resource, ("patch",), "status"),
            Permission(PersistentVolume.resource, ("patch",)),
            Permission(PersistentVolumeClaim.resource, ("patch",)),
            *leader_permissions(self._namespace, self._lease),
        ]
        if any(profile.preemption for profile in self._settings.profiles.values()):
            needed.append(Permission(Pod.resource, ("delete",)))
        await require(self._client, needed)

    async def lead(self, leadership: Leadership) -> None:
        fence = leadership.took_over
        # Listing starts only now: the list then holds every pod that a former leader can have read.
        has_devices = await self._serves_devices()
        committer = self._committer = self._new_committer(leadership, self._events)
        informers = InformerSet(self._client)
        self._informers = [informers]
        for kind in _KINDS:
            _follow(informers, kind, committer, field_selector=UNFINISHED if kind is Pod else "")
        for ended, fields in _ENDED.items():
            for label in GANG_LABEL, OLD_GANG_LABEL, KUEUE_GROUP:
                _follow(informers, ended, committer, label_selector=label, field_selector=fields)
        for kind in OPTIONAL_KINDS:
            _follow(informers, kind, committer, optional=not (has_devices and kind in DEVICE_KINDS))
        _follow(informers, PodGroup, committer, optional=True)
        _follow_foreign_groups(informers, committer)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(
                    profiles.announce(self._client, leadership, self._namespace, self._lease, self._settings)
                )
                await node_scores.follow(
                    group, self._client, self._settings, committer.on_update, committer.on_delete
                )
                await informers.start(group)
                group.create_task(self._follow_jobs(group, committer))
                if committer.has_gangs:  # so that one which was left half bound is not overtaken
                    committer.needs_jobs.set()
                    await committer.knows_jobs.wait()
                if fence:
                    await committer.close_fence()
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
            self._committer, self._informers = None, []

    async def _serves_devices(self) -> bool:
        """Then nothing may be decided without them."""
        while True:
            try:
                return bool(await self._client.served(ResourceClaim.resource.api_version))
            except NotFound:
                return False
            except ApiError as error:
                log.warning("cannot learn whether the cluster has devices; trying again", error=str(error))
                await asyncio.sleep(1)

    def _new_committer(self, leadership: Leadership, events: EventRecorder) -> Committer:
        return Committer(self._client, self._settings, leadership, events)

    async def _follow_jobs(self, tasks: asyncio.TaskGroup, committer: Committer) -> None:
        """Only gangs depend on Jobs, so a cluster that has none does not pay for this watch."""
        await committer.needs_jobs.wait()
        _follow(jobs := InformerSet(self._client), JobView, committer)
        await jobs.start(tasks)
        self._informers.append(jobs)
        committer.jobs_listed()

    def _binding(self) -> bool:
        return self._committer is not None and self._committer.binding


def _follow(informers: InformerSet, kind: type[Object], committer: Committer, **options: Any) -> None:
    informers.add(kind, committer.on_update, partial(committer.on_delete, kind), **options)


def _follow_foreign_groups(informers: InformerSet, committer: Committer) -> None:
    """No label selects their pods. So all ended pods are watched, once there is such a group."""
    unwatched = dict(_ENDED)

    def put(group: Object) -> None:
        committer.on_update(group)
        while unwatched:
            ended, fields = unwatched.popitem()
            _follow(informers, ended, committer, field_selector=fields, optional=True)

    for kind in FOREIGN_GROUP_KINDS:
        informers.add(kind, put, partial(committer.on_delete, kind), optional=True)
