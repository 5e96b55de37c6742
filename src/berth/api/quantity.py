"""Kubernetes quantities (`500m`, `1.5Gi`, `1e3`), without rounding errors."""

import math
import re
from collections.abc import ItemsView, Iterator, KeysView, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

MAX_LENGTH = 128
MAX_EXPONENT = 1000
MAX_VALUE = 2**63 - 1

_SUFFIXES = {
    **{
        suffix: Fraction(1000) ** power
        for power, suffix in enumerate(("n", "u", "m", "", "k", "M", "G", "T", "P", "E"), start=-3)
    },
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([a-zA-Z]*))", re.ASCII)


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    """The exact value. Raises ValueError."""
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if match:
        number, exponent, suffix = match.groups()
        if suffix in _SUFFIXES:
            return Fraction(number) * _SUFFIXES[suffix]
        if exponent and abs(int(exponent)) <= MAX_EXPONENT:
            return Fraction(number) * Fraction(10) ** int(exponent)
    raise ValueError(
        f"{text[:MAX_LENGTH]!r} is not a quantity; write a number with an optional suffix, "
        "such as 500m, 2, 1.5G or 512Mi"
    )


def spell(thousandths: int) -> str:
    """As a person would write it: 500m, 3, 128Gi."""
    if thousandths % 1000:
        return f"{thousandths}m"
    units = thousandths // 1000
    binary = (suffix for suffix in ("Ei", "Pi", "Ti", "Gi", "Mi") if units and not units % _SUFFIXES[suffix])
    return next((f"{units // _SUFFIXES[suffix]}{suffix}" for suffix in binary), str(units))


class ResourceList(Mapping[str, int]):
    """Resource name to amount in thousandths, rounded up as the API server stores it. Hashable."""

    __slots__ = ("_hash", "_thousandths")

    def __init__(self, thousandths: Mapping[str, int] | None = None) -> None:
        self._thousandths = dict(thousandths or {})
        self._hash = hash(frozenset(self._thousandths.items()))

    @classmethod
    def from_json(cls, quantities: Mapping[str, Any]) -> Self:
        thousandths = {}
        for name, quantity in quantities.items():
            try:
                value = parse_quantity(str(quantity).strip())
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
            if value < 0:
                raise ValueError(f"{name}: {quantity} is negative; write 0 or more")
            thousandths[name] = min(math.ceil(value * 1000), MAX_VALUE * 1000)
        return cls(thousandths)

    def to_json(self) -> dict[str, str]:
        return {name: f"{n}m" if n % 1000 else str(n // 1000) for name, n in self._thousandths.items()}

    def __getitem__(self, name: str) -> int:
        return self._thousandths[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._thousandths)

    def __len__(self) -> int:
        return len(self._thousandths)

    def __contains__(self, name: object) -> bool:
        return name in self._thousandths

    def keys(self) -> KeysView[str]:
        """Like `items`, several times quicker than what Mapping supplies."""
        return self._thousandths.keys()

    def items(self) -> ItemsView[str, int]:
        return self._thousandths.items()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResourceList) and self._thousandths == other._thousandths

    def __repr__(self) -> str:
        return f"ResourceList({self.to_json()})"


NO_RESOURCES = ResourceList()
