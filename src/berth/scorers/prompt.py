"""What a language model is asked about a series, and how its answer is read."""

import json
import math
import re

import numpy as np

from berth.scorers.api import Series

MAX_POINTS = 120
_THOUGHTS = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_DATE_OR_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?:T(?=\d))?|(?<![\d.])\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?(?![\d]|\.\d)"
)
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\w-)-?(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
)
_LEADS_TO_A_VALUE = re.compile(r"\s*(?::|=|->)\s*-?\.?\d")
_UNIX_SECONDS_OR_MILLISECONDS = ((1e9, 5e9), (1e12, 5e12))


def prompt_for(series: Series, context: str) -> str:
    """It holds no times, which cost tokens and which models repeat as if they were answers."""
    lines = ["Forecast a metric of a Kubernetes cluster from its readings, which are listed oldest first."]
    if app := series.labels.get("app"):
        lines.append(f"The application is named {json.dumps(app[:253])}.")
    if context:
        lines.append(f"Background: {context}")
    readings = ", ".join(f"{value:.6g}" for value in series.values[-MAX_POINTS:])
    lines += ["Answer with the next reading as one number, and no words.", f"Readings: {readings}", "Next:"]
    return "\n".join(lines)


def forecast_in(answer: str, series: Series) -> float | None:
    """The first number that is not a time, and not part of a name such as app01."""
    text = _DATE_OR_TIME.sub(" ", _THOUGHTS.sub(" ", answer)).replace("\N{MINUS SIGN}", "-")
    for match in _NUMBER.finditer(text):
        number = float(match[0].replace(",", ""))
        if not _is_time(number, series, labels_a_value=bool(_LEADS_TO_A_VALUE.match(text, match.end()))):
            return number if math.isfinite(number) else None
    return None


def _is_time(number: float, series: Series, labels_a_value: bool) -> bool:
    """Bytes of memory look like Unix times too, so the size of the readings decides."""
    if not any(low <= number < high for low, high in _UNIX_SECONDS_OR_MILLISECONDS):
        return False
    return labels_a_value or number / 100 > float(np.abs(series.values).max())
