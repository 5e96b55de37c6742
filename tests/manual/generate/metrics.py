"""Every metric, from the objects that the processes register."""

from importlib import import_module

from prometheus_client.metrics import MetricWrapperBase

from berth.dispatch.cache import DispatchCache
from berth.dispatch.controller.metrics import QUEUES
from berth.dispatch.settings import DispatchSettings
from berth.score.agent.metrics import GAUGES
from tests.manual.generate.markdown import code, one_line, table
from tests.manual.generate.source import modules_with

# The first prefix that a module's name has tells who serves its metrics.
_SERVED_BY = {
    "berth.schedule.distributed": "The coordinator and its workers",
    "berth.schedule": "The scheduler and the coordinator",
    "berth.size": "The sizer",
    "berth.score.agent": "The agent",
    "berth.app.agent": "The agent",
    "berth.runtime": "Several processes",
    "berth.registration.renewal": "Several processes",
    "berth": "The hub",
}


def blocks():
    yield "# Metrics"
    yield (
        "Each process serves its own at [`/metrics`](operations.md#health-and-metrics). The `kueue_` metrics "
        "have Kueue's names and labels, and come from the leader of a standalone hub. The `dynamic_` metrics "
        "have those of the Dynamic Scoring Framework. [Monitoring](../guides/monitoring.md) has alert rules."
    )
    rows = {}
    for module, family, labels in _families():
        process = next(title for prefix, title in _SERVED_BY.items() if module.startswith(prefix))
        name = family.name + "_total" * (family.type == "counter")
        row = f"`{name}`", family.type, code(labels), one_line(family.documentation)
        rows.setdefault(process, set()).add(row)
    for process in sorted(rows):
        yield f"## {process}"
        yield table(("Name", "Type", "Labels", "Meaning"), sorted(rows[process]))


def _families():
    for name in modules_with("from prometheus_client import"):
        for metric in vars(import_module(name)).values():
            if isinstance(metric, MetricWrapperBase) and not metric._labelvalues:
                yield name, metric.describe()[0], metric._labelnames
    # These two make their families at each scrape.
    with QUEUES.reading(DispatchCache(DispatchSettings())):
        for collector in QUEUES, GAUGES:
            yield from ((collector.__module__, family, family._labelnames) for family in collector.collect())
