"""The scheduler process: wait for the Lease, list the cluster, then commit until the Lease is lost."""

import asyncio
import re
from functools import partial

import structlog

from berth.errors import InputError
from berth.kube.access import Permission, require
from berth.kube.client import Client
from berth.kube.events import EVENTS, EventRecorder
from berth.kube.informer import Reflector
from berth.kube.lease import Leadership, Lease, lead_repeatedly
from berth.objects.meta import Object
from berth.objects.pod import Pod
from berth.objects.storage import PersistentVolume, PersistentVolumeClaim
from berth.schedule.core.cluster import KINDS
from berth.schedule.live import metrics
from berth.schedule.live.committer import Committer

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_NAME = re.compile(r"(?=.{1,63}$)[a-z0-9]+(?:(?:-+|\.)[a-z0-9]+)*")
"""What both a Lease's name and an Event's reportingController allow."""

log = structlog.get_logger()


class SchedulerService:
    def __init__(self, client: Client, name: str, lease_namespace: str) -> None:
        if not _NAME.fullmatch(name):
            rule = "use at most 63 small letters and digits, with '-' or '.' between them"
            raise InputError(f"--scheduler-name: {name!r} cannot name a scheduler; {rule}")
        self._client = client
        self._name = name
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
            *(Permission(kind.resource, ("list", "watch")) for kind in KINDS),
            Permission(Pod.resource, ("create",), "binding"),
            Permission(Pod.resource, ("patch",), "status"),
            Permission(PersistentVolume.resource, ("patch",)),
            Permission(PersistentVolumeClaim.resource, ("patch",)),
            Permission(EVENTS, ("create", "patch")),
            Permission(Lease.resource, ("create",), namespace=namespace),
            Permission(Lease.resource, ("get", "patch"), namespace=namespace, name=lease),
        ]
        await require(self._client, needed)

    async def run(self) -> None:
        """Runs until cancelled. It fails only before its first term, where a failure means a wrong set-up."""
        async with EventRecorder(self._client, self._name, hold_while=self._binding, writers=32) as events:
            await lead_repeatedly(self._client, *self._lease, partial(self._lead, events=events))

    async def _lead(self, leadership: Leadership, events: EventRecorder) -> None:
        fence = leadership.took_over
        # Listing starts only now: the list then holds every pod that a former leader can have read.
        committer = self._committer = Committer(self._client, self._name, leadership, events)
        self._reflectors = [self._reflector(kind, committer) for kind in KINDS]
        try:
            async with asyncio.TaskGroup() as group:
                for reflector in self._reflectors:
                    group.create_task(reflector.run())
                for reflector in self._reflectors:
                    await reflector.synced.wait()
                if fence:
                    await committer.fence.close(committer.queue)
                    fence = False
                log.info("scheduling", scheduler_name=self._name, pending=len(committer.queue))
                group.create_task(committer.reporter.run())
                await committer.run(fresh=self.ready)
        finally:
            leadership.release_on_exit = not (fence or committer.in_doubt)
            self._committer, self._reflectors = None, []

    def _reflector(self, kind: type[Object], committer: Committer) -> Reflector[Object]:
        on_delete = partial(committer.on_delete, kind)
        selector = UNFINISHED if kind is Pod else ""
        return Reflector(self._client, kind, committer.on_update, on_delete, field_selector=selector)

    def _binding(self) -> bool:
        return self._committer is not None and self._committer.binding
