"""The rule, run over a history, beside reactive and perfect sizing.

After each row the rule sets a number of nodes. They are paid for at once, and serve after the boot time.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from berth.api.sizing import RuleSettings
from berth.errors import InputError
from berth.forecast.history import HOUR, Floats, History
from berth.forecast.model import MAX_HORIZON, Model, rows_used
from berth.size.core import rule
from berth.size.core.rule import Bounds, ForecastPeak

MAX_ROWS = 200_000
MAX_FORECASTS = 20_000_000
"""Rows times the steps in the boot time."""
_FORECASTS_AT_ONCE = 100_000


class ReplayedGroup(NamedTuple):
    node: Mapping[str, float]
    """What one node holds of each resource, in the unit of its history."""
    least: int = 0
    most: float = math.inf


@dataclass(frozen=True, eq=False)
class Run:
    nodes: Floats
    """Paid for, from each row on."""
    ready: Floats
    node_hours: float
    short_seconds: float
    short_share: float
    """Of the rows whose demand is known."""
    most_short: int
    """In nodes."""
    changes: int


@dataclass(frozen=True, eq=False)
class Replay:
    demand: History
    """In nodes, by the resource that needs the most."""
    policy: Run
    reactive: Run
    """The same settings, without the forecast."""
    perfect: Run
    reasons: dict[str, dict[str, float]]
    """For each resource, the share of the rows that had each reason in their forecast."""


def replay(
    settings: RuleSettings,
    group: ReplayedGroup,
    histories: Mapping[str, History],
    first: int,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Replay:
    """The histories have the same rows. Those before `first` are only learned from. Raises InputError."""
    whole = next(iter(histories.values()))
    rows, boot = len(whole) - first, rule.boot_steps(settings, whole.step)
    if rows > MAX_ROWS or rows * boot > MAX_FORECASTS or boot > MAX_HORIZON:
        raise InputError(f"{rows:,} rows with a boot time of {boot:,} steps are too many; raise --step")
    seen: dict[str, list[ForecastPeak]] = {name: [] for name in histories}
    for name, history in histories.items():
        for some in past_peaks(settings, history, first):
            seen[name] += some
            progress(sum(map(len, seen.values())), rows * len(histories))
    current = {name: history.values[first:] for name, history in histories.items()}
    in_nodes = np.fmax.reduce([values / group.node[name] for name, values in current.items()])
    if np.isnan(in_nodes).all():
        raise InputError("there is no value after the warm-up; shorten --warm-up")
    if np.nanmax(in_nodes) > 1e9:
        raise InputError("the demand needs over a billion nodes; give --node in the unit of the history")
    demand = History(whole[first:].start, whole.step, in_nodes)
    blind = dict.fromkeys(histories, [rule.DISABLED] * rows)
    return Replay(
        demand,
        judged(sized(settings, group, current, seen, whole.step), demand, boot),
        judged(sized(settings, group, current, blind, whole.step), demand, boot),
        judged(perfect(group, in_nodes, boot), demand, boot),
        {
            name: {
                reason: count / rows for reason, count in Counter(each.reason for each in some).most_common()
            }
            for name, some in seen.items()
        },
    )


def past_models(settings: RuleSettings, history: History, first: int) -> Iterator[tuple[Model | None, range]]:
    """The model that a sizer would have had, and for which rows."""
    row = first
    while row < len(history):
        model = rule.refitted(settings, None, history[max(row + 1 - rows_used(history.step), 0) : row + 1])
        if model:
            end = row + math.ceil(rule.lifetime(model) / history.step)
        else:
            known = np.flatnonzero(~np.isnan(history.values[row + 1 :]))
            end = row + 1 + int(known[0]) if settings.forecast and len(known) else len(history)
        yield model, range(row, min(end, len(history)))
        row = end


def past_peaks(settings: RuleSettings, history: History, first: int) -> Iterator[list[ForecastPeak]]:
    for model, rows in past_models(settings, history, first):
        yield from peaks_over(settings, model, history, rows)


def peaks_over(
    settings: RuleSettings, model: Model | None, history: History, rows: range
) -> Iterator[list[ForecastPeak]]:
    if model is None:
        yield [rule.peak_of(settings, None, None, 0)] * len(rows)
        return
    known = np.flatnonzero(~np.isnan(history.values[: rows.stop]))
    for some in np.array_split(np.array(rows), math.ceil(len(rows) * model.horizon / _FORECASTS_AT_ONCE)):
        origins = known[np.searchsorted(known, some, side="right") - 1]
        yield rule.peaks(settings, model, history, origins, history.start + some * history.step)


def sized(
    settings: RuleSettings,
    group: ReplayedGroup,
    current: Mapping[str, Floats],
    seen: Mapping[str, Sequence[ForecastPeak]],
    step: float,
) -> Floats:
    """The nodes that the rule asks for after each row."""
    provided = []
    for name, values in current.items():
        bounds = Bounds(group.least * group.node[name], group.most * group.node[name])
        amounts: list[float | None] = []
        recommendations: tuple[rule.Recommendation, ...] = ()
        for row, (value, forecast) in enumerate(zip(values.clip(0).tolist(), seen[name], strict=True)):
            need = rule.need(settings, bounds, value, forecast, recommendations, row * step)
            recommendations = need.recommendations
            amounts.append(need.provide)
        provided.append(amounts)
    nodes = [group.least]
    for row_amounts in zip(*provided, strict=True):
        known = {
            name: amount for name, amount in zip(current, row_amounts, strict=True) if amount is not None
        }
        count = rule.nodes_for(known, group.node)
        nodes.append(count if len(known) == len(current) else max(count, nodes[-1]))
    return np.array(nodes[1:], dtype=float)


def perfect(group: ReplayedGroup, demand: Floats, boot: int) -> Floats:
    """The fewest nodes that are never short, given the future."""
    coming = np.append(demand[1:], np.full(boot, demand[-1]))
    peaks = np.fmax.reduce(np.lib.stride_tricks.sliding_window_view(coming, boot), axis=1)
    nodes: Floats = np.ceil(np.nan_to_num(peaks) - 1e-9).clip(group.least, group.most)
    return nodes


def judged(nodes: Floats, demand: History, boot: int) -> Run:
    """The first boot time is not judged, since the nodes that serve it were asked for before the replay."""
    asked = np.append(np.full(boot, nodes[0]), nodes[:-1])
    ready = np.lib.stride_tricks.sliding_window_view(asked, boot).min(axis=1)
    lack = (demand.values - ready)[boot:]
    lack = lack[~np.isnan(lack)]
    short = int((lack > 1e-9).sum())
    return Run(
        nodes,
        ready,
        float(nodes.sum()) * demand.step / HOUR,
        short * demand.step,
        short / max(len(lack), 1),
        math.ceil(lack.max(initial=0) - 1e-9),
        int(np.count_nonzero(np.diff(nodes))),
    )
