import pytest

from berth.api.codec import convert
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from tests.schedule.builders import container, pod, read

MIB = 2**20
ASSUMED_MEMORY = 200 * MIB


def init(cpu):
    return container(cpu, name="init")


def sidecar(cpu):
    return container(cpu, name="sidecar", restartPolicy="Always")


def resizing(running, granted=None, *, refused=False):
    status = {
        "name": "main",
        "resources": {"requests": {"cpu": running}},
        "allocatedResources": {"cpu": granted or running},
    }
    conditions = [{"type": "PodResizePending", "reason": "Infeasible"}] if refused else []
    return {"containerStatuses": [status], "conditions": conditions}


CPU = {
    "containers add up": (pod(containers=[container("1"), container("500m")]), 1500),
    "small init container": (pod(cpu="2", initContainers=[init("1")]), 2000),
    "init containers run one by one": (pod(cpu="1", initContainers=[init("3"), init("2")]), 3000),
    "sidecar runs beside containers": (pod(cpu="1", initContainers=[sidecar("2")]), 3000),
    "sidecar before an init container": (pod(cpu="1", initContainers=[sidecar("2"), init("4")]), 6000),
    "sidecar after an init container": (pod(cpu="1", initContainers=[init("4"), sidecar("2")]), 4000),
    "pod level replaces": (pod(cpu="1", resources={"requests": {"cpu": "3"}}), 3000),
    "overhead comes last": (
        pod(cpu="1", resources={"requests": {"cpu": "3"}}, overhead={"cpu": "250m"}),
        3250,
    ),
    "growing": (pod(cpu="2", status=resizing("1")), 2000),
    "shrinking": (pod(cpu="1", status=resizing("2")), 2000),
    "granted, not yet in force": (pod(cpu="1", status=resizing("1", granted="3")), 3000),
    "resize refused": (pod(cpu="9", status=resizing("1", refused=True)), 1000),
}


@pytest.mark.parametrize(("manifest", "millicores"), CPU.values(), ids=CPU)
def test_cpu(manifest, millicores):
    assert pod_requests(read(manifest)).amounts == (("cpu", millicores),)


def test_the_sum_is_rounded_up_and_not_its_parts():
    parts = [container(memory="400m"), container(memory="400m"), container(memory="400m")]
    assert pod_requests(read(pod(containers=parts))).amounts == (("memory", 2),)


@pytest.mark.parametrize(
    ("manifest", "non_zero"),
    [
        (pod(), (100, ASSUMED_MEMORY)),
        (pod(cpu="0", memory="0"), (0, 0)),
        (pod(containers=[container("1"), container(memory="1Mi")]), (1100, ASSUMED_MEMORY + MIB)),
        (pod(resources={"requests": {"cpu": "2"}}), (2000, ASSUMED_MEMORY)),
        (
            pod(containers=[container(), container(memory="1Mi")], resources={"requests": {"cpu": "2"}}),
            (2000, MIB),
        ),
    ],
)
def test_what_scoring_assumes(manifest, non_zero):
    assert pod_requests(read(manifest)).non_zero == non_zero


@pytest.mark.parametrize(
    ("asked", "in_force", "reason", "held"),
    [(2, 4, "Deferred", 4), (8, 4, "Deferred", 8), (8, 4, "Infeasible", 4)],
)
def test_a_pod_that_is_resized_as_a_whole_holds_the_most_that_it_may_have(asked, in_force, reason, held):
    spec = {
        "resources": {"requests": {"cpu": asked}},
        "containers": [{"resources": {"requests": {"memory": 5}}}],
    }
    status = {
        "resources": {"requests": {"cpu": in_force, "memory": 9}},
        "allocatedResources": {"cpu": in_force},
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    resized = convert({"metadata": {"name": "p"}, "spec": spec, "status": status}, Pod)
    assert dict(pod_requests(resized).amounts) == {"cpu": held * 1000, "memory": 5}
