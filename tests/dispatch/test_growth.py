"""What the hub makes of a cluster's offers. tests/simulate/test_growth.py has them with a real sizer."""

import pytest

from berth.api.codec import convert
from berth.api.gpu import GPU
from berth.api.node import HOSTNAME
from berth.api.node_groups import NodeGroups
from berth.dispatch.clusters.choice import choose
from berth.dispatch.clusters.growth import Growth
from tests.dispatch.builders import fit_checker, info, key, route
from tests.schedule.builders import REQUIRED, read
from tests.schedule.devices import claim_template, device_class, device_slice, exactly, using

APART = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {}}]}}


def group(gpus=8, price=10, nodes=4, labels=None, offer=None, **status):
    free = {"cpu": "8", "memory": "8Gi", "pods": "110", GPU: str(gpus)}
    offer = {"nodes": nodes, "readySeconds": 60 * gpus, "free": free, "price": price} | (offer or {})
    return {"template": {"allocatable": free, "labels": labels or {}}, "offer": offer, **status}


def offering(*groups, **spec):
    fit = fit_checker()
    body = {"metadata": {"name": "p"}, "spec": {"mode": "Act", **spec}, "status": {"groups": groups}}
    fit.put(convert(body, NodeGroups))
    return fit


@pytest.mark.parametrize(
    ("groups", "needs", "expected"),
    [
        ([group()], {"pods": 9}, Growth(2, 20, 480)),
        ([group(price=None)], {}, Growth(1, None, 480)),
        ([group(), group(1, price=2)], {"pods": 4}, Growth(4, 8, 60)),
        ([group(), group(1, price=3)], {"pods": 4}, Growth(1, 10, 480)),
        ([group(nodes=1), group(4, nodes=1, price=7)], {"pods": 3, "gpus": 4}, Growth(2, 17, 480)),
        (
            [group(), group(price=30, labels={"disk": "ssd"})],
            {"nodeSelector": {"disk": "ssd"}},
            Growth(1, 30, 480),
        ),
        ([group()], {"pods": 3, "affinity": APART}, Growth(3, 30, 480)),
        ([group(nodes=0, desired=4)], {}, "it cannot add enough nodes"),
        (
            [group(offer={"notBefore": "2030-01-01T00:00:00Z"})],
            {},
            "its node groups do not grow for now, after a scale-up that failed",
        ),
    ],
)
def test_the_nodes_that_a_job_would_get(groups, needs, expected):
    assert offering(*groups).growth(info(**needs)) == expected


@pytest.mark.parametrize("status", [{"nodes": 2}, {"nodes": 1, "desired": 1}], ids=["unseen", "seen"])
def test_what_was_sent_counts_once_whether_or_not_the_sizer_has_seen_it(status):
    fit = offering(group(**status))
    fit.expect(key("sent"), info(gpus=6), {})
    assert [fit.growth(info(gpus=2))[:2], fit.growth(info(gpus=8))[:2]] == [(0, 0), (1, 10)]
    assert fit.growth(info(gpus=8, pods=2)) == "it cannot add enough nodes"
    fit.release(key("sent"))
    assert fit.growth(info(gpus=2)).nodes == 1


def test_a_cluster_without_nodes_grows_for_claims():
    fit = offering(group(devices=[device_slice("last", 4)["spec"]]))
    for each in device_class(), claim_template("t", exactly(2)):
        fit.put(read(each))
    assert fit.growth(info(gpus=0, pods=3, **using(templates=["t"]))).nodes == 2


@pytest.mark.parametrize(
    ("clusters", "elastic", "expected"),
    [
        ([fit_checker(), offering(group())], "a", "b"),
        ([offering(group(price=None)), offering(group())], "", "b"),
        ([offering(group()), offering(group())], "", "a"),
        ([offering(group(4))], "a", ""),
        ([offering(group(4), pool={})], "a", "a"),
        ([offering(group(), mode="Recommend")], "", ""),
    ],
)
def test_which_cluster_grows(clusters, elastic, expected):
    fits = dict(zip("ab", clusters, strict=False))
    choice = choose(info(gpus=8), route(*fits, overflow=True, elastic=elastic), fits.get, {})
    assert choice.cluster == expected


@pytest.mark.parametrize(("wait", "expected"), [(30, ""), (200, "dear"), (999, "cheap")])
def test_only_a_cluster_that_is_quicker_than_waiting_grows(wait, expected):
    (full := fit_checker(1)).expect(key("sent"), info(), {})
    fits = {"full": full, "cheap": offering(group(price=1)), "dear": offering(group(1, price=5))}
    choice = choose(info(), route(*fits, overflow=True), fits.get, {}, None, lambda: wait)
    assert (choice.cluster, "should start by waiting" in choice.summary()) == (expected, not expected)
