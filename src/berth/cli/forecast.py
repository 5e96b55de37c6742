"""`berth forecast`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from berth.cli.forecast_source import ChartFile, File, Source, check_chart, duration, print_chart, save_charts
from berth.cli.output import Output, print_as
from berth.cli.terminal import Progress, escaped, table
from berth.errors import InputError

if TYPE_CHECKING:
    from berth.forecast.chart import Chart
    from berth.forecast.history import History
    from berth.forecast.model import Forecast, Model

MAX_FORECASTS = 1_000_000
_TABLE_ROWS = 24

app = App(name="forecast", help="Forecast a series from a table or a Prometheus query.")


@app.default
def forecast(
    file: File = None,
    /,
    *,
    horizon: int = 12,
    quantile: float = 0.9,
    backtest: Annotated[bool, Parameter(negative=())] = False,
    chart: ChartFile = None,
    output: Output = None,
    source: Source = Source(),  # noqa: B008
) -> None:
    """Forecast a series from a table or a Prometheus query.

    Parameters
    ----------
    horizon
        How many steps to forecast, such as 288 for a day at five minutes.
    quantile
        The share of the values that should come in at or under `upper`.
    backtest
        Also fit afresh at 40 earlier times, and compare those forecasts with what came.
    """

    from berth.forecast.backtest import rolling_backtest
    from berth.forecast.model import check_horizon, check_quantile, fit
    from berth.tables.timestamps import rfc3339

    check_horizon(horizon)
    check_quantile(quantile)
    check_chart(chart)
    histories, progress = source.histories(file), Progress()
    if horizon * len(histories) > MAX_FORECASTS:
        raise InputError(f"--horizon times the columns is over {MAX_FORECASTS:,}; choose some with --column")
    rows: list[dict[str, Any]] = []
    models: list[dict[str, Any]] = []
    charts = []
    for name, history in histories.items():
        progress.show("Forecasting {:,} of {:,}", len(models) + 1, len(histories))
        try:
            model = fit(history, horizon)
            result = model.forecast(history, quantile)
            models.append(summary := _summary(name, model))
            if backtest:
                tested = rolling_backtest(
                    history, horizon, quantile, lambda done: progress.show("Fit {}", done)
                )
                summary["backtest"] = tested
        except InputError as error:
            raise InputError(f"column {name[:60]!r}: {error}") from None
        finally:
            progress.clear()
        column = {"column": name} if len(histories) > 1 else {}
        for time, value, upper in zip(*(each.tolist() for each in result), strict=True):
            rows.append(column | {"timestamp": rfc3339(time), "value": _short(value), "upper": _short(upper)})
        charts.append(_chart(name, history, model, result))
    if chart:
        save_charts(chart, charts)
    if output:
        print_as(output, {"forecast": rows, "models": models})
        return
    for index, summary in enumerate(models):
        print_chart(charts[index])
        print(*_report(summary, rows[index * horizon : (index + 1) * horizon], quantile), sep="\n")


@app.command
def serve(*, port: int = 5001, host: str = "127.0.0.1", quantile: float | None = None) -> None:
    """Serve /fit-model, /predict and /forecast to the predictive cluster sizer, until stopped.

    Parameters
    ----------
    port
        0 takes a free one.
    host
        The address to listen on.
    quantile
        Have /predict answer with this upper quantile, like 0.9. Default: the median.
    """

    from berth.forecast.model import check_quantile
    from berth.forecast.server import serve_forever
    from berth.runtime import process

    if quantile is not None:
        check_quantile(quantile)
    process.run(serve_forever(port, host, quantile))


def _short(value: float) -> float:
    """Without the digits that only rounding errors fill."""
    return float(f"{value:.12g}")


def _summary(column: str, model: "Model") -> dict[str, Any]:
    return {
        "column": column,
        "model": model.name,
        "stepSeconds": model.history.step,
        "periodsSeconds": model.periods,
        "error": model.backtest and model.backtest.error,
        "lastValueError": model.backtest and model.backtest.last_value_error,
    }


def _chart(name: str, history: "History", model: "Model", result: "Forecast") -> "Chart":
    from berth.forecast.chart import Chart
    from berth.forecast.history import History

    shown = max(4 * model.horizon, 48, min(round(sum(model.periods[:1]) / history.step), 12 * model.horizon))
    value, upper = (History(result.times[0], history.step, each) for each in (result.value, result.upper))
    return Chart(escaped(name), {"history": history[-shown:], "forecast": value, "upper": upper})


def _report(summary: dict[str, Any], rows: list[dict[str, Any]], quantile: float) -> Iterator[str]:
    stride = -(-len(rows) // _TABLE_ROWS)
    cells = [(row["timestamp"], f"{row['value']:.6g}", f"{row['upper']:.6g}") for row in rows[::stride]]
    yield from table([("TIME", "VALUE", f"UPPER ({quantile:g})"), *cells])
    if stride > 1:
        yield f"One step in {stride} is shown; -o json has them all."
    periods = ", ".join(map(duration, summary["periodsSeconds"])) or "none"
    yield f"\nModel: {summary['model']}. Step: {duration(summary['stepSeconds'])}. Periods found: {periods}."
    if summary["error"] is None:
        yield "The history is too short to test the model."
    else:
        errors = f"{summary['error']:.4g}; repeating the last value gives {summary['lastValueError']:.4g}"
        yield f"Its mean error on the history is {errors}."
    if tested := summary.get("backtest"):
        errors = f"{tested.error:.4g} against {tested.last_value_error:.4g}"
        yield f"Backtest of {tested.origins} fits: mean error {errors}; upper covered {tested.coverage:.1%}."
