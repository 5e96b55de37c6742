"""What a kubelet reports, as the `status` of strategic merge patches."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from berth.api.pod import Container, Pod
from berth.sandbox.kubelet.admission import Rejection
from berth.sandbox.kubelet.kinds import KubeletNode
from berth.sandbox.nodes import ready_condition

RUN_SECONDS = "berth.dev/run-seconds"
EXIT_CODE = "berth.dev/exit-code"
TERMINATED = 143  # a container's exit code after SIGTERM

Status = dict[str, Any]


class PlannedExit(NamedTuple):
    seconds: float
    exit_code: int


def planned_outcome(pod: Pod) -> PlannedExit | Rejection:
    """How a pod that runs to completion is to end."""
    seconds = pod.metadata.annotations.get(RUN_SECONDS, "2").strip()
    exit_code = pod.metadata.annotations.get(EXIT_CODE, "0").strip()
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,20})?", seconds):
        return Rejection("InvalidAnnotation", f'{RUN_SECONDS}: write a number of seconds, like "90" or "0.5"')
    if not re.fullmatch(r"[0-9]{1,3}", exit_code) or int(exit_code) > 255:
        return Rejection("InvalidAnnotation", f'{EXIT_CODE}: write a whole number from "0" to "255"')
    return PlannedExit(float(seconds), int(exit_code))


def running(pod: Pod, now: datetime) -> Status:
    def up(container: Container) -> Status:
        return _container(container, {"running": {"startedAt": _time(now)}}, ready=True)

    return {
        "phase": "Running",
        "startTime": _time(now),
        "conditions": _conditions(
            ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"), "True", now
        ),
        "initContainerStatuses": [
            up(init) if init.is_sidecar else _exited(init, 0, now, now) for init in pod.spec.init_containers
        ],
        "containerStatuses": [up(container) for container in pod.spec.containers],
    }


def finished(pod: Pod, exit_code: int, started: datetime, now: datetime) -> Status:
    reason = "PodFailed" if exit_code else "PodCompleted"
    return {
        "phase": "Failed" if exit_code else "Succeeded",
        "conditions": _conditions(("ContainersReady", "Ready"), "False", now, reason=reason),
        "initContainerStatuses": [
            _exited(init, 0, started, now if init.is_sidecar else started)
            for init in pod.spec.init_containers
        ],
        "containerStatuses": [
            _exited(container, exit_code, started, now) for container in pod.spec.containers
        ],
    }


def rejected(rejection: Rejection) -> Status:
    return {
        "phase": "Failed",
        "reason": rejection.reason,
        "message": f"Pod was rejected: {rejection.message}",
    }


def registered(node: KubeletNode, now: datetime) -> Status:
    """What the node's status lacks. A Ready condition that somebody set to False is left so."""
    status: Status = {}
    if (node.capacity, node.allocatable) != (node.status.capacity, node.status.allocatable):
        status |= {"capacity": node.capacity.to_json(), "allocatable": node.allocatable.to_json()}
    if not any(condition.type == "Ready" for condition in node.status.conditions):
        status["conditions"] = [ready_condition() | {"lastTransitionTime": _time(now)}]
    return status


def _conditions(types: tuple[str, ...], status: str, now: datetime, **more: str) -> list[Status]:
    return [{"type": type, "status": status, "lastTransitionTime": _time(now), **more} for type in types]


def _exited(container: Container, exit_code: int, started: datetime, now: datetime) -> Status:
    terminated = {
        "exitCode": exit_code,
        "reason": "Error" if exit_code else "Completed",
        "startedAt": _time(started),
        "finishedAt": _time(now),
    }
    return _container(container, {"terminated": terminated}, ready=False)


def _container(container: Container, state: Status, *, ready: bool) -> Status:
    return {
        "name": container.name,
        "image": container.image,
        "state": state,
        "ready": ready,
        "started": ready,
    }


def _time(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")
