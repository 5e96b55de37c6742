"""Who is in each gang, and how many more must be placed at once."""

import math
import re
from dataclasses import dataclass, field

from berth.objects.gang import GANG_SIZE_ANNOTATION, PodGroup, declared_size, gang_key
from berth.objects.meta import Object
from berth.objects.pod import Pod
from berth.schedule.core.queue import urgency

_SIZE = re.compile(r"[0-9]{1,9}")


class SucceededPod(Object):
    """It takes no room, but still counts towards its gang."""

    resource = Pod.resource


@dataclass(slots=True)
class Gang:
    key: str
    declared_size: str | None = None
    unbound: dict[str, Pod] = field(default_factory=dict)
    placed: set[str] = field(default_factory=set)
    """Bound or reserved, and not terminating."""
    succeeded: dict[str, str] = field(default_factory=dict)
    """Each with the uid of its controller."""

    @property
    def pending(self) -> list[Pod]:
        unplaced = (pod for key, pod in self.unbound.items() if key not in self.placed)
        return [pod for pod in unplaced if not pod.spec.scheduling_gates]


class Gangs:
    def __init__(self, doomed: set[str]) -> None:
        self.by_key: dict[str, Gang] = {}
        self._doomed = doomed
        self._groups: dict[str, int] = {}
        self._unbound_in: dict[str, Gang] = {}
        self._succeeded_in: dict[str, Gang] = {}

    def of(self, pod: Pod) -> Gang | None:
        return self.by_key.get(gang_key(pod.namespace, pod.metadata.labels)) if self.by_key else None

    def size(self, gang: Gang) -> int | None:
        """None while nothing says it."""
        if gang.key in self._groups:
            return self._groups[gang.key]
        return int(gang.declared_size) if gang.declared_size and _SIZE.fullmatch(gang.declared_size) else None

    def why_no_size(self, gang: Gang) -> str:
        if gang.declared_size is not None:
            return f"gang {gang.key} cannot have the size {gang.declared_size[:40]!r}; write a whole number."
        fix = f"create it, or give the pods the annotation {GANG_SIZE_ANNOTATION}"
        return f"PodGroup {gang.key} not found; {fix}."

    def running(self, gang: Gang) -> set[str]:
        return gang.placed - self._doomed

    def shortfall(self, gang: Gang) -> int:
        """How many members the gang lacks. Below zero it has some to spare."""
        members = self.running(gang)
        if gang.succeeded:
            # Once nothing runs, what another controller's pods achieved was an earlier use of the name.
            owners = set(map(_controller, gang.unbound.values()))
            members |= {key for key, owner in gang.succeeded.items() if members or owner in owners}
        return (self.size(gang) or 0) - len(members)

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

    def put_member(self, key: str, pod: Pod) -> bool:
        """After the pod has been counted, if it is placed. True if it bears on gangs that wait."""
        gang = self._gang(key)
        before = gang.declared_size
        if pod.awaits_node:
            gang.unbound[pod.key], self._unbound_in[pod.key] = pod, gang
        if (size := declared_size(pod.metadata)) is not None and (pod.awaits_node or before is None):
            gang.declared_size = size
        self._drop_if_empty(gang)
        return gang.declared_size != before or (pod.awaits_node and bool(gang.placed))

    def forget_unbound(self, pod_key: str) -> None:
        if gang := self._unbound_in.pop(pod_key, None):
            del gang.unbound[pod_key]
            self._drop_if_empty(gang)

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
        """Count a placed member in (1) or out (-1). `tidy` follows when one has left for good."""
        gang = self._gang(key)
        (gang.placed.add if pods > 0 else gang.placed.discard)(pod_key)
        if gang.declared_size is None:  # Otherwise it must outlast a trial that takes every member off.
            self._drop_if_empty(gang)

    def tidy(self, key: str) -> None:
        if gang := self.by_key.get(key):
            self._drop_if_empty(gang)

    def _gang(self, key: str) -> Gang:
        return self.by_key.get(key) or self.by_key.setdefault(key, Gang(key))

    def _drop_if_empty(self, gang: Gang) -> None:
        if not (gang.unbound or gang.placed or gang.succeeded):
            del self.by_key[gang.key]


def _controller(pod: Object) -> str:
    return owner.uid if (owner := pod.metadata.controller) else ""
