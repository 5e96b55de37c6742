"""berth cannot allocate devices for resource claims, so it must not bind a pod that has one."""

from collections.abc import Iterable

from berth.api.pod import Pod
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import Arguments, FilterPlugin, Rejection, Unschedulable


class DynamicResourcesArgs(Arguments):
    filter_timeout: str = ""
    """kube-scheduler writes it into every configuration that it prints. This filter takes no time."""


class DynamicResources(FilterPlugin[None]):
    Args = DynamicResourcesArgs

    def pre_filter(self, pod: Pod, footprint: Footprint) -> None:
        if pod.spec.resource_claims:
            raise Unschedulable(
                "berth does not support dynamic resource claims (spec.resourceClaims); "
                "request the device as an extended resource, or use another scheduler for this pod"
            )

    def filter(self, state: None) -> Iterable[Rejection]:
        return ()
