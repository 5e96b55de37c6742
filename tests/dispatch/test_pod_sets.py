"""A kind with several pod sets needs only an adapter."""

import pytest
from msgspec.structs import replace

from berth.api.batch import Job
from berth.api.gpu import GPU
from berth.api.kueue import PodSet
from berth.api.meta import Resource
from berth.dispatch.cache import DispatchCache
from berth.dispatch.jobs.batch_job import BatchJob
from berth.dispatch.jobs.kinds import ADAPTERS
from berth.simulate.clock import Clock
from berth.simulate.hub import SimulatedHub
from berth.simulate.store import Store
from tests.dispatch.builders import NOW, fit_checker, hub, job, pod_spec, queue_spec


class Team(Job):
    resource = Resource("example.com/v1", "Team", "teams")


class TeamJob(BatchJob):
    """A head with one GPU, and as many workers as a Job has pods."""

    model = Team

    def pod_sets(self):
        [workers] = super().pod_sets()
        return PodSet("head", 1, workers.template | {"spec": pod_spec(1)}), replace(workers, name="workers")

    def pods_due(self):
        return {}

    def copy_spec(self, pod_sets):
        return super().copy_spec(pod_sets[1:]) | {"head": pod_sets[0].template}


def dispatched(cache: DispatchCache, *items):
    clock = Clock(NOW.timestamp())
    stores = {name: Store(clock, name) for name in ("", *cache.remotes)}
    SimulatedHub(clock, cache, stores)
    for each in items:
        stores[""].create(each)
    while clock.next_time <= clock.now:
        clock.run_next()
    return {(name, model.resource.kind) for name in cache.remotes for model, _ in stores[name].objects}


@pytest.mark.parametrize(
    ("quota", "nodes", "expected"),
    [(17, (8, 8, 1), {("a", "Team")}), (16, (8, 8, 1), set()), (17, (8, 8), set())],
)
def test_every_pod_set_needs_quota_and_nodes(monkeypatch, quota, nodes, expected):
    monkeypatch.setitem(ADAPTERS, "Team", TeamJob)
    cache, made = (
        hub({"main": queue_spec({"any": quota})}, clusters={"a": fit_checker(*nodes)}),
        job(gpus=8, pods=2),
    )
    assert dispatched(cache, Team(made.metadata, made.spec)) == expected
    held = [
        each.resource_usage[GPU]
        for admission in cache.usage.held.values()
        for each in admission.pod_set_assignments
    ]
    assert held == [1000, 16_000] * len(expected)


def test_jobs_of_two_kinds_may_have_one_name(monkeypatch):
    monkeypatch.setitem(ADAPTERS, "Team", TeamJob)
    cache, made = hub({"main": queue_spec({"any": 3})}), job()
    assert dispatched(cache, made.item, Team(made.metadata, made.spec)) == {("only", "Job"), ("only", "Team")}
