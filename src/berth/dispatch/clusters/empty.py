"""Whether pods with claims or a topology would fit an empty cluster, which their requests cannot tell."""

from collections.abc import Callable, Hashable, Sequence

from cachetools import LRUCache
from msgspec.structs import replace

from berth.api.meta import Object
from berth.api.node import HOSTNAME, Node
from berth.api.pod import Pod, PodSpec
from berth.api.resource import DeviceClass, ResourceClaimTemplate, ResourceSlice
from berth.api.selectors import Requirement
from berth.api.topology import Topology, TopologyRequest
from berth.schedule.core import fit
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.framework import Profile
from berth.schedule.core.scheduler import Scheduler

_KINDS = Node, DeviceClass, ResourceSlice, ResourceClaimTemplate, Topology
_REMEMBERED = 256


class EmptyCluster:
    """A copy of the nodes and devices of `real`. Give it each later change to those."""

    def __init__(self, real: Cluster, profile_for: Callable[[Pod], Profile]) -> None:
        self._cluster, self._profile_for = real.without_pods(), profile_for
        self._schedulers: dict[str, Scheduler] = {}
        self._answers = LRUCache[Hashable, str](_REMEMBERED)

    def put(self, item: Object) -> None:
        if isinstance(item, _KINDS) and self._cluster.put(item):
            self._answers.clear()

    def delete(self, model: type[Object], key: str) -> None:
        if issubclass(model, _KINDS):
            self._cluster.delete(model, key)
            self._answers.clear()

    def refusal(self, key: Hashable, pod_sets: Sequence[fit.PodSet]) -> str:
        """Empty if they would fit. `key` stands for the pod sets."""
        if key not in self._answers:
            self._answers[key] = self._unknown_level(pod_sets) or self._refusal(pod_sets)
        return self._answers[key]

    def _unknown_level(self, pod_sets: Sequence[fit.PodSet]) -> str:
        for pod, _ in pod_sets:
            if request := TopologyRequest.of(pod.metadata.annotations, pod.metadata.labels):
                for level in filter(None, (request.level * request.is_required, request.slice_level)):
                    has_it = self._cluster.nodes.labels.select((Requirement(level, "Exists"),))
                    if level != HOSTNAME and not has_it.any():
                        return f"no node has the label {level}, which the pods require as a topology level"
        return ""

    def _refusal(self, pod_sets: Sequence[fit.PodSet]) -> str:
        first = pod_sets[0].template
        if (name := first.spec.scheduler_name) not in self._schedulers:
            self._schedulers[name] = Scheduler(self._cluster, self._profile_for(first))
        answer = fit.check(
            self._schedulers[name],
            [fit.PodSet(replace(pod, spec=alone(pod.spec)), size) for pod, size in pod_sets],
        )
        return "" if answer.fits else in_words(answer, pod_sets)


def in_words(refused: fit.Fit, pod_sets: Sequence[fit.PodSet]) -> str:
    wanted = sum(each.size for each in pod_sets)
    fitting = f"only {refused.found} of the {wanted} pods fit; then " if refused.found else ""
    return fitting + refused.message.rstrip(".")


def alone(spec: PodSpec) -> PodSpec:
    """Without what it needs of other pods, of volumes and of shared claims, which empty nodes lack."""
    own = tuple(each for each in spec.resource_claims if each.resource_claim_template_name)
    return replace(spec.without_neighbours(), resource_claims=own)
