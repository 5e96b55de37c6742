"""The profiles that a scheduler runs, as it announces them on its Lease. This is a stored format."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from berth.api.codec import FieldError, convert, decode, encode
from berth.api.lease import Lease
from berth.api.meta import Model
from berth.schedule.config.api import MAX_WEIGHT
from berth.schedule.core.framework import (
    Arguments,
    FilterPlugin,
    Plugin,
    PreemptionArgs,
    Profile,
    ScorePlugin,
)
from berth.schedule.plugins.catalogue import PLUGINS, UNCONFIGURED_PROFILE
from berth.schedule.plugins.default import DEFAULT_PROFILE

SCHEDULER_LABEL = "berth.dev/scheduler"
"""On the Lease, so that it is found whatever its name."""
PROFILES_ANNOTATION = "berth.dev/scheduler-profiles"


class _Announced(Model):
    filters: tuple[str, ...]
    weights: dict[str, Annotated[int, Meta(ge=1, le=MAX_WEIGHT)]]
    args: dict[str, Any] = field(default_factory=dict)
    """Only of the built-in plugins. Those of a user's may be secret."""
    preemption: PreemptionArgs | None = None
    gangs: bool = True


def announcement(profiles: Mapping[str, Profile]) -> dict[str, Any]:
    """The metadata to merge into the Lease."""
    announced = {
        name: _Announced(
            tuple(plugin.__name__ for plugin in profile.filters),
            {plugin.__name__: weight for plugin, weight in profile.weights.items()},
            {plugin.__name__: args for plugin, args in profile.args.items() if plugin.__name__ in PLUGINS},
            profile.preemption,
            profile.gangs,
        )
        for name, profile in profiles.items()
    }
    return {
        "labels": {SCHEDULER_LABEL: "true"},
        "annotations": {PROFILES_ANNOTATION: encode(announced).decode()},
    }


def announced_profiles(leases: Iterable[Lease]) -> dict[str, Profile]:
    """By schedulerName. Of two Leases that name the same, the one that was renewed last counts."""
    profiles: dict[str, Profile] = {}
    for lease in sorted(leases, key=lambda each: (each.spec.renew_time, each.key)):
        profiles |= _read(lease.metadata.annotations.get(PROFILES_ANNOTATION, "{}"))
    return profiles


def profile_for(leases: Iterable[Lease], scheduler_name: str) -> Profile:
    """The default profile, unless one is announced for that name that has only built-in plugins.

    A user's plugin is never imported for this: whoever can write a Lease must not choose the code that runs.
    """
    return announced_profiles(leases).get(scheduler_name, UNCONFIGURED_PROFILE)


@lru_cache(maxsize=64)
def _read(text: str) -> dict[str, Profile]:
    try:
        written = decode(text.encode(), dict[str, Any])
    except (FieldError, msgspec.DecodeError, RecursionError):
        return {}
    profiles = dict.fromkeys(written, DEFAULT_PROFILE)
    for name, each in written.items():
        with suppress(FieldError):
            profiles[name] = _profile(convert(each, _Announced))
    return profiles


def _profile(announced: _Announced) -> Profile:
    args = {_plugin(name, Plugin): each for name, each in announced.args.items()}
    profile = Profile(
        tuple(_plugin(name, FilterPlugin) for name in dict.fromkeys(announced.filters)),
        {_plugin(name, ScorePlugin): weight for name, weight in announced.weights.items()},
        {plugin: convert(each, plugin.Args or Arguments) for plugin, each in args.items()},
        announced.preemption,
        announced.gangs,
    )
    for plugin in {*profile.filters, *profile.weights} - args.keys():
        convert({}, plugin.Args or Arguments)  # Some have no default.
    return profile


def _plugin(name: str, kind: type) -> type[Any]:
    if name not in PLUGINS or not issubclass(PLUGINS[name], kind):
        raise FieldError(name, "not a built-in plugin of that kind")
    return PLUGINS[name]
