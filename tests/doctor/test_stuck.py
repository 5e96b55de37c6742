"""Work that makes no progress, and clusters that get none."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api.kueue import NAMESPACES_ANNOTATION, MultiKueueCluster
from berth.dispatch.lifecycle.maintenance import CORDON_ANNOTATION
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.lifecycle.transitions import with_conditions
from berth.doctor import rules
from tests.dispatch.builders import NOW, make, pod_of, queue_spec, queues_of, workload


@pytest.mark.parametrize(
    ("state", "condition", "minutes", "is_stuck"),
    [
        ("Starting", ("Admitted", True, "Admitted"), 31, True),
        ("Starting", ("Admitted", True, "Admitted"), 29, False),
        ("Sending", ("Admitted", False, "Nominated"), 31, True),
        ("Running", ("Admitted", True, "Admitted"), 600, False),
        ("Waiting", ("QuotaReserved", False, "Inadmissible"), 31, True),
        ("Waiting", ("QuotaReserved", False, "Pending"), 600, False),
    ],
)
def test_a_job_is_stuck_if_it_is_long_in_starting_or_can_never_be_admitted(
    state, condition, minutes, is_stuck
):
    stored = replace(workload(), status=with_conditions(workload(), NOW, (*condition, "")))
    job = JobSummary("default", "train", "main", "", state, "why", NOW)
    found = rules.of_stuck_jobs([job], [stored], NOW + timedelta(minutes=minutes))
    fix = "see what would let it start with `berth explain job train -n default`"
    assert list(found) == [rules.Mistake("Job default/train", f"it is {state}: why", fix)] * is_stuck


def test_idle_gpus_are_summed_for_each_job_and_an_unknown_use_is_said():
    pods = [pod_of("train", f"train-{n}", on="n0") for n in range(3)]
    pods = [replace(each, status=replace(each.status, start_time=NOW)) for each in pods]
    series = [
        ({"node": "n0", "namespace": "default", "pod": f"train-{n}", "gpu": str(n)}, [(0, percent)])
        for n, percent in enumerate((0, 2, 90))
    ]
    [idle] = rules.of_idle_gpus("a", series, pods, NOW + timedelta(hours=1))
    assert (idle.subject, idle.problem[:13]) == ("Job default/train on a", "2 of its GPUs")
    [unknown] = rules.of_idle_gpus("a", [], pods, NOW)
    assert "not known: Prometheus has no DCGM_FI_DEV_GPU_UTIL" in unknown.problem


@pytest.mark.parametrize(("opened", "closed"), [("other", ["Namespace default"]), ("other,default", [])])
def test_a_queue_in_a_namespace_that_no_cluster_has_opened_is_named(opened, closed):
    accesses = [make(MultiKueueCluster, "a", annotations={NAMESPACES_ANNOTATION: opened})]
    found = rules.of_closed_namespaces(queues_of({"main": queue_spec({"any": 8})}), accesses)
    assert [each.subject for each in found] == closed


def test_a_cordoned_cluster_is_named():
    access = make(MultiKueueCluster, "a", annotations={CORDON_ANNOTATION: "true"})
    [found] = rules.of_access(access, is_explained=False)
    assert "berth uncordon a" in found.fix
