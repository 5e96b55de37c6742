"""What `berth replay` prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from berth.cli.forecast_source import duration
from berth.cli.terminal import escaped, table

if TYPE_CHECKING:
    from berth.size.core.replay import Replay

_REACTIVE_BECAUSE = {
    "ForecastLoses": "forecasting lost in the backtest",
    "ShortHistory": "the history was too short to test a forecast",
    "StaleHistory": "the history had a gap",
    "NoHistory": "there was no history",
}


def summary_of(result: "Replay", price: float | None) -> dict[str, Any]:
    from berth.tables.timestamps import rfc3339

    runs = {"policy": result.policy, "reactive": result.reactive, "perfect": result.perfect}
    return {
        "start": rfc3339(result.demand.start),
        "end": rfc3339(result.demand.end),
        "sizings": [
            {
                "name": name,
                "nodeHours": run.node_hours,
                "cost": None if price is None else run.node_hours * price,
                "shortSeconds": run.short_seconds,
                "shortShare": run.short_share,
                "mostNodesShort": run.most_short,
                "changes": run.changes,
            }
            for name, run in runs.items()
        ],
        "outlooks": result.reasons,
    }


def as_text(summary: dict[str, Any]) -> Iterator[str]:
    rows: list[tuple[str | int, ...]] = [
        ("SIZING", "NODE-HOURS", "COST", "TIME SHORT", "MOST SHORT", "CHANGES")
    ]
    for each in summary["sizings"]:
        cost = "-" if each["cost"] is None else f"{each['cost']:,.2f}"
        short = f"{duration(each['shortSeconds'])} ({each['shortShare']:.1%})"
        rows.append(
            (each["name"], f"{each['nodeHours']:,.1f}", cost, short, each["mostNodesShort"], each["changes"])
        )
    yield from table(rows)
    settings = summary["settings"]
    node = ", ".join(f"{escaped(name)}={size:.6g}" for name, size in summary["node"].items())
    times = f"Boot {duration(settings['bootSeconds'])}, hold {duration(settings['holdSeconds'])}"
    yield f"\n{times}, quantile {settings['quantile']:g}, headroom {settings['headroom']:g}."
    yield f"A node holds {node}."
    for name, shares in summary["outlooks"].items():
        for reason, share in shares.items():
            if because := _REACTIVE_BECAUSE.get(reason):
                yield f"For {escaped(name)}, the policy was reactive {share:.1%} of the time: {because}."
