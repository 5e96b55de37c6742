"""What is written on a job names no job of another namespace. As in Kueue, it gives the Workload's uid."""

import re
from collections.abc import Callable, Mapping

from berth.api.kueue import Workload

NAME = re.compile(r"(?<![\w./-])([a-z0-9][-a-z0-9]*)/([a-z0-9](?:[-a-z0-9.]*[a-z0-9])?)")
"""Of an object, with its namespace."""
UNNAMED = "a job of another namespace"
_BY_UID = re.compile(rf"{UNNAMED} \(UID: ([-\w]+)\)")


def by_uid(workload: Workload) -> str:
    return f"{UNNAMED} (UID: {workload.metadata.uid})"


def unnamed(text: str, namespace: str, workload_of: Callable[[str, str], Workload | None]) -> str:
    """For that namespace. `workload_of` takes a job's namespace and name."""

    def replacement(name: re.Match[str]) -> str:
        workload = workload_of(name[1], name[2]) if name[1] != namespace else None
        return by_uid(workload) if workload else name[0]

    return NAME.sub(replacement, text)


def named(text: str, workloads: Mapping[str, Workload]) -> str:
    """For someone who may list all Workloads. They are by uid."""
    return _BY_UID.sub(
        lambda found: str(workloads[found[1]].job_key) if found[1] in workloads else found[0], text
    )
