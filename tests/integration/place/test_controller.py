"""The Placement controller. Each test has clusters, a set and a namespace of its own on the shared hub."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from berth.api.lease import Lease
from berth.api.managed_clusters import (
    CLUSTER_SET_LABEL,
    AddOnPlacementScore,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
)
from berth.api.meta import Namespace, micro_time
from berth.api.placement import DISABLE_ANNOTATION, Placement, PlacementDecision
from berth.kube.paths import path_of
from berth.runtime.events import EVENTS
from berth.runtime.informer import Informer
from tests.integration.membership import BerthProcess, running
from tests.integration.place.hub import pages_of, placing
from tests.place.builders import add_on, built_in, exact, predicate, strategy
from tests.waiting import eventually

BEST = {"numberOfClusters": 1, "prioritizerPolicy": exact(add_on("gpu"))}


class PlacementClient:
    """Clusters are called by a letter."""

    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    async def add(self, **scores):
        for letter, value in scores.items():
            metadata = {"name": f"{self.namespace}-{letter}", "labels": {CLUSTER_SET_LABEL: self.namespace}}
            await self.client.apply(ManagedCluster.resource, {"metadata": metadata, "spec": {}})
            if value is not None:
                await self.client.apply(Namespace.resource, {"metadata": {"name": metadata["name"]}})
                await self.client.apply(
                    AddOnPlacementScore.resource, {"metadata": {"name": "usage"}}, metadata["name"]
                )
                await self.score(letter, value)

    async def score(self, letter, value, until=None):
        body = {"status": {"scores": [{"name": "gpu", "value": value}], "validUntil": until}}
        await self.client.patch(
            AddOnPlacementScore.resource, "usage", body, f"{self.namespace}-{letter}", subresource="status"
        )

    async def place(self, name="web", annotations=None, **spec):
        body = {"metadata": {"name": name, "annotations": annotations or {}}, "spec": spec}
        await self.client.apply(Placement.resource, body, self.namespace)

    async def pages(self, name="web"):
        return await pages_of(self.client, self.namespace, name)

    async def selection(self, name="web"):
        return "".join(cluster[-1] for page in await self.pages(name) for cluster in page.clusters)

    async def selects(self, letters, name="web"):
        async def check():
            assert await self.selection(name) == letters
            return True

        await eventually(check, seconds=20)

    async def says(self, kind, status, words="", name="web"):
        async def check():
            placement = await self.client.get(Placement, name, self.namespace)
            assert any(
                (it.type, it.status) == (kind, status) and words in it.message
                for it in placement.status.conditions
            )
            return placement

        return await eventually(check, seconds=20)

    async def caught_up(self, annotations=None):
        """A Placement made now is decided after all that came before it."""
        await self.place(name := f"probe-{time.monotonic_ns()}", annotations, numberOfClusters=0)
        await self.says("PlacementSatisfied", "False", name=name)


@pytest.fixture
async def placements(hub_client, hub_namespace):
    named = {"metadata": {"name": hub_namespace}}
    await hub_client.apply(ManagedClusterSet.resource, named)
    await hub_client.apply(
        ManagedClusterSetBinding.resource, named | {"spec": {"clusterSet": hub_namespace}}, hub_namespace
    )
    yield PlacementClient(hub_client, hub_namespace)
    for model in Placement, PlacementDecision, Lease:
        await hub_client.request("DELETE", path_of(model.resource, hub_namespace))
    own = {"labelSelector": f"{CLUSTER_SET_LABEL}={hub_namespace}"}
    await hub_client.request("DELETE", path_of(ManagedCluster.resource), query=own)


async def test_follows_scores_says_why_and_survives_a_typo(placements):
    await placements.add(a=80, b=20, c=95)
    async with placing(placements.client):
        await placements.place(**BEST)
        await placements.selects("c")
        await placements.score("c", 10)
        await placements.selects("a")
        [page] = await placements.pages()
        assert (page.entries[0].score, page.entries[0].reason) == (80, "total 80 (AddOn/usage/gpu 80)")

        await placements.place(numberOfClusters=1, prioritizerPolicy=exact(built_in("Stedy")))
        placement = await placements.says("PlacementMisconfigured", "True", "'Stedy' is unknown")
        assert (placement.status.observed_generation, placement.status.number_of_selected_clusters) == (2, 1)
        assert await placements.pages() == [page]

        await placements.place(**BEST)
        await placements.says("PlacementSatisfied", "True")
        await placements.client.delete(PlacementDecision.resource, page.name, placements.namespace)
        await placements.selects("a")
    notes = [each["note"] for each in await placements.client.list_dicts(EVENTS, placements.namespace)]
    assert any(
        f"Dropped {placements.namespace}-c: total 10 (AddOn/usage/gpu 10); ranks 3" in note for note in notes
    )


async def test_follows_what_only_cel_reads_and_wakes_when_a_score_expires(placements):
    await placements.add(a=10, b=5)
    async with placing(placements.client):
        await placements.place(
            "cel", predicates=[predicate({}, cel=["managedCluster.scores('usage')[0].value > 7"])]
        )
        await placements.place(**BEST)
        await placements.selects("a", "cel")
        await placements.score("b", 8)
        await placements.selects("ab", "cel")
        await placements.score("a", 10, datetime.now(UTC) + timedelta(seconds=0.5))
        await placements.selects("b")
        for name in "web", "cel":
            await placements.says("ScoresKnown", "False", f"has expired for {placements.namespace}-a", name)


async def test_new_scores_alone_wait_for_the_rate_limit(placements):
    await placements.add(a=10, b=5)
    async with placing(placements.client):
        await placements.place(**BEST, scoreRateLimit="1h")
        await placements.place(
            "soon", prioritizerPolicy=BEST["prioritizerPolicy"], sortBy="Score", scoreRateLimit="1s"
        )
        await placements.selects("ab", "soon")
        await placements.selects("a")
        before = await placements.pages()
        await placements.score("a", 50)
        await placements.score("b", 49)
        await placements.caught_up()
    async with placing(placements.client):
        await placements.caught_up()
        assert await placements.pages() == before
        await placements.score("b", 60)
        await placements.selects("b")
        await placements.selects("ba", "soon")


async def test_the_dwell_time_outlasts_a_restart_and_then_ends_by_itself(placements):
    await placements.add(a=10, b=5)
    async with placing(placements.client):
        await placements.place(annotations={"berth.dev/dwell-time": "1h"}, **BEST)
        await placements.selects("a")
    [since] = (await placements.pages())[0].selected_at().values()
    await placements.score("b", 100)
    async with placing(placements.client):
        await placements.caught_up()
        assert list((await placements.pages())[0].selected_at().items()) == [
            (f"{placements.namespace}-a", since)
        ]
        seconds = (datetime.now(UTC) - since).seconds + 2
        await placements.place(annotations={"berth.dev/dwell-time": f"{seconds}s"}, **BEST)
        await placements.selects("b")
    [moved] = (await placements.pages())[0].selected_at().values()
    assert moved >= since + timedelta(seconds=seconds)


async def test_its_own_writes_do_not_set_it_going_and_count_for_balance_at_once(placements):
    await placements.add(**dict.fromkeys("abcd"))
    for name in "wxyz":
        await placements.place(name, numberOfClusters=1)
    async with placing(placements.client):
        for name in "wxyz":
            await placements.says("PlacementSatisfied", "True", name=name)
        assert sorted([await placements.selection(name) for name in "wxyz"]) == list("abcd")
        await placements.place(numberOfClusters=1, prioritizerPolicy=exact(built_in("Steady", -1)))
        await placements.says("PlacementSatisfied", "True")
        before = await placements.pages()
        await placements.caught_up()
        assert await placements.pages() == before


async def test_no_cluster_that_stays_is_ever_missing_from_the_pages(placements):
    await placements.add(**dict.fromkeys("bcdef"))
    seen = []

    def note(_):
        seen.append({name[-1] for page in pages.store.values() for name in page.clusters})

    pages = Informer(placements.client, PlacementDecision, note, note, placements.namespace)
    async with placing(placements.client), running(pages.run()):
        await placements.place(decisionStrategy=strategy(2))
        await eventually(lambda: seen and seen[-1] == set("bcdef"))
        seen.clear()
        await placements.add(a=None)
        await placements.selects("abcdef")
        await placements.client.delete(ManagedCluster.resource, f"{placements.namespace}-a")
        await placements.selects("bcdef")
        await placements.place(decisionStrategy=strategy(5))
        await eventually(lambda: len(pages.store) == 1)
    assert all(each >= set("bcdef") for each in seen)


@pytest.mark.parametrize("by_flag", [True, False])
async def test_beside_ocm_it_takes_only_what_ocm_leaves(placements, by_flag):
    await placements.add(a=None)
    if not by_flag:
        held = {"holderIdentity": "ocm", "leaseDurationSeconds": 137, "renewTime": micro_time(time.time())}
        await placements.client.create(
            Lease.resource, {"metadata": {"name": "placement-lock"}, "spec": held}, placements.namespace
        )
    async with placing(placements.client, beside_ocm=by_flag):
        await placements.place()
        await placements.caught_up({DISABLE_ANNOTATION: "true"})
        assert await placements.pages() == []
        if by_flag:
            await placements.place(annotations={DISABLE_ANNOTATION: "true"})
        else:
            ending = {"spec": {"leaseDurationSeconds": 1}}
            await placements.client.patch(Lease.resource, "placement-lock", ending, placements.namespace)
        await placements.selects("a")


async def test_a_placement_that_goes_back_to_ocm_keeps_no_condition_of_berths(placements, hub, tmp_path):
    async def is_handed_back(name):
        placement = await placements.client.get(Placement, name, placements.namespace)
        types = {each.type for each in placement.status.conditions}
        assert types == {"PlacementMisconfigured", "PlacementSatisfied"}
        return True

    await placements.add(a=80)
    await placements.place("by-lease", **BEST)
    await placements.place("by-annotation", {DISABLE_ANNOTATION: "true"}, **BEST)
    others = "--disable=availability,dispatch,scorer-health,score-distribution"
    flags = f"--kubeconfig={hub.kubeconfig}", f"--lease-namespace={placements.namespace}", others
    with BerthProcess(tmp_path / "log", "hub", *flags) as process:
        await process.logged("serving")
        for name in "by-lease", "by-annotation":
            await placements.says("ScoresKnown", "True", name=name)
        held = {"holderIdentity": "ocm", "leaseDurationSeconds": 600, "renewTime": micro_time(time.time())}
        await placements.client.create(
            Lease.resource, {"metadata": {"name": "placement-lock"}, "spec": held}, placements.namespace
        )
        await eventually(lambda: is_handed_back("by-lease"), seconds=20)
        await placements.says("ScoresKnown", "True", name="by-annotation")
        await placements.place("by-annotation", **BEST)
        await eventually(lambda: is_handed_back("by-annotation"), seconds=20)
