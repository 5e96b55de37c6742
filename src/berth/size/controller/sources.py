"""Where histories may come from. The command's flags say, and a policy only chooses among them."""

import stat
from dataclasses import dataclass
from pathlib import Path

from berth.api.sizing import CPU, GPU, MEMORY
from berth.errors import InputError
from berth.forecast.query import query_history
from berth.http.client import HttpClient
from berth.manifests.files import read_file
from berth.prometheus.client import Prometheus
from berth.prometheus.settings import PrometheusSettings
from berth.size.core.history import KEPT_STEPS, Samples, read_samples
from berth.tables import MAX_BYTES

_FROM_BASE_UNITS = {CPU: 1000, MEMORY: 2**-20, GPU: 1}


@dataclass(frozen=True)
class Sources:
    prometheus: PrometheusSettings = PrometheusSettings()  # noqa: RUF009 - it is frozen
    folder: Path | None = None

    def check(self) -> None:
        """Raises InputError."""
        self.prometheus.check()
        if self.folder and not self.folder.is_dir():
            raise InputError(f"--history-dir {self.folder}: there is no such folder")

    async def query(self, http: HttpClient, resource: str, query: str, end: float, step: int) -> Samples:
        """Raises CallError or InputError."""
        if not self.prometheus.prometheus:
            raise InputError("start the sizer with --prometheus")
        prometheus = Prometheus(http, self.prometheus.prometheus, self.prometheus.prometheus_token())
        history = await query_history(
            prometheus, query, max(end - (KEPT_STEPS - 1) * step, end % step), end, step
        )
        history.values[:] = history.values.clip(0, 1e30) * _FROM_BASE_UNITS[resource]
        return Samples.of(history)


class HistoryFile:
    """Read again when it has changed."""

    def __init__(self, folder: Path | None, name: str, step: int) -> None:
        self._folder, self._name, self._step = folder, name, step
        self._version: object = None
        self._read: dict[str, Samples] | str = {}

    def samples(self) -> dict[str, Samples]:
        """Raises InputError."""
        if not self._folder:
            raise InputError("start the sizer with --history-dir")
        try:
            path = (self._folder / self._name).resolve()
            if not path.is_relative_to(self._folder.resolve()) or not stat.S_ISREG(
                (info := path.stat()).st_mode
            ):
                raise InputError("it is not a file within --history-dir")
            if (version := (path, info.st_ino, info.st_mtime_ns, info.st_size)) != self._version:
                self._read, self._version = self._parsed(read_file(path, MAX_BYTES)), version
        except (OSError, RuntimeError) as error:
            raise InputError(getattr(error, "strerror", None) or "its links form a loop") from None
        if isinstance(self._read, str):
            raise InputError(self._read)
        return self._read

    def _parsed(self, data: bytes) -> dict[str, Samples] | str:
        try:
            return read_samples(data, self._step)
        except InputError as error:
            return str(error)
