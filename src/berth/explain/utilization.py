"""Asking each cluster's Prometheus how busy its GPUs have been."""

import asyncio
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cachetools import TTLCache

from berth.errors import BerthError, InputError
from berth.explain.idle import QUERY
from berth.http.client import HttpClient
from berth.prometheus.client import Series
from berth.prometheus.settings import PrometheusSettings

_KEPT_SECONDS, _QUERY_SECONDS, _WAIT_SECONDS = 15, 10.0, 1.0
_NONE = "start berth serve with --prometheus to see them"


def sources_of(flags: Sequence[str], shared: PrometheusSettings) -> dict[str, PrometheusSettings]:
    """By cluster, from flags like `URL` or `CLUSTER=URL`. Raises InputError."""
    sources = {}
    for flag in flags:
        named = re.fullmatch(r"([a-z0-9][-a-z0-9.]*)=(.+)", flag)
        cluster, url = named.groups() if named else ("", flag)
        if cluster in sources:
            raise InputError(f"--prometheus is given twice for {cluster or 'all clusters'}; remove one")
        sources[cluster] = replace(shared, prometheus=url)
    for each in sources.values() or [shared]:
        each.check()
    return sources


class Utilization:
    """An answer is awaited for `seconds` at most, so that a slow Prometheus need hold up no view."""

    def __init__(self, sources: Mapping[str, PrometheusSettings], seconds: float = _WAIT_SECONDS) -> None:
        self._sources, self._seconds = sources, seconds
        self._asked: TTLCache[PrometheusSettings, asyncio.Task[list[Series] | str]] = TTLCache(
            64, _KEPT_SECONDS
        )

    def has_source(self, cluster: str) -> bool:
        return cluster in self._sources or "" in self._sources

    async def of(self, cluster: str) -> list[Series] | str:
        """Or why it is not known."""
        if not (source := self._sources.get(cluster) or self._sources.get("")):
            return _NONE
        if not (task := self._asked.get(source)):
            task = self._asked[source] = asyncio.create_task(_ask(source))
        await asyncio.wait([task], timeout=self._seconds)
        return task.result() if task.done() else "Prometheus has not answered yet"


async def _ask(source: PrometheusSettings) -> list[Series] | str:
    try:
        async with HttpClient(source.ca_file, seconds=_QUERY_SECONDS) as http:
            return await source.client(http).instant(QUERY, time.time())
    except BerthError as error:
        return str(error)
