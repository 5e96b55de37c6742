"""From one entry of `profiles` to a Profile, by kube-scheduler's rules of merging."""

from typing import Any, cast

import msgspec

from berth.api.codec import FieldError
from berth.errors import InputError
from berth.schedule.config.api import PluginSet, ProfileSpec, read_strictly, suggestion
from berth.schedule.config.installed import installed_names, load_plugin
from berth.schedule.core.framework import (
    Arguments,
    FilterPlugin,
    Plugin,
    PreemptionArgs,
    Profile,
    ScorePlugin,
)
from berth.schedule.plugins.catalogue import PLUGINS

_TYPE_FIELDS = "apiVersion", "kind"
_ALL = "multiPoint"
_POINTS = [
    *(_ALL, "preEnqueue", "queueSort", "preFilter", "filter", "postFilter", "preScore", "score"),
    *("reserve", "permit", "preBind", "bind", "postBind"),
]
_PREEMPTION, _GANGS = "DefaultPreemption", "Coscheduling"
_STEPS = {
    "SchedulingGates": ("preEnqueue",),
    "PrioritySort": ("queueSort",),
    "DefaultBinder": ("bind",),
    _PREEMPTION: ("postFilter", "preEnqueue"),
    _GANGS: ("permit", "queueSort", "preFilter", "postFilter", "reserve", "preEnqueue", "postBind"),
}
"""Plugins upstream, and parts of the scheduler itself here. Each is switched at the first of its points."""
_FURTHER_POINTS = {
    "VolumeBinding": ("reserve", "preBind"),
    "DynamicResources": ("preEnqueue", "postFilter", "reserve", "preBind"),
}


class _CoschedulingArgs(Arguments):
    """They time what a half-placed gang holds, and berth places all of a gang or none."""

    permit_waiting_time_seconds: int = 0
    pod_group_backoff_seconds: int = 0
    pod_group_reject_percentage: int = 0
    denied_expiration_seconds: int = msgspec.field(default=0, name="deniedPGExpirationTimeSeconds")


def unused_arguments(spec: ProfileSpec) -> list[str]:
    written = (key for each in spec.plugin_config if each.name == _GANGS for key in each.args)
    return [f"{_GANGS}'s {key}" for key in written if key not in _TYPE_FIELDS]


def build_profile(spec: ProfileSpec, base: Profile, at: str) -> Profile:
    """`base` has the plugins that are on unless `spec` says otherwise. Raises FieldError."""
    sets = {
        point: read_strictly(each or {}, PluginSet, f"{at}.plugins.{point}")
        for point, each in spec.plugins.items()
    }
    merge = _Merge(sets, base, f"{at}.plugins")
    merge.check_names()
    merge.check_steps()
    # A reserved node is checked again through NodeName, which rejects no node for a pending pod.
    filters = merge.enabled("filter") | {"NodeName": 1}
    if "NodeResourcesFit" in filters:  # It leaves a part of its work to this one.
        filters.setdefault("GpuShares", 1)
    args = _arguments(spec, sets, at)
    return Profile(
        filters=tuple([cast("type[FilterPlugin[Any]]", _plugin(name, at)) for name in filters]),
        weights={
            cast("type[ScorePlugin[Any]]", _plugin(name, at)): weight
            for name, weight in merge.enabled("score").items()
        },
        args={**base.args, **{_plugin(name, at): each for name, each in args.items() if name not in _STEPS}},
        preemption=cast("PreemptionArgs", args.get(_PREEMPTION, base.preemption or PreemptionArgs()))
        if _PREEMPTION in merge.enabled("postFilter")
        else None,
        gangs=_GANGS in merge.enabled("permit"),
    )


class _Merge:
    def __init__(self, sets: dict[str, PluginSet], base: Profile, at: str) -> None:
        self._sets = sets
        self._at = at
        self._usual: dict[str, dict[str, int]] = {
            "filter": {plugin.__name__: 1 for plugin in base.filters},
            "score": {plugin.__name__: weight for plugin, weight in base.weights.items()},
            "queueSort": {"PrioritySort": 1},
            "bind": {"DefaultBinder": 1},
            "postFilter": {_PREEMPTION: 1} if base.preemption else {},
            "permit": {_GANGS: 1} if base.gangs else {},
        }

    def enabled(self, point: str) -> dict[str, int]:
        """In order, with weights. What the point repeats from multiPoint comes first, its others last."""
        everywhere, here = self._set(_ALL), self._set(point)
        named = {
            each.name: each.weight or 1
            for each in everywhere.enabled
            if point in _points(each.name, self._at)
        }
        kept = {name: weight for name, weight in self._usual[point].items() if not everywhere.disables(name)}
        inherited = {name: weight for name, weight in (kept | named).items() if not here.disables(name)}
        own = {each.name: each.weight or 1 for each in here.enabled}
        return {name: own[name] for name in own if name in inherited} | inherited | own

    def check_names(self) -> None:
        for point, plugins in self._sets.items():
            at = f"{self._at}.{point}"
            if point not in _POINTS:
                raise FieldError(at, f"not an extension point; {suggestion(point, _POINTS)}")
            for index, each in enumerate(plugins.disabled):
                if each.name != "*":
                    _points(each.name, f"{at}.disabled[{index}].name")
            for index, each in enumerate(plugins.enabled):
                field = f"{at}.enabled[{index}].name"
                if point not in (points := (_ALL, *_points(each.name, field))):
                    raise FieldError(
                        field, f"{each.name} has no {point} step; move it to one of {', '.join(points)}"
                    )
                if any(each.name == earlier.name for earlier in plugins.enabled[:index]):
                    raise FieldError(field, f"{each.name} is enabled twice; remove one")

    def check_steps(self) -> None:
        for point, name in (("queueSort", "PrioritySort"), ("bind", "DefaultBinder")):
            if not self.enabled(point):
                raise FieldError(self._at, f"no {point} plugin is left; enable {name}")
        for point in (_ALL, "preEnqueue"):
            if any(each.name == "SchedulingGates" for each in self._set(point).disabled):
                raise FieldError(f"{self._at}.{point}.disabled", "SchedulingGates cannot be off; remove it")
        for point, main in (
            ("preFilter", "filter"),
            ("preScore", "score"),
            ("reserve", "filter"),
            ("preBind", "filter"),
        ):
            plugins = self._set(point)
            for name in self.enabled(main):
                off = plugins.disables(name) and all(each.name != name for each in plugins.enabled)
                if off and name != "NodeName" and point in _points(name, self._at):
                    problem = (
                        f"{name} cannot {main} without its {point} step; disable it at both, or at neither"
                    )
                    raise FieldError(f"{self._at}.{point}.disabled", problem)

    def _set(self, point: str) -> PluginSet:
        return self._sets.get(point, PluginSet())


def _arguments(spec: ProfileSpec, sets: dict[str, PluginSet], at: str) -> dict[str, Arguments]:
    arguments: dict[str, Arguments] = {}
    of_steps: dict[str, type[Arguments]] = {_PREEMPTION: PreemptionArgs, _GANGS: _CoschedulingArgs}
    for index, each in enumerate(spec.plugin_config):
        place = f"{at}.pluginConfig[{index}]"
        if each.name in arguments:
            raise FieldError(f"{place}.name", f"{each.name} is configured twice; merge the two")
        if each.name in _STEPS:
            model = of_steps.get(each.name, Arguments)
        else:
            model = _plugin(each.name, f"{place}.name").Args or Arguments
        written = {key: value for key, value in each.args.items() if key not in _TYPE_FIELDS}
        arguments[each.name] = read_strictly(written, model, f"{place}.args")
    for plugins in sets.values():
        for name in {each.name for each in plugins.enabled} - {*arguments, *_STEPS}:
            if needed := _plugin(name, at).Args:  # A user's plugin may have some without a default.
                read_strictly({}, needed, f"{at}.pluginConfig of {name}")
    return arguments


def _points(name: str, field: str) -> tuple[str, ...]:
    if name in _STEPS:
        return _STEPS[name]
    plugin = _plugin(name, field)
    filtering = ("preFilter", "filter") if issubclass(plugin, FilterPlugin) else ()
    scoring = ("preScore", "score") if issubclass(plugin, ScorePlugin) else ()
    return *filtering, *scoring, *_FURTHER_POINTS.get(name, ())


def _plugin(name: str, field: str) -> type[Plugin]:
    if name in PLUGINS:
        return PLUGINS[name]
    if name not in (installed := installed_names()):
        fix = suggestion(name, sorted({*PLUGINS, *_STEPS, *installed}))
        raise FieldError(field, f"berth has no plugin {name!r}, and no installed package adds it; {fix}")
    try:
        return load_plugin(name)
    except InputError as error:
        raise FieldError(field, str(error)) from None
