"""What the claims of a Workload's pods come to, by the templates and classes of the hub and the clusters."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.gpu import GPU, GPU_DRIVERS
from berth.api.meta import Object, object_key
from berth.api.resource import (
    DeviceClaim,
    DeviceClass,
    ExactRequest,
    InlineClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from berth.dispatch.clusters.remote import RemoteCluster
from berth.dispatch.jobs.workload_info import DeviceCharge, PodSetInfo, WorkloadInfo
from berth.schedule.core.devices.slices import Selection

HUB_KINDS: tuple[type[Object], ...] = (ResourceClaimTemplate, DeviceClass)
"""A standalone hub reads them, where they are served."""
QUOTA_ANNOTATION = "berth.dev/quota-resource"
"""On a DeviceClass: the resource under which queues count its devices."""

_GPU_CLASSES = GPU_DRIVERS | {"mig.nvidia.com": GPU, "vfio.gpu.nvidia.com": GPU}
_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([^"']+)""")


class ClaimResolver:
    """The hub's object counts before a cluster's of the same name."""

    def __init__(self, remotes: Mapping[str, RemoteCluster]) -> None:
        self.is_outdated = False
        """Whether `resolved` may answer otherwise than it did."""
        self._remotes = remotes
        self._on_hub = defaultdict[type[Object], dict[str, Any]](dict)
        self._most: dict[ExactRequest, int] = {}
        """For `allocationMode: All`."""

    def on_hub(self, key: str) -> ResourceClaimTemplate | None:
        return self._on_hub[ResourceClaimTemplate].get(key)

    def put(self, item: Object) -> None:
        """One of the hub's."""
        self._on_hub[type(item)][item.key] = item
        self.note_change(type(item))

    def delete(self, model: type[Object], key: str) -> None:
        self._on_hub[model].pop(key, None)
        self.note_change(model)

    def note_change(self, model: type[Object]) -> None:
        """Of an object of that kind, anywhere."""
        if model in HUB_KINDS or (self._most and model is ResourceSlice):
            self.is_outdated = True
            self._most.clear()

    def resolved(self, info: WorkloadInfo) -> WorkloadInfo:
        if not info.has_claims:
            return info
        return replace(info, pod_sets=tuple(self._pod_set(info.namespace, each) for each in info.pod_sets))

    def _pod_set(self, namespace: str, pod_set: PodSetInfo) -> PodSetInfo:
        claims, charges = [], []
        for claim in pod_set.spec.resource_claims:
            if name := claim.resource_claim_template_name:
                if template := self.on_hub(key := object_key(namespace, name)):
                    devices = replace(template.spec.spec.devices, config=())
                    claim = InlineClaim(claim.name, "", name, devices)
                charges += max(map(self._charges, self._specs(key)), key=_most_devices, default=[])
            claims.append(claim)
        spec = replace(pod_set.spec, resource_claims=tuple(claims))
        return replace(pod_set, spec=spec, device_charges=tuple(charges))

    def _specs(self, key: str) -> list[DeviceClaim]:
        theirs = (each.fit.cluster.devices.templates.get(key) for _, each in sorted(self._remotes.items()))
        own = self.on_hub(key)
        return [each.spec.spec.devices for each in ([own] if own else theirs) if each]

    def _charges(self, claim: DeviceClaim) -> list[tuple[DeviceCharge, ...]]:
        return [
            tuple(self._charge(each) for _, each in request.alternatives)
            for request in claim.requests
            if not (request.exactly and request.exactly.admin_access)
        ]

    def _charge(self, request: ExactRequest) -> DeviceCharge:
        name = request.device_class_name
        count = self._most_on_a_node(request) if request.allocation_mode == "All" else request.count
        theirs = (each.fit.cluster.devices.classes.get(name) for _, each in sorted(self._remotes.items()))
        classes = [each for each in (self._on_hub[DeviceClass].get(name), *theirs) if each]
        resources = (
            *(each.metadata.annotations.get(QUOTA_ANNOTATION, "").strip() for each in classes),
            *(each.spec.extended_resource_name for each in classes),
            _GPU_CLASSES.get(name, ""),
            *map(_gpu_of, classes),
        )
        return DeviceCharge(name, next(filter(None, resources), ""), max(count, 1))

    def _most_on_a_node(self, request: ExactRequest) -> int:
        if request not in self._most:
            most = 0
            for devices in (each.fit.cluster.devices for each in self._remotes.values()):
                if device_class := devices.classes.get(request.device_class_name):
                    selection, slices = Selection.of(device_class, request.selectors), devices.slices
                    most = max([most, *(slices.count_on(node, selection) for node in slices.node_names)])
            self._most[request] = most
        return self._most[request]


def _gpu_of(device_class: DeviceClass) -> str:
    """The resource of the GPU driver that its selectors name."""
    named = (name for each in device_class.spec.selectors for name in _DRIVER.findall(each.cel.expression))
    return next((GPU_DRIVERS[name] for name in named if name in GPU_DRIVERS), "")


def _most_devices(charges: Iterable[tuple[DeviceCharge, ...]]) -> int:
    return sum(max(each.devices for each in alternatives) for alternatives in charges)
