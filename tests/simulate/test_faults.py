"""A sample of the seeds of `make faults`, and proof that they find faults which berth once had."""

import math

import pytest
from msgspec.structs import replace

from berth.dispatch.jobs.custom import CustomJob
from berth.dispatch.jobs.dependencies import Dependencies
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.lifecycle import standalone
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.quorum import Quorum
from tests.simulate.faults import world
from tests.simulate.faults.invariants import CHANGED, LOST, STUCK, TWICE, check, findings

SEEDS, AT_ONCE = 300, 50


@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
def test_no_work_is_lost_repeated_or_stuck(first):
    for seed in range(first, first + AT_ONCE):
        check(seed)


def test_a_restored_hub_reads_every_cluster_before_it_sends_a_nominated_job():
    check(3490)


def with_timeouts(patch, **seconds):
    patch.setattr(
        world, "SETTINGS", world.SETTINGS._replace(timeouts=world.SETTINGS.timeouts._replace(**seconds))
    )


def silence_is_taken_for_death(patch):
    with_timeouts(patch, lost=10)


def a_job_whose_pods_cannot_start_never_moves(patch):
    with_timeouts(patch, unschedulable=math.inf)


def a_restored_hub_deletes_the_copies_that_it_does_not_know(patch):
    reconcile = standalone.reconcile

    def deleting(view, now):
        view.unknown = [replace(each, is_abandoned=True) for each in view.unknown]
        return reconcile(view, now)

    patch.setattr(standalone, "reconcile", deleting)


def a_finished_copy_that_a_ttl_removes_is_sent_again(patch):
    patch.setattr(world.World, "_delete", lambda self, cluster, item: self.stores[cluster].remove(item))
    patch.setattr(standalone._Step, "_pause", lambda self, cause: self._evict("CopyDeleted", cause))


def a_gangs_size_binds_its_retries(patch):
    patch.setattr(Cluster, "quorum", lambda self, pod: Quorum(2 if self.gangs.of(pod) else 0))


def a_gang_counts_pods_that_are_made_later(patch):
    patch.setattr(CustomJob, "gangs", GenericJob.gangs)


def a_config_map_goes_with_the_first_job_that_ends(patch):
    def use(self, job, keys):
        original(self, job, keys)
        self.unused |= {key: each.own for key, each in self.stored.items() if each.own and not keys}

    original = Dependencies.use
    patch.setattr(Dependencies, "use", use)


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (silence_is_taken_for_death, TWICE),
        (a_job_whose_pods_cannot_start_never_moves, STUCK),
        (a_restored_hub_deletes_the_copies_that_it_does_not_know, LOST),
        (a_finished_copy_that_a_ttl_removes_is_sent_again, TWICE),
        (a_gangs_size_binds_its_retries, STUCK),
        (a_gang_counts_pods_that_are_made_later, STUCK),
        (a_config_map_goes_with_the_first_job_that_ends, CHANGED),
    ],
)
def test_a_fault_that_is_put_back_is_found(monkeypatch, fault, finding):
    fault(monkeypatch)
    assert any(found == finding for seed in range(SEEDS) for _, found in findings(world.World(seed).run()))


def test_a_job_that_succeeds_while_the_request_to_stop_it_is_lost_is_not_repeated():
    check(1253)
