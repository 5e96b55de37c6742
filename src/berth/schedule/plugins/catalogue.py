"""The plugins and the profiles that come with berth, by name."""

from typing import Any

from berth.schedule.core.framework import FilterPlugin, Plugin, Profile
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.schedule.plugins.dispatched_gpus import DispatchedGpus
from berth.schedule.plugins.epsilon import NodeStatus, RepeatPriority, ResourcePriority
from berth.schedule.plugins.gpu_fragmentation import GpuFragmentation
from berth.schedule.plugins.image_locality import ImageLocality
from berth.schedule.plugins.inter_pod_affinity import InterPodAffinity
from berth.schedule.plugins.node_affinity import NodeAffinity
from berth.schedule.plugins.node_load import NodeLoad
from berth.schedule.plugins.pod_set_topology import PodSetTopology
from berth.schedule.plugins.pod_topology_spread import PodTopologySpread, SpreadArgs
from berth.schedule.plugins.taint_toleration import TaintToleration

_BEYOND_THE_DEFAULT: tuple[type[Plugin], ...] = (
    DispatchedGpus,
    NodeStatus,
    ResourcePriority,
    RepeatPriority,
    GpuFragmentation,
    NodeLoad,
)

PLUGINS: dict[str, type[Plugin]] = {
    plugin.__name__: plugin
    for plugin in (*DEFAULT_PROFILE.filters, *DEFAULT_PROFILE.weights, *_BEYOND_THE_DEFAULT)
}

# Epsilon lacks some filters, but a rule that a pod states is never skipped.
_READY_NODES: tuple[type[FilterPlugin[Any]], ...] = (NodeStatus, *DEFAULT_PROFILE.filters)

UNCONFIGURED_PROFILE = Profile(DEFAULT_PROFILE.filters, {**DEFAULT_PROFILE.weights, DispatchedGpus: 2})
"""Of a scheduler that is given neither a file nor another profile."""

PROFILES: dict[str, Profile] = {
    "default": DEFAULT_PROFILE,
    "epsilon": Profile(
        _READY_NODES,
        dict.fromkeys(
            (
                TaintToleration,
                NodeAffinity,
                ImageLocality,
                InterPodAffinity,
                ResourcePriority,
                RepeatPriority,
            ),
            1,
        ),
    ),
    "short-job": Profile(_READY_NODES, {}),
    # What a pod says that it prefers still counts. What spreads pods unasked does not.
    "gpu-packing": Profile(
        DEFAULT_PROFILE.filters,
        {
            TaintToleration: 3,
            NodeAffinity: 2,
            PodTopologySpread: 2,
            InterPodAffinity: 2,
            PodSetTopology: 2,
            GpuFragmentation: 1,
        },
        {PodTopologySpread: SpreadArgs(defaulting_type="List")},
    ),
}
