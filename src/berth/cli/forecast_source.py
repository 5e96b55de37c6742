"""What `berth forecast` and `berth replay` share: where a history comes from, and where a chart goes."""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from berth.cli.options import CaFile, PrometheusTokenFile
from berth.cli.prometheus import NO_LOGIN, PrometheusLogin
from berth.cli.terminal import escaped
from berth.cli.times import parse_time, parse_zone
from berth.errors import InputError
from berth.text import parse_seconds

if TYPE_CHECKING:
    from berth.forecast.chart import Chart
    from berth.forecast.history import History

File = Annotated[
    str | None,
    Parameter(allow_leading_hyphen=True, help="A table of times and values, or - for standard input."),
]
ChartFile = Annotated[Path | None, Parameter(help="Write the chart to this .svg file.")]


@Parameter(name="*", group="History")
@dataclass(frozen=True, kw_only=True)
class Source:
    column: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = ()
    """A column of values. Can be repeated. Default: `value`, or else all."""
    step: str | None = None
    """Average the values into steps of this length, like 5m. Default: the table's own; 5m for a query."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """For dates like 01/02/2026."""
    decimal: Literal["point", "comma"] | None = None
    """For numbers like 1,234."""
    timezone: str | None = None
    """Of times without an offset, like Europe/Berlin. Default: UTC."""
    query: str | None = None
    """PromQL that gives one series, in place of a file."""
    prometheus: str | None = None
    """The URL to query."""
    since: str = "14d"
    """How far back to query."""
    until: str | None = None
    """The end of the query, like 2026-01-31T12:00:00Z. Default: now."""
    prometheus_token_file: PrometheusTokenFile = None
    login: PrometheusLogin = NO_LOGIN
    ca_file: CaFile = None

    def histories(self, file: str | None) -> dict[str, "History"]:
        step = None if self.step is None else parse_seconds("--step", self.step)
        if file is None and self.query and self.prometheus:
            return {"value": self._queried(self.query, self.prometheus, step or 300)}
        if file is None or self.query or self.prometheus or self.until:
            raise InputError("give either a FILE, or --query and --prometheus")
        return self._read(file, step)

    def _read(self, file: str, step: int | None) -> dict[str, "History"]:
        from berth.forecast.table import TableOptions, read_table
        from berth.manifests.files import name_of, naming, read_file
        from berth.tables import MAX_BYTES

        zone = parse_zone(self.timezone)
        with naming(name_of(file)):
            data = read_file(file, MAX_BYTES, "export a shorter range or a longer step")
            reading = TableOptions(
                self.column, self.date_order, self.decimal, zone, averages=step is not None
            )
            table = read_table(data, reading)
            histories = table.histories(step)
        if table.repeats:
            hint = "" if zone else " If the clock was set back, give --timezone."
            print(f"note: {table.repeats:,} rows repeat a time, and are averaged.{hint}", file=sys.stderr)
        return histories

    def _queried(self, query: str, url: str, step: int) -> "History":
        from berth.forecast.query import query_history
        from berth.http.client import HttpClient
        from berth.runtime import process

        settings = self.login.settings(url, self.prometheus_token_file, self.ca_file)
        settings.check()
        end = time.time() // 1 if self.until is None else parse_time("--until", self.until).timestamp()
        start = max(end - parse_seconds("--since", self.since), 0)

        async def main() -> "History":
            async with HttpClient(self.ca_file) as http:
                return await query_history(settings.client(http), query, start, end, step)

        return process.run_to_end(main(), "stopped before the query was done")


def check_chart(file: Path | None) -> None:
    if file and file.suffix.lower() != ".svg":
        raise InputError(f"--chart {escaped(str(file))}: a chart is SVG; end the name in .svg")


def save_charts(file: Path, charts: Sequence["Chart"]) -> None:
    from berth.forecast.chart import svg

    try:
        file.write_text(svg(charts), encoding="utf-8")
    except OSError as error:
        raise InputError(f"--chart {escaped(str(file))}: {error.strerror}") from None


def print_chart(chart: "Chart") -> None:
    from berth.forecast.chart import text

    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(*text(chart, min(shutil.get_terminal_size().columns, 160), colour=colour), "", sep="\n")


def duration(seconds: float) -> str:
    """As flags take it, in its two largest units."""
    for size, unit, part, part_unit in (86_400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s"):
        if seconds >= size:
            whole, rest = divmod(round(seconds / part), size // part)
            return f"{whole}{unit}{rest}{part_unit}" if rest else f"{whole}{unit}"
    return f"{seconds:.3g}s"
