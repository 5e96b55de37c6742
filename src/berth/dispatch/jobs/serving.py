"""The adapters of Deployments and LeaderWorkerSets, which have neither suspend nor managedBy.

On the hub their pods are gated for good. A copy is created with no replicas, and gets them when it starts.
"""

from collections.abc import Iterator, Sequence

from berth.api import job_kinds
from berth.api.kueue import Document, PodSet
from berth.api.multikueue import UNSTARTED_ANNOTATION
from berth.api.pod import Pod
from berth.dispatch.jobs.custom import CustomJob, Part
from berth.dispatch.jobs.documents import at, count_at, maps_at, number_at, with_value
from berth.dispatch.jobs.generic import Runtimes, no_runtimes

GATE = {"name": "berth.dev/dispatched"}
REPLICAS_ANNOTATION = "berth.dev/replicas"
"""On a copy."""
_GATES = "spec", "schedulingGates"
_GROUP = "leaderWorkerTemplate"


class _Gated(CustomJob):
    is_serving, is_mirrored = True, False
    managed_by_path = ()

    def __init__(self, item: job_kinds.JobObject, runtimes: Runtimes = no_runtimes) -> None:
        super().__init__(item, runtimes)
        self.suspended = UNSTARTED_ANNOTATION in self.metadata.annotations and not self.spec.get("replicas")

    def gangs(self, pod_sets: Sequence[PodSet]) -> list[dict[str, int]]:
        """Each replica is of use alone, and they are replaced one by one."""
        return []

    @classmethod
    def owner_of(cls, pod: Pod) -> None:
        """Kueue makes a Workload for each replica, and none for the whole."""

    @property
    def has_ready_pods(self) -> bool:
        return bool(number_at(self.status, "readyReplicas"))

    @property
    def readiness(self) -> tuple[bool, str]:
        ready, wanted = number_at(self.status, "readyReplicas"), self._replicas
        return ready >= wanted, f"{ready} of {wanted} replicas are ready"

    def held_spec(self) -> Document:
        spec = self.spec
        for path in ((*part.path, *_GATES) for part in self.parts()):
            if GATE not in (gates := maps_at(spec, *path)):
                spec = with_value(spec, path, [*gates, GATE])
        return spec

    def spec_with_suspend(self, suspend: bool) -> Document:
        return self.spec | {"replicas": 0 if suspend else self._replicas}

    def copy_annotations(self) -> dict[str, str]:
        return super().copy_annotations() | {REPLICAS_ANNOTATION: str(self._replicas)}

    @property
    def _replicas(self) -> int:
        """Of a copy that has not started, those that it will have."""
        text = self.metadata.annotations.get(REPLICAS_ANNOTATION, "") if self.suspended else ""
        return int(text) if text.isdecimal() and len(text) < 10 else count_at(self.spec, "replicas")

    def _template(self, part: Part) -> Document:
        template = super()._template(part)
        others = [each for each in maps_at(template, *_GATES) if each != GATE]
        ungated: Document = with_value(template, _GATES, others or None)
        return ungated

    def _outcome(self) -> None:
        """It never ends."""


class Deployment(_Gated):
    model = job_kinds.Deployment

    def parts(self) -> Iterator[Part]:
        yield Part("main", self._replicas, ("template",))


class LeaderWorkerSet(_Gated):
    model = job_kinds.LeaderWorkerSet
    name_label = "leaderworkerset.sigs.k8s.io/name"

    def parts(self) -> Iterator[Part]:
        size, workers = count_at(self.spec, _GROUP, "size"), (_GROUP, "workerTemplate")
        if at(self.spec, _GROUP, "leaderTemplate"):
            yield Part("leader", self._replicas, (_GROUP, "leaderTemplate"))
            yield Part("worker", self._replicas * max(size - 1, 0), workers)
        else:
            yield Part("main", self._replicas * size, workers)
