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


class Scene:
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
async def scene(hub_client, hub_namespace):
    named = {"metadata": {"name": hub_namespace}}
    await hub_client.apply(ManagedClusterSet.resource, named)
    await hub_client.apply(
        ManagedClusterSetBinding.resource, named | {"spec": {"clusterSet": hub_namespace}}, hub_namespace
    )
    yield Scene(hub_client, hub_namespace)
    for model in Placement, PlacementDecision, Lease:
        await hub_client.request("DELETE", path_of(model.resource, hub_namespace))
    own = {"labelSelector": f"{CLUSTER_SET_LABEL}={hub_namespace}"}
    await hub_client.request("DELETE", path_of(ManagedCluster.resource), query=own)


async def test_follows_scores_says_why_and_survives_a_typo(scene):
    await scene.add(a=80, b=20, c=95)
    async with placing(scene.client):
        await scene.place(**BEST)
        await scene.selects("c")
        await scene.score("c", 10)
        await scene.selects("a")
        [page] = await scene.pages()
        assert (page.entries[0].score, page.entries[0].reason) == (80, "total 80 (AddOn/usage/gpu 80)")

        await scene.place(numberOfClusters=1, prioritizerPolicy=exact(built_in("Stedy")))
        placement = await scene.says("PlacementMisconfigured", "True", "'Stedy' is unknown")
        assert (placement.status.observed_generation, placement.status.number_of_selected_clusters) == (2, 1)
        assert await scene.pages() == [page]

        await scene.place(**BEST)
        await scene.says("PlacementSatisfied", "True")
        await scene.client.delete(PlacementDecision.resource, page.name, scene.namespace)
        await scene.selects("a")
    notes = [each["note"] for each in await scene.client.list_dicts(EVENTS, scene.namespace)]
    assert any(
        f"Dropped {scene.namespace}-c: total 10 (AddOn/usage/gpu 10); ranks 3" in note for note in notes
    )


async def test_follows_what_only_cel_reads_and_wakes_when_a_score_expires(scene):
    await scene.add(a=10, b=5)
    async with placing(scene.client):
        await scene.place(
            "cel", predicates=[predicate({}, cel=["managedCluster.scores('usage')[0].value > 7"])]
        )
        await scene.place(**BEST)
        await scene.selects("a", "cel")
        await scene.score("b", 8)
        await scene.selects("ab", "cel")
        await scene.score("a", 10, datetime.now(UTC) + timedelta(seconds=0.5))
        await scene.selects("b")
        for name in "web", "cel":
            await scene.says("ScoresKnown", "False", f"has expired for {scene.namespace}-a", name)


async def test_new_scores_alone_wait_for_the_rate_limit(scene):
    await scene.add(a=10, b=5)
    async with placing(scene.client):
        await scene.place(**BEST, scoreRateLimit="1h")
        await scene.place(
            "soon", prioritizerPolicy=BEST["prioritizerPolicy"], sortBy="Score", scoreRateLimit="1s"
        )
        await scene.selects("ab", "soon")
        await scene.selects("a")
        before = await scene.pages()
        await scene.score("a", 50)
        await scene.score("b", 49)
        await scene.caught_up()
    async with placing(scene.client):
        await scene.caught_up()
        assert await scene.pages() == before
        await scene.score("b", 60)
        await scene.selects("b")
        await scene.selects("ba", "soon")


async def test_the_dwell_time_outlasts_a_restart_and_then_ends_by_itself(scene):
    await scene.add(a=10, b=5)
    async with placing(scene.client):
        await scene.place(annotations={"berth.dev/dwell-time": "1h"}, **BEST)
        await scene.selects("a")
    [since] = (await scene.pages())[0].selected_at().values()
    await scene.score("b", 100)
    async with placing(scene.client):
        await scene.caught_up()
        assert list((await scene.pages())[0].selected_at().items()) == [(f"{scene.namespace}-a", since)]
        seconds = (datetime.now(UTC) - since).seconds + 2
        await scene.place(annotations={"berth.dev/dwell-time": f"{seconds}s"}, **BEST)
        await scene.selects("b")
    [moved] = (await scene.pages())[0].selected_at().values()
    assert moved >= since + timedelta(seconds=seconds)


async def test_its_own_writes_do_not_set_it_going_and_count_for_balance_at_once(scene):
    await scene.add(**dict.fromkeys("abcd"))
    for name in "wxyz":
        await scene.place(name, numberOfClusters=1)
    async with placing(scene.client):
        for name in "wxyz":
            await scene.says("PlacementSatisfied", "True", name=name)
        assert sorted([await scene.selection(name) for name in "wxyz"]) == list("abcd")
        await scene.place(numberOfClusters=1, prioritizerPolicy=exact(built_in("Steady", -1)))
        await scene.says("PlacementSatisfied", "True")
        before = await scene.pages()
        await scene.caught_up()
        assert await scene.pages() == before


async def test_no_cluster_that_stays_is_ever_missing_from_the_pages(scene):
    await scene.add(**dict.fromkeys("bcdef"))
    seen = []

    def note(_):
        seen.append({name[-1] for page in pages.store.values() for name in page.clusters})

    pages = Informer(scene.client, PlacementDecision, note, note, scene.namespace)
    async with placing(scene.client), running(pages.run()):
        await scene.place(decisionStrategy=strategy(2))
        await eventually(lambda: seen and seen[-1] == set("bcdef"))
        seen.clear()
        await scene.add(a=None)
        await scene.selects("abcdef")
        await scene.client.delete(ManagedCluster.resource, f"{scene.namespace}-a")
        await scene.selects("bcdef")
        await scene.place(decisionStrategy=strategy(5))
        await eventually(lambda: len(pages.store) == 1)
    assert all(each >= set("bcdef") for each in seen)


@pytest.mark.parametrize("by_flag", [True, False])
async def test_beside_ocm_it_takes_only_what_ocm_leaves(scene, by_flag):
    await scene.add(a=None)
    if not by_flag:
        held = {"holderIdentity": "ocm", "leaseDurationSeconds": 137, "renewTime": micro_time(time.time())}
        await scene.client.create(
            Lease.resource, {"metadata": {"name": "placement-lock"}, "spec": held}, scene.namespace
        )
    async with placing(scene.client, beside_ocm=by_flag):
        await scene.place()
        await scene.caught_up({DISABLE_ANNOTATION: "true"})
        assert await scene.pages() == []
        if by_flag:
            await scene.place(annotations={DISABLE_ANNOTATION: "true"})
        else:
            ending = {"spec": {"leaseDurationSeconds": 1}}
            await scene.client.patch(Lease.resource, "placement-lock", ending, scene.namespace)
        await scene.selects("a")


async def test_a_placement_that_goes_back_to_ocm_keeps_no_condition_of_berths(scene, hub, tmp_path):
    async def is_handed_back(name):
        placement = await scene.client.get(Placement, name, scene.namespace)
        types = {each.type for each in placement.status.conditions}
        assert types == {"PlacementMisconfigured", "PlacementSatisfied"}
        return True

    await scene.add(a=80)
    await scene.place("by-lease", **BEST)
    await scene.place("by-annotation", {DISABLE_ANNOTATION: "true"}, **BEST)
    others = "--disable=availability,dispatch,scorer-health,score-distribution"
    flags = f"--kubeconfig={hub.kubeconfig}", f"--lease-namespace={scene.namespace}", others
    with BerthProcess(tmp_path / "log", "hub", *flags) as process:
        await process.logged("serving")
        for name in "by-lease", "by-annotation":
            await scene.says("ScoresKnown", "True", name=name)
        held = {"holderIdentity": "ocm", "leaseDurationSeconds": 600, "renewTime": micro_time(time.time())}
        await scene.client.create(
            Lease.resource, {"metadata": {"name": "placement-lock"}, "spec": held}, scene.namespace
        )
        await eventually(lambda: is_handed_back("by-lease"), seconds=20)
        await scene.says("ScoresKnown", "True", name="by-annotation")
        await scene.place("by-annotation", **BEST)
        await eventually(lambda: is_handed_back("by-annotation"), seconds=20)
