import math

import pytest

from tests.scorers.serving import built_in, series


def gpu(watts, pod="app01-x", host="h", **labels):
    return series(watts, exported_pod=pod, Hostname=host, **labels)


async def estimated_watts(*data):
    """The score's formula, turned round, for each pair that has data."""
    async with built_in("ai-workload", THRESHOLD="500", ALPHA="0.01", OFFSET="20") as client:
        reply = await client.post(*data, path="/power/scoring")
    return {
        "{app} {device}".format(**result["metric"]): 500 + 100 * math.log(80 / (result["score"] - 20) - 1)
        for result in reply.body["results"]
        if result["score"] != 20
    }


@pytest.mark.parametrize(
    ("data", "watts"),
    [
        pytest.param([gpu([10, 30, 20])], 30 + 20, id="peak plus mean"),
        pytest.param([gpu([10]), gpu([5], pod="other")], 10 + 15, id="other pods add to the base"),
        pytest.param([gpu([10]), series([99], Hostname="h")], 10 + 10, id="idle GPUs do not"),
        pytest.param([gpu([10]), gpu([30], pod="app01-y")], 40 + 40, id="summed on a host"),
        pytest.param([gpu([10]), gpu([30], host="g")], 20 + 40, id="averaged over hosts"),
        pytest.param([gpu([90, 10]), gpu([None, 30], host="g")], 90 + 80, id="a host that came later"),
        pytest.param([gpu([10, None, "NaN", 50])], 50 + 20, id="gaps hold the last total"),
        pytest.param([gpu([10, 10]), gpu([None, None, 10], pod="app01-y")], 10 + 10, id="a replaced pod"),
        pytest.param([gpu([10, 20, 30, 40], step=30)], 35 + 25, id="short steps"),
        pytest.param([gpu(range(100, 120))], 119 + 124.5, id="a long history is forecast"),
        pytest.param([series([10], exported_pod="app01")], 10 + 10, id="no Hostname"),
        pytest.param([gpu([10]), gpu([1e308] * 2), gpu([])], 10 + 10, id="bad series"),
    ],
)
async def test_estimate(data, watts):
    assert await estimated_watts(*data) == {"app01 all": pytest.approx(watts)}


@pytest.mark.parametrize(
    ("profile", "device"),
    [("3g.47gb", "3g.48gb"), ("3g.48gb", "3g.48gb"), ("2g.20gb", "2g.24gb"), ("7g.94gb", "all"), ("", "all")],
)
async def test_a_profile_is_booked_under_its_device(profile, device):
    assert list(await estimated_watts(gpu([10], GPU_I_PROFILE=profile))) == [f"app01 {device}"]


async def test_a_pair_that_never_ran_is_reported_as_having_no_data():
    async with built_in("ai-workload") as client:
        reply = await client.post(gpu([5000]), path="/power/scoring")
    assert [result["score"] for result in reply.body["results"]] == [10] * 6
    [warning] = reply.warnings
    assert "no data, so scored 10 (5): {app=app01,device=2g.24gb}" in warning
    assert "{app=app01,device=all}" not in warning
