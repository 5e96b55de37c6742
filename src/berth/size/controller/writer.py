"""All that the sizer writes, apart from histories."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import structlog

from berth.api.machines import OWN_MARK, Machine
from berth.api.meta import Namespace, Object, Resource, micro_time
from berth.api.placeholders import POD_TEMPLATES, CapacityBuffer, PlaceholderDeployment, PlaceholderSet
from berth.api.pod_policies import PriorityClass
from berth.api.sizing import PolicyStatus, PoolStatus, SizingPolicy
from berth.kube.client import ApiError, Client, Conflict, NotFound, unless_changed
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership, LeadershipLostError
from berth.runtime.status import write_status
from berth.size.controller import metrics
from berth.size.controller.placeholders import PlaceholderSettings, manifests, priority_class
from berth.size.core.actions import (
    Action,
    DeletePlaceholders,
    KeepPlaceholders,
    Recommend,
    Scale,
    Taint,
    Unmark,
    Untaint,
    WriteStatus,
)
from berth.size.core.decide import PolicyDecision
from berth.size.core.groups import FoundGroup
from berth.size.core.plan import Resize
from berth.size.core.snapshot import NodeView
from berth.size.core.status import arithmetic
from berth.size.core.taints import SCALE_IN

CANCELLED = "berth.dev/scale-in-cancelled"

log = structlog.get_logger()


class Writer:
    """Each write names the version that the decision saw, and raises Conflict if there is a newer one."""

    def __init__(
        self, client: Client, leadership: Leadership, events: EventRecorder, settings: PlaceholderSettings
    ) -> None:
        self._client, self._leadership, self._events, self._settings = client, leadership, events, settings

    async def perform(self, action: Action) -> None:
        match action:
            case WriteStatus(decision):
                await self.report(decision.policy, decision.status)
            case Recommend(decision, resize):
                self._events.record(decision.policy, "Recommended", "Sizing", _describe(decision, resize))
            case Scale(decision, resize):
                await self.resize(decision, resize)
            case KeepPlaceholders(decision, status):
                await self.keep_placeholders(decision.policy, status)
            case DeletePlaceholders(found):
                await self.delete_placeholders(found)
            case Unmark(group, machines):
                await self.unmark(group, machines)
            case Taint(node):
                with suppress(NotFound):
                    await self.taint(node)
            case Untaint(node):
                with suppress(NotFound):
                    await self.untaint(node)

    async def report(self, policy: SizingPolicy, status: PolicyStatus) -> None:
        self._require_lease()
        stored = (await write_status(self._client, policy, status)).status
        if any(each.backoff for each in status.groups) and not any(each.backoff for each in stored.groups):
            raise ApiError(
                "the CRD of SizingPolicy is too old to store a back-off; run `berth install --sizer`"
            )
        known = {(each.type, each.reason) for each in policy.status.conditions}
        for each in status.conditions:
            if each.status == "False" and (each.type, each.reason) not in known:
                self._events.record(
                    policy, each.reason, "Sizing", each.message, warning=each.type != "Forecasting"
                )

    async def keep_placeholders(self, policy: SizingPolicy, status: PoolStatus) -> None:
        assert policy.spec.pool
        self._require_lease()
        if status.kept_as == PlaceholderDeployment.resource.kind:
            with suppress(Conflict):
                await self._client.create(PriorityClass.resource, priority_class(policy.spec.pool))
        for resource, body in manifests(policy, status, self._settings.image):
            try:
                await self._client.apply(resource, body, namespace := self._settings.namespace)
            except NotFound:  # Without the chart, nobody has made the namespace.
                await self._client.create(Namespace.resource, {"metadata": {"name": namespace}})
                await self._client.apply(resource, body, namespace)
        log.info("set placeholders", policy=policy.name, replicas=status.desired, why=status.decided_by)

    async def delete_placeholders(self, found: PlaceholderSet) -> None:
        self._require_lease()
        if isinstance(found, CapacityBuffer):
            with suppress(NotFound):
                await self._client.delete(POD_TEMPLATES, found.name, found.namespace)
        with suppress(NotFound):
            await self._client.delete(found.resource, found.name, found.namespace, uid=found.metadata.uid)

    async def resize(self, decision: PolicyDecision, resize: Resize) -> None:
        """Victims are marked first. If the sizer stops before it scales, its successor repairs the marks."""
        found, shrinks = resize.group.found, resize.shrinks
        assert found
        api, group = found.inventory.api, found.object
        for machine in (each.machine for each in resize.victims):
            if machine and not machine.is_marked(api):
                await self._annotate(
                    found, machine, {api.delete_mark: "true", OWN_MARK: decision.policy.name}
                )
        resource = api.resource(api.kind, found.inventory.version)
        await self._patch(resource, group, {"spec": {"replicas": resize.replicas}}, "scale")
        message = _describe(decision, resize)
        log.info("resized", policy=decision.policy.name, why=message)
        self._events.record(decision.policy, "ScaledIn" if shrinks else "ScaledOut", "Sizing", message)
        metrics.RESIZES.labels("in" if shrinks else "out").inc()

    async def unmark(self, found: FoundGroup, machines: Sequence[Machine]) -> None:
        """The group's version moves first, so a scale-in that is still on its way cannot land unmarked."""
        api, version = found.inventory.api, found.inventory.version
        fence = {"metadata": {"annotations": {CANCELLED: micro_time(time.time())}}}
        await self._patch(api.resource(api.kind, version), found.object, fence)
        for machine in machines:
            await self._annotate(found, machine, {api.delete_mark: None, OWN_MARK: None})
            log.info("took a mark back", machine=machine.key)

    async def taint(self, node: NodeView) -> None:
        if node.spec.taints:
            await self._edit(node, {"op": "add", "path": "/spec/taints/-", "value": SCALE_IN})
        else:
            await self._patch(node.resource, node, {"spec": {"taints": [SCALE_IN]}})

    async def untaint(self, node: NodeView) -> None:
        await self._edit(node, {"op": "remove", "path": f"/spec/taints/{node.spec.taints.index(SCALE_IN)}"})
        log.info("took a taint back", node=node.name)

    async def _edit(self, node: NodeView, operation: dict[str, Any]) -> None:
        """A merge patch would write the other taints back, without the fields that berth does not read."""
        self._require_lease()
        version = {
            "op": "replace",
            "path": "/metadata/resourceVersion",
            "value": node.metadata.resource_version,
        }
        try:
            await self._client.patch(node.resource, node.name, [version, operation], strategy="json")
        except ApiError as error:  # A path that is gone is refused before the version is compared.
            if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
                raise Conflict(str(error), HTTPStatus.CONFLICT) from None
            raise

    async def _annotate(
        self, found: FoundGroup, machine: Machine, annotations: Mapping[str, str | None]
    ) -> None:
        resource = found.inventory.api.resource("Machine", found.inventory.version)
        await self._patch(resource, machine, {"metadata": {"annotations": annotations}})

    async def _patch(
        self, resource: Resource, item: Object, body: dict[str, Any], subresource: str = ""
    ) -> bytes:
        self._require_lease()
        patch = unless_changed(item, body)
        return await self._client.patch(resource, item.name, patch, item.namespace, subresource=subresource)

    def _require_lease(self) -> None:
        if not self._leadership.held:
            raise LeadershipLostError("the Lease has lapsed")


def _describe(decision: PolicyDecision, resize: Resize) -> str:
    change = (
        f"{resize.group.spec.key} from {resize.group.replicas} to {resize.replicas}: {resize.why.message}"
    )
    return f"{change}. {arithmetic(decision.status.resources)}"
