"""Forecast accuracy and the sizing simulation, beside their targets.

python -m benchmarks.forecast FOLDER_WITH_CSV_FILES
python -m benchmarks.forecast --generated SEED
"""

import argparse
import statistics
from pathlib import Path

from benchmarks.forecast import accuracy, sizing
from benchmarks.forecast.generated import generated
from berth.forecast.history import History


def print_accuracy(series: dict[str, History]) -> None:
    def show(name: str, result: accuracy.Accuracy) -> None:
        print(f"{name:<18}" + "".join(f"{number:>11.3f}" for number in result), flush=True)

    print(f"{'':<18}{'MAE':>11}{'pinball':>11}{'coverage':>11}{'CPU, s':>11}{'/ simple':>11}")
    results = []
    for name, history in series.items():
        results.append(accuracy.measure(history))
        show(name, results[-1])
    show("all", accuracy.overall(results))
    print(f"{'target, all':<18}{'<= 0.60':>11}{'<= 0.58':>11}{'0.87-0.93':>11}{'<= 0.2':>11}")
    print(f"{'target, each':<18}{'':>22}{'>= 0.82':>11}{'<= 1.05':>22}")


def print_sizing(series: dict[str, History]) -> None:
    print("\nNode-hours over perfect sizing's, and in brackets the share of the rows that are short.")
    print(f"{'':<16}{'in hindsight, at most 1% short':^30}{'the defaults':^69}")
    print(f"{'':<16}{'reactive':>10}{'policy':>10}{'ratio':>10}{'reactive':>16}{'policy':>16}", end="")
    print(f"{'reactive as short':>19}{'ratio':>7}{'forecasts':>11}")
    ratios = []
    for name, history in series.items():
        each = sizing.measure(history)
        ratios.append((each.best_policy / each.best_reactive, each.default_policy / each.reactive_as_short))
        reactive = f"{each.default_reactive:.2f} ({each.default_reactive_short:.1%})"
        policy = f"{each.default_policy:.2f} ({each.default_policy_short:.1%})"
        print(f"{name:<16}{each.best_reactive:>10.2f}{each.best_policy:>10.2f}{ratios[-1][0]:>10.3f}", end="")
        print(f"{reactive:>16}{policy:>16}{each.reactive_as_short:>19.2f}", end="")
        print(f"{ratios[-1][1]:>7.2f}{each.forecasting:>11.0%}", flush=True)
    best, default = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'all':<16}{best:>30.3f}{default:>58.2f}")
    print(f"{'target, all':<16}{'<= 0.93':>30}\n{'target, each':<16}{'<= 1.02':>30}")


parser = argparse.ArgumentParser(description=__doc__)
source = parser.add_mutually_exclusive_group(required=True)
source.add_argument("folder", type=Path, nargs="?")
source.add_argument("--generated", type=int, metavar="SEED")
if (arguments := parser.parse_args()).generated is not None:
    print_accuracy(generated(arguments.generated))
elif found := accuracy.read_folder(arguments.folder):
    print_accuracy(found)
    print_sizing(found)
else:
    parser.error("the folder has no .csv file")
