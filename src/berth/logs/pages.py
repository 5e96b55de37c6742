"""A log in pages, each of which begins where the last one ended. The hub keeps nothing between them."""

import re
import zlib
from collections import Counter

from msgspec import Struct

PAGE_BYTES = 384 << 10
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[-+]\d\d:\d\d)) ")
_SECOND = len("2026-01-01T00:00:00")


class LogPosition(Struct, frozen=True):
    """After so many lines with this timestamp and checksum. Several lines can share a timestamp."""

    time: str = ""
    checksum: int = 0
    count: int = 0


class LogPage(Struct):
    lines: list[bytes]
    position: LogPosition
    is_full: bool = False
    is_last: bool = False
    """Whether the container has ended, and this has the rest of its log."""


class PageBuilder:
    """`tail` is that of the first page. Ask the cluster with `query`, and `add` each line."""

    def __init__(self, after: LogPosition | None, tail: int | None) -> None:
        self.page = LogPage([], after or LogPosition())
        self.query: dict[str, str | int] = {"timestamps": "true"}
        self._is_passing = bool(after and after.count)
        self._time, self._seen = "", Counter[int]()
        self._bytes, self._discards = 0, after is None and tail == 0
        if after and after.time:
            self.query["sinceTime"] = after.time  # It counts in whole seconds, so some lines come again.
        elif tail is not None and (after is None or after.count):
            self.query["tailLines"] = max(tail, 1)

    def add(self, line: bytes) -> None:
        page, stamp = self.page, _STAMP.match(line)
        if (time := stamp[1].decode() if stamp else "") != self._time:
            self._time, self._seen = time, Counter()
        self._seen[checksum := zlib.crc32(line)] += 1
        position = LogPosition(time, checksum, self._seen[checksum])
        if self._is_passing and time[:_SECOND] <= page.position.time[:_SECOND]:
            self._is_passing = position != page.position
            return
        # If it was still passing, the line that it looked for has been rotated away.
        self._is_passing, page.position = False, position
        if not self._discards:
            page.lines.append(text := line[stamp.end() if stamp else 0 :][:PAGE_BYTES])
            self._bytes += len(text) + 4
            page.is_full = self._bytes >= PAGE_BYTES
