"""One policy's models, which are fitted again as its history moves on."""

from collections.abc import Mapping

from berth.api.sizing import PolicySpec
from berth.forecast.model import Model
from berth.size.core import rule
from berth.size.core.history import Samples
from berth.size.core.rule import ForecastPeak


class Models:
    def __init__(self, spec: PolicySpec) -> None:
        self._spec = spec
        self._models: dict[str, Model | None] = {}

    def peaks(self, samples: Mapping[str, Samples], now: float) -> dict[str, ForecastPeak]:
        """By resource."""
        peaks, step = {}, self._spec.history.step_seconds
        for name, each in samples.items():
            if (history := each.history(step)) is not None:
                model = self._models[name] = rule.refitted(self._spec, self._models.get(name), history)
                expected = peaks[name] = rule.peak_of(self._spec, model, history, now)
                # The rule gives a short history's length as the reason, however old it is.
                if now - history.end > rule.MAX_AGE_STEPS * step and expected.peak is None:
                    peaks[name] = rule.STALE_HISTORY
        return peaks
