"""Guarantees, preemption and holds, through the simulator."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api.kueue import VERSION
from berth.dispatch.queue import holding
from berth.manifests.reader import Manifest
from berth.plan.jobs import Fleet
from berth.plan.snapshot import Snapshot
from berth.sandbox.nodes import node_manifest
from berth.simulate.cluster import SimulatedCluster
from berth.simulate.run import Simulation
from berth.simulate.trace import TraceJob as Job
from tests.dispatch.builders import queue_spec
from tests.simulate.audit import impossible

RECLAIMS = {"preemption": {"reclaimWithinCohort": "Any"}}
LONG = 10_000


def queue(gpus, annotations=None, **spec):
    """It has no admission check, so it uses every cluster."""
    spec = queue_spec({"any": gpus}, cohortName="all", admissionChecksStrategy={}) | spec
    return {"metadata": {"annotations": annotations or {}}, "spec": spec}


def simulated(queues, clusters, jobs, cohorts=None, local_queues=None, **options):
    """`clusters` has the GPUs of each node, or all its arguments. Gives the results by name."""
    fleet = Fleet(Snapshot(), "default", "kueue-system", **options)

    def add(kind, name, body):
        metadata = body.get("metadata", {}) | {"name": name}
        fleet.add(Manifest("test", body | {"apiVersion": VERSION, "kind": kind, "metadata": metadata}))

    add("ResourceFlavor", "any", {})
    for name, body in queues.items():
        add("ClusterQueue", name, body)
        add("LocalQueue", name, {"spec": {"clusterQueue": name}})
    for name, body in (local_queues or {}).items():
        add("LocalQueue", name, body)
    for name, spec in (cohorts or {}).items():
        add("Cohort", name, {"spec": spec})
    for name, sizes in clusters.items():
        for number, each in enumerate(sizes):
            node = node_manifest(f"{name}{number}", **(each if isinstance(each, dict) else {"gpus": each}))
            fleet.add(Manifest("test", node), name)
    return {each.job.name: each for each in Simulation(fleet, jobs).run().jobs}


def starts(results, *names):
    return [round(results[name].runs[0].start) for name in names]


def preempted(results):
    return {name for name, each in results.items() if len(each.runs) > 1}


def ones(queue, count, first=0, duration=LONG, **more):
    return [Job(f"{queue}{n}", queue, first + n, duration, **more) for n in range(count)]


def test_a_team_gets_its_quota_back_at_once_from_those_that_lose_least():
    jobs = [*ones("b", 8), Job("owner", "a", 100, 50, gpus=2)]
    results = simulated({"a": queue(4, **RECLAIMS), "b": queue(4)}, {"x": [4], "y": [4]}, jobs)
    assert (starts(results, "owner"), preempted(results)) == ([100], {"b6", "b7"})
    assert round(results["b7"].runs[1].start) == 150


def test_victims_come_from_one_node_even_if_the_quota_is_free():
    jobs = [*ones("b", 8, duration=LONG), Job("owner", "a", 500, 50, gpus=4)]
    jobs[1:3] = [each._replace(duration=100) for each in jobs[1:3]]
    jobs[4:7] = [each._replace(duration=100) for each in jobs[4:7]]
    results = simulated({"a": queue(8, **RECLAIMS), "b": queue(0)}, {"x": [4, 4]}, jobs)
    assert (starts(results, "owner"), preempted(results)) == ([500], {"b7"})


@pytest.mark.parametrize(("borrowers", "victims"), [([4, 4], {"b1"}), ([1] * 8, {"b4", "b5", "b6", "b7"})])
def test_a_burst_of_owners_evicts_no_more_than_it_needs_and_waits_for_one_grace_period(
    monkeypatch, borrowers, victims
):
    monkeypatch.setattr(SimulatedCluster, "grace_seconds", 30)
    jobs = [Job(f"b{n}", "b", n, LONG, gpus=gpus) for n, gpus in enumerate(borrowers)]
    results = simulated(
        {"a": queue(8, **RECLAIMS), "b": queue(0)}, {"x": [8]}, [*jobs, *ones("a", 4, first=100)]
    )
    assert (max(starts(results, "a0", "a1", "a2", "a3")) <= 134, preempted(results)) == (True, victims)


def test_nobody_is_evicted_if_no_cluster_would_then_fit():
    jobs = [*ones("b", 8), Job("owner", "a", 100, 50, gpus=6)]
    results = simulated({"a": queue(6, **RECLAIMS), "b": queue(2)}, {"x": [4], "y": [4]}, jobs)
    assert (results["owner"].runs, preempted(results)) == ([], set())


def test_a_lower_priority_goes_first_and_a_queue_keeps_its_own_quota():
    jobs = [
        Job("low", "b", 0, LONG, priority=-1),
        *ones("b", 3, first=10),
        *ones("a", 4, first=100, duration=500),
    ]
    results = simulated({"a": queue(4, **RECLAIMS), "b": queue(2)}, {"x": [4]}, jobs)
    assert (starts(results, "a0", "a1", "a2"), preempted(results)) == ([100, 101, 600], {"low", "b2"})
    assert results["low"].runs[0].end == 100


def test_a_minimum_run_time_puts_preemption_off():
    queues = {"a": queue(1, **RECLAIMS), "b": queue(0, {"berth.dev/min-run-time": "10m"})}
    results = simulated(queues, {"x": [1]}, [*ones("b", 1), Job("owner", "a", 100, 50)])
    assert 600 <= results["owner"].runs[0].start < 601


def test_a_cohort_lends_its_own_quota_through_its_parent():
    pool = {"resourceGroups": queue_spec({"any": 3})["resourceGroups"], "parentName": "root"}
    results = simulated(
        {"a": queue(1)}, {"x": [8]}, ones("a", 5), {"all": {"parentName": "root"}, "pool": pool}
    )
    assert starts(results, "a3", "a4") == [3, LONG]
    looped = simulated({"a": queue(1)}, {"x": [8]}, ones("a", 1), {"all": {"parentName": "all"}})
    assert "leads in a cycle" in looped["a0"].reason


def test_fair_sharing_divides_what_is_lent_by_weight():
    queues = {
        "a": queue(0, fairSharing={"weight": 3}, **RECLAIMS),
        "b": queue(0, **RECLAIMS),
        "idle": queue(8),
    }
    results = simulated(queues, {"x": [8]}, [*ones("b", 8), *ones("a", 8, first=100)], fair_sharing=True)
    running = [
        name[0] for name, each in results.items() if any(run.start <= 200 < run.end for run in each.runs)
    ]
    assert (running.count("a"), running.count("b")) == (6, 2)


BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}


def users(**weights):
    return {
        name: {"spec": {"clusterQueue": "a", "fairSharing": {"weight": weight}}}
        for name, weight in weights.items()
    }


def in_order(results):
    return sorted(results, key=lambda name: results[name].runs[0].start)


@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
def test_the_local_queue_that_has_used_less_goes_first_whatever_the_priorities(strategy):
    jobs = [*ones("u", 4, duration=3600, priority=9), *ones("v", 2, first=7000, duration=600)]
    queues = {"a": queue(1, queueingStrategy=strategy, **BY_USAGE)}
    results = simulated(queues, {"x": [8]}, jobs, local_queues=users(u=1, v=1))
    assert in_order(results) == ["u0", "u1", "v0", "v1", "u2", "u3"]
    results = simulated({"a": queue(1)}, {"x": [8]}, jobs, local_queues=users(u=1, v=1))
    assert in_order(results) == ["u0", "u1", "u2", "u3", "v0", "v1"]


def test_local_queues_share_by_weight_and_one_of_weight_zero_comes_last():
    jobs = [job for name in "wuv" for job in ones(name, 40, first=10, duration=900)]
    jobs.append(Job("first", "a", 0, 100))
    results = simulated({"a": queue(1, **BY_USAGE)}, {"x": [8]}, jobs, local_queues=users(u=3, v=1, w=0))
    first = [name[0] for name in in_order(results)[1:41]]
    assert (first.count("u"), first.count("v")) == (30, 10)


def test_past_usage_comes_from_the_status_and_fades():
    def first_of(half_life, weights="cpu=0"):
        status = {"consumedResources": {"nvidia.com/gpu": "1"}, "lastUpdate": "2001-01-01T00:00:00Z"}
        local = users(u=1, v=1)
        local["u"]["status"] = {"fairSharing": {"admissionFairSharingStatus": status}}
        marks = {"berth.dev/usage-half-life": half_life, "berth.dev/usage-weights": weights}
        jobs = [Job("busy", "v", 0, 7200), Job("v", "v", 1, 5), Job("u", "u", 2, 5)]
        results = simulated({"a": queue(1, marks, **BY_USAGE)}, {"x": [8]}, jobs, local_queues=local)
        return in_order(results)[1]

    assert (first_of("7d"), first_of("1h"), first_of("1h", "nvidia.com/gpu = 0")) == ("v", "u", "v")


def test_a_large_job_of_a_light_user_gets_a_hold_before_a_heavy_users_earlier_jobs():
    jobs = [Job(f"u{n}", "u", n, 1000 + 100 * (n % 8)) for n in range(60)]
    jobs.append(Job("large", "v", 700, 100, gpus=8))
    results = simulated({"a": queue(99, **BY_USAGE)}, {"x": [8]}, jobs, local_queues=users(u=1, v=1))
    assert results["large"].runs[0].start < 1800


def test_the_victim_is_of_the_local_queue_that_has_used_more():
    jobs = [
        Job("u", "u", 0, LONG, gpus=2),
        Job("v", "v", 3000, LONG, gpus=2),
        Job("urgent", "a", 4000, 5, priority=1),
    ]
    queues = {"a": queue(4, preemption={"withinClusterQueue": "LowerPriority"}, **BY_USAGE)}
    assert preempted(simulated(queues, {"x": [2, 2]}, jobs, local_queues=users(u=1, v=1))) == {"u"}


def stream(queue_name, **more):
    """They keep 12 GPUs busy."""
    return [Job(f"small{n}", queue_name, 25 * n, 300, **more) for n in range(100)]


def test_a_large_job_starts_under_an_endless_stream_of_small_ones_and_evicts_none():
    results = simulated({"a": queue(99)}, {"x": [8, 4]}, [*stream("a"), Job("large", "a", 510, 100, gpus=8)])
    assert (results["large"].runs[0].start <= 810, preempted(results)) == (True, set())
    assert any(510 < each.runs[0].start < results["large"].runs[0].start for each in results.values())


def test_a_large_job_that_lacks_only_quota_starts_too():
    results = simulated({"a": queue(8)}, {"x": [8, 8]}, [*stream("a"), Job("large", "a", 110, 100, gpus=8)])
    assert results["large"].runs[0].start <= 410


def test_a_hold_widens_when_the_job_on_its_node_runs_on(monkeypatch):
    """By their limits, the first node should come free first. The small jobs end long before theirs."""
    jobs = [Job("late", "a", 0, 60_000, gpus=3, limit=60_000), Job("large", "a", 20, 100, gpus=3)]
    jobs += [Job(f"small{n}", "a", 10 + 2500 * n, 5000, limit=70_000) for n in range(30)]

    def start():
        return simulated({"a": queue(99)}, {"x": [3, 3]}, jobs)

    assert starts(start(), "large")[0] < 45_000
    monkeypatch.setattr(holding, "_MAX_FURTHER", 0)
    assert starts(start(), "large") == [60_000]


def test_nothing_is_held_for_a_job_that_can_never_fit():
    results = simulated({"a": queue(99)}, {"x": [8, 8]}, [Job("huge", "a", 0, 100, gpus=9), *stream("a")])
    assert all(each.runs[0].start == each.job.submit for name, each in results.items() if name != "huge")


def test_only_a_job_that_should_end_in_time_uses_a_held_node():
    jobs = [Job("first", "a", 0, 1000, limit=1000), Job("large", "a", 10, 100, gpus=8)]
    jobs += [
        Job("unknown", "a", 20, 50),
        Job("long", "a", 30, 50, limit=2000),
        Job("short", "a", 40, 50, limit=900),
    ]
    results = simulated({"a": queue(99)}, {"x": [8]}, jobs)
    assert starts(results, "short", "large", "unknown", "long") == [40, 1000, 1100, 1100]


def test_shortest_first_goes_by_learnt_durations():
    history = [
        Job(f"h{gpus}{n}", "a", 2000 * n + 100 * gpus, 10**gpus, gpus=gpus)
        for n in range(3)
        for gpus in (2, 3)
    ]
    jobs = [
        *history,
        Job("busy", "a", 9000, 100, gpus=3),
        Job("slow", "a", 9001, 5, gpus=3),
        Job("quick", "a", 9002, 5, gpus=2),
    ]
    for order, expected in ("age", [9100, 9105]), ("shortest-first", [9105, 9100]):
        results = simulated({"a": queue(3, {"berth.dev/order": order})}, {"x": [3]}, jobs)
        assert starts(results, "slow", "quick") == expected


def test_gpu_jobs_are_packed_onto_clusters_and_nodes():
    results = simulated({"a": queue(99)}, {"x": [4, 4, 4], "y": [4, 4]}, ones("a", 5))
    nodes = [each.runs[0].nodes[0] for each in results.values()]
    assert (len(set(nodes[:4])), {each[0] for each in nodes}) == (1, {"y"})


JOBS = st.tuples(
    st.sampled_from("abc"),
    st.integers(0, 300),
    st.sampled_from([20, 400]),
    st.integers(1, 2),
    st.integers(1, 4),
    st.integers(0, 1),
)


@settings(max_examples=40)
@given(st.lists(JOBS, min_size=1, max_size=14), st.booleans(), st.sampled_from(["Never", "LowerPriority"]))
def test_every_job_ends_and_no_two_queues_preempt_each_other_for_ever(rows, fair_sharing, while_borrowing):
    policy = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
    queues = dict.fromkeys(
        "abc", queue(4, preemption=policy | {"borrowWithinCohort": {"policy": while_borrowing}})
    )
    jobs = [Job(f"j{n}", *row[:5], priority=row[5]) for n, row in enumerate(rows)]
    results = simulated(queues, {"x": [4, 4], "y": [4]}, jobs, fair_sharing=fair_sharing)
    nodes, printed = (
        {("x", "x0"): 4, ("x", "x1"): 4, ("y", "y0"): 4},
        [each.to_json() for each in results.values()],
    )
    assert list(impossible([each._asdict() for each in jobs], printed, nodes, 12)) == []
    assert max(len(each.runs) for each in results.values()) <= len(jobs)
