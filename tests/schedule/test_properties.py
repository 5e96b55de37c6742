"""One long-lived scheduler, whose caches are warm, under random changes."""

import functools
import sys
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.schedule.core.cluster import Change
from tests.schedule.builders import MODELS, read, scheduler_of
from tests.schedule.model import Model
from tests.schedule.worlds import NODES, Dice

seeds = st.integers(0, 2**32)
histories = given(seed=seeds, steps=st.lists(seeds, min_size=20, max_size=40))


class World:
    def __init__(self, dice):
        self.objects = {}
        self.scheduler = scheduler_of()
        for manifest in dice.start():
            self.put(manifest)

    def put(self, manifest):
        item = read(manifest)
        self.objects[manifest["kind"], item.key] = manifest
        return self.scheduler.cluster.put(item)

    def change(self, dice):
        roll = dice.random()
        if roll < 0.25 and self.objects:
            kind, key = dice.choice(list(self.objects))
            del self.objects[kind, key]
            return self.scheduler.cluster.delete(MODELS[kind], key)
        if roll < 0.4:
            return self.reserve(
                dice.pending(f"reserved-{len(self.objects)}-{roll}", volumes=0.2), keep=roll < 0.35
            )
        return self.put(dice.anything())

    def reserve(self, manifest, *, keep):
        pod, cluster = read(manifest), self.scheduler.cluster
        decision = self.scheduler.schedule(pod)
        for reservation in decision.reservations:
            reservation.unreserve(cluster)
        if not (keep and decision.node):
            return cluster.remove(pod.key)
        self.objects["Pod", pod.key] = manifest | {"spec": manifest["spec"] | {"nodeName": decision.node}}
        return Change.POD_ARRIVED


def scores(decision):
    return {each.node: each.scores for each in decision.explanation.feasible}


def essence(decision):
    """All but the luck of a tie."""
    feasible, rejected = decision.explanation
    totals = [each.total for each in feasible]
    assert totals == sorted(totals, reverse=True)
    assert [each.total for each in (decision.chosen, decision.runner_up) if each] == totals[:2]
    assert (decision.feasible, decision.chosen) == (len(feasible), next(iter(feasible), None))
    return scores(decision), sorted(rejected), decision.message, decision.nodes, decision.retry_on


@contextmanager
def tiny_caches():
    def tiny(maxsize=None):
        return functools.lru_cache(2)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("berth.schedule.core.counts.MAX_COLUMNS", 2)
        patch.setattr("berth.schedule.core.nodes.JOURNAL_SIZE", 8)
        for name, module in list(sys.modules.items()):
            if name.startswith("berth.schedule.") and hasattr(module, "lru_cache"):
                patch.setattr(module, "lru_cache", tiny)
        yield


def check_history(seed, steps):
    dice = Dice(seed)
    world = World(dice)
    probes = [dice.pending("probe", volumes) for volumes in (0, 0, 0, 1, 1)]
    probes.append(dice.pending("lookalike", 0) | {"spec": probes[0]["spec"]})  # alike but for its metadata
    for step in map(Dice, steps):
        world.change(step)
        objects = list(world.objects.values())
        rebuilt = scheduler_of(*step.sample(objects, len(objects)))
        for probe in step.sample(probes, 3):  # so that some caches sleep through several changes
            decision = world.scheduler.decide(read(probe), explain=True)
            afresh = rebuilt.decide(read(probe), explain=True)
            assert essence(decision) == essence(afresh)
            assert decision.reservations == afresh.reservations or decision.node != afresh.node
            if not probe["spec"]["volumes"]:
                model = Model(objects, probe)
                assert (scores(decision), decision.message) == (
                    model.scores(),
                    model.message(),
                )
                blamed = {
                    (node, each.reason) for each in decision.explanation.rejected for node in each.nodes
                }
                assert blamed == {(node, reason) for node in model.reasons for reason in model.reasons[node]}


@settings(max_examples=60)
@histories
def test_decisions_equal_those_of_a_rebuild_and_of_the_scalar_model(seed, steps):
    check_history(seed, steps)


@settings(max_examples=25)
@histories
def test_so_they_do_when_caches_overflow(seed, steps):
    with tiny_caches():
        check_history(seed, steps)


@settings(max_examples=60)
@histories
def test_a_change_that_lets_a_pod_fit_is_one_that_it_waits_for(seed, steps):
    dice = Dice(seed)
    world = World(dice)
    manifests = [dice.pending("probe", volumes=0.3) for _ in range(12)]
    for manifest in manifests[4:]:  # With one candidate, no other node's reasons widen what it waits for.
        manifest["spec"]["nodeName"] = dice.choice(NODES)
    probes = list(map(read, manifests))
    waits_for = {}
    for step in map(Dice, steps):
        change = world.change(step)
        for index, probe in enumerate(probes):
            decision = world.scheduler.decide(probe)
            if index in waits_for and not waits_for[index] & change:
                assert decision.node is None  # A parked pod keeps its old wishes, however long it sleeps.
            elif decision.node is None:
                waits_for[index] = decision.retry_on
            else:
                waits_for.pop(index, None)
