"""Prefers nodes that already hold the pod's images, the more so the larger and more widespread those are."""

import numpy as np

from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, ScorePlugin, Scores
from berth.schedule.core.nodes import MAX_AMOUNT, Amounts

_TOO_SMALL_TO_MATTER = 23 * 2**20
_ENOUGH_PER_CONTAINER = 1000 * 2**20


class ImageLocality(ScorePlugin[Scores]):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._scores = self.nodes.cached(self._score_images)
        self._bytes_saved = self.nodes.cached(self._weigh_image, size=64)

    def pre_score(self, pod: Pod, footprint: Footprint) -> Scores:
        return self._scores(
            tuple(container.image for container in pod.spec.init_containers + pod.spec.containers)
        )

    def score(self, scores: Scores, feasible: Mask) -> Scores:
        return scores

    def _score_images(self, images: tuple[str, ...]) -> Scores:
        held = [image for image in map(_with_tag, images) if image in self.nodes.images]
        if not held:
            return 0
        low, high = _TOO_SMALL_TO_MATTER, _ENOUGH_PER_CONTAINER * len(images)
        saved: Amounts = np.sum([self._bytes_saved(image) for image in held], axis=0)
        scores: Scores = (MAX_SCORE * (saved.clip(low, high) - low) // (high - low)).astype(np.int32)
        return scores

    def _weigh_image(self, image: str) -> Amounts:
        sizes = self.nodes.images[image]
        # Where nodes disagree, kube-scheduler believes the first that it lists.
        size = min(sizes[min(sizes, key=self.nodes.names.__getitem__)], MAX_AMOUNT)
        saved = np.zeros(self.nodes.width, np.int64)
        saved[list(sizes)] = int(max(size, 0) * (len(sizes) / self.nodes.count))
        return saved


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
