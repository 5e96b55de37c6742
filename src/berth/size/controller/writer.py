"""All that the sizer writes, apart from histories."""

import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import structlog

from berth.api.machines import OWN_MARK, Machine
from berth.api.meta import Object, Resource, micro_time
from berth.api.sizing import PolicyStatus, SizingPolicy
from berth.kube.client import ApiError, Client, Conflict, unless_changed
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership, LeadershipLostError
from berth.runtime.status import write_status
from berth.size.controller import metrics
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

    def __init__(self, client: Client, leadership: Leadership, events: EventRecorder) -> None:
        self._client, self._leadership, self._events = client, leadership, events

    async def report(self, policy: SizingPolicy, status: PolicyStatus) -> None:
        if status == policy.status:
            return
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

    def recommend(self, decision: PolicyDecision, resize: Resize) -> None:
        before = resize.group.before
        if not before or before.desired != resize.replicas:
            self._events.record(decision.policy, "Recommended", "Sizing", _describe(decision, resize))

    async def resize(self, decision: PolicyDecision, resize: Resize) -> None:
        """Victims are marked first. If the sizer stops before it scales, its successor repairs the marks."""
        found, shrinks = resize.group.found, resize.shrinks
        assert found
        api, group = found.inventory.api, found.object
        if shrinks:
            victims = {each.machine.name: each.machine for each in resize.victims if each.machine}
            leaving = {each.name for each in resize.group.having("Leaving")}
            if spared := [
                each for each in found.staying if each.has_own_mark and each.name not in {*victims, *leaving}
            ]:
                # That changes the group, so the next round scales it.
                return await self.unmark(found, spared)
            for machine in victims.values():
                if not machine.is_marked(api):
                    await self._annotate(
                        found, machine, {api.delete_mark: "true", OWN_MARK: decision.policy.name}
                    )
        resource = api.resource(api.kind, found.inventory.version)
        await self._patch(resource, group, {"spec": {"replicas": resize.replicas}}, "scale")
        message = _describe(decision, resize)
        log.info("resized", policy=decision.policy.name, why=message)
        self._events.record(decision.policy, "ScaledIn" if shrinks else "ScaledOut", "Sizing", message)
        metrics.RESIZES.labels("in" if shrinks else "out").inc()
        return None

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
