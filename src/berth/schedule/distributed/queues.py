"""The names of the queues, and which of them a pod goes to."""

import re
from collections.abc import Sequence

from berth.api.pod import Pod
from berth.errors import InputError
from berth.schedule.core.framework import Profile
from berth.schedule.plugins.epsilon import NodeStatus

LABEL = "epsilon.queue"
SHORT_JOBS = "epsilon.shortjob"
MAX_FURTHER = 32

_NAME = re.compile(r"(?!amq\.)[\w.:-]{1,127}", re.ASCII)


class BrokerQueues:
    """A label chooses among the `work` queues, and can never add one."""

    def __init__(
        self, scheduler: str, default: str, retry: str | None = None, further: Sequence[str] = ()
    ) -> None:
        self.default = default
        self.retry = retry or ""
        self.work = tuple(dict.fromkeys((default, SHORT_JOBS, *further)))
        self.proposals = f"{scheduler}.proposals"
        self.dead_letters = f"{scheduler}.dead-letter"
        self.all = (*self.work, self.proposals, self.dead_letters, *(() if retry is None else (retry,)))
        if len(further) > MAX_FURTHER:
            raise InputError(f"--queue: given {len(further)} times; the limit is {MAX_FURTHER}")
        for name in self.all:
            if not _NAME.fullmatch(name):
                rule = "use at most 127 letters, digits and _ . : -, and do not begin with 'amq.'"
                raise InputError(f"{name[:140]!r} cannot name a queue; {rule}")
            if self.all.count(name) > 1:
                raise InputError(f"the queue {name} has two uses; give each use a queue of its own")

    def named(self, name: str | None) -> str:
        return name if name and name in self.work else self.default

    def of(self, pod: Pod) -> str:
        return self.named(pod.metadata.labels.get(LABEL))

    def arguments(self, name: str) -> dict[str, int] | None:
        """Epsilon declares its queues with none, and the broker refuses a declaration that differs."""
        if name in (self.proposals, self.dead_letters):
            return {"x-max-length": 1000, "x-max-length-bytes": 64 * 2**20}
        return None


def for_short_jobs(profile: Profile) -> Profile:
    """What `short-job` is to `default`. A label must not get a pod past a filter of its own profile."""
    return profile._replace(filters=tuple(dict.fromkeys((NodeStatus, *profile.filters))), weights={})
