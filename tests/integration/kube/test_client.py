import pytest

from berth.api.codec import decode
from berth.api.meta import Object, Resource
from berth.api.pod import Pod
from berth.errors import InputError
from berth.kube import client as client_module
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.kubeconfig import load_connection


class ConfigMap(Object):
    resource = Resource("v1", "ConfigMap", "configmaps")


async def test_a_pod_from_creation_to_deletion(client, namespace):
    body = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "a", "image": "one"}]}}
    created = decode(await client.create(Pod.resource, body, namespace), Pod)
    patches = {
        "merge": {"metadata": {"labels": {"a": "1"}}},
        "json": [{"op": "add", "path": "/metadata/labels/b", "value": "2"}],
        "strategic": {"spec": {"containers": [{"name": "a", "image": "two"}]}},
    }
    for strategy, patch in patches.items():
        await client.patch(Pod.resource, "web", patch, namespace, strategy=strategy)
    await client.patch(Pod.resource, "web", {"status": {"phase": "Running"}}, namespace, subresource="status")

    binding = {"metadata": {"name": "web"}, "target": {"name": "n1"}}
    await client.create(Pod.resource, binding, namespace, name="web", subresource="binding")
    with pytest.raises(Conflict) as caught:
        await client.create(Pod.resource, binding, namespace, name="web", subresource="binding")
    assert not caught.value.outcome_unknown

    pod = await client.get(Pod, "web", namespace)
    assert (pod.metadata.labels, pod.spec.containers[0].image) == ({"a": "1", "b": "2"}, "two")
    assert (pod.spec.node_name, pod.status.phase) == ("n1", "Running")
    with pytest.raises(Conflict):
        await client.delete(Pod.resource, "web", namespace, uid="another")
    await client.delete(Pod.resource, "web", namespace, uid=created.metadata.uid, grace_seconds=0)
    with pytest.raises(NotFound, match=r'^pods "web" not found$'):
        await client.get(Pod, "web", namespace)


async def test_apply_owns_only_its_fields_and_keeps_text_as_it_is(client, namespace):
    text = "naïve 🚀 \x7f \x85 \u2028 \ufffe on"
    for manager, data in ("other", {"theirs": "1"}), ("berth", {"old": "1"}), ("berth", {"new": text}):
        body = {"metadata": {"name": "shared"}, "data": data}
        await client.apply(ConfigMap.resource, body, namespace, field_manager=manager)
    stored = await client.get_dict(ConfigMap.resource, "shared", namespace)
    assert stored["data"] == {"theirs": "1", "new": text}


async def test_lists_are_paged_selected_and_fitted_to_the_size_limit(cluster, client, namespace, monkeypatch):
    for index in range(7):
        metadata = {"name": f"c{index}", "labels": {"odd": str(index % 2)}}
        await client.create(ConfigMap.resource, {"metadata": metadata, "data": {"a": "x" * 5000}}, namespace)
    monkeypatch.setattr(client_module, "PAGE_SIZE", 5)
    async with Client(load_connection(cluster.kubeconfig), size_limit=12_000) as small:
        assert [item.name for item in await small.list(ConfigMap, namespace)] == [f"c{i}" for i in range(7)]
    chosen = await client.list_dicts(ConfigMap.resource, namespace, "odd in (1)", "metadata.name!=c3")
    assert [(item["kind"], item["metadata"]["name"]) for item in chosen] == [
        ("ConfigMap", f"c{i}") for i in (1, 5)
    ]
    with pytest.raises(ApiError, match="answered 400: unable to parse requirement"):
        await client.list(ConfigMap, namespace, "odd in")


async def test_an_object_can_follow_its_crd_at_once(client, namespace):
    group = f"{namespace}.berth.dev"
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "w"}, "size": "big"}

    class Widget(Object):
        resource = Resource(f"{group}/v1", "Widget", "widgetry")
        size: int = 0

    with pytest.raises(NotFound, match="has no kind Widget"):
        await client.apply_manifest(widget, namespace)
    with pytest.raises(NotFound, match=r"does not serve .*widgetry.*CRD is installed"):
        await client.list(Widget)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    await client.apply_manifest(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"widgetry.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "Widget", "plural": "widgetry"},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
    )
    await client.apply_manifest(widget, namespace)
    await client.apply_manifest(widget | {"metadata": {"name": "good"}, "size": 3}, namespace)
    assert [item.size for item in await client.list(Widget)] == [3]
    with pytest.raises(InputError, match=f"Widget {namespace}/w: size: Expected `int`"):
        await client.get(Widget, "w", namespace)
