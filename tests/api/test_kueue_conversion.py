import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api.kueue_conversion import convert
from berth.dispatch import crds
from berth.errors import InputError
from berth.manifests.yaml import load_documents
from tests.shared import SHARED

OLD, NEW = "kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1beta2"
LEVELS = {"levels": ["rack", "host"]}


def document(kind, version, content):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, **content}


def assigned(**fields):
    return {
        "status": {
            "admission": {"podSetAssignments": [{"name": "main", "topologyAssignment": LEVELS | fields}]}
        }
    }


def without_notes(converted):
    return converted | {"metadata": {"name": converted["metadata"]["name"]}}


DOMAINS = [{"values": ["r1", "n-1.a"], "count": 2}, {"values": ["r1", "n-2.a"], "count": 2}]
PAIRS = [
    ("ClusterQueue", {"spec": {"cohort": "c"}}, {"spec": {"cohortName": "c"}}),
    (
        "ClusterQueue",
        {"spec": {"admissionChecks": ["x", "y"]}},
        {"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": "x"}, {"name": "y"}]}}},
    ),
    ("ClusterQueue", {"spec": {"admissionChecks": []}}, {"spec": {}}),
    (
        "ClusterQueue",
        {"spec": {"flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}}},
        {
            "spec": {
                "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"}
            }
        },
    ),
    ("AdmissionCheck", {"spec": {"retryDelayMinutes": 3, "novel": 1}}, {"spec": {"novel": 1}}),
    (
        "LocalQueue",
        {"status": {"flavorUsage": [{"name": "f"}]}},
        {"status": {"flavorsUsage": [{"name": "f"}]}},
    ),
    (
        "MultiKueueCluster",
        {"spec": {"kubeConfig": {"location": "s"}}},
        {"spec": {"clusterSource": {"kubeConfig": {"location": "s"}}}},
    ),
    (
        "Workload",
        {"spec": {"priorityClassName": "p", "priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass"}},
        {
            "spec": {
                "priorityClassRef": {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "p"}
            }
        },
    ),
    (
        "Workload",
        {"spec": {"priorityClassName": "p"}},
        {"spec": {"priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "p"}}},
    ),
    (
        "Workload",
        {"status": {"accumulatedPastExexcutionTimeSeconds": 5}},
        {"status": {"accumulatedPastExecutionTimeSeconds": 5}},
    ),
]


@pytest.mark.parametrize(("kind", "old", "new"), PAIRS)
def test_says_the_same_in_the_other_version_and_comes_back_as_written(kind, old, new):
    converted = convert(document(kind, OLD, old), NEW)
    assert without_notes(converted) == document(kind, NEW, new)
    assert convert(converted, OLD) == document(kind, OLD, old)
    assert convert(convert(document(kind, NEW, new), OLD), NEW) == document(kind, NEW, new)


def test_spells_out_a_compact_topology_assignment():
    hosts = {"individual": {"prefix": "n-", "suffix": ".a", "roots": ["1", "2"]}}
    piece = {"domainCount": 2, "podCounts": {"universal": 2}, "valuesPerLevel": [{"universal": "r1"}, hosts]}
    compact = document("Workload", NEW, assigned(slices=[piece]))
    plain = document("Workload", OLD, assigned(domains=DOMAINS))
    assert without_notes(convert(compact, OLD)) == plain
    assert convert(convert(compact, OLD), NEW) == compact
    assert convert(without_notes(convert(plain, NEW)), OLD) == plain


def test_a_later_change_wins_over_what_was_remembered():
    queue = convert(document("ClusterQueue", OLD, {"spec": {"admissionChecks": ["x"]}}), NEW)
    queue["spec"]["admissionChecksStrategy"]["admissionChecks"][0]["onFlavors"] = ["f"]
    assert convert(queue, OLD) == document("ClusterQueue", OLD, {"spec": queue["spec"]})


@pytest.mark.parametrize(
    "note", ["", "[", "[1]", '{"spec.cohort": 3}', '{"spec.cohort": {"cohort": "other"}}']
)
def test_a_damaged_annotation_changes_nothing(note):
    queue = document("ClusterQueue", NEW, {"spec": {"cohortName": "c"}})
    queue["metadata"]["annotations"] = {"berth.dev/v1beta1-fields": note}
    assert convert(queue, OLD) == document("ClusterQueue", OLD, {"spec": {"cohort": "c"}})


def test_leaves_a_malformed_field_as_it_is_and_refuses_an_unknown_version():
    odd = assigned(slices=[{"domainCount": 10**9, "podCounts": {"universal": 1}, "valuesPerLevel": []}, 7])
    assert convert(document("Workload", NEW, odd), OLD) == document("Workload", OLD, odd)
    with pytest.raises(InputError, match="v1' cannot be converted"):
        convert(document("Workload", NEW, {}), "kueue.x-k8s.io/v1")


def instances(schema, complete=False):
    """Values that fit a schema's types. Pod templates are the same in both versions, and are left empty."""
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if schema.get("type") == "array":
        items = instances(schema["items"], complete)
        unique = (lambda item: item.get("name")) if "name" in schema["items"].get("properties", {}) else repr
        return st.lists(items, min_size=int(complete), max_size=1 if complete else 2, unique_by=unique)
    if schema.get("type") != "object":
        return {"integer": st.integers(1, 1 if complete else 2), "boolean": st.booleans()}.get(
            schema.get("type"), st.sampled_from("xy")
        )
    fields = {
        name: instances(part, complete)
        for name, part in schema.get("properties", {}).items()
        if name not in ("template", "metadata")
        and part.get("x-kubernetes-validations", [{}])[0].get("rule") != "false"
    }
    required = {
        name: part
        for name, part in fields.items()
        if complete or name in ("spec", *schema.get("required", ()))
    }
    return st.fixed_dictionaries(
        required, optional={name: fields[name] for name in fields if name not in required}
    )


def schemas(crd):
    return {
        f"kueue.x-k8s.io/{each['name']}": each["schema"]["openAPIV3Schema"]
        for each in crd["spec"]["versions"]
    }


def pruned(value, schema):
    if isinstance(value, list):
        return [pruned(item, schema["items"]) for item in value]
    if isinstance(value, dict) and (fields := schema.get("properties")):
        return {name: pruned(part, fields[name]) for name, part in value.items() if name in fields}
    return value


def check_round_trips(crd, *, complete, examples, prune):
    by_version, kind = schemas(crd), crd["spec"]["names"]["kind"]
    for source, target in (OLD, NEW), (NEW, OLD):

        @settings(max_examples=examples)
        @given(instances(by_version[source], complete), st.just((source, target)))
        def check(content, direction):
            written = content | document(kind, direction[0], {})
            converted = convert(written, direction[1])
            assert convert(converted, direction[0]) == written
            assert not prune or pruned(converted, by_version[direction[1]]) == converted

        check()


@pytest.mark.parametrize("definition", crds.DEFINITIONS, ids=lambda each: each.resource.kind)
def test_whatever_the_crds_accept_comes_back_unchanged(definition):
    check_round_trips(definition.manifest(), complete=False, examples=20, prune=False)


@pytest.mark.conformance
@pytest.mark.parametrize("definition", crds.DEFINITIONS, ids=lambda each: each.resource.kind)
def test_every_field_of_kueues_has_a_place_in_its_other_version(definition):
    path = SHARED / f"data/dispatch/crds/kueue.x-k8s.io_{definition.resource.plural}.yaml"
    [theirs], ours = load_documents(path.read_bytes()), definition.manifest()
    check_round_trips(theirs, complete=True, examples=3, prune=True)
    check_round_trips(theirs, complete=False, examples=15, prune=False)
    assert (ours["spec"]["names"], ours["spec"]["scope"]) == (
        theirs["spec"]["names"],
        theirs["spec"]["scope"],
    )
    for mine, upstream in zip(ours["spec"]["versions"], theirs["spec"]["versions"], strict=True):
        assert mine.get("subresources", {}) == upstream.get("subresources", {})
        paths = [
            {column["jsonPath"] for column in each.get("additionalPrinterColumns", ())}
            for each in (mine, upstream)
        ]
        assert {path.replace('"', "'") for path in paths[0]} >= paths[1]
