"""The stored form of runs: ConfigMaps, each with up to 500 as gzipped lines of JSON."""

import gzip
import zlib
from collections.abc import Iterable, Sequence

import msgspec

from berth.api.meta import Labels, Object, ObjectMeta, Resource
from berth.errors import InputError
from berth.usage.runs import Run

KEPT_SECONDS = 90 * 86_400
MAX_RUNS = 500_000
RUNS_IN_A_RECORD = 500
LAST_END_LABEL = "berth.dev/last-run-end"
COUNT_LABEL = "berth.dev/runs"
_KEY = "runs.jsonl.gz"
_MAX_BYTES = 4 << 20
_DECODER = msgspec.json.Decoder(Run)


class Record(Object):
    resource = Resource("v1", "ConfigMap", "configmaps")
    binary_data: dict[str, bytes] = msgspec.field(default_factory=dict)

    def runs(self) -> list[Run]:
        """Raises InputError."""
        try:
            inflater = zlib.decompressobj(wbits=31)
            text = inflater.decompress(self.binary_data[_KEY], _MAX_BYTES)
            if inflater.eof:
                return _DECODER.decode_lines(text)
        except (KeyError, zlib.error, msgspec.DecodeError, UnicodeDecodeError):
            pass
        raise InputError(f"ConfigMap {self.key}: {_KEY} is damaged; restore it from a backup, or delete it")

    def number(self, label: str) -> int:
        text = self.metadata.labels.get(label, "")
        return int(text) if text.isdecimal() else 0


def record_of(name: str, namespace: str, runs: Sequence[Run]) -> Record:
    labels = Labels({LAST_END_LABEL: str(max(each.end for each in runs)), COUNT_LABEL: str(len(runs))})
    data = gzip.compress(msgspec.json.Encoder().encode_lines(runs), 6, mtime=0)
    return Record(ObjectMeta(name, namespace=namespace, labels=labels), {_KEY: data})


def selector(since: float = 0) -> str:
    """Of the records that have a run which ended then or later."""
    return f"{LAST_END_LABEL}>{max(int(since) - 1, 0)}"


def expired(records: Iterable[Record], now: float) -> list[Record]:
    """Those that are too old, and the oldest of too many. It reads only their labels."""
    found, runs = [], 0
    for each in sorted(records, key=lambda each: -each.number(LAST_END_LABEL)):
        runs += each.number(COUNT_LABEL)
        if runs > MAX_RUNS or each.number(LAST_END_LABEL) < now - KEPT_SECONDS:
            found.append(each)
    return found
