"""Text for people: columns, progress, and words from files that must not steer a terminal."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table(rows: Iterable[Sequence[str | int]], indent: str = "") -> Iterator[str]:
    """Lines as kubectl prints them: never wrapped or cut. A column of numbers is aligned right."""
    columns = []
    for cells in zip(*rows, strict=True):
        texts = [escaped(str(cell)) for cell in cells]
        align, width = str.rjust if isinstance(cells[-1], int) else str.ljust, max(map(len, texts))
        columns.append([align(text, width) for text in texts])
    return ((indent + "  ".join(row)).rstrip() for row in zip(*columns, strict=True))


class Progress:
    """One line on stderr, if that is a terminal and the work takes long."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._enabled = enabled and sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_SECONDS
        self._drawn = False

    def show(self, template: str, *values: object) -> None:
        if self._enabled and time.monotonic() >= self._due:
            self._due, self._drawn = time.monotonic() + _REDRAW_SECONDS, True
            print(f"\r\x1b[K{template.format(*values)}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._drawn:
            self._drawn = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
