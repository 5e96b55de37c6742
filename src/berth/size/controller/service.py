"""The sizer process: check the set-up, wait for the Lease, then size until it is lost."""

from functools import partial

from berth.api.batch import Job
from berth.api.config import ConfigMap
from berth.api.gang import PodGroup
from berth.api.lease import Lease
from berth.api.machines import APIS, CLUSTER_API
from berth.api.sizing import SizingPolicy
from berth.kube.client import Client, NotFound
from berth.runtime.events import EVENTS, EventRecorder
from berth.runtime.leader_election import Leadership, lead_repeatedly
from berth.runtime.permissions import Permission, require
from berth.size.controller import metrics
from berth.size.controller.loop import SizingLoop
from berth.size.controller.sources import Sources
from berth.size.core.snapshot import KINDS, NodeMetrics, NodeView

NAME = "berth-sizer"


def permissions(namespace: str) -> list[Permission]:
    """A server refuses a kind that it does not have before it says so, hence those of both machine APIs."""
    return [
        *(Permission(kind.resource, ("list", "watch")) for kind in KINDS),
        Permission(Job.resource, ("list", "watch")),
        Permission(PodGroup.resource, ("list",)),
        Permission(Lease.resource, ("list",)),
        Permission(SizingPolicy.resource, ("list", "watch")),
        Permission(SizingPolicy.resource, ("patch",), "status"),
        Permission(NodeView.resource, ("patch",)),
        Permission(NodeMetrics.resource, ("list",)),
        *(
            Permission(api.resource(kind), ("list", "patch"))
            for api in APIS
            for kind in (api.kind, "Machine")
        ),
        *(Permission(api.resource(api.kind), ("patch",), "scale") for api in APIS),
        Permission(CLUSTER_API.resource("MachineSet"), ("list",)),
        Permission(EVENTS, ("create", "patch")),
        Permission(ConfigMap.resource, ("get", "create", "patch"), namespace=namespace),
        Permission(Lease.resource, ("create",), namespace=namespace),
        Permission(Lease.resource, ("get", "patch"), namespace=namespace, name=NAME),
    ]


class SizerService:
    def __init__(self, client: Client, namespace: str, sources: Sources) -> None:
        """`namespace` has its Lease and its histories."""
        self._client, self._namespace, self._sources = client, namespace, sources
        self._rounds: SizingLoop | None = None
        metrics.LEADING.set_function(lambda: self._rounds is not None)

    def ready(self) -> bool:
        """A standby is ready too, or a rolling update could never replace the leader."""
        return self._rounds is None or self._rounds.view.connected

    async def check(self) -> None:
        try:
            await self._client.discover(SizingPolicy.resource.api_version, SizingPolicy.resource.kind)
        except NotFound:
            fix = "Run `berth install --sizer` against it."
            raise NotFound(
                f"{self._client.connection.server} has no CRD for SizingPolicy. {fix}", 404
            ) from None
        await require(self._client, permissions(self._namespace))

    async def run(self) -> None:
        """Runs until cancelled. It fails only before its first term, where a failure means a wrong set-up."""
        async with EventRecorder(self._client, NAME) as events:
            await lead_repeatedly(self._client, self._namespace, NAME, partial(self._lead, events=events))

    async def _lead(self, leadership: Leadership, events: EventRecorder) -> None:
        self._rounds = SizingLoop(self._client, self._namespace, self._sources, leadership, events)
        try:
            await self._rounds.run()
        finally:
            self._rounds = None
            metrics.show([])
