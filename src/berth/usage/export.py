"""Tables for spreadsheets and for `berth simulate`."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from berth.usage.runs import Run

_NOT_READ_AS_TEXT = re.compile(
    r"[\s'=+\-@＝＋－＠]|[\d.,/:\-+e% ]*\d[\d.,/:\-+e% ]*$|(true|false)$"  # noqa: RUF001
    r"|(\d+[-. ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[-. ]?\d+$",
    re.IGNORECASE,
)
_TRACE = "name,queue,submit,duration,pods,gpus,namespace,cpu,memory,priority,user,limit"


def as_text(cell: str) -> str:
    """With a leading apostrophe if a spreadsheet would take it for a formula, a number or a date."""
    printable = "".join(char if char.isprintable() else " " for char in cell)
    return f"'{printable}" if _NOT_READ_AS_TEXT.match(printable) else printable


def csv_of(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """All text is quoted, so that no other separator splits it either."""
    out = io.StringIO()
    out.write(",".join(header) + "\n")
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return out.getvalue()


def trace_of(runs: Iterable[Run], since: float, until: float) -> str:
    """A row for each job that was submitted in the range. Its duration is that of its end, or its longest."""
    chosen: dict[str, Run] = {}
    for run in runs:
        if since <= run.submit < until:
            other = chosen.get(run.uid, run)
            chosen[run.uid] = max(other, run, key=lambda each: (each.is_finished, each.end - each.start))
    return csv_of(_TRACE.split(","), _trace_rows(sorted(chosen.values(), key=lambda each: each.submit)))


def _trace_rows(runs: Iterable[Run]) -> Iterator[Sequence[object]]:
    """The names of objects are never formulas, and `simulate` needs them as they are."""
    for run in runs:
        pods = max(run.pods, 1)
        yield (
            run.name,
            run.local_queue,
            datetime.fromtimestamp(run.submit, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            run.end - run.start,
            pods,
            math.ceil(round(run.gpus / pods, 6)),
            run.namespace,
            f"{math.ceil(1000 * run.cpu / pods)}m" if run.cpu else 0,
            math.ceil(run.memory / pods),
            run.priority,
            as_text(run.user),
            run.limit,
        )
