"""The hub and the clusters' sizers together: which cluster grows, when none does, and what it costs."""

import json

import pytest

from berth.api.kueue import VERSION, Workload
from berth.api.machines import CLUSTER_API
from berth.errors import InputError
from berth.sandbox.machines.manifests import group_manifest
from berth.sandbox.nodes import node_manifest
from berth.simulate.inputs import Scenario, read_fleets
from berth.simulate.run import Simulation
from berth.simulate.summary import summarise
from berth.simulate.trace import TraceJob as Job
from tests.simulate.test_teams import queue

BOOT, HOLD, HOUR = 300, 120, 3600


def elastic(price, most=4, gpus=8, boot=BOOT, **spec):
    group = {
        "kind": CLUSTER_API.kind,
        "namespace": "default",
        "name": "g",
        "maxReplicas": most,
        "price": price,
    }
    spec = {
        "mode": "Act",
        "bootSeconds": boot,
        "holdSeconds": HOLD,
        "headroom": 0,
        "forecast": False,
        "groups": [group],
    } | spec
    policy = {
        "apiVersion": "berth.dev/v1alpha1",
        "kind": "SizingPolicy",
        "metadata": {"name": "p"},
        "spec": spec,
    }
    return [policy, group_manifest(CLUSTER_API, "g", gpus=gpus)]


def fixed(*gpus):
    return [node_manifest(f"fixed-{number}", gpus=each) for number, each in enumerate(gpus)]


@pytest.fixture
def simulate(tmp_path):
    """Gives each job's cluster and start, the summary, and all that the hub said of the Workloads."""

    def run(clusters, *jobs):
        bodies = {
            "ResourceFlavor any": {},
            "ClusterQueue q": queue(1000),
            "LocalQueue q": {"spec": {"clusterQueue": "q"}},
        }
        hub = [
            body | {"apiVersion": VERSION, "kind": key.split()[0], "metadata": {"name": key.split()[1]}}
            for key, body in bodies.items()
        ]
        for name, manifests in (clusters | {"hub": hub}).items():
            (tmp_path / f"{name}.json").write_text(
                json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
            )
        dumps = [f"{name}={tmp_path / name}.json" for name in clusters]
        [(fleet, sized)] = read_fleets(
            [str(tmp_path / "hub.json")], dumps, Scenario(), "default", "kueue-system"
        ).values()
        simulation, said = Simulation(fleet, jobs, sized=sized), []
        simulation._store.watchers.append(
            lambda item, _: (
                isinstance(item, Workload) and said.extend(each.message for each in item.status.conditions)
            )
        )
        outcome = simulation.run()
        assert all(len(each.runs) <= 1 for each in outcome.jobs)
        starts = [
            (each.runs[0].cluster, round(each.runs[0].start)) if each.runs else each.reason
            for each in outcome.jobs
        ]
        return starts, summarise(outcome), "\n".join(said)

    return run


def big(submit=0, duration=HOUR, pods=1, **more):
    return Job("big", "q", submit, duration, pods, gpus=8, **more)


def test_a_job_that_fits_nowhere_grows_the_cheaper_cluster_without_an_annotation(simulate):
    starts, summary, said = simulate({"a": elastic(30), "b": elastic(20)}, big(pods=2))
    assert starts == [("b", BOOT + 1)]
    assert "b can add 2 nodes in 5m, at 40 an hour. a can add 2 nodes in 5m, at 60 an hour." in said
    assert summary.cost == pytest.approx(2 * 20 * (BOOT + HOUR) / HOUR, abs=0.02)
    assert (summary.by_group["a/g"].most_nodes, summary.by_group["b/g"].most_nodes) == (0, 2)
    assert summary.gpu_use == 1


def test_the_price_is_that_of_all_the_nodes_that_it_needs(simulate):
    starts, *_ = simulate(
        {"a": elastic(4, gpus=1, most=8), "b": elastic(20)},
        Job("j", "q", 0, 60, pods=8),
        Job("k", "q", HOUR, 60),
    )
    assert [cluster for cluster, _ in starts] == ["b", "a"]


def test_only_the_nodes_that_it_lacks_are_bought(simulate):
    starts, summary, _ = simulate({"a": [*elastic(30), *fixed(8)], "b": elastic(20)}, big(pods=2))
    assert (starts, summary.by_group["a/g"].most_nodes) == ([("a", BOOT + 1)], 1)


@pytest.mark.parametrize(("limit", "expected", "cost"), [(200, ("a", 200), 0), (HOUR, ("b", 11 + BOOT), 20)])
def test_a_job_that_would_start_sooner_by_waiting_buys_nothing(simulate, limit, expected, cost):
    clusters = {"a": fixed(8), "b": elastic(20)}
    starts, summary, _ = simulate(clusters, big(0, limit - 0.1, limit=limit), big(10, HOUR - BOOT))
    assert (starts[1], round(summary.cost)) == (expected, cost)


def test_only_as_many_wait_as_the_ending_job_has_room_for(simulate):
    later = (big(10 + number, limit=2 * HOUR) for number in range(3))
    starts, *_ = simulate({"a": fixed(8), "b": elastic(20)}, big(0, 199.9, limit=200), *later)
    assert starts[1] == ("a", 200)
    assert [cluster for cluster, _ in starts[2:]] == ["b", "b"]


def test_a_job_whose_wait_was_misjudged_gets_new_nodes_after_all(simulate):
    short = Job("short", "q", 1, 99, gpus=4, limit=100)
    starts, *_ = simulate(
        {"a": fixed(8, 4, 4), "b": elastic(20)}, big(0, 9 * HOUR, limit=10 * HOUR), short, short, big(10)
    )
    assert starts[3][0] == "b"
    assert starts[3][1] <= 11 + 2 * BOOT


def test_a_burst_is_not_sent_to_more_nodes_than_a_cluster_offers(simulate):
    starts, summary, _ = simulate(
        {"a": elastic(30, most=1), "b": elastic(20, most=2)}, *[Job("j", "q", 0, HOUR, gpus=4)] * 7
    )
    assert starts[:6] == [("b", BOOT + 1)] * 4 + [("a", BOOT + 1)] * 2
    assert starts[6][1] == BOOT + 1 + HOUR
    assert [each.most_nodes for each in summary.by_group.values()] == [1, 2]


@pytest.mark.parametrize(
    ("cluster", "job", "reason"),
    [
        (elastic(20, most=1), big(pods=2), "it cannot add enough nodes"),
        (elastic(20, gpus=4), big(), "no node that it can add would hold a pod"),
        (elastic(20, mode="Recommend"), big(), "no nodes available"),
    ],
)
def test_no_node_is_bought_for_a_job_that_it_would_not_start(simulate, cluster, job, reason):
    [said], summary, _ = simulate({"a": cluster}, job)
    assert (reason in said, summary.cost) == (True, 0)


def test_idle_nodes_are_given_back_and_a_slow_boot_is_awaited(simulate):
    starts, summary, _ = simulate({"a": elastic(20, boot=1500)}, big(), big(10 * HOUR))
    assert starts == [("a", 1501), ("a", 10 * HOUR + 1501)]
    idle = summary.by_group["a/g"].node_hours * HOUR - 2 * (1500 + HOUR)
    assert 0 < idle <= HOLD + 120


def test_nodes_of_the_dump_belong_to_their_group_and_go_when_idle(simulate):
    policy, _ = elastic(20)
    policy["spec"]["groups"][0]["nodeSelector"] = {"pool": "g"}
    nodes = [node_manifest(f"n{number}", gpus=8, labels={"pool": "g"}) for number in range(3)]
    starts, summary, _ = simulate({"a": [policy, *nodes]}, big(), big(HOUR / 2, pods=2))
    assert starts == [("a", 0), ("a", HOUR / 2 + BOOT + 1)]
    assert summary.by_group["a/g"].most_nodes == 3


def test_a_group_of_which_nothing_is_known_is_refused(simulate):
    with pytest.raises(
        InputError, match="nothing tells what the nodes of MachineDeployment default/g are like"
    ):
        simulate({"a": elastic(20)[:1]}, big())


def test_a_policy_among_the_hubs_files_is_refused(tmp_path):
    (file := tmp_path / "hub.json").write_text(json.dumps(elastic(20)[0]))
    with pytest.raises(InputError, match="would size nothing; give it with --cluster"):
        read_fleets([str(file)], [], Scenario(), "default", "kueue-system")
