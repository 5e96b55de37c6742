"""The search for devices on one node: claims, requests, alternatives and devices in order, depth first."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from berth.api.node import Taint
from berth.api.resource import (
    MAX_DEVICES,
    Attribute,
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    ExactRequest,
    applies,
    thousandths,
)
from berth.schedule.core.devices.selectors import look_up
from berth.schedule.core.devices.slices import Candidate, CounterId, DeviceId, Selection, Slices
from berth.schedule.core.devices.usage import DeviceUsage

MAX_STEPS = 200_000
"""Looks at a device, on one node. Unlike kube-scheduler's time-out, it gives the same answer twice."""


class AllocationError(Exception):
    """A claim, a class or a pool is at fault. In `text`, CLAIM stands for the claim with that index."""

    def __init__(self, claim: int, text: str) -> None:
        self.claim, self.text = claim, text


class TooManyStepsError(Exception): ...


class Alternative(NamedTuple):
    """One way to meet a request."""

    claim: int
    name: str
    spec: ExactRequest
    selection: Selection
    constraints: tuple[DeviceConstraint, ...]

    @property
    def takes_all(self) -> bool:
        return self.spec.allocation_mode == "All"


class Demand(NamedTuple):
    """All that a search reads of some claims and their classes. Pods that ask alike have equal ones."""

    requests: tuple[tuple[Alternative, ...], ...]

    @classmethod
    def of(cls, claims: Sequence[DeviceClaim], classes: Mapping[str, DeviceClass]) -> Self:
        """Every class must exist."""
        return cls(
            tuple(
                tuple(
                    Alternative(
                        index,
                        name,
                        spec,
                        Selection.of(classes[spec.device_class_name], spec.selectors),
                        tuple([each for each in claim.constraints if applies(each.requests, name)]),
                    )
                    for name, spec in request.alternatives
                )
                for index, claim in enumerate(claims)
                for request in claim.requests
            )
        )


class Choice(NamedTuple):
    alternative: Alternative
    candidate: Candidate
    consumed: dict[str, int]
    """Of each capacity of a shared device."""


@dataclass(slots=True)
class _Option:
    """An alternative on this node."""

    alternative: Alternative
    candidates: list[Candidate] = field(default_factory=list)
    invalid_pool: str = ""
    """Why the search cannot go on after the last of the candidates."""

    @property
    def count(self) -> int:
        return len(self.candidates) if self.alternative.takes_all else self.alternative.spec.count or 1


class Search:
    def __init__(self, slices: Slices, usage: DeviceUsage, row: int, steps: int = MAX_STEPS) -> None:
        self.reads_shared = False
        """Whether a candidate belongs to more nodes than this one."""
        self._slices, self._usage, self._row, self._steps = slices, usage, row, steps
        self._pools = slices.pools(row)
        self._chosen: list[Choice] = []
        self._chosen_by: dict[DeviceId, list[Choice]] = {}
        self._draws: dict[DeviceId, list[tuple[tuple[CounterId, Hashable], int]]] = {}
        self._left: dict[tuple[CounterId, Hashable], int] = {}
        for pool in self._pools:
            if pool.consumption:
                self._left |= {(counter, pool): amount for counter, amount in pool.counters.items()}
                for device, draws in pool.consumption.items():
                    self._draws[device] = [((counter, pool), amount) for counter, amount in draws]
                    if usage.is_used(device):
                        self._draw(device, 1)

    def run(self, demand: Demand) -> list[Choice] | None:
        """Only once. None if there is no way. Raises AllocationError and TooManyStepsError."""
        self._requests = [[self._option(each) for each in request] for request in demand.requests]
        least = Counter[int]()
        for options in self._requests:
            least[options[0].alternative.claim] += min(each.count for each in options)
        for claim, count in least.items():
            if count > MAX_DEVICES:
                limit = f"exceeds the claim limit of {MAX_DEVICES}"
                raise AllocationError(claim, f"CLAIM: number of requested devices {count} {limit}")
        try:
            return self._chosen if self._meet(0) else None
        except RecursionError:
            raise TooManyStepsError from None

    def _option(self, alternative: Alternative) -> _Option:
        option = _Option(alternative)
        for pool in self._pools:
            if alternative.takes_all and (pool.is_incomplete or pool.repeated_name):
                state = "being updated" if pool.is_incomplete else "invalid"
                problem = (
                    f"asks for all devices, but resource pool {pool.driver}/{pool.name} is currently {state}"
                )
                raise AllocationError(
                    alternative.claim, f"CLAIM, request {_own_name(alternative)}: {problem}"
                )
            if pool.repeated_name:
                option.invalid_pool = (
                    f"pool {pool.name} is invalid: duplicate device name {pool.repeated_name}"
                )
                break
            for each in pool.slices:
                selected = each.selected(alternative.selection)
                if selected and not each.spec.node_name:
                    self.reads_shared = True
                    if each.spec.per_device_node_selection:
                        selected = [one for one in selected if self._slices.reaches(one.reach, self._row)]
                option.candidates += selected
        if alternative.spec.capacity.requests:
            option.candidates = [
                each for each in option.candidates if each.error or _has_capacity(alternative, each)
            ]
        for candidate in option.candidates if alternative.takes_all else ():
            _raise_any_error(alternative, candidate)
        return option

    def _meet(self, at: int) -> bool:
        """The request with this index, and those after it."""
        if at == len(self._requests):
            return True
        for option in self._requests[at]:
            claim = option.alternative.claim
            if (
                not 0
                < option.count
                <= MAX_DEVICES - sum(each.alternative.claim == claim for each in self._chosen)
            ):
                continue
            if option.alternative.takes_all:
                if self._take_all(at, option):
                    return True
            elif self._take_some(at, option, option.candidates, option.count):
                return True
        return False

    def _take_all(self, at: int, option: _Option) -> bool:
        alternative, before = option.alternative, len(self._chosen)
        for candidate in option.candidates:
            if not (self._is_free(alternative, candidate) and self._may_take(alternative, candidate)):
                break
            if not self._meets_constraints(alternative, candidate):
                device = "/".join(candidate.id)
                problem = f"cannot add device {device} because a claim constraint would not be satisfied"
                raise AllocationError(
                    alternative.claim, f"CLAIM, request {_own_name(alternative)}: {problem}"
                )
            self._take(alternative, candidate)
        else:
            if self._meet(at + 1):
                return True
        while len(self._chosen) > before:
            self._give_back()
        return False

    def _take_some(self, at: int, option: _Option, candidates: list[Candidate], count: int) -> bool:
        if not count:
            return self._meet(at + 1)
        self._steps -= len(candidates) + 1
        if self._steps < 0:
            raise TooManyStepsError
        alternative = option.alternative
        usable = [
            each
            for each in candidates
            if self._is_free(alternative, each)
            and (
                each.error
                or (self._may_take(alternative, each) and self._meets_constraints(alternative, each))
            )
        ]
        failed: set[Hashable] = set()
        for index, candidate in enumerate(usable):
            _raise_any_error(alternative, candidate)
            if len(usable) - index < count or (failed and self._likeness(candidate) in failed):
                continue
            self._take(alternative, candidate)
            if self._take_some(at, option, usable[index + 1 :], count - 1):
                return True
            self._give_back()
            failed.add(self._likeness(candidate))
        if option.invalid_pool:
            raise AllocationError(alternative.claim, option.invalid_pool)
        return False

    def _is_free(self, alternative: Alternative, candidate: Candidate) -> bool:
        chosen = self._chosen_by.get(candidate.id)
        if alternative.spec.admin_access:
            return not chosen or all(each.alternative.claim != alternative.claim for each in chosen)
        if candidate.device.allow_multiple_allocations:
            return candidate.id not in self._usage.whole
        return not (chosen or self._usage.is_used(candidate.id))

    def _may_take(self, alternative: Alternative, candidate: Candidate) -> bool:
        """As far as taints, counters and shared capacity go."""
        device, spec = candidate.device, alternative.spec
        for taint in device.taints:
            barring = taint.effect in ("NoSchedule", "NoExecute")
            as_of_a_node = Taint(taint.key, taint.value, taint.effect)
            if barring and not any(each.tolerates(as_of_a_node) for each in spec.tolerations):
                return False
        if spec.admin_access:
            return True
        if device.consumes_counters and not self._has_drawn(candidate.id):
            draws = self._draws.get(candidate.id, ())
            if any(self._left.get(counter, 0) < amount for counter, amount in draws):
                return False
        if device.allow_multiple_allocations:
            chosen = self._chosen_by.get(candidate.id, ())
            for name, amount in _consumed(spec, candidate):
                taken = self._usage.consumed.get((candidate.id, name), 0)
                taken += sum(each.consumed.get(name, 0) for each in chosen)
                if amount is None or taken + amount > thousandths(device.capacity[name].value):
                    return False
        return True

    def _meets_constraints(self, alternative: Alternative, candidate: Candidate) -> bool:
        for constraint in alternative.constraints:
            if (value := _attribute(constraint, candidate)) is None:
                return False
            for other, earlier, _ in self._chosen:
                is_bound = other.claim == alternative.claim and constraint in other.constraints
                if is_bound and (_attribute(constraint, earlier) == value) != bool(
                    constraint.match_attribute
                ):
                    return False
        return True

    def _likeness(self, candidate: Candidate) -> Hashable:
        """Equal for devices that can take each other's place, so that only one of them is tried."""
        device = candidate.device
        if device.consumes_counters or device.allow_multiple_allocations or candidate.id in self._chosen_by:
            return candidate.id
        options = [option for request in self._requests for option in request]
        self._steps -= len(options)
        return (
            device.taints,
            self._usage.is_used(candidate.id),
            tuple([any(each.id == candidate.id for each in option.candidates) for option in options]),
            tuple(
                [_attribute(each, candidate) for option in options for each in option.alternative.constraints]
            ),
        )

    def _take(self, alternative: Alternative, candidate: Candidate) -> None:
        consumed = {}
        if not alternative.spec.admin_access:
            if candidate.device.allow_multiple_allocations:
                consumed = {name: amount or 0 for name, amount in _consumed(alternative.spec, candidate)}
            if self._draws and not self._has_drawn(candidate.id):
                self._draw(candidate.id, 1)
        self._chosen.append(choice := Choice(alternative, candidate, consumed))
        self._chosen_by.setdefault(candidate.id, []).append(choice)

    def _give_back(self) -> None:
        alternative, (device, *_), _ = self._chosen.pop()
        self._chosen_by[device].pop()
        if not self._chosen_by[device]:
            del self._chosen_by[device]
        if self._draws and not alternative.spec.admin_access and not self._has_drawn(device):
            self._draw(device, -1)

    def _has_drawn(self, device: DeviceId) -> bool:
        """A shared device draws on its counters once."""
        chosen = self._chosen_by.get(device, ())
        return self._usage.is_used(device) or any(not each.alternative.spec.admin_access for each in chosen)

    def _draw(self, device: DeviceId, sign: int) -> None:
        for counter, amount in self._draws.get(device, ()):
            self._left[counter] = self._left.get(counter, 0) - sign * amount


def _own_name(alternative: Alternative) -> str:
    return alternative.name.rpartition("/")[2]


def _raise_any_error(alternative: Alternative, candidate: Candidate) -> None:
    if error := candidate.error:
        raise AllocationError(alternative.claim, error if error.startswith("class ") else f"CLAIM: {error}")


def _attribute(constraint: DeviceConstraint, candidate: Candidate) -> Attribute | None:
    name = constraint.match_attribute or constraint.distinct_attribute
    return look_up(candidate.device.attributes, candidate.id[0], name)


def _has_capacity(alternative: Alternative, candidate: Candidate) -> bool:
    for name, amount in alternative.spec.capacity.requests.items():
        capacity = look_up(candidate.device.capacity, candidate.id[0], name)
        if capacity is None or thousandths(capacity.value) < amount:
            return False
    return True


def _consumed(spec: ExactRequest, candidate: Candidate) -> Iterator[tuple[str, int | None]]:
    for name, capacity in candidate.device.capacity.items():
        yield name, capacity.consumed(look_up(spec.capacity.requests, candidate.id[0], name))
