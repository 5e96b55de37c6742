"""What holds free room in a pool that another autoscaler sizes."""

from berth.api.meta import Condition, Model, Object, Resource
from berth.api.pod import Pod

PLACEHOLDER_LABEL = "berth.dev/placeholder"
"""Its value is the uid of the SizingPolicy."""
SPEC_ANNOTATION = "berth.dev/placeholder-spec"
"""A digest of what the placeholders were made from."""
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")


def is_placeholder(pod: Pod) -> bool:
    """The label alone would let a pod hide that ordinary work cannot preempt."""
    return PLACEHOLDER_LABEL in pod.metadata.labels and (pod.spec.priority or 0) < 0


class _Spec(Model):
    replicas: int = 0


class _Status(Model):
    conditions: tuple[Condition, ...] = ()


class PlaceholderSet(Object):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class PlaceholderDeployment(PlaceholderSet):
    resource = Resource("apps/v1", "Deployment", "deployments")


class CapacityBuffer(PlaceholderSet):
    resource = Resource("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "capacitybuffers")
