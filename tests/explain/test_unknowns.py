"""What an explanation says where it cannot know, and where a Placement finds too little."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api.pod import PodStatus
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.lifecycle.states import JobSummary
from berth.explain import job, ranking
from berth.explain.idle import idle_gpus
from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide
from berth.prometheus.client import Series
from tests.dispatch.builders import NOW, hub, pod_of, queue_spec, workload
from tests.place.builders import EVERYWHERE, cluster, placement


def test_the_pods_on_a_cluster_that_cannot_be_read_are_not_known():
    cache = hub({"main": queue_spec({"any": 8})})
    summary = JobSummary("default", "train", "main", "only", "Running", "", NOW)

    def said():
        return job.explanation(job.JobInputs(summary, workload(), cache), NOW).recorded[-1].text

    assert said() == ["There is no pod."]
    cache.set_unavailable("only", Unavailable("no answer in 30 s"))
    assert said() == ["only cannot be read, so its pods are not known: no answer in 30 s"]


WITH_GPUS = [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"gpu": "yes"}}}}]


@pytest.mark.parametrize(
    ("objects", "spec", "expected"),
    [
        ([cluster("a")], {}, ["Create a ManagedClusterSetBinding"]),
        (EVERYWHERE, {}, ["Add a cluster"]),
        ([*EVERYWHERE, cluster("a")], {}, []),
        ([*EVERYWHERE, cluster("a")], {"numberOfClusters": 2}, ["Lower numberOfClusters to 1,"]),
        (
            [*EVERYWHERE, cluster("a"), cluster("b")],
            {"predicates": WITH_GPUS},
            ["Change its predicates, or the labels and claims of a"],
        ),
    ],
)
def test_a_placement_that_is_not_satisfied_gets_advice(objects, spec, expected):
    said = ranking.changes(decide(placement(**spec), ClusterCache(objects), NOW))
    assert [line[: len(start)] for line, start in zip(said, expected, strict=True)] == expected


def test_a_gpu_is_idle_only_if_its_pod_has_long_had_it_and_not_used_it():
    def pod(name, minutes):
        return replace(pod_of(name, name, "n"), status=PodStatus(start_time=NOW - timedelta(minutes=minutes)))

    def gpu(number, peak, pod="", node="n"):
        user = {"exported_namespace": "default", "exported_pod": pod} if pod else {}
        return Series({"Hostname": node, "gpu": str(number), "pod": "exporter", **user}, [(0, peak)])

    series = [gpu(0, 0, "old"), gpu(1, 90, "old"), gpu(2, 0, "new"), gpu(3, 0), gpu(4, 0, "gone")]
    series += [gpu(5, float("nan"), "old"), gpu(0, 0, "old", node="elsewhere")]
    found = idle_gpus(series, [pod("old", 16), pod("new", 14)], NOW)
    assert found == {"n": {"default/old": 1}, "elsewhere": {}}
