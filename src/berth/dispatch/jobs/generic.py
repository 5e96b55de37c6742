"""What dispatch knows of a job of any kind. Each kind has a small adapter, as in Kueue."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, Self, TypeAlias

from berth.api.kueue import (
    GROUP,
    MIN_PARALLELISM_ANNOTATION,
    PRIORITY_LABEL,
    QUEUE_LABEL,
    TIME_LIMIT_LABEL,
    Document,
    JobKey,
    PodSet,
)
from berth.api.meta import Condition, MetaWithFinalizers, Model, Object
from berth.api.pod import Pod
from berth.api.topology import TOPOLOGY_ANNOTATIONS

COMPLETE, FAILED = "Complete", "Failed"
"""The types of an outcome."""
WAITING = "Waiting for quota and a cluster; `berth jobs` says why"

Runtimes: TypeAlias = Callable[[type[Object]], Mapping[str, Object]]
"""Gives those of one kind that a job's server has, by key."""


def no_runtimes(_: type[Object]) -> Mapping[str, Object]:
    return {}


class GenericJob(ABC):
    """One version of a job on the hub, or of its copy. `item` has a `spec` that is kept whole."""

    model: ClassVar[type[Object]]
    is_serving: ClassVar[bool] = False
    """It never ends, and its changes are passed on to its copy."""
    is_mirrored: ClassVar[bool] = True
    """Whether the hub's operator leaves it to berth, so that its suspend and status can follow the copy's."""
    owns_templates: ClassVar[bool] = True
    """If not, its copy can have no other scheduler, and name no other objects."""
    is_dispatched: bool
    """Whether it is for MultiKueue to run, and not for the hub."""
    suspended: bool
    outcome: Condition | None
    succeeded: int
    failed: int
    """Both count pods."""

    def __init__(self, item: Any, runtimes: Runtimes = no_runtimes) -> None:
        self.item: Object = item
        self.runtimes = runtimes
        self.metadata: MetaWithFinalizers = item.metadata
        self.spec: Document = item.spec
        self.status: Model | Document = item.status
        self.key = JobKey(item.resource.kind, self.metadata.namespace, self.metadata.name)

    @abstractmethod
    def pod_sets(self) -> tuple[PodSet, ...]:
        """Each with the most pods that run at once. Without the labels that an API server generates."""

    @abstractmethod
    def pods_due(self) -> dict[str, int]:
        """How many pods it wants now, by pod set."""

    @classmethod
    @abstractmethod
    def owner_of(cls, pod: Pod) -> tuple[str, str] | None:
        """The name of the job and of the pod set, if the pod is of this kind of job."""

    @classmethod
    @abstractmethod
    def pod_labels(cls, name: str, uid: str) -> dict[str, str]:
        """Those that each pod of such a job gets on a cluster."""

    @property
    def may_lack_pods(self) -> bool:
        """False if its status shows that its controller has not got to it, or has made every pod."""
        return True

    @property
    @abstractmethod
    def has_made_pods(self) -> bool: ...

    @property
    @abstractmethod
    def has_ready_pods(self) -> bool: ...

    @abstractmethod
    def spec_with_suspend(self, suspend: bool) -> Document: ...

    @abstractmethod
    def copy_spec(self, pod_sets: Sequence[PodSet]) -> Document:
        """For a cluster's own controller to run, with these counts and templates, and suspended."""

    def spec_with_retries_given_back(self, copy: Self) -> Document | None:
        """For a running copy that has spent some on pods which its cluster took away."""
        return None

    @abstractmethod
    def suspended_status(self, now: datetime) -> Model | Document:
        """While it waits."""

    @abstractmethod
    def mirrored_status(self, copy: Self, earlier_failures: int) -> Model | Document:
        """A copy's status, as far as the hub allows a job that may have run elsewhere before."""

    @abstractmethod
    def ended_as(self, outcome: Condition, succeeded: int, failed: int) -> Self:
        """In place of a copy of which only a record is left."""

    def check_dispatchable(self) -> None:  # noqa: B027
        """Raises FieldError if it cannot be held or stopped, although a cluster could run it."""

    def gangs(self, pod_sets: Sequence[PodSet]) -> list[dict[str, int]]:
        """The pods that are made together, by pod set."""
        return [{each.name: each.count for each in pod_sets}]

    def copy_annotations(self) -> dict[str, str]:
        return {}

    def priority_class(self, pod_sets: Sequence[PodSet]) -> str:
        return next(filter(None, (each.template["spec"].get("priorityClassName") for each in pod_sets)), "")

    @property
    def is_queued(self) -> bool:
        return self.is_dispatched and not self.metadata.deletion_timestamp

    @property
    def version(self) -> str:
        """Changes with its spec."""
        return str(self.metadata.generation)

    @property
    def workload_name(self) -> str:
        return _workload_name(self.model.resource.api_version, self.key, self.metadata.uid)

    @property
    def workload_key(self) -> str:
        return f"{self.key.namespace}/{self.workload_name}"

    @property
    def time_limit(self) -> int | None:
        seconds = self.metadata.labels.get(TIME_LIMIT_LABEL, "")
        return (int(seconds) or None) if seconds.isdecimal() and len(seconds) < 10 else None

    @property
    def deadline(self) -> int | None:
        """The seconds after which it is stopped."""
        return self.time_limit

    @property
    def min_count(self) -> int | None:
        pods = self.metadata.annotations.get(MIN_PARALLELISM_ANNOTATION, "")
        return (int(pods) or None) if pods.isdecimal() and len(pods) < 10 else None

    def unhonoured(self, pod_sets: Sequence[PodSet]) -> list[str]:
        """Kueue's labels and annotations that mean nothing to berth."""
        keys = [*self.metadata.labels, *self.metadata.annotations]
        for each in pod_sets:
            keys += [
                key for key in each.template["metadata"]["annotations"] if key not in TOPOLOGY_ANNOTATIONS
            ]
        honoured = (
            QUEUE_LABEL,
            PRIORITY_LABEL,
            self.time_limit and TIME_LIMIT_LABEL,
            self.min_count and MIN_PARALLELISM_ANNOTATION,
        )
        return [key for key in keys if key not in honoured and key.startswith(f"{GROUP}/")]


@lru_cache(maxsize=4096)
def _workload_name(api_version: str, job: JobKey, uid: str) -> str:
    """As Kueue names it."""
    digest = hashlib.sha1(
        f"{job.kind}\n{api_version.rpartition('/')[0]}\n{job.name}\n{uid}".encode()
    ).hexdigest()
    return f"{job.kind.lower()}-{job.name}-{digest[:5]}"
