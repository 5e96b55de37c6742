"""The kinds from which the API server fills in a new pod."""

from berth.api.meta import NO_LABELS, Int32, Labels, Model, Object, Resource
from berth.api.pod import Resources, Toleration
from berth.api.quantity import NO_RESOURCES, ResourceList


class PriorityClass(Object):
    resource = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


class Overhead(Model):
    pod_fixed: ResourceList = NO_RESOURCES


class RuntimeScheduling(Model):
    node_selector: Labels = NO_LABELS
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object):
    resource = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class Limit(Model):
    type: str = ""
    min: ResourceList = NO_RESOURCES
    max: ResourceList = NO_RESOURCES
    default: ResourceList = NO_RESOURCES
    default_request: ResourceList = NO_RESOURCES


class LimitRangeSpec(Model):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object):
    resource = Resource("v1", "LimitRange", "limitranges")
    spec: LimitRangeSpec = LimitRangeSpec()

    @property
    def for_containers(self) -> Limit:
        return next((limit for limit in self.spec.limits if limit.type == "Container"), Limit())

    @property
    def defaults(self) -> Resources:
        limit = self.for_containers
        limits = ResourceList({**limit.max, **limit.default})
        return Resources(ResourceList({**limit.min, **limits, **limit.default_request}), limits)
