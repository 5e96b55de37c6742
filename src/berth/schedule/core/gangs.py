"""Who is in each gang, and how many more must be placed at once."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.objects.gang import GANG_SIZE_ANNOTATION, PodGroup, declared_size, gang_key
from berth.objects.meta import Object
from berth.objects.pod import Pod
from berth.schedule.core.queue import urgency

_SIZE = re.compile(r"[0-9]{1,9}")


class SucceededPod(Object):
    """It takes no room, but still counts towards its gang."""

    resource = Pod.resource


class _Word(NamedTuple):
    """What one member says of its gang."""

    waits: bool
    size: str | None
    controller: str


@dataclass(slots=True)
class Gang:
    key: str
    members: dict[str, _Word] = field(default_factory=dict)
    """Bound or waiting, and not terminating. A trial leaves them alone."""
    words: Counter[_Word] = field(default_factory=Counter)
    unbound: dict[str, Pod] = field(default_factory=dict)
    placed: set[str] = field(default_factory=set)
    """Bound or reserved, and not terminating."""
    succeeded: dict[str, str] = field(default_factory=dict)
    """Each with the uid of its controller."""

    @property
    def pending(self) -> list[Pod]:
        unplaced = (pod for key, pod in self.unbound.items() if key not in self.placed)
        return [pod for pod in unplaced if not pod.spec.scheduling_gates]

    @property
    def declared_size(self) -> str | None:
        """Members that wait outrank those that are bound. Then a mistake goes first, then the largest."""
        said = [(word.waits, word.size) for word in self.words if word.size is not None]
        return max(said, key=lambda each: (each[0], _rank(each[1]), each[1]))[1] if said else None


class Gangs:
    def __init__(self, doomed: set[str]) -> None:
        self.by_key: dict[str, Gang] = {}
        self._doomed = doomed
        self._groups: dict[str, int] = {}
        self._member_in: dict[str, Gang] = {}
        self._succeeded_in: dict[str, Gang] = {}

    def of(self, pod: Pod) -> Gang | None:
        return self.by_key.get(gang_key(pod.namespace, pod.metadata.labels)) if self.by_key else None

    def size(self, gang: Gang) -> int | None:
        """None while nothing says it."""
        if gang.key in self._groups:
            return self._groups[gang.key]
        size = gang.declared_size
        return int(size) if size and _SIZE.fullmatch(size) else None

    def why_no_size(self, gang: Gang) -> str:
        if gang.declared_size is not None:
            return f"gang {gang.key} cannot have the size {gang.declared_size[:40]!r}; write a whole number."
        fix = f"create it, or give the pods the annotation {GANG_SIZE_ANNOTATION}"
        return f"PodGroup {gang.key} not found; {fix}."

    def running(self, gang: Gang) -> set[str]:
        return gang.placed - self._doomed

    def shortfall(self, gang: Gang) -> int:
        """How many members the gang lacks. Below zero it has some to spare."""
        size, running = self.size(gang) or 0, self.running(gang)
        if not gang.succeeded:
            return size - len(running)
        controllers = {word.controller for word in gang.words}
        own = {key for key, controller in gang.succeeded.items() if controller in controllers}
        # Another controller's pods may be an earlier use of the name, so they only stand in for absent ones.
        absent = max(0, size - len(own.union(gang.members))) if running else 0
        return size - len(running | own) - min(absent, len(gang.succeeded) - len(own))

    def is_partial(self, gang: Gang) -> bool:
        """Whether it holds room that it cannot use yet."""
        return bool(self.running(gang)) and self.shortfall(gang) > 0

    def urgency(self, pod: Pod) -> tuple[float, float]:
        """Sorts higher priorities first, then what a partial gang lacks, then older pods."""
        if self.by_key and (gang := self.of(pod)) and self.is_partial(gang):
            return urgency(pod)[0], -math.inf
        return urgency(pod)

    def put_group(self, group: PodGroup) -> bool:
        """True if its size is news."""
        before, self._groups[group.key] = self._groups.get(group.key), group.spec.min_member
        return before != group.spec.min_member

    def delete_group(self, key: str) -> None:
        self._groups.pop(key, None)

    def put_pod(self, key: str, pod: Pod) -> bool:
        """`key` is empty for a pod of no gang. True if it bears on gangs that wait."""
        if not key or pod.metadata.deletion_timestamp:
            return self.forget_pod(pod.key)
        before = self.by_key[key].declared_size if key in self.by_key else None
        left_another = self._member_in.get(pod.key) is not self.by_key.get(key)
        resized_another = self.forget_pod(pod.key) and left_another
        gang = self._member_in[pod.key] = self._gang(key)
        word = gang.members[pod.key] = _Word(pod.awaits_node, declared_size(pod.metadata), _controller(pod))
        gang.words[word] += 1
        if pod.awaits_node:
            gang.unbound[pod.key] = pod
        return resized_another or gang.declared_size != before or (pod.awaits_node and bool(gang.placed))

    def forget_pod(self, pod_key: str) -> bool:
        """True if the size of its gang changes with that."""
        if not (gang := self._member_in.pop(pod_key, None)):
            return False
        before = gang.declared_size
        gang.unbound.pop(pod_key, None)
        gang.words -= Counter([gang.members.pop(pod_key)])
        self._drop_if_empty(gang)
        return gang.declared_size != before

    def put_succeeded(self, pod: SucceededPod) -> None:
        self.forget_succeeded(pod.key)
        if key := gang_key(pod.namespace, pod.metadata.labels):
            gang = self._succeeded_in[pod.key] = self._gang(key)
            gang.succeeded[pod.key] = _controller(pod)

    def forget_succeeded(self, pod_key: str) -> None:
        if gang := self._succeeded_in.pop(pod_key, None):
            del gang.succeeded[pod_key]
            self._drop_if_empty(gang)

    def count(self, key: str, pod_key: str, pods: int) -> None:
        """Count a placed member in (1) or out (-1)."""
        gang = self._gang(key)
        (gang.placed.add if pods > 0 else gang.placed.discard)(pod_key)
        self._drop_if_empty(gang)

    def _gang(self, key: str) -> Gang:
        return self.by_key.get(key) or self.by_key.setdefault(key, Gang(key))

    def _drop_if_empty(self, gang: Gang) -> None:
        if not (gang.members or gang.placed or gang.succeeded):
            del self.by_key[gang.key]


def _rank(size: str) -> float:
    return int(size) if _SIZE.fullmatch(size) else math.inf


def _controller(pod: Object) -> str:
    return owner.uid if (owner := pod.metadata.controller) else ""
