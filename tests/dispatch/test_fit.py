import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.config import ConfigMap, Secret
from berth.api.meta import Labels
from berth.api.placeholders import PLACEHOLDER_LABEL
from berth.api.pod import Pod
from berth.api.pod_policies import LimitRange, RuntimeClass
from berth.api.storage import PersistentVolumeClaim
from berth.errors import InputError
from tests.dispatch.builders import fit_checker, info, key, make, node, pod_of

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"job-name": "train"}}}
        ]
    }
}


def reason(where, **options):
    failure = where.check(info(**options))
    return failure.reason if failure else None


@pytest.mark.parametrize(
    ("nodes", "options", "expected"),
    [
        ([4, 4], {"gpus": 8}, "0/2 nodes are available: 2 Insufficient nvidia.com/gpu"),
        ([4, 8], {"gpus": 8}, None),
        ([4, 4], {"gpus": 3, "pods": 2}, None),
        (
            [4, 5],
            {"gpus": 3, "pods": 3},
            "only 2 of the 3 pods fit; then 0/2 nodes are available: 2 Insufficient nvidia.com/gpu",
        ),
        ([8, 8], {"pods": 2, "affinity": APART}, None),
        (
            [8, 8],
            {"pods": 3, "affinity": APART},
            "only 2 of the 3 pods fit; then 0/2 nodes are available: "
            "2 node(s) didn't match pod anti-affinity rules",
        ),
        (
            [8],
            {"nodeSelector": {"a": "b"}},
            "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector",
        ),
        ([8], {"schedulingGates": [{"name": "later"}]}, None),
        ([8], {"volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]}, None),
        ([], {"pods": 0}, None),
        ([8], {"serviceAccountName": "robot"}, "ServiceAccount robot does not exist"),
        (
            [8],
            {"runtimeClassName": "a", "priorityClassName": "b"},
            "RuntimeClass a, PriorityClass b do not exist",
        ),
        (
            [8],
            {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]},
            "PersistentVolumeClaim c does not exist",
        ),
        (
            [8],
            {"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "s"}}]}}]},
            "Secret s does not exist",
        ),
        ([8], {"volumes": [{"name": "v", "configMap": {"name": "c", "optional": True}}]}, None),
        ([8], {"imagePullSecrets": [{"name": "registry"}]}, None),
    ],
)
def test_what_fits(nodes, options, expected):
    where = fit_checker(*nodes)
    assert reason(where, **options) == expected
    assert reason(where, gpus=max(nodes, default=0), pods=min(len(nodes), 1)) is None, (
        "the trial left pods behind"
    )


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"pods": 2**31 - 1}, "at most 10,000 pods"),
        ({"containers": [{"env": "A=1"}]}, "env: Expected `array`"),
    ],
)
def test_a_workload_that_cannot_be_read_says_why(options, problem):
    with pytest.raises(InputError, match=problem):
        info(**options)


def test_a_share_of_a_gpu_fits_only_where_berth_schedules():
    half = [{"name": "main", "image": "i", "resources": {"limits": {"berth.dev/gpu-milli": 500}}}]
    assert reason(fit_checker(1), containers=half, pods=2) is None
    without = fit_checker(1, berth_schedules=False)
    assert "needs berth's scheduler" in reason(without, containers=half)
    assert reason(without, containers=half, schedulerName="berth-for-gpus") is None
    assert reason(without) is None


def test_only_an_open_and_existing_namespace_takes_jobs():
    assert "has not opened namespace default" in reason(fit_checker(8, namespaces=["other"]))
    assert fit_checker(8).check(replace(info(), namespace="other")).reason == "namespace other does not exist"


def test_a_refusal_lasts_only_until_its_cause_goes():
    where = fit_checker(8)
    main = {"name": "main", "image": "i", "envFrom": [{"configMapRef": {"name": "c"}}]}
    main["env"] = [{"name": "K", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    assert reason(where, containers=[main]) == "ConfigMap c, Secret s do not exist"
    where.put(make(Secret, "s"))
    where.put(make(ConfigMap, "c"))
    assert reason(where, containers=[main]) is None
    where.delete(Secret, "default/s")
    assert reason(where, containers=[main]) == "Secret s does not exist"
    assert "does not exist" in reason(where, volumes=volumes)
    where.put(make(PersistentVolumeClaim, "data"))
    assert "unbound immediate" in reason(where, volumes=volumes)


def test_the_clusters_own_defaults_count():
    where = fit_checker(8, cpu=2)
    where.put(convert({"metadata": {"name": "vm"}, "overhead": {"podFixed": {"cpu": "3"}}}, RuntimeClass))
    assert "Insufficient cpu" in reason(where, runtimeClassName="vm")
    assert reason(where) is None
    where.put(make(LimitRange, "usual", {"limits": [{"type": "Container", "default": {"cpu": "4"}}]}))
    assert "Insufficient cpu" in reason(where)


def test_a_job_in_flight_counts_once_before_and_after_its_pods_are_bound():
    where = fit_checker(4)
    where.expect(key("sent"), info(pods=3), {})
    for change in (None, pod_of("sent", "a"), pod_of("sent", "a", "n0"), pod_of("sent", "b", "n0")):
        if change:
            where.put_pod(change)
        assert (reason(where, gpus=1) is None, reason(where, gpus=2) is None) == (True, False)
    where.delete_pod("default/a")
    assert reason(where, gpus=2), "its successor needs the room"
    where.expect(key("sent"), info(pods=3), {"main": 1})
    assert reason(where, gpus=3) is None
    where.release(key("sent"))
    assert reason(where, gpus=4), "the real pod is still there"


def test_a_new_node_goes_to_the_job_that_waits_for_it():
    where = fit_checker()
    where.expect(key("sent"), info(gpus=8), {})
    assert reason(where)
    where.put(node("new", 8))
    assert reason(where)
    where.release(key("sent"))
    assert reason(where) is None


@given(
    st.lists(
        st.tuples(st.sampled_from(["send", "bind", "end"]), st.integers(0, 3), st.integers(1, 5)), max_size=30
    )
)
def test_on_one_node_the_room_is_what_no_job_has_or_awaits(steps):
    where, jobs = fit_checker(8), {}
    for action, index, size in steps:
        name = f"job{index}"
        if action == "send" and name not in jobs and reason(where, pods=size) is None:
            jobs[name] = [size, 0]
            where.expect(key(name), info(pods=size), {})
        elif action == "bind" and name in jobs and jobs[name][1] < jobs[name][0]:
            where.put_pod(pod_of(name, f"{name}-{jobs[name][1]}", "n0"))
            jobs[name][1] += 1
        elif action == "end" and name in jobs:
            for bound in range(jobs.pop(name)[1]):
                where.delete_pod(f"default/{name}-{bound}")
            where.release(key(name))
        assert (reason(where, pods=size) is None) == (size + sum(wanted for wanted, _ in jobs.values()) <= 8)


def test_a_pod_that_takes_the_node_assumed_for_another_leaves_no_room_that_is_not_there():
    where = fit_checker(1, 1)
    where.expect(key("first"), info(), {})
    assert reason(where) is None
    for taken in "n0", "n1":
        where.put_pod(pod_of("stranger", "a", taken))
        assert reason(where), f"the first Job needs the node that is not {taken}"


def test_a_placeholder_takes_no_room():
    where, pod = fit_checker(1), pod_of("none", "a", "n0")
    metadata = replace(pod.metadata, labels=Labels({PLACEHOLDER_LABEL: "pool"}))
    where.put_pod(Pod(metadata, replace(pod.spec, priority=-10)))
    assert reason(where) is None
