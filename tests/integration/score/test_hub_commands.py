import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster, ScoreItem
from berth.score.hub.setting import set_score
from tests.integration.membership import berth

SCORES = AddOnPlacementScore.resource


@pytest.fixture
async def member(hub_client, hub_namespace):
    metadata = {"name": hub_namespace, "labels": {"test": hub_namespace}}
    await hub_client.apply(
        ManagedCluster.resource, {"metadata": metadata, "spec": {"hubAcceptsClient": True}}
    )
    yield hub_namespace
    await hub_client.delete(ManagedCluster.resource, hub_namespace)


def score(cluster, *arguments):
    return berth("score", *arguments, f"--kubeconfig={cluster.kubeconfig}")


async def test_a_value_is_set_and_listed(hub, hub_client, member):
    await hub_client.apply(SCORES, {"metadata": {"name": "applied"}}, member)
    done = score(hub, "set", member, "price/spot", "-20")
    assert (done.stdout, done.stderr) == (f"{member}: price/spot is -20\n", "")

    header, line = score(hub, "list", "-l", f"test={member}").stdout.splitlines()
    assert header.split() == ["CLUSTER", "applied", "price/spot"]
    assert line.split()[:3] == [member, "empty", "-20"]
    empty, spot = json.loads(score(hub, "list", "--cluster", member, "-o", "json").stdout)["scores"]
    assert "berth score set" in empty["problem"]
    assert (spot["scoreName"], spot["value"], spot["expired"]) == ("spot", -20, False)
    assert abs(datetime.fromisoformat(spot["updated"]) - datetime.now(UTC)) < timedelta(minutes=5)
    only = score(hub, "list", "price/spot", "--cluster", member, "-o", "yaml")
    assert yaml.safe_load(only.stdout) == {"scores": [spot]}


async def test_concurrent_writers_keep_each_others_values(hub_client, member):
    wanted = {ScoreItem(f"item{index}", index) for index in range(20)}
    await asyncio.gather(*(set_score(hub_client, member, "shared", each) for each in wanted))
    await set_score(hub_client, member, "shared", ScoreItem("item0", -1))
    stored = await hub_client.get(AddOnPlacementScore, "shared", member)
    assert set(stored.status.scores) == wanted - {ScoreItem("item0", 0)} | {ScoreItem("item0", -1)}


@pytest.mark.parametrize(("hours", "warning"), [(-1, "expired values were removed"), (1, "expires at")])
async def test_a_new_value_counts_and_revives_no_expired_one(hub, hub_client, member, hours, warning):
    expiry = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)
    await hub_client.apply(SCORES, {"metadata": {"name": "timed"}}, member)
    status = {"scores": [ScoreItem("old", 1)], "validUntil": expiry}
    await hub_client.patch(SCORES, "timed", {"status": status}, member, subresource="status")
    said = score(hub, "set", member, "timed/new", "2").stderr
    stored = (await hub_client.get(AddOnPlacementScore, "timed", member)).status
    assert set(stored.scores) == (
        {ScoreItem("old", 1), ScoreItem("new", 2)} if hours > 0 else {ScoreItem("new", 2)}
    )
    assert warning in said
    assert stored.valid_until == (expiry if hours > 0 else None)


async def test_mistakes_are_explained(hub, cluster, member):
    for done, code, words in [
        (score(hub, "set", member, "price", "-0.5"), 2, "'-0.5' is not a score"),
        (score(hub, "set", f"{member}x", "price", "1"), 2, f"did you mean {member}?"),
        (score(hub, "list", "--cluster", f"{member}x"), 2, "has no cluster"),
        (score(cluster, "set", member, "price", "1"), 1, "run `berth install`"),
    ]:
        assert (done.returncode, done.stdout) == (code, "")
        assert words in done.stderr
        assert "Traceback" not in done.stderr
