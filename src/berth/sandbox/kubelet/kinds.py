"""Pods and Nodes, with the fields that only a kubelet reads."""

from berth.api.meta import Condition
from berth.api.node import Node, NodeStatus
from berth.api.pod import Pod, PodSpec
from berth.api.quantity import ResourceList

_DEFAULT_CAPACITY = ResourceList.from_json({"pods": "110"})


class BoundPodSpec(PodSpec):
    restart_policy: str = "Always"


class BoundPod(Pod):
    spec: BoundPodSpec = BoundPodSpec()

    @property
    def runs_to_completion(self) -> bool:
        return self.spec.restart_policy != "Always"


class KubeletNodeStatus(NodeStatus):
    conditions: tuple[Condition, ...] = ()


class KubeletNode(Node):
    status: KubeletNodeStatus = KubeletNodeStatus()

    @property
    def capacity(self) -> ResourceList:
        return ResourceList({**_DEFAULT_CAPACITY, **self.status.allocatable, **self.status.capacity})

    @property
    def allocatable(self) -> ResourceList:
        return ResourceList({**self.capacity, **self.status.allocatable})
