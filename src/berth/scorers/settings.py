"""What a built-in scorer is told at start-up: flags, environment variables and a file."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from berth.errors import InputError
from berth.objects.yaml import load_documents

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
        try:
            documents = list(load_documents(_read(self.file, MAX_TABLE_BYTES)))
            if len(documents) != 1:
                raise InputError(f"holds {len(documents)} documents; write the tables as one")
            return parse(documents[0])
        except InputError as error:
            raise InputError(f"{self.file}: {error}") from None

    def file_text(self) -> str:
        if self.file is None:
            return ""
        try:
            data = _read(self.file, MAX_TEXT_BYTES)
            return " ".join(data.decode(json.detect_encoding(data)).split())
        except UnicodeDecodeError:
            raise InputError(f"{self.file}: not UTF-8 or UTF-16 text; save the file as UTF-8") from None
        except InputError as error:
            raise InputError(f"{self.file}: {error}") from None


def _read(file: Path, limit: int) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    if len(data) > limit:
        raise InputError(f"larger than {limit >> 10:,} KiB; shorten it")
    return data
