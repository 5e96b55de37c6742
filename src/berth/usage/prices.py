"""What the owner charges for a GPU-hour, by flavor and cluster."""

import re
from collections.abc import Container, Iterable, Iterator

from berth.api.kueue import ResourceFlavor
from berth.errors import InputError

PRICE_ANNOTATION = "berth.dev/gpu-hour-price"
"""On a ResourceFlavor, like "2.50" or, with other prices on some clusters, "2.50, east=3.10"."""
_ENTRY = re.compile(r"(?:([a-z0-9][-a-z0-9.]*)\s*=\s*)?([0-9]{1,12}(?:\.[0-9]{1,12})?)")


class Prices:
    """`given` are flags like "2.50" or "a100=2.50", which go before the annotations. Raises InputError."""

    def __init__(self, flavors: Iterable[ResourceFlavor] = (), given: Iterable[str] = ()) -> None:
        self._given = _entries(given, "--price", "2.50 or FLAVOR=2.50")
        self._by_flavor: dict[str, dict[str, float]] = {}
        self.problems: list[str] = []
        """Of annotations. Their flavors have no price."""
        for flavor in flavors:
            if (text := flavor.metadata.annotations.get(PRICE_ANNOTATION)) is not None:
                source = f"ResourceFlavor {flavor.name}: {PRICE_ANNOTATION}"
                try:  # A comma needs a space after it, so that 2,50 is not two prices.
                    entries = re.split(r",\s+|,(?=[a-z])", text)
                    self._by_flavor[flavor.name] = _entries(entries, source, "2.50 or 2.50, CLUSTER=3.10")
                except InputError as error:
                    self.problems.append(str(error))

    def __bool__(self) -> bool:
        return bool(self._given or self._by_flavor)

    def unmatched(self, flavors: Container[str], clusters: Container[str]) -> Iterator[str]:
        """The prices that name none of these, and so count for nothing."""
        for name in self._given:
            if name and name not in flavors:
                yield f"--price: there is no flavor {name}; `kubectl get resourceflavors` lists them"
        for flavor, prices in self._by_flavor.items():
            for name in prices:
                if name and name not in clusters:
                    yield f"ResourceFlavor {flavor}: {PRICE_ANNOTATION}: no run is on record for {name}"

    def of(self, flavor: str, cluster: str) -> float | None:
        own = self._by_flavor.get(flavor, {})
        choices = self._given.get(flavor), self._given.get(""), own.get(cluster), own.get("")
        return next((each for each in choices if each is not None), None)


def _entries(texts: Iterable[str], source: str, example: str) -> dict[str, float]:
    found = {}
    for text in texts:
        if not (entry := _ENTRY.fullmatch(text.strip())):
            raise InputError(f"{source} {text!r}: write the price of a GPU for an hour, like {example}")
        found[entry[1] or ""] = float(entry[2])
    return found
