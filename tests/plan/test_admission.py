import pytest

from berth.api.requests import pod_requests
from tests.plan.builders import HOST, REQUIRED, container, make, node, pending, pod, run, stored

NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}


def limit_range(meta=(), **limit):
    return make("LimitRange", "usual", meta, spec={"limits": [{"type": "Container", **limit}]})


def cpu(amount):
    return {"cpu": amount}


@pytest.mark.parametrize(
    ("spec", "others", "millicores"),
    [
        ({"containers": [container(limits=cpu(2))]}, [], 2000),
        ({"containers": [container(limits=cpu(2), requests=cpu(0))]}, [], 0),
        ({"initContainers": [container(limits=cpu(3))]}, [], 3000),
        ({"resources": {"limits": cpu(3)}}, [], 3000),
        ({"resources": {"limits": cpu(3)}, "containers": [container(limits=cpu(1))]}, [], 1000),
        ({}, [limit_range(defaultRequest=cpu("100m"), default=cpu(1))], 100),
        ({}, [limit_range(default=cpu(1), max=cpu(2))], 1000),
        ({}, [limit_range(max=cpu(2), min=cpu(1))], 2000),
        ({}, [limit_range(min=cpu(1))], 1000),
        ({}, [limit_range({"namespace": "other"}, min=cpu(1))], 0),
        ({"containers": [container(limits=cpu(2))]}, [limit_range(defaultRequest=cpu(1))], 2000),
        ({"runtimeClassName": "vm"}, [make("RuntimeClass", "vm", overhead={"podFixed": cpu("250m")})], 250),
    ],
)
def test_requests(spec, others, millicores):
    [admitted] = pending(pod("a", **spec), *others)
    assert dict(pod_requests(admitted).amounts).get("cpu", 0) == millicores


def test_a_stored_pod_is_not_admitted_again():
    policies = limit_range(min=cpu(1)), make("PriorityClass", "usual", value=5, globalDefault=True)
    [same] = pending(stored(pod("a")), *policies)
    assert (pod_requests(same).amounts, same.spec.priority, same.spec.tolerations) == ((), 0, ())


def test_a_bound_pod_counts_with_its_limits_until_it_finishes():
    running = pod("old", nodeName="n", containers=[container(limits=cpu(4))])
    for each in (running, stored(pod("old", "4", nodeName="n"))):
        assert run([node("n"), each, pod("a", "1")]).nodes == {"a": None}
        assert run([node("n"), each | {"status": {"phase": "Succeeded"}}, pod("a", "1")]).nodes == {"a": "n"}


def test_default_tolerations_yield_to_a_pods_own():
    own = pod("own", tolerations=[NOT_READY | {"value": "other"}])
    assert run([node("n", taints=[NOT_READY]), pod("plain"), own]).nodes == {"plain": "n", "own": None}


def test_queue_order_is_priority_then_age_then_input():
    pods = pending(
        pod("low", priorityClassName="low"),
        pod("z"),
        pod("y"),
        pod("young", meta={"creationTimestamp": "2026-01-02T00:00:00Z"}),
        pod("old", meta={"creationTimestamp": "2026-01-01T00:00:00Z"}),
        pod("by-hand", priority=7),
        pod("cluster", priorityClassName="system-cluster-critical"),
        pod("node", priorityClassName="system-node-critical"),
        make("PriorityClass", "low", value=1),
        make("PriorityClass", "usual", value=5, globalDefault=True),
    )
    assert [each.name for each in pods] == ["node", "cluster", "by-hand", "old", "young", "z", "y", "low"]


def test_a_runtime_class_brings_its_nodes():
    scheduling = {"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]}
    nodes = (
        node("big", "64"),
        node("vm", labels={"vm": "yes"}, taints=[{"key": "vm", "effect": "NoSchedule"}]),
    )
    runtime = make("RuntimeClass", "vm", scheduling=scheduling)
    assert run([*nodes, runtime, pod("a", "1", runtimeClassName="vm")]).nodes == {"a": "vm"}


@pytest.mark.parametrize(("keys", "fitting"), [("matchLabelKeys", "other"), ("mismatchLabelKeys", "same")])
def test_label_keys_narrow_an_affinity_term(keys, fitting):
    apart = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": {}, keys: ["rev"]}]}}
    objects = [
        *map(node, ("same", "other")),
        pod("one", meta={"labels": {"rev": "1"}}, nodeName="same"),
        pod("two", meta={"labels": {"rev": "2"}}, nodeName="other"),
        pod("new", meta={"labels": {"rev": "1"}}, affinity=apart),
    ]
    assert run(objects, "--explain").json["pods"][0]["feasible"] == [fitting]


@pytest.mark.parametrize(
    ("spec", "policy", "field"),
    [
        ({"cpu": "2"}, limit_range(default=cpu(1)), "containers[0].resources.requests: cpu: 2 is above"),
        ({"cpu": "1"}, limit_range(min=cpu(2)), "containers[0].resources.requests: cpu is below the min"),
        (
            {"containers": [container(limits=cpu(3))]},
            limit_range(max=cpu(2)),
            "containers[0].resources.limits",
        ),
        ({"priority": 1, "priorityClassName": "p"}, make("PriorityClass", "p", value=2), "priority"),
        ({"runtimeClassName": "r", "overhead": cpu(1)}, make("RuntimeClass", "r"), "overhead"),
        (
            {"runtimeClassName": "r", "nodeSelector": {"a": "b"}},
            make("RuntimeClass", "r", scheduling={"nodeSelector": {"a": "c"}}),
            "nodeSelector",
        ),
    ],
)
def test_a_pod_that_contradicts_a_policy_is_refused(spec, policy, field):
    result = run([pod("a", **spec), policy])
    assert (result.code, result.nodes) == (2, {})
    assert result.err.startswith(f"error: in.json: Pod default/a: spec.{field}")
