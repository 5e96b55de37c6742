"""Devices in quota, in the fit check and in the choice of victims."""

import pytest

from berth.api.gpu import GPU
from berth.api.resource import ResourceClaim
from berth.dispatch.clusters.claims import QUOTA_ANNOTATION
from berth.dispatch.clusters.in_the_way import JobsInTheWay
from berth.dispatch.dry_run import dry_run
from berth.dispatch.queue.preemption import Holder, Search
from berth.dispatch.queue.quota import usage_of
from tests.dispatch.builders import (
    NOW,
    fit_checker,
    hub,
    info,
    key,
    node,
    nominated,
    queue_spec,
    verdicts,
    workload,
)
from tests.schedule.builders import pod, read
from tests.schedule.devices import (
    allocated,
    claim_template,
    device,
    device_claim,
    device_class,
    device_slice,
    exactly,
    using,
)

NVIDIA = "gpu.nvidia.com"
CLAIM = using(templates=["gpus"]) | {"gpus": 0}


def cluster(*nodes, more=(), of=None):
    """With so many devices on each node."""
    made = fit_checker(*[0] * len(nodes))
    slices = (device_slice(f"n{index}", each, driver=NVIDIA) for index, each in enumerate(nodes))
    for each in (of or device_class(driver=NVIDIA), *slices, *more):
        made.put(read(each))
    return made


def hub_with(template, clusters, gpus=100):
    cache = hub({"main": queue_spec({"any": gpus})}, clusters=clusters)
    cache.put(read(template))
    return cache


def run(fit, job, on, *devices):
    """A pod of that Job with its own claim. Gives the claim."""
    owned = {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": job, "controller": True}]}
    claim = device_claim(job, exactly(len(devices)), metadata=owned)
    fit.put(read(allocated(claim, on, *devices, to=[job], driver=NVIDIA)))
    of_job = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": job, "controller": True}]}
    status = {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": job}]}
    fit.put_pod(read(pod(job, on=on, metadata=of_job, status=status, **using(templates=["gpus"]))))
    return claim


def annotated(manifest, resource):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": {QUOTA_ANNOTATION: resource}}}


@pytest.mark.parametrize(
    ("of", "requests", "covered", "expected"),
    [
        (None, [exactly(2)], (), {GPU: 2}),
        (None, [exactly(2), exactly(1)], (), {GPU: 3}),
        (None, [[exactly(1), exactly(3)]], (), {GPU: 3}),
        (None, [exactly("All")], (), {GPU: 8}),
        (None, [exactly(2, adminAccess=True)], (), {}),
        (None, [exactly(2)], ("gpu",), {"gpu": 2}),
        (None, [exactly(1, of="mig.nvidia.com")], (), {GPU: 1}),
        (None, [exactly(1, of="gpu.amd.com")], (), {"amd.com/gpu": 1}),
        (device_class(driver="net.example.com"), [exactly(2)], (), {}),
        (device_class(extendedResourceName="example.com/tpu"), [exactly(2)], (), {"example.com/tpu": 2}),
        (annotated(device_class(driver=NVIDIA), "whole-gpus"), [exactly(2)], (), {"whole-gpus": 2}),
    ],
)
def test_what_a_claim_costs_in_quota(of, requests, covered, expected):
    cache = hub_with(claim_template("gpus", *requests), {"only": cluster(4, 8, of=of)})
    [pods] = cache.claims.resolved(info(**CLAIM)).pod_sets
    assert pods.charges(covered) == {name: 1000 * count for name, count in expected.items()}


def test_claims_and_plain_requests_share_one_quota():
    fit = cluster(8)
    fit.put(node("plain", 8))
    cache = hub_with(claim_template("gpus", exactly(2)), {"only": fit}, gpus=5)
    found = verdicts(cache, [workload("a", pods=2, **CLAIM), workload("c", gpus=1), workload("b", gpus=1)])
    assert usage_of(found["a"].admission) == {("any", GPU): 4000}
    assert "insufficient unused quota" in found["b"].message
    assert found["c"].choice.cluster == "only"


def test_a_burst_of_claims_goes_where_devices_are_free():
    cache = hub_with(claim_template("gpus", exactly(4)), {"a": cluster(4, 2), "b": cluster(8)})
    found = verdicts(cache, [workload(name, **CLAIM) for name in "wxyz"])
    assert [found[name].choice.cluster for name in "wxyz"] == ["a", "b", "b", ""]
    assert "cannot allocate all claims" in found["z"].message


def test_the_hubs_template_counts_before_a_clusters_and_one_that_comes_late_is_noticed():
    fit = cluster(4)
    cache = hub({"main": queue_spec({"any": 100})}, clusters={"only": fit})
    assert (
        "ResourceClaimTemplate gpus does not exist" in verdicts(cache, [workload(**CLAIM)])["train"].message
    )
    cache.put(read(claim_template("gpus", exactly(5))), "only")
    assert "cannot allocate all claims" in next(dry_run(cache, NOW)).reason.message
    cache.put(read(claim_template("gpus", exactly(3))))
    assert usage_of(next(dry_run(cache, NOW)).nomination.admission) == {("any", GPU): 3000}


def test_a_template_that_only_a_cluster_has_is_charged_too():
    fit = cluster(8, more=[claim_template("gpus", exactly(4))])
    cache = hub({"main": queue_spec({"any": 4})}, clusters={"only": fit})
    assert nominated(cache, [workload(name, **CLAIM) for name in "ab"]) == {"a"}


def test_devices_are_free_once_their_pod_has_gone_and_its_claim_is_no_news_for_other_nodes():
    fit = cluster(2, more=[claim_template("gpus", exactly(2))])
    fit.take_changes()
    claim = run(fit, "old", "n0", "gpu-0")
    assert fit.check(info(**CLAIM)).lacks_room
    fit.delete_pod("default/old")
    assert fit.check(info(**CLAIM)) is None
    fit.put(read(claim))
    fit.delete(ResourceClaim, "default/old")
    changes = fit.take_changes()
    assert (list(changes.freed_nodes), changes.of_others) == (["n0"], False)
    run(fit, "old", "n0", "gpu-1")
    assert fit.check(info(**CLAIM))


def test_an_assumed_pod_gives_way_when_its_device_goes_to_another():
    fit = cluster(2, more=[claim_template("gpus")])
    fit.expect(key("sent"), info(**CLAIM), {})
    assert fit.check(info(**CLAIM)) is None
    run(fit, "other", "n0", "gpu-0")
    assert fit.check(info(**CLAIM))


def test_victims_are_those_that_have_the_devices_which_the_claim_selects():
    sizes = ["40Gi", "40Gi", "80Gi", "80Gi"]
    devices = [device(f"gpu-{index}", memory=size) for index, size in enumerate(sizes)]
    large = f"device.capacity['{NVIDIA}'].memory.isGreaterThan(quantity('50Gi'))"
    fit = cluster(devices, devices, more=[claim_template("gpus", exactly(2, large))])
    for name, row, numbers in ("a", 0, [0]), ("b", 0, [2]), ("c", 0, [3]), ("d", 1, [0, 1]), ("e", 1, [2, 3]):
        run(fit, name, f"n{row}", *(f"gpu-{each}" for each in numbers))
    cache = hub({"main": queue_spec({"any": 8})}, clusters={"only": fit})
    queue = cache.configuration.queues.nodes["main"]
    holders = [Holder(name, key(name), queue, {}, 0, 0, 0, "only") for name in "abcde"]
    for pods, expected in (1, {"e"}), (2, {"b", "c", "e"}):
        with Search(cache.usage, lambda _: "any") as search:
            assert JobsInTheWay("only", fit, info(pods=pods, **CLAIM), len).clear(holders, search)
            assert {each.key for each in search.taken} == expected
    assert fit.check(info(**CLAIM))
