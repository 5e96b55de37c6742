"""Users' plugins, found by an entry point. One is imported only when a configuration names it."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from berth.columns import Mask
from berth.errors import BerthError, InputError
from berth.schedule.core.framework import (
    MAX_SCORE,
    FilterPlugin,
    Plugin,
    Rejection,
    ScorePlugin,
    Scores,
    Unschedulable,
)

ENTRY_POINTS = "berth.scheduler.plugins"


class PluginError(BerthError):
    """A user's plugin failed."""


def installed_names() -> set[str]:
    return entry_points(group=ENTRY_POINTS).names


@cache
def load_plugin(name: str) -> type[Plugin]:
    """One of `installed_names`, with checks around it. Raises InputError."""
    entry, *others = entry_points(group=ENTRY_POINTS, name=name)
    if others:
        raise InputError(f"both {entry.value} and {others[0].value} are installed as {name}; uninstall one")
    try:
        plugin = entry.load()
    except Exception as error:
        raise InputError(f"cannot import {entry.value}: {error!r}; repair or reinstall its package") from None
    if not (isinstance(plugin, type) and issubclass(plugin, FilterPlugin | ScorePlugin)):
        raise InputError(f"{entry.value} is no plugin; derive it from FilterPlugin or ScorePlugin")
    if lacking := sorted(plugin.__abstractmethods__):
        raise InputError(f"{entry.value} is incomplete; give it {' and '.join(lacking)}")
    hooks = [hook for hook in _CHECKS if hasattr(plugin, hook)]
    return type(name, (plugin,), {hook: _guarded(name, hook, getattr(plugin, hook)) for hook in hooks})


def _guarded(name: str, hook: str, method: Callable[..., Any]) -> Callable[..., Any]:
    check = _CHECKS[hook]

    def guarded(plugin: Plugin, *arguments: Any) -> Any:
        try:
            result = method(plugin, *arguments)
            return check(plugin, result, *arguments) if check else result
        except Exception as error:
            if hook == "pre_filter" and isinstance(error, Unschedulable):
                raise
            raise PluginError(f"plugin {name} failed in {hook}: {error!r}") from error

    return guarded


def _checked_rejections(plugin: Plugin, rejections: Any, _state: Any) -> list[Rejection]:
    checked: list[Rejection] = list(rejections)
    for each in checked:
        if each.nodes.dtype != np.bool_ or each.nodes.shape != (plugin.nodes.width,):
            raise ValueError("a Rejection needs an array with one bool for each row")
    return checked


def _checked_scores(plugin: Plugin, scores: Any, _state: Any, feasible: Mask) -> Scores | None:
    """A score below zero could rank a node that fits under one that does not."""
    if scores is None:
        return None
    values = np.where(feasible, np.broadcast_to(scores, feasible.shape), 0)
    if not ((values >= 0) & (values <= MAX_SCORE)).all():
        raise ValueError(
            f"scores must be from 0 to {MAX_SCORE}, and are from {values.min()} to {values.max()}"
        )
    return values.astype(np.int32)


_CHECKS: dict[str, Callable[..., Any] | None] = {
    "__init__": None,
    "pre_filter": None,
    "filter": _checked_rejections,
    "minds": None,
    "pre_score": None,
    "score": _checked_scores,
}
