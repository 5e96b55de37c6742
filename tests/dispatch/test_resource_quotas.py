import pytest

from berth.api.codec import convert
from berth.api.gang import GANG_LABEL
from berth.api.gpu import GPU
from berth.api.resource_quota import ResourceQuota
from berth.dispatch.clusters.choice import narrowed_to_quotas
from tests.dispatch.builders import fit_checker, info, key, pod_spec, route

GPUS = f"requests.{GPU}"
URGENT = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["urgent"]}]}


def limited(hard, used=None, gpus=64, **spec):
    metadata = {"name": "team", "namespace": "default"}
    quota = {"metadata": metadata, "spec": {"hard": hard, **spec}, "status": {"used": used or {}}}
    (where := fit_checker(gpus)).put(convert(quota, ResourceQuota))
    return where


@pytest.mark.parametrize(
    ("where", "objection"),
    [
        (limited({GPUS: "4"}), None),
        (limited({GPUS: "3"}), f"never has enough {GPUS} for 2 pods"),
        (limited({GPUS: "4"}, {GPUS: "1"}), f"has too little unused {GPUS} for 2 pods"),
        (limited({"pods": "2"}, {"pods": "1"}), "has too little unused pods for 2 pods"),
        (limited({"count/jobs.batch": "1"}, {"count/jobs.batch": "1"}), "allows no more Jobs"),
        (limited({"limits.cpu": "100"}), "needs every container to state limits.cpu"),
        (limited({"pods": "0"}, scopes=["Terminating"]), None),
        (limited({"pods": "0"}, scopes=["BestEffort"]), "never has enough pods for 2 pods"),
        (limited({"pods": "0"}, scopeSelector=URGENT), None),
        (limited({"services": "0"}), None),
    ],
)
def test_what_a_quota_allows(where, objection):
    failure = where.check(info(pods=2, gpus=2))
    assert (failure and failure.reason) == (objection and f"ResourceQuota default/team {objection}")


def test_a_job_that_is_on_its_way_counts_until_it_is_released():
    where = limited({GPUS: "2"})
    where.expect(key("sent"), info(gpus=2), {})
    assert "too little unused" in where.check(info()).reason
    where.release(key("sent"))
    assert where.check(info()) is None


@pytest.mark.parametrize(
    ("fits", "labels", "pods"),
    [
        ({"a": limited({"pods": "2"})}, {}, 2),
        ({"a": limited({"pods": "2"}, {"pods": "2"})}, {}, 2),
        ({"a": limited({"pods": "2"}), "b": limited({"pods": "3"})}, {}, 3),
        ({"a": limited({"pods": "2"}), "b": fit_checker(64)}, {}, 4),
        ({"a": limited({"pods": "2"}), "b": fit_checker(1)}, {}, 2),
        ({"a": limited({"pods": "0"})}, {}, 4),
        ({"a": limited({"pods": "2"})}, {GANG_LABEL: "all"}, 4),
    ],
)
def test_a_job_runs_fewer_pods_at_once_only_if_it_is_no_gang_and_no_cluster_allows_all(fits, labels, pods):
    wide = info(pods=4, spec={"template": {"metadata": {"labels": labels}, "spec": pod_spec()}})
    assert narrowed_to_quotas(wide, route(*fits, overflow=True), fits.get).pod_sets[0].count == pods
