"""Whether nodes that a cluster can add would hold a Job's pods."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from berth.api.meta import Labels, ObjectMeta
from berth.api.node import HOSTNAME, Node, NodeSpec, NodeStatus
from berth.api.node_groups import NodeTemplate
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.nodes import Nodes
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE


def pods_per_node(pod: Pod, nodes: Nodes, *, when_empty: bool = False) -> NDArray[np.int64]:
    """By resources alone, so an upper bound."""
    amounts = nodes.allocatable if when_empty else nodes.free
    pods = amounts["pods"] * nodes.present
    for resource, amount in pod_requests(pod).amounts:
        if resource not in amounts or amount > np.iinfo(np.int64).max:
            return np.zeros_like(pods)
        pods = np.minimum(pods, amounts[resource] // amount)
    return pods.clip(min=0)


def pods_on_new_nodes(pod: Pod, groups: Iterable[tuple[NodeTemplate, int]]) -> int:
    """How many such pods the groups hold at most, once each has added that many nodes."""
    alone = Pod(pod.metadata, replace(pod.spec.without_neighbours(), resource_claims=()))
    total = 0
    for template, nodes in groups:
        cluster = Cluster([_node(template)])
        if nodes and Scheduler(cluster, DEFAULT_PROFILE).decide(alone).node:
            total += nodes * int(pods_per_node(pod, cluster.nodes).sum())
    return total


def _node(template: NodeTemplate) -> Node:
    metadata = ObjectMeta("new", labels=Labels(template.labels | {HOSTNAME: "new"}))
    return Node(metadata, NodeSpec(taints=template.taints), NodeStatus(allocatable=template.allocatable))
