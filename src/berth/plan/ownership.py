"""Which workloads already have pods."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from berth.api.meta import Labels, Object
from berth.api.pod import Pod
from berth.api.selectors import matches
from berth.plan.workloads import JOB_NAME, ReplicaSet, Workload


class Ownership:
    """Owners go by name: a manifest has no uid, and stands for the stored object of its name."""

    def __init__(
        self, pods: Sequence[Pod], replica_sets: Iterable[ReplicaSet], others: Iterable[Object]
    ) -> None:
        self._replica_sets = {each.key: each for each in replica_sets}
        self._owned = Counter[tuple[str, str, str]]()
        self._orphans: defaultdict[str, Counter[Labels]] = defaultdict(Counter)
        self._pods, self._labelled = pods, dict[str, set[tuple[str, str | None]]]()
        self._parents = {
            (each.namespace, owner.kind, owner.name)
            for each in others
            for owner in each.metadata.owner_references
        }
        for pod in pods:
            self._owned.update((pod.namespace, kind, name) for kind, name in self._owners(pod))
            if not pod.metadata.owner_references:
                self._orphans[pod.namespace][pod.metadata.labels] += 1

    def pods_of(self, workload: Workload) -> int:
        owned = self._owned[workload.namespace, workload.resource.kind, workload.name]
        if not owned and isinstance(workload, ReplicaSet):
            selector, orphans = workload.spec.selector.requirements, self._orphans[workload.namespace]
            return sum(count for labels, count in orphans.items() if matches(selector, labels))
        return owned

    def owns_any(self, job: Object, name_label: str) -> bool:
        """A pod, or an object that makes pods. Its operator gives each pod its name in that label."""
        if name_label not in self._labelled:
            self._labelled[name_label] = {
                (pod.namespace, pod.metadata.labels.get(name_label)) for pod in self._pods
            }
        key = job.namespace, job.resource.kind, job.name
        return (
            key in self._owned
            or key in self._parents
            or (job.namespace, job.name) in self._labelled[name_label]
        )

    def _owners(self, pod: Pod) -> Iterator[tuple[str, str]]:
        for owner in pod.metadata.owner_references:
            yield owner.kind, owner.name
            if owner.kind == "ReplicaSet":
                known = self._replica_sets.get(f"{pod.namespace}/{owner.name}")
                if known and known.metadata.owner_references:
                    yield from ((above.kind, above.name) for above in known.metadata.owner_references)
                else:
                    yield "Deployment", owner.name.rpartition("-")[0]
        if not pod.metadata.owner_references:
            stem, _, ordinal = pod.name.rpartition("-")
            if ordinal.isdigit():
                yield "StatefulSet", stem
            if job := pod.metadata.labels.get(JOB_NAME):
                yield "Job", job
