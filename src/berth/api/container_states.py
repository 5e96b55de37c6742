"""A pod with the states of its containers, which tell why one does not start and how one ended."""

from berth.api.meta import Model
from berth.api.pod import ContainerStatus, Pod, PodStatus


class _Waiting(Model):
    reason: str = ""
    message: str = ""


class _Running(Model): ...


class Termination(Model):
    exit_code: int = 0
    reason: str = ""

    def __str__(self) -> str:
        return f"exit code {self.exit_code}" + f" ({self.reason})" * (self.reason not in ("", "Error"))


class _ContainerState(Model):
    waiting: _Waiting = _Waiting()
    running: _Running | None = None
    terminated: Termination | None = None


class ContainerWithState(ContainerStatus):
    state: _ContainerState = _ContainerState()
    last_state: _ContainerState = _ContainerState()
    restart_count: int = 0

    @property
    def termination(self) -> Termination | None:
        """Of its latest start, even if it waits for another."""
        return None if self.state.running else self.state.terminated or self.last_state.terminated


class _PodStatus(PodStatus):
    message: str = ""
    container_statuses: tuple[ContainerWithState, ...] = ()
    init_container_statuses: tuple[ContainerWithState, ...] = ()


class PodWithContainerStates(Pod):
    status: _PodStatus = _PodStatus()

    @property
    def container_states(self) -> tuple[ContainerWithState, ...]:
        return self.status.init_container_statuses + self.status.container_statuses
