import json

import pytest

from berth.api.pod import Pod
from berth.errors import InputError
from berth.manifests.reader import Manifest, read_manifests


def pod_text(name):
    return f"apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\n"


def read(*paths, **options):
    errors = []
    names = [m.body["metadata"]["name"] for m in read_manifests(map(str, paths), errors.append, **options)]
    return names, [str(error) for error in errors]


def test_a_folder_gives_its_manifests_in_name_order(tmp_path):
    (tmp_path / "inner").mkdir()
    for file in ("b.yml", "a.yaml", "notes.txt", "inner/c.json"):
        (tmp_path / file).write_text(pod_text(file))
    assert read(tmp_path) == (["a.yaml", "b.yml"], [])
    assert read(tmp_path, recursive=True) == (["a.yaml", "b.yml", "inner/c.json"], [])


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch):
    def refuse(path):  # Permissions would not stop root.
        raise PermissionError(13, "Permission denied", path)

    monkeypatch.setattr("os.scandir", refuse)
    assert read(tmp_path) == ([], [f"{tmp_path}: Permission denied"])


@pytest.mark.parametrize("kind", ["Pod.", "\uff30od", "Pod apiVersion"])
def test_what_cannot_be_a_kind_is_not_passed_over(kind, tmp_path):
    (tmp_path / "a.yaml").write_text(pod_text("a").replace("Pod", kind), encoding="utf-8")
    assert read(tmp_path) == (
        [],
        [f"{tmp_path}/a.yaml: document 1: {kind!r} is no kind; write a name like Pod"],
    )


def test_lists_are_opened_and_lend_their_kind(tmp_path):
    pods = {"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "a"}}]}
    empty = {"apiVersion": "v1", "kind": "List", "items": None}
    (tmp_path / "f").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [pods, empty]}))
    [manifest] = read_manifests([str(tmp_path / "f")], pytest.fail)
    assert (manifest.kind, manifest.to(Pod).name) == ("Pod", "a")


def test_one_bad_document_or_file_does_not_stop_the_others(tmp_path):
    (tmp_path / "a.yaml").write_text("---\n".join(["kind: Pod\n", "- 1\n", pod_text("a"), "a: [\n"]))
    (tmp_path / "b.yaml").write_text(pod_text("b"))
    names, errors = read(tmp_path / "absent.yaml", tmp_path)
    assert names == ["a", "b"]
    expected = [
        "absent.yaml: No such file",
        "document 1: apiVersion not set",
        "document 2 is not",
        "a.yaml: line",
    ]
    assert [part in error for part, error in zip(expected, errors, strict=True)] == [True] * 4


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            {"containers": [{"resources": {"requests": {"memory": "1GB"}}}]},
            "spec.containers[0].resources.requests: memory: '1GB' is not a quantity",
        ),
        ({"nodeSelector": {"gpu": True}}, "spec.nodeSelector: gpu: true is not text; put it in quotes"),
        ({"containers": {"name": "a"}}, "spec.containers: Expected `array`, got `object`; write a list"),
    ],
)
def test_a_bad_field_names_file_object_and_field(spec, message):
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web"}, "spec": spec}
    with pytest.raises(InputError) as refusal:
        Manifest("pods.yaml", body).to(Pod)
    assert str(refusal.value).startswith(f"pods.yaml: Pod shop/web: {message}")


def test_null_is_an_absent_field():
    body = {"kind": "Pod", "metadata": {"name": "a", "labels": None}, "spec": {"tolerations": None}}
    assert Manifest("f", body).to(Pod).spec.tolerations == ()


@pytest.mark.parametrize("text", ["a: [", "a: 1"])
def test_an_error_that_is_raised_at_once_names_the_file_once(tmp_path, text):
    def refuse(error):
        raise error

    file = tmp_path / "policy.yaml"
    file.write_text(text)
    with pytest.raises(InputError) as raised:
        list(read_manifests([str(file)], refuse))
    assert str(raised.value).count(str(file)) == 1
