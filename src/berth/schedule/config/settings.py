"""What `--profile` and `--config` come to."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from berth.api.codec import FieldError
from berth.errors import InputError
from berth.manifests.files import naming, read_file
from berth.manifests.yaml import load_document
from berth.schedule.config.api import API_VERSION, KIND, Configuration, ProfileSpec, read_strictly, suggestion
from berth.schedule.config.profiles import build_profile, unused_arguments
from berth.schedule.core.framework import Profile
from berth.schedule.core.queue import FIRST_BACKOFF, MAX_BACKOFF, backoff
from berth.schedule.plugins.catalogue import PROFILES, UNCONFIGURED_PROFILE
from berth.schedule.plugins.node_load import NodeLoad

MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class SchedulerSettings:
    profiles: dict[str, Profile]
    """By schedulerName. There is at least one."""
    first_backoff: float = FIRST_BACKOFF
    longest_backoff: float = MAX_BACKOFF
    kubeconfig: Path | None = None
    warnings: tuple[str, ...] = ()

    def backoff(self, failures: int) -> float:
        return backoff(failures, self.first_backoff, self.longest_backoff)

    @property
    def node_scores(self) -> list[str]:
        """The keys of the ConfigMaps that its plugins read."""
        return sorted(
            {each.args_of(NodeLoad).key for each in self.profiles.values() if NodeLoad in each.weights}
        )


def load_settings(
    config: Path | None = None, profile: str = "default", name: str = "berth"
) -> SchedulerSettings:
    """Each profile in the file starts from the built-in `profile`. `name` is that of one that has none."""
    if profile not in PROFILES:
        raise InputError(f"--profile: there is no {profile!r}; {suggestion(profile, list(PROFILES))}")
    if config is None:
        return SchedulerSettings({name: UNCONFIGURED_PROFILE if profile == "default" else PROFILES[profile]})
    with naming(config):
        return _settings(read_strictly(_document(config), Configuration), config, PROFILES[profile], name)


def _document(file: Path) -> dict[str, Any]:
    document = load_document(read_file(file, MAX_FILE_BYTES, f"is this a {KIND}?"))
    if not isinstance(document, dict):
        raise InputError(f"the file must hold one object; write a {KIND}")
    for field, right in (("kind", KIND), ("apiVersion", API_VERSION)):
        if (written := document.get(field)) != right:
            raise FieldError(
                field, f"{'not set' if written is None else f'{written} is not supported'}; write {right}"
            )
    return document


def _settings(written: Configuration, file: Path, base: Profile, name: str) -> SchedulerSettings:
    if written.extenders:
        raise FieldError("extenders", "not supported; remove them, or write a plugin")
    if written.pod_max_backoff_seconds < written.pod_initial_backoff_seconds:
        raise FieldError("podMaxBackoffSeconds", "below podInitialBackoffSeconds; raise it")
    _check_scores_all("percentageOfNodesToScore", written.percentage_of_nodes_to_score)
    profiles = {}
    for index, spec in enumerate(written.profiles or (ProfileSpec(),)):
        at = f"profiles[{index}]"
        if not spec.scheduler_name and len(written.profiles) > 1:
            raise FieldError(f"{at}.schedulerName", "not set; with several profiles, name each")
        if spec.scheduler_name in profiles:
            raise FieldError(f"{at}.schedulerName", f"{spec.scheduler_name} is taken; choose another")
        _check_scores_all(f"{at}.percentageOfNodesToScore", spec.percentage_of_nodes_to_score)
        profiles[spec.scheduler_name or name] = build_profile(spec, base, at)
    unused = dict.fromkeys(each for spec in written.profiles for each in unused_arguments(spec))
    idle = ", ".join([*_without_effect(written), *unused])
    return SchedulerSettings(
        profiles,
        written.pod_initial_backoff_seconds,
        written.pod_max_backoff_seconds,
        Path(written.client_connection.kubeconfig) if written.client_connection.kubeconfig else None,
        (f"{file}: {idle}: not used by berth, and of no bearing on where a pod goes",) if idle else (),
    )


def _check_scores_all(field: str, percentage: int) -> None:
    if percentage not in (0, 100):
        raise FieldError(field, f"{percentage} is not supported, since berth scores every node; write 100")


def _without_effect(written: Configuration) -> Iterator[str]:
    """What tunes kube-scheduler's own process. Nearly every real file has some."""
    connection = written.client_connection
    settings = {
        "parallelism": written.parallelism,
        "leaderElection": written.leader_election,
        "enableProfiling": written.enable_profiling,
        "enableContentionProfiling": written.enable_contention_profiling,
        "delayCacheUntilActive": written.delay_cache_until_active,
        "clientConnection.qps": connection.qps,
        "clientConnection.burst": connection.burst,
        "clientConnection.contentType": connection.content_type,
        "clientConnection.acceptContentTypes": connection.accept_content_types,
    }
    return (field for field, value in settings.items() if value is not None)
