"""`berth replay`."""

import math
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from berth.cli.forecast_source import ChartFile, File, Source, check_chart, duration, print_chart, save_charts
from berth.cli.output import Output, print_as
from berth.cli.replay_report import as_text, summary_of
from berth.cli.terminal import Progress, escaped
from berth.errors import InputError
from berth.text import parse_seconds

if TYPE_CHECKING:
    from berth.api.sizing import PolicySpec, RuleSettings

_DEFAULT_NODES = 50
_WARM_UP_SHARE = 0.3


def replay(
    file: File = None,
    /,
    *,
    policy: str | None = None,
    node: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
    price: float | None = None,
    boot: str | None = None,
    hold: str | None = None,
    quantile: float | None = None,
    headroom: float | None = None,
    min_nodes: int | None = None,
    max_nodes: int | None = None,
    warm_up: str | None = None,
    chart: ChartFile = None,
    output: Output = None,
    source: Source = Source(),  # noqa: B008
) -> None:
    """Size a node group over a history of demand, beside reactive and perfect sizing.

    Parameters
    ----------
    policy
        A SizingPolicy of one group, for the settings, bounds and price that no flag gives.
    node
        What a node holds, in the history's unit: 16, or for each column like cpu=16,memory=64Gi.
        Default: a size that makes the mean demand 50 nodes.
    price
        Of one node for an hour.
    boot
        From asking for a node until it is Ready. Default: 10m.
    hold
        How long a node is kept after it was last wanted. Default: 10m.
    quantile
        Of the forecast that is provided for. Default: 0.95.
    headroom
        The share that is added. Default: 0.05.
    min_nodes
        The group's least size. Default: 0.
    max_nodes
        The group's greatest size.
    warm_up
        The start of the history that is only learned from, like 7d. Default: 30% of it.
    """

    from dataclasses import replace

    import numpy as np

    from berth.forecast.chart import Chart
    from berth.size.core import replay as sizing

    check_chart(chart)
    spec, shape = None if policy is None else _policy(policy), _shape(node)
    settings = _settings(spec, boot, hold, quantile, headroom)
    if spec:
        if not shape:
            raise InputError("--policy does not say what a node holds; add --node cpu=4000,memory=16384")
        min_nodes = spec.groups[0].min_replicas if min_nodes is None else min_nodes
        max_nodes = spec.groups[0].max_replicas if max_nodes is None else max_nodes
        price = spec.groups[0].price if price is None else price
    min_nodes = min_nodes or 0
    if min_nodes < 0 or (max_nodes is not None and max_nodes < min_nodes):
        raise InputError("--min-nodes must be from 0 to --max-nodes")
    if price is not None and not 0 <= price < 1e15:
        raise InputError(f"--price {price:g}: write what a node costs for an hour, like 0.75")
    if shape and "" not in shape and not source.column:
        source = replace(source, column=tuple(shape))
    histories = source.histories(file)
    whole = next(iter(histories.values()))
    first = (
        int(_WARM_UP_SHARE * len(whole))
        if warm_up is None
        else int(_seconds("--warm-up", warm_up) / whole.step)
    )
    if first > len(whole) - 2:
        raise InputError(f"the history spans {duration(whole.end - whole.start)}; shorten --warm-up")
    sizes = {}
    for name, history in histories.items():
        if size := shape.get(name.casefold(), shape.get("") if len(histories) == 1 else None):
            sizes[name] = size
        elif shape:
            raise InputError(
                f"--node has no size for the column {name[:60]!r}; write --node {escaped(name[:60])}=16"
            )
        else:
            values = history.values[first:][~np.isnan(history.values[first:])].clip(0)
            sizes[name] = float(values.sum()) / max(len(values), 1) / _DEFAULT_NODES or 1
    group, progress = (
        sizing.ReplayedGroup(sizes, min_nodes, math.inf if max_nodes is None else max_nodes),
        Progress(),
    )
    try:
        result = sizing.replay(
            settings, group, histories, first, partial(progress.show, "Replayed {:,} of {:,}")
        )
    finally:
        progress.clear()
    summary = summary_of(result, price) | {"settings": _spelled_out(settings), "node": sizes}
    ready = {
        name: replace(result.demand, values=getattr(result, name).ready) for name in ("reactive", "policy")
    }
    drawing = Chart("Ready nodes", {"demand": result.demand, **ready})
    if chart:
        save_charts(chart, [drawing])
    if output:
        print_as(output, summary)
    else:
        print_chart(drawing)
        print(*as_text(summary), sep="\n")


def _seconds(flag: str, text: str) -> int:
    return 0 if text in ("0", "0s", "0m") else parse_seconds(flag, text)


def _policy(file: str) -> "PolicySpec":
    from berth.api.sizing import SizingPolicy
    from berth.manifests.reader import read_manifests

    def refuse(error: InputError) -> None:
        raise error

    found = [each for each in read_manifests([file], refuse) if each.kind == SizingPolicy.resource.kind]
    if len(found) != 1:
        raise InputError(f"--policy {escaped(file)} has {len(found)} SizingPolicies; give a file with one")
    spec = found[0].to(SizingPolicy).spec
    if len(spec.groups) > 1:
        raise found[0].error("spec.groups: a replay has one shape of node; keep one group")
    if spec.predictor:
        raise found[0].error("spec.predictor: a replay uses berth's own forecast; remove it")
    return spec


def _settings(
    base: "RuleSettings | None",
    boot: str | None,
    hold: str | None,
    quantile: float | None,
    headroom: float | None,
) -> "RuleSettings":
    from berth.api.codec import FieldError, convert
    from berth.api.sizing import RuleSettings

    given = {
        "bootSeconds": None if boot is None else _seconds("--boot", boot),
        "holdSeconds": None if hold is None else _seconds("--hold", hold),
        "quantile": quantile,
        "headroom": headroom,
    }
    chosen = {field: value for field, value in given.items() if value is not None}
    try:
        return convert(_spelled_out(base or RuleSettings()) | chosen, RuleSettings)
    except FieldError as error:
        raise InputError("--" + str(error).replace("Seconds", ", in seconds", 1)) from None


def _shape(flags: tuple[str, ...]) -> dict[str, float]:
    from berth.tables.cells import CellError, numbers

    shape = {}
    for part in (part for flag in flags for part in flag.split(",")):
        name, _, amount = part.rpartition("=")
        try:
            size = float(numbers([amount.strip()], "point")[0])
        except CellError:
            size = math.nan
        if not 0 < size < math.inf or (name := name.strip().casefold()) in shape:
            raise InputError(
                f"--node {part!r}: write one size above 0 for each column, like cpu=16,memory=64Gi"
            )
        shape[name] = size
    return shape


def _spelled_out(settings: "RuleSettings") -> dict[str, Any]:
    from msgspec.structs import fields

    from berth.api.sizing import RuleSettings

    return {field.encode_name: getattr(settings, field.name) for field in fields(RuleSettings)}
