from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from berth.api.kueue import AdmissionCheckState, WorkloadStatus
from berth.dispatch.clusters.choice import NEEDS_A_CHANGE
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.lifecycle.transitions import cause_to_evict
from berth.dispatch.queue.quota import flavors_of
from berth.dispatch.queue.verdicts import Nomination
from tests.dispatch.builders import fit_checker, hub, nominated, queue_spec, queues_of, verdicts, workload

MODELS = {"a100": {"nodeLabels": {"model": "a100"}}, "h100": {"nodeLabels": {"model": "h100"}}}


def ones(queue, count):
    return [workload(f"{queue}{index}", queue=queue) for index in range(count)]


def cohort(**quotas):
    return hub({name: queue_spec({"any": quota}, cohortName="all") for name, quota in quotas.items()})


@pytest.mark.parametrize(
    ("strategy", "large", "expected"),
    [
        ("BestEffortFIFO", 5, {"urgent", "small"}),
        ("BestEffortFIFO", 3, {"urgent"}),
        ("StrictFIFO", 5, {"urgent"}),
    ],
)
def test_priority_then_age_and_what_a_head_that_does_not_fit_blocks(strategy, large, expected):
    cache = hub({"main": queue_spec({"any": 4}, queueingStrategy=strategy)})
    waiting = [workload("large", large), workload("small", 1), workload("urgent", 2, priority=5)]
    assert nominated(cache, waiting) == expected


def test_a_job_that_fits_nowhere_holds_no_quota():
    found = verdicts(
        hub({"main": queue_spec({"any": 8})}, clusters={"a": fit_checker(4, 4)}),
        [workload("wide", 8), workload("narrow", 4)],
    )
    assert (found["wide"].reason, found["narrow"].choice.cluster) == ("NoClusterFits", "a")


def test_a_bug_that_one_workload_brings_out_stops_no_other(monkeypatch):
    check = FitChecker.check
    monkeypatch.setattr(
        FitChecker, "check", lambda fit, info: check(fit, info) if info.pod_sets[0].count == 1 else [][0]
    )
    found = verdicts(hub({"main": queue_spec({"any": 8})}), [workload("broken", pods=2), workload("sound")])
    assert ("IndexError" in found["broken"].message, found["sound"].choice.cluster) == (True, "only")


@pytest.mark.parametrize(
    ("checks", "cluster", "evicted"),
    [
        (["send"], "", False),
        (["send", "dropped"], "", True),
        ([], "", True),
        (["send", "dropped"], "a", False),
    ],
)
def test_a_reservation_ends_when_its_queue_has_other_checks(checks, cluster, evicted):
    cache = hub({"main": queue_spec({"any": 8})})
    admission = verdicts(cache, [workload()])["train"].admission
    status = WorkloadStatus((), admission, tuple(map(AdmissionCheckState, checks)), cluster_name=cluster)
    assert bool(cause_to_evict(replace(workload(), status=status), cache.configuration.queues)) == evicted


def test_a_burst_counts_the_jobs_before_it():
    found = verdicts(
        hub({"main": queue_spec({"any": 99})}, clusters={"a": fit_checker(8), "b": fit_checker(4, 4)}),
        ones("main", 17),
    )
    assert Counter(each.choice.cluster for each in found.values()) == {"a": 8, "b": 8, "": 1}


@pytest.mark.parametrize(
    ("quotas", "nodes", "pod", "expected"),
    [
        ((1, 1), MODELS, {}, "a100"),
        ((0, 1), MODELS, {}, "h100"),
        ((1, 1), ["h100"], {}, "h100"),
        ((1, 1), MODELS, {"nodeSelector": {"model": "h100"}}, "h100"),
        ((1, 0), MODELS, {"nodeSelector": {"model": "h100"}}, None),
    ],
)
def test_the_first_flavor_with_quota_and_nodes(quotas, nodes, pod, expected):
    clusters = {model: fit_checker(8, labels={"model": model}) for model in nodes}
    cache = hub({"main": queue_spec(dict(zip(MODELS, quotas, strict=True)))}, MODELS, clusters)
    verdict = verdicts(cache, [workload(**pod)])["train"]
    found = (
        (*flavors_of(verdict.admission), verdict.choice.cluster)
        if isinstance(verdict, Nomination)
        else (None, None)
    )
    assert found == (expected, expected)


def test_a_flavors_taint_keeps_pods_off_unless_one_of_them_tolerates_it():
    taint = {"key": "spot", "effect": "NoSchedule"}
    tainted, tolerant = {"nodeTaints": [taint]}, {"tolerations": [{"key": "spot", "operator": "Exists"}]}
    specs = {"main": queue_spec({"any": 8})}
    assert "do not tolerate" in verdicts(hub(specs, {"any": tainted}), [workload()])["train"].message
    assert nominated(
        hub(specs, {"any": tainted}, {"a": fit_checker(8, taints=[taint])}), [workload(**tolerant)]
    )
    assert nominated(
        hub(specs, {"any": tainted | tolerant}, {"a": fit_checker(8, taints=[taint])}), [workload()]
    )


@pytest.mark.parametrize(
    ("own", "other", "others_jobs", "expected"),
    [
        (2, 4, 0, 6),
        (2, 4, 3, 3),
        ({"nominalQuota": 2, "borrowingLimit": 1}, 4, 0, 3),
        (2, {"nominalQuota": 4, "lendingLimit": 1}, 0, 3),
        (2, {"nominalQuota": 4, "lendingLimit": 1}, 3, 3),
        (2, {"nominalQuota": 4, "lendingLimit": 1}, 4, 2),
        (0, 4, 9, 0),
    ],
)
def test_borrowing_takes_only_what_the_owner_leaves(own, other, others_jobs, expected):
    winners = nominated(cohort(a=own, b=other), ones("a", 9) + ones("b", others_jobs))
    assert sum(name.startswith("a") for name in winners) == expected


def test_what_is_not_lent_stays_the_owners_and_a_stopped_queue_lends_nothing():
    cache = cohort(a=1, b={"nominalQuota": 4, "lendingLimit": 1})
    assert len(nominated(cache, ones("a", 9))) == 2
    assert len(nominated(cache, ones("b", 9))) == 3
    specs = {
        "a": queue_spec({"any": 1}, cohortName="all"),
        "b": queue_spec({"any": 4}, cohortName="all", stopPolicy="Hold"),
    }
    assert len(nominated(hub(specs), ones("a", 9))) == 1


@pytest.mark.parametrize(("policy", "flavor"), [("MayStopSearch", "a100"), ("TryNextFlavor", "h100")])
def test_when_can_borrow(policy, flavor):
    fungibility = {"whenCanBorrow": policy}
    specs = {
        "main": queue_spec({"a100": 0, "h100": 1}, cohortName="all", flavorFungibility=fungibility),
        "lender": queue_spec({"a100": 1}, cohortName="all"),
    }
    verdict = verdicts(hub(specs, {"a100": {}, "h100": {}}), [workload()])["train"]
    assert flavors_of(verdict.admission) == [flavor]


@pytest.mark.parametrize(
    ("change", "job", "expected"),
    [
        ({}, {"queue": "typo"}, "LocalQueue default/typo does not exist"),
        ({}, {"gpus": 9}, "9 nvidia.com/gpu is more than the queue can ever have"),
        ({}, {"overhead": {"cpu": "1"}}, "has no quota for cpu"),
        ({"namespaceSelector": None}, {}, "write `namespaceSelector: {}`"),
        ({"namespaceSelector": {"matchLabels": {"team": "a"}}}, {}, "excludes default"),
        ({"stopPolicy": "Hold"}, {}, "its stopPolicy is Hold"),
        ({"queueingStrategy": "Lifo"}, {}, "write one of BestEffortFIFO, StrictFIFO"),
        (queue_spec({"other": 1}), {}, "ResourceFlavor other does not exist"),
        (queue_spec({"any": "many"}), {}, "'many' is not a quantity"),
        (
            {"admissionChecksStrategy": {"admissionChecks": [{"name": "x"}]}},
            {},
            "AdmissionCheck x does not exist",
        ),
        ({"admissionChecksStrategy": None}, {}, "No cluster takes Jobs"),
        ({"preemption": {"withinClusterQueue": "Any"}}, {}, "write one of Never, LowerPriority"),
    ],
)
def test_each_obstacle_is_named(change, job, expected):
    assert (
        expected
        in verdicts(hub({"main": queue_spec({"any": 8}) | change}), [workload(**job)])["train"].message
    )


@pytest.mark.parametrize(
    ("change", "flavor", "named"),
    [
        ({"preemption": {"withinClusterQueue": "Never", "borrowWithinCohort": {"policy": "Never"}}}, {}, ""),
        ({"preemption": {"reclaimWithinCohort": "Any"}}, {}, ""),
        ({"admissionScope": {"admissionMode": "UsageBased"}}, {}, "spec.admissionScope.admissionMode"),
        ({"fairSharing": {"weight": 2}, "novel": [1]}, {}, "spec.novel"),
        ({}, {"topologyName": "racks"}, "spec.topologyName of ResourceFlavor any"),
    ],
)
def test_a_field_that_is_not_honoured_is_named_and_the_queue_still_admits(change, flavor, named):
    activity = queues_of({"main": queue_spec({"any": 8}, **change)}, {"any": flavor}).by_name["main"].activity
    assert (activity.active, activity.message.partition("does not honour ")[2]) == (True, named)


LIMIT = st.none() | st.integers(0, 4)


@given(
    st.lists(st.tuples(st.integers(0, 6), LIMIT, LIMIT), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4), st.integers(0, 2)), max_size=12),
)
def test_no_limit_is_ever_passed(limits, jobs):
    quotas = {
        f"q{index}": {
            "nominalQuota": nominal,
            "borrowingLimit": borrowing,
            "lendingLimit": lending and min(lending, nominal),
        }
        for index, (nominal, borrowing, lending) in enumerate(limits)
    }
    waiting = [
        workload(f"j{index}", gpus, queue=f"q{queue}", priority=rank)
        for index, (queue, gpus, rank) in enumerate(jobs)
    ]
    used = Counter()
    for name in nominated(cohort(**quotas), waiting):
        queue, gpus, _ = jobs[int(name[1:])]
        used[f"q{queue}"] += gpus
    borrowed = lent = 0
    for name, quota in quotas.items():
        spare = quota["nominalQuota"] - used[name]
        assert quota["borrowingLimit"] is None or -spare <= quota["borrowingLimit"]
        borrowed += max(-spare, 0)
        lent += max(spare if quota["lendingLimit"] is None else min(spare, quota["lendingLimit"]), 0)
    assert borrowed <= lent


@pytest.mark.parametrize(("gpus", "pods", "is_hopeless"), [(8, 2, False), (9, 1, True), (8, 3, True)])
def test_a_lack_of_quota_does_not_hide_that_no_cluster_could_ever_hold_a_job(gpus, pods, is_hopeless):
    cache = hub({"main": queue_spec({"any": 24})}, clusters={"a": fit_checker(8, 8), "b": fit_checker(8)})
    first, second = workload("first", gpus=8, pods=2), workload("second", gpus=gpus, pods=pods)
    found = verdicts(cache, [first, second])["second"]
    assert "insufficient unused quota" in found.message
    assert (NEEDS_A_CHANGE in found.message) == is_hopeless
