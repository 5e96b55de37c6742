"""One HTML page with a simulation's tables and charts. It loads nothing, and has no script."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

import numpy as np
from numpy.typing import NDArray

from berth.simulate.run import Outcome
from berth.simulate.summary import Summary, Table, Waits, duration, over_time, span_of, tables

_WIDTH, _HEIGHT, _MARGIN, _POINTS = 900, 200, 60, 280
_BAR, _LABEL_WIDTH, _MAX_BARS = 12, 220, 40
_STYLE = """
:root { color-scheme: light dark; --s0: #2f6fde; --s1: #e07b00; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 960px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 .4em; font-size: 1.15em } div { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { text-align: right; padding: .25em .6em; border-bottom: 1px solid var(--rule) }
th { font-size: .8em } tr > :first-child { text-align: left }
svg { width: 100%; font-size: 12px } text { fill: currentColor } line { stroke: var(--rule) }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5 } rect { fill: currentColor }
.s0 { color: var(--s0) } .s1 { color: var(--s1) }
"""


def report(outcomes: Mapping[str, Outcome], summaries: Sequence[Summary]) -> str:
    """`outcomes` are by what was simulated, and `summaries` in their order."""
    spans = list(map(span_of, outcomes.values()))
    first, last = min(each[0] for each in spans), max(each[1] for each in spans)
    edges = np.linspace(first, max(last, first + 1), _POINTS + 1)
    used, wanted = zip(*(over_time(each, edges) for each in outcomes.values()), strict=True)
    charts = {
        "Waits by team": _bars([each.by_queue for each in summaries]),
        "Waits by job size": _bars([each.by_size for each in summaries]),
        "The fleet": f"<h2>GPUs in use</h2>{_lines(used, edges, max(each.gpus for each in summaries))}"
        f"<h2>GPUs that waiting jobs ask for</h2>{_lines(wanted, edges, 1)}",
    }
    legend = (f'<b class="s{index}">■</b> {escape(name)}' for index, name in enumerate(outcomes))
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>berth simulate</title><style>{_STYLE}</style>",
        f"<h1>{summaries[0].all.jobs:,} simulated jobs</h1><p>{'<br>'.join(legend)}</p>",
        "<p>A wait lasts from submission to the first start. The bars show the mean.</p>",
        *(f"<h2>{title}</h2>{_table(rows)}{charts.get(title, '')}" for title, rows in tables(summaries)),
    ]
    for name, summary in zip(outcomes, summaries, strict=True):
        if reasons := [f"<li>{count:,}: {escape(reason)}</li>" for reason, count in summary.reasons.items()]:
            parts.append(
                f"<h2>Jobs that never ended: {escape(name)}</h2><ul>{''.join(reasons[:_MAX_BARS])}</ul>"
            )
    return "\n".join([*parts, "</html>\n"])


def _table(rows: Table) -> str:
    tags = ["th", *["td"] * (len(rows) - 1)]
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, rows, strict=True)
    )
    return f"<div><table><tr>{'</tr><tr>'.join(lines)}</tr></table></div>"


def _bars(series: Sequence[Mapping[str, Waits]]) -> str:
    """Of the groups with the most jobs."""
    shown = set(sorted(series[0], key=lambda name: -series[0][name].jobs)[:_MAX_BARS])
    longest = max(each[name].mean or 0 for each in series for name in shown) or 1
    parts, top = [], _BAR
    for name in (each for each in series[0] if each in shown):
        parts.append(_text(_LABEL_WIDTH - 8, top + _BAR * len(series) / 2, name[-32:], "end"))
        for index, each in enumerate(series):
            width = (each[name].mean or 0) / longest * (_WIDTH - _LABEL_WIDTH - _MARGIN)
            parts.append(
                f'<rect class="s{index}" x="{_LABEL_WIDTH}" y="{top}" '
                f'width="{width:.1f}" height="{_BAR - 1}"/>'
            )
            parts.append(_text(_LABEL_WIDTH + width + 4, top + _BAR / 2, duration(each[name].mean), "start"))
            top += _BAR
        top += _BAR // 2
    return _svg(parts, top, "Mean waits")


def _lines(series: Sequence[NDArray[np.float64]], edges: NDArray[np.float64], least_top: float) -> str:
    top, xs = (
        max(least_top, *(each.max() for each in series)),
        np.linspace(_MARGIN, _WIDTH - _MARGIN / 2, _POINTS),
    )

    def parts() -> Iterator[str]:
        for share in np.linspace(0, 1, 5):
            y = _BAR + _HEIGHT * (1 - share)
            yield f'<line x1="{xs[0]}" x2="{xs[-1]}" y1="{y}" y2="{y}"/>'
            yield _text(_MARGIN - 6, y, f"{share * top:,.{0 if top >= 4 else 2}f}", "end")
            x, elapsed = xs[0] + share * (xs[-1] - xs[0]), share * (edges[-1] - edges[0])
            yield _text(x, _HEIGHT + 2.2 * _BAR, duration(elapsed), "middle")
        for index, values in enumerate(series):
            points = zip(xs, _BAR + _HEIGHT * (1 - values / top), strict=True)
            yield f'<polyline class="s{index}" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>'

    return _svg(list(parts()), _HEIGHT + 3 * _BAR, "GPUs over time")


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(parts: Sequence[str], height: float, label: str) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
