"""`berth replay`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from berth.cli.forecast_source import ChartFile, File, Source, check_chart, duration, print_chart, save_charts
from berth.cli.output import Output, print_as
from berth.cli.replay_report import as_text, summary_of
from berth.cli.terminal import Progress
from berth.errors import InputError
from berth.text import parse_seconds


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

    from berth.forecast.chart import Chart
    from berth.size import replay_options as options
    from berth.size.core import replay as sizing

    check_chart(chart)
    spec, shape = None if policy is None else options.read_policy(policy), options.parse_node(node)
    settings = options.rule_settings(
        spec, _seconds("--boot", boot), _seconds("--hold", hold), quantile, headroom
    )
    group, price = options.replayed_group(spec, shape, min_nodes, max_nodes, price)
    if shape and "" not in shape and not source.column:
        source = replace(source, column=tuple(shape))
    histories = source.histories(file)
    whole = next(iter(histories.values()))
    first = options.warm_up_rows(whole, _seconds("--warm-up", warm_up))
    if first > len(whole) - 2:
        raise InputError(f"the history spans {duration(whole.end - whole.start)}; shorten --warm-up")
    group, progress = group._replace(node=options.node_sizes(shape, histories, first)), Progress()
    try:
        result = sizing.replay(
            settings, group, histories, first, partial(progress.show, "Replayed {:,} of {:,}")
        )
    finally:
        progress.clear()
    summary = summary_of(result, price) | {"settings": options.spelled_out(settings), "node": group.node}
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


def _seconds(flag: str, text: str | None) -> int | None:
    return None if text is None else 0 if text in ("0", "0s", "0m") else parse_seconds(flag, text)
