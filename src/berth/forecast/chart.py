"""Line charts over time: Braille dots for a terminal, or SVG."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from berth.forecast.history import Floats, History, Indices
from berth.tables.timestamps import rfc3339

_COLOURS = (("37", "#6b7280"), ("36", "#0e7490"), ("33", "#d97706"), ("35", "#a21caf"))
"""For the terminal, and for SVG."""
_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
_WIDTH, _HEIGHT, _LEFT, _TOP, _BELOW = 840, 240, 90, 50, 40


class Chart(NamedTuple):
    title: str
    lines: dict[str, History]
    """At most four, each with some value. A later one is drawn over an earlier one."""

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The first and last time, and the lowest and highest value."""
        start, end = (
            min(line.start for line in self.lines.values()),
            max(line.end for line in self.lines.values()),
        )
        values = np.concatenate([line.values for line in self.lines.values()])
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        return start, max(end, start + 0.001), low, high if high > low else low + (abs(low) or 1)

    def points(self, width: int, height: int) -> Iterator[tuple[Indices, Floats]]:
        """Of each line, in dots from the top left."""
        start, end, low, high = self.extent
        for line in self.lines.values():
            across = np.rint((line.times - start) / (end - start) * (width - 1)).astype(np.int64)
            yield across, (high - line.values) / (high - low) * (height - 1)


def text(chart: Chart, columns: int, rows: int = 12, *, colour: bool = False) -> Iterator[str]:
    def painted(words: str, line: int) -> str:
        return f"\x1b[{_COLOURS[line][0]}m{words}\x1b[0m" if colour and words != " " else words

    start, end, low, high = chart.extent
    labels = {0: f"{high:.4g}", rows - 1: f"{low:.4g}"}
    margin = max(map(len, labels.values()))
    width = max(columns - margin - 2, 42)
    cells, owners = np.zeros((rows, width), dtype=np.int64), np.zeros((rows, width), dtype=np.int64)
    for line, (across, down) in enumerate(chart.points(2 * width, 4 * rows)):
        # Every dot between two neighbours is set, so that a steep line has no holes.
        filled = np.arange(across[0], across[-1] + 1)
        across, down = np.append(across, filled), np.append(down, np.interp(filled, across, down))
        tops, bottoms = np.full(2 * width, np.nan), np.full(2 * width, np.nan)
        np.fmin.at(tops, across, down)
        np.fmax.at(bottoms, across, down)
        tops[1:], bottoms[1:] = (
            np.fmin(tops[1:], bottoms[:-1] + 1),
            np.maximum(bottoms[1:], np.fmax(bottoms[1:], tops[:-1] - 1)),
        )
        heights = np.arange(4 * rows)[:, None]
        dots = (heights >= np.rint(tops)) & (heights <= np.rint(bottoms))
        drawn = (dots.reshape(rows, 4, width, 2) * _DOTS[:, None]).sum(axis=(1, 3))
        cells |= drawn
        owners[drawn > 0] = line
    yield f"{chart.title}: " + ", ".join(painted(name, line) for line, name in enumerate(chart.lines))
    for row in range(rows):
        marks = (chr(0x2800 + cell) if cell else " " for cell in cells[row].tolist())
        body = "".join(map(painted, marks, owners[row].tolist()))
        yield f"{labels.get(row, ''):>{margin}} │{body}".rstrip()
    yield " " * (margin + 2) + rfc3339(start) + rfc3339(end).rjust(width - len(rfc3339(start)))


def svg(charts: Sequence[Chart]) -> str:
    each_height = _TOP + _HEIGHT + _BELOW
    size = f'viewBox="0 0 {_LEFT + _WIDTH + 30} {each_height * len(charts)}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts.append('<rect width="100%" height="100%" fill="white"/>')
    for index, chart in enumerate(charts):
        parts += [f'<g transform="translate({_LEFT} {_TOP + index * each_height})">', *_panel(chart), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(chart: Chart) -> Iterator[str]:
    start, end, low, high = chart.extent
    yield f'<text y="-30" font-size="14" font-weight="bold">{escape(chart.title)}</text>'
    for share in np.linspace(0, 1, 5).tolist():
        y, anchor = _HEIGHT * (1 - share), {0.0: "start", 1.0: "end"}.get(share, "middle")
        yield f'<path d="M0 {y:g}H{_WIDTH}" stroke="#e5e7eb"/>'
        yield f'<text x="-8" y="{y + 4:g}" text-anchor="end">{low + share * (high - low):.4g}</text>'
        time = rfc3339(round(start + share * (end - start)))
        yield f'<text x="{share * _WIDTH:g}" y="{_HEIGHT + 20}" text-anchor="{anchor}">{time}</text>'
    lines = zip(chart.lines, _COLOURS, chart.points(_WIDTH, _HEIGHT), strict=False)
    for index, (name, (_, colour), (across, down)) in enumerate(lines):
        yield f'<text x="{index * 130}" y="-10" fill="{colour}">— {escape(name)}</text>'
        # A column of pixels needs only its highest and lowest value.
        starts = np.flatnonzero(np.diff(across, prepend=-1))
        path, pen = [], "M"
        for x, top, bottom in zip(
            across[starts], np.fmin.reduceat(down, starts), np.fmax.reduceat(down, starts), strict=True
        ):
            if not np.isnan(top):
                path.append(f"{pen}{x} {top:.1f}V{bottom:.1f}")
            pen = "M" if np.isnan(top) else "L"
        style = (
            f'fill="none" stroke="{colour}" stroke-width="1.3" stroke-linecap="round" stroke-linejoin="round"'
        )
        yield f'<path d="{"".join(path)}" {style}/>'
