"""GPU-hours, cost, waits and lost work, as `berth usage` gives them."""

from collections import defaultdict
from operator import attrgetter

from berth.api.kueue import ResourceFlavor
from berth.usage.prices import PRICE_ANNOTATION, Prices
from berth.usage.report import Dimension, Report
from berth.web.dashboard.figures import Figures
from berth.web.dashboard.views import series

_CHARTED, _BINS = 5, 60


def view(figures: Figures, by: Dimension, hours: int) -> dict[str, object]:
    now = int(figures.inputs.now.timestamp())
    prices = Prices(each for each in figures.inputs.configuration if isinstance(each, ResourceFlavor))
    report = Report(figures.runs, since := now - 3600 * hours, now + 1, prices)
    groups, total = [(names[0], totals) for names, totals in report.by([by])], report.total()

    charted, name_of = (
        [name for name, _ in groups[:_CHARTED]],
        attrgetter("cluster_queue" if by == "queue" else by),
    )
    spans = defaultdict[str | None, list[tuple[float, float, float]]](list)
    for run in figures.runs:
        if run.end >= since:
            spans[name if (name := name_of(run)) in charted else None].append((run.start, run.end, run.gpus))
    bounds = series.edges(since, now, _BINS)
    layers = [
        {"name": name, "values": series.means(spans[name], bounds)}
        for name in (*charted, None)
        if spans[name]
    ]

    notes = list(prices.problems)
    if not prices:
        notes.append(f"For costs, annotate each ResourceFlavor with {PRICE_ANNOTATION}.")
    elif report.unpriced:
        notes.append(f"No price is set for {', '.join(sorted(report.unpriced))}, so some costs are unknown.")
    rows = [{"name": name, "totals": totals} for name, totals in groups]
    return {"rows": rows, "total": total, "times": bounds, "layers": layers, "notes": notes}
