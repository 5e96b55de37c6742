"""A table of jobs, and the manifest that each of its rows stands for."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.api.batch import Job
from berth.api.gpu import GPU
from berth.api.kueue import MULTIKUEUE, PRIORITY_LABEL, QUEUE_LABEL, TIME_LIMIT_LABEL, WorkloadPriorityClass
from berth.api.meta import Labels, MetaWithFinalizers, ObjectMeta
from berth.api.quantity import spell
from berth.dispatch.jobs.workload_info import MAX_PODS
from berth.tables import Columns, Formats, read_columns

COLUMNS = ("name", "queue", "submit", "duration", "pods", "gpus")
OPTIONAL_COLUMNS = ("namespace", "cpu", "memory", "priority", "user", "limit")
MAX_SECONDS = 100 * 365 * 86_400
_DAY_NUMBERS, _MAX_DAYS = (36_526, 73_051), 1000
"""From 2000 to 2100."""
_MAX_GPUS = 1024


class TraceJob(NamedTuple):
    """`gpus`, `cpu` and `memory` are for each pod. Times are seconds."""

    name: str
    queue: str
    submit: float
    duration: float
    pods: int = 1
    gpus: int = 1
    namespace: str = "default"
    cpu: float = 0.0
    memory: float = 0.0
    priority: int = 0
    user: str = ""
    limit: float = 0.0

    @property
    def total_gpus(self) -> int:
        return self.pods * self.gpus

    def manifest(self, name: str) -> Job:
        """As the hub's webhook leaves it. Nothing in it tells the duration."""
        labels = {QUEUE_LABEL: self.queue}
        if self.priority:
            labels[PRIORITY_LABEL] = _class_name(self.priority)
        if self.limit:
            labels[TIME_LIMIT_LABEL] = str(int(np.ceil(self.limit)))
        spec: dict[str, Any] = {
            "parallelism": self.pods,
            "completions": self.pods,
            "template": _template(self.gpus, self.cpu, self.memory),
        }
        metadata = MetaWithFinalizers(name, namespace=self.namespace, labels=Labels(labels))
        return Job(metadata, spec | {"suspend": True, "managedBy": MULTIKUEUE})


def read_trace(data: bytes, namespace: str = "default", formats: Formats | None = None) -> list[TraceJob]:
    """In the table's order. Raises InputError."""
    table = read_columns(data, COLUMNS, OPTIONAL_COLUMNS, formats)
    submit = table.seconds_or_times("submit")
    _refuse(
        table,
        "submit",
        submit - submit.min() > MAX_SECONDS,
        "is over 100 years after the first; write seconds",
    )
    if _DAY_NUMBERS[0] < submit.min() and submit.max() < _DAY_NUMBERS[1] and np.ptp(submit) < _MAX_DAYS:
        problem = "may be a spreadsheet's day number; format the column as dates, or write seconds from 0"
        _refuse(table, "submit", submit % 1 != 0, problem)
    columns = (
        table.texts("name"),
        table.texts("queue"),
        submit.tolist(),
        _amounts(table, "duration", table.durations("duration"), MAX_SECONDS),
        table.integers("pods", least=1, most=MAX_PODS),
        table.integers("gpus", least=0, most=_MAX_GPUS),
        table.texts("namespace", namespace),
        _amounts(table, "cpu", table.numbers("cpu", 0), 10**6),
        _amounts(table, "memory", table.numbers("memory", 0), 2**50),
        table.integers("priority", 0, least=-(2**31), most=2**31 - 1),
        table.texts("user", ""),
        _amounts(table, "limit", table.durations("limit", 0), MAX_SECONDS),
    )
    return list(map(TraceJob._make, zip(*columns, strict=True)))


def priority_classes(trace: list[TraceJob]) -> Iterator[WorkloadPriorityClass]:
    for value in sorted({each.priority for each in trace} - {0}):
        yield WorkloadPriorityClass(ObjectMeta(_class_name(value)), value)


@lru_cache(maxsize=4096)
def _template(gpus: int, cpu: float, memory: float) -> dict[str, Any]:
    amounts = {GPU: gpus, "cpu": cpu, "memory": memory}
    limits = {resource: spell(round(1000 * amount)) for resource, amount in amounts.items() if amount}
    return {"spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}}


def _class_name(priority: int) -> str:
    return f"trace-priority{priority}"


def _amounts(table: Columns, name: str, values: NDArray[np.float64], most: float) -> list[float]:
    _refuse(table, name, (values < 0) | (values > most), f"is not from 0 to {most:,}; correct it")
    return list(values.tolist())


def _refuse(table: Columns, name: str, is_wrong: NDArray[np.bool_], problem: str) -> None:
    if is_wrong.any():
        raise table.error(int(is_wrong.argmax()), name, problem)
