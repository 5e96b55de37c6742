"""Dispatch, preemption and holds for Jobs that ask for a topology."""

import pytest
from msgspec.structs import replace

from berth.api import topology
from berth.api.node import HOSTNAME
from berth.dispatch.clusters.choice import Candidate, Route, choose
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.jobs.workloads import workload_for
from berth.simulate.trace import TraceJob as Job
from tests.dispatch import builders
from tests.simulate.test_teams import LONG, preempted, queue, simulated, starts

RACK = "example.com/rack"
REQUIRED, PREFERRED = {topology.REQUIRED: RACK}, {topology.PREFERRED: RACK}
SLICES = {topology.SLICE_LEVEL: RACK, topology.SLICE_SIZE: "2"}
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def asking(annotations, *arguments, selector=None, **options):
    class Asking(Job):
        def manifest(self, name):
            job = super().manifest(name)
            spec = job.spec["template"]["spec"] | {"nodeSelector": selector or {}}
            template = {"metadata": {"annotations": annotations}, "spec": spec}
            return replace(job, spec=job.spec | {"template": template})

    return Asking(*arguments, **options)


def racks(*names):
    """One node of one GPU for each letter."""
    return [{"gpus": 1, "labels": {RACK: each}} for each in "".join(names)]


def checker(*names, **options):
    fit = builders.fit_checker(**options)
    for index, each in enumerate(racks(*names)):
        fit.put(builders.node(f"n{index}", **each))
    return fit


def needs(annotations, pods):
    job = asking(annotations, "", "main", 0, 1, pods).manifest("train")
    return WorkloadInfo.of(workload_for(builders.BatchJob(job), {}, {}))


@pytest.mark.parametrize(
    ("annotations", "clusters", "scores", "expected"),
    [
        (REQUIRED, ["aa bb", "aaa"], (9, 5), "1"),
        (REQUIRED, ["aaaaa", "aaa bbbbbbb", "aaaa"], (5, 5, 5), "1"),
        (REQUIRED, ["aaaaa", "aaa"], (9, 5), "0"),
        (PREFERRED, ["aa b", "aaaaaa"], (5, 5), "1"),
        (PREFERRED, ["aa b", "aaaaaa"], (9, 5), "0"),
        (REQUIRED, ["aa bb"], (5,), ""),
    ],
)
def test_among_clusters_of_equal_rank_the_tighter_fit_wins(annotations, clusters, scores, expected):
    fits = {str(index): checker(*each.split()) for index, each in enumerate(clusters)}
    route = Route("the fleet", tuple(map(Candidate, fits, scores)))
    choice = choose(needs(annotations, 3), route, fits.get, {})
    assert choice.cluster == expected
    assert expected or "allows to fit only 2 out of 3" in choice.summary()


def test_a_required_level_needs_berths_scheduler_and_a_preferred_one_does_not():
    fit = checker("aaa", berth_schedules=False)
    assert "needs berth's scheduler" in fit.check(needs(REQUIRED, 3)).reason
    assert fit.check(needs(PREFERRED, 3)) is None
    assert "keep one" in checker("aaa").check(needs(REQUIRED | PREFERRED, 3)).reason


def test_a_job_that_was_sent_keeps_one_whole_rack():
    fit = checker("aba", "bab")
    fit.expect(builders.key("first"), needs(REQUIRED, 3), {})
    assert fit.check(needs(REQUIRED, 3)) is None
    fit.expect(builders.key("second"), needs(REQUIRED, 3), {})
    assert fit.check(needs(REQUIRED, 1))


def on_node(number, duration, **options):
    return asking({}, f"f{number}", "q", number, duration, selector={HOSTNAME: f"x{number}"}, **options)


def fillers(priorities):
    return [on_node(n, LONG, priority=each) for n, each in enumerate(priorities)]


def racks_of(result, nodes):
    return [nodes[int(name[1:])]["labels"][RACK] for name in result.runs[-1].nodes]


def test_victims_come_from_the_one_rack_where_they_cost_least():
    nodes = racks("aaa", "bbb", "ccc")
    jobs = [*fillers([1, 1, 5, 2, 2, 2, 1, 1, 3]), asking(REQUIRED, "gang", "q", 100, 50, 3, priority=9)]
    results = simulated({"q": queue(100, **PREEMPTS)}, {"x": nodes}, jobs)
    assert (starts(results, "gang"), preempted(results)) == ([100], {"f3", "f4", "f5"})
    assert racks_of(results["gang"], nodes) == ["b"] * 3


def test_nobody_is_evicted_where_no_rack_can_be_cleared():
    jobs = [*fillers([1, 9, 1, 9]), asking(REQUIRED, "gang", "q", 100, 50, 2, priority=5)]
    results = simulated({"q": queue(100, **PREEMPTS)}, {"x": racks("aa", "bb")}, jobs)
    assert not preempted(results)
    assert starts(results, "gang")[0] >= LONG


def test_victims_free_whole_slices():
    nodes = racks("aa", "bb", "cc")
    jobs = [*fillers([1, 9, 2, 2, 1, 3]), asking(SLICES, "gang", "q", 100, 50, 4, priority=5)]
    results = simulated({"q": queue(100, **PREEMPTS)}, {"x": nodes}, jobs)
    assert (starts(results, "gang"), preempted(results)) == ([100], {"f2", "f3", "f4", "f5"})


def test_a_hold_keeps_the_rack_that_comes_free_first():
    nodes, ends = racks("aa", "bb"), [100, 900, 200, 300]
    first = [on_node(n, end - n, limit=end - n + 1) for n, end in enumerate(ends)]
    later = [Job(f"later{n}", "q", 20 + n, LONG) for n in range(3)]
    results = simulated(
        {"q": queue(100)}, {"x": nodes}, [*first, asking(REQUIRED, "gang", "q", 10, 50, 2), *later]
    )
    assert (starts(results, "gang", "later0"), racks_of(results["gang"], nodes)) == ([300, 100], ["b", "b"])
