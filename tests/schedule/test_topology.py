from collections import Counter

import pytest

from berth.api.pod import Pod
from berth.api.topology import (
    GROUP,
    JOB_INDEX,
    PREFERRED,
    REQUIRED,
    SLICE_LEVEL,
    SLICE_SIZE,
    UNCONSTRAINED,
    WORKLOAD_ANNOTATION,
)
from berth.schedule.core.fit import PodSet, check, place
from berth.schedule.core.framework import FilterPlugin, Rejection
from berth.schedule.core.gangs import FailedPod
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from tests.schedule.builders import HOSTNAME, manifest, near, node, pod, read, scheduler_of, term
from tests.schedule.test_fit import state
from tests.schedule.test_gangs import gang, turn, victims

INDEX = "batch.kubernetes.io/job-completion-index"
TOPOLOGY = manifest(
    "Topology", "dc", spec={"levels": [{"nodeLabel": each} for each in ("block", "rack", HOSTNAME)]}
)


def host(name, room):
    """`a12` is in block a and its rack 1."""
    return node(name, str(room), labels={"block": name[0], "rack": name[1]})


def hosts(**rooms):
    return [TOPOLOGY, *(host(*each) for each in rooms.items())]


def pod_set(size, annotations, name="w", cpu="1"):
    return PodSet(read(pod(name, cpu, metadata={"annotations": annotations})), size)


def where(cluster, *pod_sets):
    """The nodes, by rank."""
    scheduler = scheduler_of(*cluster)
    before, fit = state(scheduler.cluster), check(scheduler, pod_sets)
    assert (state(scheduler.cluster), scheduler.cluster.topologies.members.rows) == (before, {})
    keys = [f"{each.template.key}#{index}" for each in pod_sets for index in range(each.size)]
    return " ".join(fit.placed[key].node for key in keys) if fit.fits else fit.message


def annotated(members, annotations):
    for index, each in enumerate(members):
        each["metadata"]["annotations"] |= annotations
        each["metadata"]["labels"][INDEX] = str(index)
    return members


FLEET = hosts(a11=2, a12=2, a21=3, b11=2, b21=2, b22=1, b23=2)


@pytest.mark.parametrize(
    ("size", "annotations", "expected"),
    [
        (2, {REQUIRED: "rack"}, "b11 b11"),
        (3, {REQUIRED: "rack"}, "a21 a21 a21"),
        (4, {REQUIRED: "rack"}, "a11 a11 a12 a12"),
        (6, {REQUIRED: "rack"}, 'topology "dc" allows to fit only 5 out of 6 pod(s)'),
        (3, {REQUIRED: HOSTNAME}, "a21 a21 a21"),
        (6, {PREFERRED: "rack"}, "a11 a11 a12 a21 a21 a21"),
        (9, {PREFERRED: "rack"}, "a11 a11 a12 a12 b21 b21 b22 b23 b23"),
        (1, {UNCONSTRAINED: "true"}, "b22"),
        (4, {UNCONSTRAINED: "true"}, "a11 a11 a12 b22"),
        (6, {REQUIRED: "block", SLICE_LEVEL: HOSTNAME, SLICE_SIZE: "2"}, "a11 a11 a12 a12 a21 a21"),
        (6, {SLICE_LEVEL: HOSTNAME, SLICE_SIZE: "3"}, 'topology "dc" allows to fit only 3 out of 6 pod(s)'),
        (1, {REQUIRED: "row"}, "7 node(s) didn't have the labels of the requested topology"),
        (2, {SLICE_LEVEL: "rack", SLICE_SIZE: "x"}, "cannot be 'x'; write the number of pods in a slice"),
        (2, {REQUIRED: "rack", PREFERRED: "block"}, "keep one"),
    ],
)
def test_the_tightest_domain(size, annotations, expected):
    assert where(FLEET, pod_set(size, annotations)).removesuffix(".").endswith(expected)


def test_a_filter_that_no_sum_shows_still_holds():
    class NotTheLast(FilterPlugin):
        def pre_filter(self, pod, footprint):
            return True if pod.metadata.labels[INDEX] == "1" else None

        def filter(self, _):
            yield Rejection("not here", self.nodes.named("a11"))

    members = annotated(gang("g", 2), {REQUIRED: "rack"})
    cluster = scheduler_of(*hosts(a11=2, a12=1), *members).cluster
    profile = DEFAULT_PROFILE._replace(filters=(*DEFAULT_PROFILE.filters, NotTheLast))
    assert [each.node for each in turn(Scheduler(cluster, profile), members[0]).values()] == ["a11", "a12"]


def test_kueues_example():
    nodes = where(hosts(a11=3, a12=3, a13=2, a14=1), pod_set(7, {REQUIRED: "rack"}))
    assert Counter(nodes.split()) == {"a11": 3, "a12": 3, "a14": 1}


def test_racks_of_one_name_in_two_blocks_differ_only_with_a_topology():
    cluster = hosts(a11=1, b11=1)
    assert "only 1 out of 2" in where(cluster, pod_set(2, {REQUIRED: "rack"}))
    assert where(cluster[1:], pod_set(2, {REQUIRED: "rack"})) == "a11 b11"


def test_pod_sets_share_a_domain_only_in_a_group():
    def job(**group):
        return pod_set(1, {REQUIRED: "rack", **group}, "leader"), pod_set(3, {REQUIRED: "rack", **group})

    cluster = hosts(a11=3, a21=1, b11=5)
    assert where(cluster, *job()) == "a21 a11 a11 a11"
    assert where(cluster, *job(**{GROUP: "g"})) == "b11 b11 b11 b11"


def test_two_jobs_of_one_name_get_their_own_domains_and_looseness_compares_clusters():
    scheduler, asked = scheduler_of(*hosts(a11=2, b11=3)), [pod_set(2, {PREFERRED: "rack"})]
    assert place(scheduler, [pod_set(2, {REQUIRED: "rack"}, "other")]).looseness == (0, 0)
    assert check(scheduler, asked).looseness == (0, 1)
    assert check(scheduler_of(*hosts(a11=1, a21=1)), asked).looseness == (1, 0)


def test_new_nodes_may_be_a_domain_of_their_own():
    new_nodes = ((read(host(f"b1{index}", 1)), []) for index in range(9))
    fit = place(scheduler_of(*hosts(a11=1)), [pod_set(2, {REQUIRED: "rack"})], new_nodes=new_nodes)
    assert (fit.fits, fit.new_nodes) == (True, ["b10", "b11"])


def test_ranks_follow_the_index_and_each_job_of_a_jobset_is_a_slice():
    members = annotated(gang("g", 4), {SLICE_LEVEL: "rack"})
    for each, job in zip(members, "1010", strict=True):
        each["metadata"]["labels"][JOB_INDEX] = job
    decided = turn(scheduler_of(*hosts(a11=1, a12=1, a21=1, b11=2), *members), members[0])
    assert [decided[f"g-{index}"].node for index in (1, 3, 0, 2)] == ["a11", "a12", "b11", "b11"]


@pytest.mark.parametrize("annotations", [{REQUIRED: "rack"}, {SLICE_LEVEL: "rack", SLICE_SIZE: "2"}])
def test_a_replacement_stays_in_its_domain(annotations):
    members = annotated(gang("g", 2, on=["a11"]), annotations)
    scheduler = scheduler_of(*hosts(a11=1, b11=9), *members)
    scheduler.cluster.put(FailedPod(read(gang("g", 3)[2]).metadata))
    assert turn(scheduler, members[1])["g-1"].node is None
    scheduler.cluster.put(read(host("a12", 1)))
    assert turn(scheduler, members[1])["g-1"].node == "a12"


def test_pods_of_one_controller_and_no_gang_follow_the_first_to_the_roomiest_domain():
    metadata = {"annotations": {REQUIRED: "rack"}, "ownerReferences": [{"name": "set", "controller": True}]}
    scheduler = scheduler_of(*hosts(a11=1, b11=1, b12=1))
    nodes = [turn(scheduler, pod(name, "1", metadata=metadata))[name].node for name in "xyz"]
    assert (set(nodes[:2]), nodes[2]) == ({"b11", "b12"}, None)


def test_the_nodes_that_kueue_has_assigned_are_followed():
    members = annotated(gang("g", 2), {SLICE_LEVEL: "rack", SLICE_SIZE: "2", WORKLOAD_ANNOTATION: "w"})
    for each, name in zip(members, ("a11", "b11"), strict=True):
        each["spec"]["nodeSelector"] = {HOSTNAME: name}
    assert [each.node for each in turn(scheduler_of(*FLEET, *members), members[0]).values()] == ["a11", "b11"]


def test_a_gang_with_affinity_to_itself_finds_its_rack():
    members = gang("g", 2, "4", affinity=near(term("g", "rack")))
    decided = turn(scheduler_of(host("a11", 7), host("a21", 4), host("a22", 4), *members), members[0])
    assert {each.node for each in decided.values()} == {"a21", "a22"}


def test_a_gang_preempts_in_the_domain_where_that_does_least_harm_and_then_starts_there():
    full = {"a11": 1, "a12": 1, "b11": 1, "c11": 1, "c12": 50}
    running = [pod(f"on-{name}", "1", on=name, priority=priority) for name, priority in full.items()]
    members = annotated(gang("g", 2, priority=10), {REQUIRED: "rack"})
    scheduler = scheduler_of(*hosts(**dict.fromkeys([*full, "b12", "d11"], 1)), *running, *members)
    assert victims(turn(scheduler, members[0])) == {"on-b11"}
    assert victims(turn(scheduler, members[0])) == set()
    scheduler.cluster.delete(Pod, "default/on-b11")
    assert [each.node for each in turn(scheduler, members[0]).values()] == ["b11", "b12"]
