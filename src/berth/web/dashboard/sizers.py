"""Following the SizingPolicies of the clusters that have any, for their charts and their resizes."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from berth.api.lease import Lease
from berth.api.sizing import SIZER_NAME, GroupKey, GroupStatus, PolicyStatus, SizingPolicy
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden
from berth.kube.paths import named
from berth.runtime.informer import Reflector

MAX_CLUSTERS = 200
_SAMPLES, _SAMPLE_SECONDS, _RESIZES = 720, 5, 20
_CHECK_SECONDS = 3.0
_CREDENTIAL_SECONDS = 600.0
_UNKNOWN = PolicyStatus()


class Resize(NamedTuple):
    time: datetime
    before: int | None
    after: int | None
    reason: str
    """Empty for one that was over when the server first looked."""


@dataclass
class Followed:
    policy: SizingPolicy
    samples: deque[tuple[float, PolicyStatus]] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    """Each status, with a time at which it is known to have been current."""
    resizes: dict[GroupKey, deque[Resize]] = field(default_factory=dict)

    def update(self, policy: SizingPolicy) -> None:
        self.policy = policy
        for group in policy.status.groups:
            known = self.resizes.setdefault(group.key, deque(maxlen=_RESIZES))
            if (resize := _last_resize(group)) and not (known and known[0].time == resize.time):
                known.appendleft(resize)

    def sample(self, now: float) -> None:
        if len(self.samples) > 1 and now - self.samples[-2][0] < _SAMPLE_SECONDS:
            self.samples.pop()
        self.samples.append((now, self.policy.status))

    def leave_gap(self) -> None:
        """Nothing is known from the last sample until the next."""
        if self.samples and self.samples[-1][1] is not _UNKNOWN:
            self.samples.append((self.samples[-1][0], _UNKNOWN))


@dataclass
class Sizer:
    policies: dict[str, Followed] = field(default_factory=dict)
    is_running: bool | None = None
    """None where its Lease may not be read."""
    changed_at: float | None = None
    """When a status was last seen to change."""
    failure: str = ""
    is_new: bool = True
    """Until the first attempt to list its policies has ended."""


class Sizers:
    def __init__(self, connect: Callable[[str], AbstractAsyncContextManager[Client]]) -> None:
        self.by_cluster: dict[str, Sizer] = {}
        self.is_full = False
        self._connect, self._found = connect, asyncio.Queue[str](MAX_CLUSTERS)

    def follow(self, cluster: str) -> None:
        if cluster not in self.by_cluster:
            self.is_full = len(self.by_cluster) >= MAX_CLUSTERS
            if not self.is_full:
                self.by_cluster[cluster] = Sizer()
                self._found.put_nowait(cluster)

    async def run(self, exists: Callable[[str], bool]) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._follow(await self._found.get(), exists))

    async def _follow(self, cluster: str, exists: Callable[[str], bool]) -> None:
        sizer = self.by_cluster[cluster]
        try:
            while exists(cluster):
                try:
                    async with self._connect(cluster) as client:
                        await self._watch(client, sizer)
                except* BerthError as errors:
                    sizer.failure, sizer.is_new = str(errors.exceptions[0]), False
                    for followed in sizer.policies.values():
                        followed.leave_gap()
                    await asyncio.sleep(_CHECK_SECONDS)
        finally:
            del self.by_cluster[cluster]

    async def _watch(self, client: Client, sizer: Sizer) -> None:
        """The reason of a resize is in one status only, which a list could miss."""
        listed = set[str]()

        def update(policy: SizingPolicy) -> None:
            listed.add(policy.name)
            followed = sizer.policies.setdefault(policy.name, Followed(policy))
            is_news = followed.policy.status != policy.status
            followed.update(policy)
            if is_news:
                sizer.changed_at = time.time()
                followed.sample(sizer.changed_at)

        reflector = Reflector(client, SizingPolicy, update, lambda name: sizer.policies.pop(name, None))
        async with asyncio.TaskGroup() as tasks:
            watching, until = tasks.create_task(reflector.run()), time.monotonic() + _CREDENTIAL_SECONDS
            while time.monotonic() < until:
                sizer.is_running = await _is_running(client)
                if reflector.connected:
                    sizer.failure, sizer.is_new = "", False
                    sizer.policies = {name: each for name, each in sizer.policies.items() if name in listed}
                    for followed in sizer.policies.values():
                        if sizer.is_running:
                            followed.sample(time.time())
                        elif sizer.is_running is not None:
                            followed.leave_gap()
                await asyncio.sleep(_CHECK_SECONDS)
            watching.cancel()


async def _is_running(client: Client) -> bool | None:
    with suppress(Forbidden):
        leases = await client.list(Lease, field_selector=named(SIZER_NAME))
        return any(each.seems_held(datetime.now(UTC)) for each in leases)
    return None


def _last_resize(group: GroupStatus) -> Resize | None:
    if not group.last_scale_time:
        return None
    write = group.last_write
    if write and write.replicas == group.desired != group.replicas:  # This status announces it.
        return Resize(group.last_scale_time, group.replicas, group.desired, group.message)
    return Resize(group.last_scale_time, None, write.replicas if write else None, "")
