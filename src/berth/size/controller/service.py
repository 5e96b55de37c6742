"""The sizer process: check the set-up, wait for the Lease, then size until it is lost."""

from berth.api.batch import JobView
from berth.api.config import ConfigMap
from berth.api.foreign_groups import GROUP_KINDS
from berth.api.lease import Lease
from berth.api.machines import CLUSTER_API, MACHINE_POOLS, SCALED
from berth.api.sizing import SIZER_NAME, SizingPolicy
from berth.kube.client import Client, NotFound
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership
from berth.runtime.permissions import Permission, require
from berth.runtime.service import LeaderElectedService, leader_permissions
from berth.schedule.controller.profiles import LEASE_NAMESPACE
from berth.schedule.core.cluster import OPTIONAL_KINDS
from berth.size.controller import metrics
from berth.size.controller.loop import SizingLoop
from berth.size.controller.placeholders import PlaceholderSettings
from berth.size.controller.sources import Sources
from berth.size.core.snapshot import KINDS, NodeMetrics, NodeView


def permissions(namespace: str) -> list[Permission]:
    """A server refuses a kind that it does not have before it says so, hence those of both machine APIs."""
    return [
        *(Permission(kind.resource, ("list", "watch")) for kind in KINDS + OPTIONAL_KINDS),
        Permission(JobView.resource, ("list", "watch")),
        *(Permission(kind.resource, ("list",)) for kind in GROUP_KINDS),
        Permission(Lease.resource, ("list",), namespace=LEASE_NAMESPACE),
        Permission(SizingPolicy.resource, ("list", "watch")),
        Permission(SizingPolicy.resource, ("patch",), "status"),
        Permission(NodeView.resource, ("patch",)),
        Permission(NodeMetrics.resource, ("list",)),
        *(
            Permission(api.resource(kind), ("list", "patch"))
            for api in SCALED
            for kind in (api.kind, "Machine")
            if (api, kind) != (MACHINE_POOLS, "Machine")
        ),
        *(Permission(api.resource(api.kind), ("patch",), "scale") for api in SCALED),
        Permission(CLUSTER_API.resource("MachineSet"), ("list",)),
        Permission(ConfigMap.resource, ("get", "create", "patch"), namespace=namespace),
        *leader_permissions(namespace, SIZER_NAME),
    ]


class SizerService(LeaderElectedService):
    def __init__(
        self,
        client: Client,
        namespace: str,
        sources: Sources,
        placeholders: PlaceholderSettings | None = None,
    ) -> None:
        """`namespace` has its Lease and its histories."""
        super().__init__(client, namespace, SIZER_NAME, EventRecorder(client, SIZER_NAME), metrics.LEADING)
        self._sources, self._placeholders = sources, placeholders or PlaceholderSettings()
        self._loop: SizingLoop | None = None

    def ready(self) -> bool:
        """A standby is ready too, or a rolling update could never replace the leader."""
        return self._loop is None or self._loop.informers.connected

    async def check(self) -> None:
        try:
            await self._client.discover(SizingPolicy.resource.api_version, SizingPolicy.resource.kind)
        except NotFound:
            fix = "Run `berth install --sizer` against it."
            raise NotFound(
                f"{self._client.connection.server} has no CRD for SizingPolicy. {fix}", 404
            ) from None
        await require(self._client, permissions(self._namespace))

    async def lead(self, leadership: Leadership) -> None:
        self._loop = SizingLoop(
            self._client, self._namespace, self._sources, self._placeholders, leadership, self._events
        )
        try:
            await self._loop.run()
        finally:
            self._loop = None
            metrics.show([])
