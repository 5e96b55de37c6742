"""The ai-workload power score: the headroom that is left if an application runs on a kind of device."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from berth.scorers.api import Floats, Score, Series
from berth.scorers.prediction import Tuning, forecast, sigmoid
from berth.scorers.tables import Application

WHOLE_GPU = "all"
MAX_GAP_MINUTES = 60
_DEVICE_BY_PROFILE_PREFIX = {"3g.47gb": "3g.48gb", "3g.48gb": "3g.48gb", "2g": "2g.24gb", "1g": "1g.12gb"}
_IMPOSSIBLE_WATTS = 1e12


class _Draw(NamedTuple):
    """Watts in each minute that has a reading."""

    minutes: Floats
    watts: Floats


@dataclass(frozen=True)
class PowerScore:
    applications: Sequence[Application]
    tuning: Tuning
    offset: float
    """The lowest score."""

    def __call__(self, batch: Sequence[Series]) -> Iterator[Score]:
        by_host: defaultdict[str, list[_Draw]] = defaultdict(list)
        by_pair: defaultdict[tuple[str, str], list[tuple[str, _Draw]]] = defaultdict(list)
        for series in batch:
            pod, host = series.labels.get("exported_pod"), series.labels.get("Hostname", "unknown")
            if not pod or not len(series.values):
                continue
            if np.abs(series.values).max() > _IMPOSSIBLE_WATTS:
                yield Score(series.labels, None, note="the values are too large to be watts")
                continue
            draw = _by_minute(series)
            by_host[host].append(draw)
            if application := self._application_of(pod):
                device = _device(series.labels.get("GPU_I_PROFILE", ""), application)
                by_pair[application.name, device].append((host, draw))

        totals = {host: _sum(draws) for host, draws in by_host.items()}
        base = sum(map(self._expected_watts, totals.values()))
        for application in self.applications:
            for device in dict.fromkeys(application.device_candidates):
                labels = {"app": application.name, "device": device}
                if runs := by_pair.get((application.name, device)):
                    spare = self.tuning.threshold - base - _peak_per_host(runs, totals)
                    yield Score(
                        labels, self.offset + (100 - self.offset) * sigmoid(self.tuning.alpha * spare)
                    )
                else:
                    yield Score(labels, self.offset, note=f"no data, so scored {self.offset:g}")

    def _application_of(self, pod: str) -> Application | None:
        for application in self.applications:
            if any(fnmatchcase(pod, pattern.strip()) for pattern in application.pod_alias):
                return application
        return None

    def _expected_watts(self, total: _Draw) -> float:
        held_for = np.diff(total.minutes).clip(1, MAX_GAP_MINUTES).astype(int)
        history = total.watts.repeat(np.append(held_for, 1))
        if self.tuning.can_forecast(history):
            with np.errstate(all="ignore"):
                expected = forecast(history, self.tuning.horizon_length).mean()
            if np.isfinite(expected):
                return float(expected)
        return float(history.mean())


def _device(profile: str, application: Application) -> str:
    if profile in application.device_candidates:
        return profile
    matches = (device for prefix, device in _DEVICE_BY_PROFILE_PREFIX.items() if profile.startswith(prefix))
    return next(matches, WHOLE_GPU)


def _by_minute(series: Series) -> _Draw:
    minutes, index, counts = np.unique(series.times // 60, return_inverse=True, return_counts=True)
    return _Draw(minutes, np.bincount(index, series.values) / counts)


def _sum(draws: Iterable[_Draw]) -> _Draw:
    all_minutes, watts = map(np.concatenate, zip(*draws, strict=True))
    minutes, index = np.unique(all_minutes, return_inverse=True)
    return _Draw(minutes, np.bincount(index, watts).astype(np.float64))


def _peak_per_host(runs: list[tuple[str, _Draw]], totals: dict[str, _Draw]) -> float:
    """A host that ever ran the pair counts from its first reading to its last."""
    together = _sum(draw for _, draw in runs)
    spans = np.array([totals[host].minutes[[0, -1]] for host in {host for host, _ in runs}])
    begun = np.sort(spans[:, 0]).searchsorted(together.minutes, "right")
    ended = np.sort(spans[:, 1]).searchsorted(together.minutes, "left")
    return float((together.watts / (begun - ended)).max())
