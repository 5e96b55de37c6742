"""How many of a gang's waiting pods need room at once, by the scheduler's own rule."""

from collections.abc import Iterable, Sequence

from berth.api.batch import Job
from berth.api.gang import gang_key
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.schedule.core.gangs import FailedPod, Gangs, SucceededPod
from berth.schedule.core.quorum import quorum


class Quorums:
    def __init__(self, objects: Iterable[Object], pods: Iterable[Pod], now: float) -> None:
        """`pods` wait, or are on nodes that stay."""
        self._gangs, self._now = Gangs(set()), now
        for each in objects:
            if isinstance(each, Job):
                self._gangs.put_job(each)
            elif isinstance(each, SucceededPod | FailedPod):
                self._gangs.put_ended(each)
        for pod in pods:
            if (key := gang_key(pod.namespace, pod.metadata.labels)) and not pod.metadata.deletion_timestamp:
                self._gangs.put_pod(key, pod)
                if pod.spec.node_name:
                    self._gangs.count(key, pod.key, 1)

    def at_least(self, waiting: Sequence[Pod]) -> int:
        gang = self._gangs.of(waiting[0])
        assert gang
        member_counts = self._gangs.member_counts(gang, waiting[0], self._now)
        if self._gangs.size(gang) is None:  # A PodGroup has it, and those are not read.
            member_counts = member_counts._replace(lacking=0 if gang.placed else len(waiting))
        return max(quorum(member_counts).at_least, 1)
