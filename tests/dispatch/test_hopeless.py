"""A job that no end of other jobs can start is told so, and why, however busy the cluster is."""

import pytest

from berth.api.gpu import GPU, GPU_SHARE
from berth.api.node import Node
from berth.api.resource import ResourceSlice
from berth.dispatch.clusters.choice import NEEDS_A_CHANGE
from tests.dispatch.builders import (
    fit_checker,
    hub,
    info,
    node,
    pod_of,
    pod_spec,
    queue_spec,
    verdicts,
    workload,
)
from tests.dispatch.test_claims import CLAIM, NVIDIA, cluster, run
from tests.schedule.builders import read
from tests.schedule.devices import claim_template, device_slice, exactly

RACK = "example.com/rack"


def selecting(expression):
    return exactly(1, selectors=[{"cel": {"expression": expression}}])


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        (exactly(2), ""),
        (exactly(3), "cannot allocate all claims"),
        (exactly(1, of="gpu.nvida.com"), "device class gpu.nvida.com does not exist"),
        (selecting("device.driver == 'other'"), "cannot allocate all claims"),
        (selecting(f"device.capacity['{NVIDIA}'].memroy == quantity('1')"), "memroy"),
    ],
)
def test_claims_on_busy_devices(request_, said):
    fit = cluster(2, more=[claim_template("gpus", request_)])
    run(fit, "old", "n0", "gpu-0", "gpu-1")
    failure = fit.check(info(**CLAIM))
    assert (failure.is_too_large, said in failure.reason) == (bool(said), True)


def test_the_answer_follows_new_and_lost_devices():
    fit = cluster(2, more=[claim_template("gpus", exactly(2))])
    run(fit, "old", "n0", "gpu-0")
    two = info(pods=2, **CLAIM)
    assert fit.check(two).is_too_large
    fit.put(node("n1", 0))
    fit.put(added := read(device_slice("n1", 2, driver=NVIDIA)))
    assert not fit.check(two).is_too_large
    fit.delete(ResourceSlice, added.key)
    assert fit.check(two).is_too_large


def full_racks():
    fit = fit_checker()
    for name in "a1", "a2", "b1":
        fit.put(node(name, 1, labels={RACK: name[0]}))
        fit.put_pod(pod_of(name, name, on=name))
    return fit


def in_one(level, pods):
    annotations = {"kueue.x-k8s.io/podset-required-topology": level}
    return {
        "pods": pods,
        "spec": {"template": {"metadata": {"annotations": annotations}, "spec": pod_spec()}},
    }


@pytest.mark.parametrize(
    ("level", "pods", "said"),
    [
        (RACK, 2, ""),
        (RACK, 3, "only 2 out of 3"),
        ("example.com/rak", 2, "no node has the label example.com/rak"),
    ],
)
def test_levels_of_full_racks(level, pods, said):
    failure = full_racks().check(info(**in_one(level, pods)))
    assert (failure.is_too_large, said in failure.reason) == (bool(said), True)


def test_a_rack_that_loses_a_node_becomes_too_small():
    fit, job = full_racks(), info(**in_one(RACK, 2))
    assert not fit.check(job).is_too_large
    fit.delete(Node, "a2")
    assert fit.check(job).is_too_large


@pytest.mark.parametrize(("pods", "is_too_large"), [(3, False), (4, True)])
def test_shares_may_wait_for_a_whole_gpu(pods, is_too_large):
    fit, share = fit_checker(1), [{"name": "main", "resources": {"limits": {GPU_SHARE: 300}}}]
    fit.put_pod(pod_of("other", "other", on="n0"))
    failure = fit.check(info(pods=pods, containers=share))
    assert (failure.is_too_large, failure.needs_unknown_nodes) == (is_too_large, False)


def test_nodes_that_it_may_not_use_give_no_hope():
    fit = fit_checker(8)
    fit.put(node("small", 2, labels={"model": "t4"}))
    assert fit.check(info(gpus=4, nodeSelector={"model": "t4"})).is_too_large


@pytest.mark.parametrize("quota_of_large", [0, 8, 16])
def test_it_may_wait_for_the_nodes_or_the_quota_of_another_flavor(quota_of_large):
    fit, taint = fit_checker(), {"key": "large", "effect": "NoSchedule"}
    fit.put(node("small", 2, labels={"model": "small"}))
    fit.put(node("large", 8, labels={"model": "large"}, taints=[taint]))
    flavors = {
        "small": {"nodeLabels": {"model": "small"}},
        "large": {"nodeLabels": {"model": "large"}, "tolerations": [taint | {"operator": "Exists"}]},
    }
    fit.put_pod(pod_of("other", "other", on="large", gpus=8))
    for quota_of_small in 0, 8:
        cache = hub(
            {"main": queue_spec({"small": quota_of_small, "large": quota_of_large})}, flavors, {"a": fit}
        )
        message = verdicts(cache, [workload(gpus=8)])["train"].message
        assert (GPU in message, NEEDS_A_CHANGE in message) == (True, False)
