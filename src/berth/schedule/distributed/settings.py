"""The profiles of a coordinator and its workers."""

from pathlib import Path

from berth.schedule.config.settings import SchedulerSettings, load_settings

EPSILONS_NAME = "custom"


def load_distributed_settings(config: Path | None, profile: str, name: str) -> SchedulerSettings:
    settings = load_settings(config, profile, name)
    if config is None and name == "berth":  # One name only, or two Leases would share Epsilon's pods.
        settings.profiles[EPSILONS_NAME] = settings.profiles[name]
    return settings
