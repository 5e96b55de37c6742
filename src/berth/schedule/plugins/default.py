"""kube-scheduler's default profile, with GpuShares and PodSetTopology, which are idle until a pod asks."""

from berth.schedule.core.framework import Profile
from berth.schedule.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from berth.schedule.plugins.dynamic_resources import DynamicResources
from berth.schedule.plugins.gpu_shares import GpuShares
from berth.schedule.plugins.image_locality import ImageLocality
from berth.schedule.plugins.inter_pod_affinity import InterPodAffinity
from berth.schedule.plugins.node_affinity import NodeAffinity
from berth.schedule.plugins.node_name import NodeName
from berth.schedule.plugins.node_ports import NodePorts
from berth.schedule.plugins.node_resources_fit import NodeResourcesFit
from berth.schedule.plugins.node_unschedulable import NodeUnschedulable
from berth.schedule.plugins.node_volume_limits import NodeVolumeLimits
from berth.schedule.plugins.pod_set_topology import PodSetTopology
from berth.schedule.plugins.pod_topology_spread import PodTopologySpread
from berth.schedule.plugins.taint_toleration import TaintToleration
from berth.schedule.plugins.volume_binding import VolumeBinding
from berth.schedule.plugins.volume_restrictions import VolumeRestrictions
from berth.schedule.plugins.volume_zone import VolumeZone

DEFAULT_PROFILE = Profile(
    filters=(
        NodeUnschedulable,
        NodeName,
        TaintToleration,
        NodeAffinity,
        NodePorts,
        NodeResourcesFit,
        GpuShares,
        VolumeRestrictions,
        NodeVolumeLimits,
        VolumeBinding,
        VolumeZone,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
        PodSetTopology,
    ),
    weights={
        TaintToleration: 3,
        NodeAffinity: 2,
        PodTopologySpread: 2,
        InterPodAffinity: 2,
        NodeResourcesFit: 1,
        NodeResourcesBalancedAllocation: 1,
        ImageLocality: 1,
        PodSetTopology: 2,
    },
)
