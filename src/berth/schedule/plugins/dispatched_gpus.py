"""GPU pods that the hub has sent prefer the node with the fewest GPUs left, which keeps others whole."""

import numpy as np

from berth.api.gpu import PACKED_LABEL
from berth.api.pod import Pod
from berth.api.requests import is_extended
from berth.columns import Mask
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, ScorePlugin, Scores


class DispatchedGpus(ScorePlugin[str]):
    def pre_score(self, pod: Pod, footprint: Footprint) -> str | None:
        if PACKED_LABEL not in pod.metadata.labels:
            return None
        devices = (name for name, _ in footprint.requests.amounts if is_extended(name))
        return next((name for name in devices if name in self.nodes.allocatable), None)

    def score(self, device: str, feasible: Mask) -> Scores:
        free = self.nodes.free[device] * feasible
        return (MAX_SCORE - MAX_SCORE * free // max(free.item(free.argmax()), 1)).astype(np.int32)
