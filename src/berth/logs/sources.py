"""Which logs a job has now, and why some pods have none."""

from msgspec import Struct

from berth.api.container_states import PodWithContainerStates
from berth.dispatch.lifecycle.states import State
from berth.errors import InputError

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class LogSource(Struct, frozen=True):
    """One start of a container."""

    pod: str
    uid: str
    container: str
    restarts: int = 0


class PodLog(Struct, frozen=True):
    pod: str
    source: LogSource | None = None
    note: str = ""
    """Why it has no log yet, or why the log is another container's."""
    has_failed_to_start: bool = False


class JobLogs(Struct, frozen=True):
    job: str
    """Its kind and key."""
    state: State
    cluster: str
    reason: str
    pods: tuple[PodLog, ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.state in ("Succeeded", "Failed", "Local")


def log_of(pod: PodWithContainerStates, container: str) -> PodLog:
    """No container means the default, or an init container that has failed. Raises InputError."""
    spec, states = pod.spec, {each.name: each for each in pod.container_states}
    names = [each.name for each in spec.containers + spec.init_containers]
    if container and container not in names:
        raise InputError(f"--container: pod {pod.name} has no {container}; choose from {', '.join(names)}")

    def source(name: str) -> LogSource:
        return LogSource(
            pod.name, pod.metadata.uid, name, states[name].restart_count if name in states else 0
        )

    default = pod.metadata.annotations.get(_DEFAULT_CONTAINER, "")
    wanted = states.get(name := container or (default if default in names else names[0]))
    if wanted and (wanted.state.running or wanted.termination):
        return PodLog(pod.name, source(name))
    if not states and pod.status.phase != "Pending" and not pod.status.reason:
        return PodLog(pod.name, source(name))
    for each in pod.status.init_container_statuses:
        if (ending := each.termination) and ending.exit_code:
            note = f"init container {each.name} of pod {pod.name} failed with {ending}"
            return PodLog(pod.name, None if container else source(each.name), note, has_failed_to_start=True)
    return PodLog(pod.name, None, f"pod {pod.name} {_hindrance(pod)}", pod.finished)


def _hindrance(pod: PodWithContainerStates) -> str:
    if pod.finished:
        return f"ended before it started: {pod.status.message or pod.status.reason or pod.status.phase}"
    if not pod.spec.node_name:
        return "has no node yet"
    sidecars = {each.name for each in pod.spec.init_containers if each.is_sidecar}
    for each in pod.status.init_container_statuses:
        if each.state.running and each.name not in sidecars:
            return f"runs its init container {each.name}"
    for each in pod.container_states:
        if each.state.waiting.message:
            return f"cannot start {each.name}: {each.state.waiting.reason}: {each.state.waiting.message}"
    return "is starting"
