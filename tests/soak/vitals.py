"""The rules for a process itself: its memory, its CPU and its log."""

import json
import re
from collections import Counter
from statistics import median
from typing import NamedTuple

MEMORY, CONDUCT = "memory within 10%", "no exit, traceback, hot loop or secret"
TOLERANCE = 0.10
READING_SECONDS = 20
HOT_SECONDS, HOT_SHARE = 60, 0.5
MAX_LINES_A_MINUTE = 300
_SECRETS = r"eyJ[\w-]{20,}", "PRIVATE KEY"


class Sample(NamedTuple):
    time: float
    pid: int
    resident: int
    cpu_seconds: float


def levels(samples, first, last):
    """The resident bytes just before each of two times. None unless one process lived through both."""
    if len({each.pid for each in samples if first - READING_SECONDS <= each.time <= last}) != 1:
        return None
    readings = [
        [s.resident for s in samples if 0 <= time - s.time <= READING_SECONDS] for time in (first, last)
    ]
    return tuple(map(median, readings)) if all(readings) else None


def memory_problem(found):
    if not found:
        return "did not live from the first reading to the last, so a leak would not show"
    change = found[1] / found[0] - 1
    return f"changed by {change:+.1%}" if abs(change) > TOLERANCE else ""


def cpu_problem(samples):
    for index, start in enumerate(samples):
        end = next((each for each in samples[index:] if each.time - start.time >= HOT_SECONDS), None)
        if end and end.pid == start.pid:
            share = (end.cpu_seconds - start.cpu_seconds) / (end.time - start.time)
            if share > HOT_SHARE:
                return f"used {share:.0%} of a core for a minute"
    return ""


def log_problems(text, passwords):
    if re.search("|".join([*_SECRETS, *map(re.escape, passwords)]), text):
        yield "logged a secret"
    if "Traceback" in text:
        yield "logged a traceback"
    records = (json.loads(line) for line in text.splitlines() if line.startswith("{") and line.endswith("}"))
    minutes = Counter(each["timestamp"][:16] for each in records if each["level"] != "debug")
    if (most := max(minutes.values(), default=0)) > MAX_LINES_A_MINUTE:
        yield f"logged {most} lines in a minute"
