"""CEL selectors. Devices that agree in all that an expression reads share one run of it."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from cachetools import FIFOCache

from berth.api.resource import Attribute, Device

if TYPE_CHECKING:
    from berth.cel.engine import Environment
    from berth.cel.syntax import Expression

T = TypeVar("T")

MAX_LENGTH = 10 * 1024
_MAX_VERDICTS = 4096
_NO_SUCH_KEY = "fails: Key not found in map : "


class Selector:
    def __init__(self, source: str) -> None:
        """Raises ValueError."""
        from berth.cel.engine import Predicate  # The engine is large, and most clusters have no selector.

        if len(source.encode()) > MAX_LENGTH:
            raise ValueError(f"is longer than {MAX_LENGTH} bytes; split it into several selectors")
        self._predicate = Predicate(source, _environment())
        self._reads = sorted(set(_paths(self._predicate.syntax)) - {("driver",)})
        self._texts = set(_texts(self._predicate.syntax))
        self._verdicts = FIFOCache[Hashable, bool | str](_MAX_VERDICTS)

    def verdict(self, driver: str, device: Device) -> bool | str:
        """Text is an error."""
        key = driver, *[_read(path, driver, device) for path in self._reads]
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = self._run(driver, device)
        return verdict

    def _run(self, driver: str, device: Device) -> bool | str:
        try:
            value = _value(driver, device)
        except ValueError as error:
            return str(error)
        if isinstance(verdict := self._predicate.verdict(value), str):
            # An unknown domain reads as empty, but is not `in` the map. So it is added only when missed.
            for part in ("attributes", "capacity"):
                value[part] = {domain: {} for domain in (driver, *self._texts)} | value[part]
            verdict = self._predicate.verdict(value)
        if isinstance(verdict, str) and verdict.startswith(_NO_SUCH_KEY):
            return "no such key: " + verdict.removeprefix(_NO_SUCH_KEY).strip('"')
        return verdict.removeprefix("fails: ") if isinstance(verdict, str) else verdict


@lru_cache(maxsize=256)
def compiled(source: str) -> Selector | str:
    """Text says why it is none."""
    try:
        return Selector(source)
    except ValueError as error:
        return str(error)


def look_up(values: Mapping[str, T], driver: str, qualified: str) -> T | None:
    """A device may leave out the domain of a name, if it is the driver's."""
    domain, _, name = qualified.rpartition("/")
    if domain not in ("", driver):
        return values.get(qualified)
    return values.get(name) or values.get(f"{driver}/{name}")


@cache
def _environment() -> "Environment":
    from cel_expr_python.ext import ext_bindings  # type: ignore[import-untyped]

    from berth.cel.engine import Environment

    return Environment("device", extensions=[ext_bindings.ExtBindings()])


def _value(driver: str, device: Device) -> dict[str, Any]:
    from berth.cel.ordered import quantity_value, semver_value

    def plain(attribute: Attribute) -> object:
        if attribute.version is not None:
            return semver_value(attribute.version)
        return next(
            (each for each in (attribute.number, attribute.truth) if each is not None), attribute.string
        )

    def by_domain(values: dict[str, object]) -> dict[str, dict[str, object]]:
        domains: dict[str, dict[str, object]] = {}
        for qualified, value in values.items():
            domain, _, name = qualified.rpartition("/")
            domains.setdefault(domain or driver, {})[name] = value
        return domains

    return {
        "driver": driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        "attributes": by_domain({name: plain(each) for name, each in device.attributes.items()}),
        "capacity": by_domain(
            {name: quantity_value(str(each.value)) for name, each in device.capacity.items()}
        ),
    }


def _read(path: tuple[str, ...], driver: str, device: Device) -> Hashable:
    match path:
        case ("attributes", domain, name, *_):
            return look_up(device.attributes, driver, f"{domain}/{name}")
        case ("capacity", domain, name, *_):
            return look_up(device.capacity, driver, f"{domain}/{name}")
    return device.allow_multiple_allocations, tuple(device.attributes.items()), tuple(device.capacity.items())


def _paths(node: "Expression") -> Iterator[tuple[str, ...]]:
    """What it reads of `device`, as far as constant keys say."""
    if (path := _path(node)) is not None:
        yield path
    else:
        for child in node.children:
            yield from _paths(child)


def _path(node: "Expression") -> tuple[str, ...] | None:
    if node.kind == "variable":
        return () if node.text == "device" else None
    if node.kind == "select":
        key = node.text
    elif (
        node.kind == "call" and node.text in ("_[_]", "_[?_]", "_?._") and node.children[1].kind == "constant"
    ):
        key = node.children[1].text
    else:
        return None
    return None if (parent := _path(node.children[0])) is None else (*parent, key)


def _texts(node: "Expression") -> Iterator[str]:
    if node.kind in ("constant", "select"):
        yield node.text
    for child in node.children:
        yield from _texts(child)
