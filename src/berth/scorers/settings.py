"""What a built-in scorer is told at start-up: flags, environment variables and a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from berth.errors import InputError
from berth.manifests.files import naming, read_file, text_of
from berth.manifests.yaml import load_document

MAX_TABLE_BYTES = 16 << 20
MAX_TEXT_BYTES = 16 << 10

T = TypeVar("T")
N = TypeVar("N", int, float)


@dataclass(frozen=True)
class Settings:
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    file: Path | None = None
    prometheus: str = ""

    def text(self, name: str) -> str:
        return self.environment.get(name, "").strip()

    def number(self, name: str, default: N, low: float = -1e300, high: float = 1e300) -> N:
        """Of the default's type."""
        if not (text := self.text(name)):
            return default
        try:
            number = type(default)(text)
        except ValueError:
            pass
        else:
            if low <= number <= high:
                return number
        kind = "a whole number" if isinstance(default, int) else "a number"
        limits = f" from {low:g} to {high:g}" if high < 1e300 else ""
        raise InputError(f"${name} is {text!r}; set it to {kind}{limits}, such as {default}")

    def tables(self, parse: Callable[[Any], T], default: object) -> T:
        if self.file is None:
            return parse(default)
        with naming(self.file):
            return parse(load_document(read_file(self.file, MAX_TABLE_BYTES, "shorten it")))

    def file_text(self) -> str:
        if self.file is None:
            return ""
        with naming(self.file):
            return " ".join(text_of(read_file(self.file, MAX_TEXT_BYTES, "shorten it")).split())
