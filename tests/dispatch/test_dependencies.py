"""What a job's pods name goes with it, arrives first, never changes under it, and goes with the last user."""

import pytest

from berth.api.batch import JobStatus
from berth.api.codec import convert
from berth.api.dependencies import (
    TRAVELS_ANNOTATION,
    ClaimTemplateDependency,
    ConfigMapDependency,
    SecretDependency,
    ServiceDependency,
)
from berth.api.meta import Condition
from berth.api.resource import ResourceClaimTemplate
from berth.dispatch.actions import Create, Delete
from berth.dispatch.jobs.references import needed_by, renamed
from berth.simulate.store import RequestError
from tests.dispatch.builders import NOW, job, pod_spec
from tests.dispatch.kinds import Rig, held, sample

KINDS = "ConfigMap", "Secret", "Service", "ResourceClaimTemplate"


def made(model, name, metadata=(), **fields):
    return convert({"metadata": {"name": name, "namespace": "default", **dict(metadata)}, **fields}, model)


def config_map(text, name="script", **metadata):
    return made(ConfigMapDependency, name, metadata, data={"run": text})


def secret(name, text="YQ==", metadata=(), **fields):
    return made(SecretDependency, name, metadata, data={"key": text}, **fields)


def service(**spec):
    return made(
        ServiceDependency, "ddp", spec={"clusterIP": "None", "selector": {"job-name": "train"}, **spec}
    )


def using(name="script", kind="configMap", **more):
    return {"volumes": [{"name": "v", kind: {"name" if kind == "configMap" else "secretName": name, **more}}]}


def there(rig, cluster="a"):
    names = {f"{kind} {name}" for kind in KINDS for name in rig.all(kind, cluster)}
    return names - {"ConfigMap berth-ended-jobs"}


def mounted(rig, name):
    [volume] = rig.all("Job", "a")[name].spec["template"]["spec"]["volumes"]
    return volume["configMap"]["name"], rig.all("ConfigMap", "a")[volume["configMap"]["name"]].data["run"]


def end(rig, name):
    rig.change("Job", name, "a", status=JobStatus((Condition("Complete", "True", last_transition_time=NOW),)))


def test_only_what_is_named_travels_before_the_job_starts_and_goes_with_the_last_user():
    rig, at_start = Rig(a=[8], b=[8]), []
    rig.stores["a"].watchers.append(
        lambda item, _: (
            item.resource.kind == "Job" and not item.spec["suspend"] and at_start.append(there(rig))
        )
    )
    main = pod_spec()["containers"][0] | {"envFrom": [{"secretRef": {"name": "token"}}]}
    pod = using() | {"containers": [main], "subdomain": "ddp", "imagePullSecrets": [{"name": "pull"}]}
    unnamed = secret("other"), secret("token", metadata={"namespace": "elsewhere"})
    rig.create(
        config_map("1", labels={"app": "x"}),
        secret("token"),
        secret("pull"),
        *unnamed,
        service(clusterIPs=["None"]),
    )
    rig.create(job(**pod).item, job("second", **using()).item)
    assert at_start[0] == there(rig) == {"ConfigMap script", "Secret token", "Secret pull", "Service ddp"}
    assert rig.all("Service", "a")["ddp"].spec == service().spec
    assert "app" not in rig.all("ConfigMap", "a")["script"].metadata.labels
    end(rig, "train")
    assert (there(rig), there(rig, "b")) == ({"ConfigMap script"}, set())
    rig.set_active(False, "second")
    assert there(rig) == set()


def test_a_new_version_gets_a_suffix_while_the_old_one_is_in_use():
    rig = Rig()
    rig.create(config_map("1"), job("first", **using()).item)
    rig.change("ConfigMap", "script", data={"run": "2"})
    rig.create(job("second", **using()).item, job("third", **using()).item)
    name, text = mounted(rig, "second")
    assert (mounted(rig, "first"), name[:7], text, mounted(rig, "third")) == (
        ("script", "1"),
        "script-",
        "2",
        (name, "2"),
    )
    end(rig, "first")
    assert there(rig) == {f"ConfigMap {name}"}


def test_what_the_hub_no_longer_has_is_not_taken_from_another_job():
    rig = Rig()
    rig.create(config_map("1"), job("first", **using()).item)
    rig.delete("ConfigMap", "script")
    rig.create(job(**using()).item)
    assert "ConfigMap script is there only for another job" in rig.summary("Job").reason


def test_a_clusters_own_object_is_used_only_if_it_is_the_same_and_is_never_touched():
    rig = Rig()
    rig.create(config_map("old"), cluster="a")
    rig.create(config_map("new"), job(**using()).item)
    assert (
        "a: ConfigMap script differs from the hub's, and berth did not make it" in rig.summary("Job").reason
    )
    rig.change("ConfigMap", "script", "a", data={"run": "new"})
    own = rig.all("ConfigMap", "a")["script"]
    assert mounted(rig, "train") == ("script", "new")
    end(rig, "train")
    assert rig.all("ConfigMap", "a")["script"] is own


@pytest.mark.parametrize(
    ("on_hub", "pod"),
    [
        (secret("s", metadata={"annotations": {TRAVELS_ANNOTATION: "false"}}), using("s", "secret")),
        (secret("s"), {"imagePullSecrets": [{"name": "s"}]}),
    ],
)
def test_some_objects_may_differ_by_cluster(on_hub, pod):
    rig = Rig()
    rig.create(secret("s", "Yg=="), cluster="a")
    rig.create(on_hub, job(**pod).item)
    assert (rig.where("Job"), rig.all("Secret", "a")["s"].data) == ({"a": ["train"]}, {"key": "Yg=="})


@pytest.mark.parametrize(
    "item",
    [
        secret("s", type="kubernetes.io/service-account-token"),
        secret("s", metadata={"annotations": {"kubernetes.io/service-account.name": "default"}}),
        config_map("the hub's authority", "kube-root-ca.crt"),
        config_map("a forged record", "berth-ended-jobs"),
    ],
    ids=repr,
)
def test_tokens_and_what_belongs_to_one_cluster_never_travel(item):
    rig = Rig()
    rig.create(item, job(**using(item.name, "secret" if item.name == "s" else "configMap")).item)
    assert f"{item.resource.kind} {item.name} does not exist" in rig.summary("Job").reason


def test_the_credentials_of_clusters_never_travel():
    rig = Rig()
    rig.create(
        made(SecretDependency, "multikueue-a", {"namespace": "kueue-system"}, data={"kubeconfig": "YQ=="})
    )
    assert not rig.cache.sources.by_key


def test_a_cluster_that_has_not_granted_the_rights_keeps_working_and_says_what_it_lacks():
    rig = Rig()
    rig.cache.remotes["a"].fit.dependencies.are_taken = False
    rig.create(config_map("1", "by-hand"), cluster="a")
    rig.create(config_map("1"), config_map("1", "by-hand"), service(), secret("pull"))
    rig.create(job("plain", imagePullSecrets=[{"name": "pull"}], **using("by-hand")).item)
    rig.create(job(subdomain="ddp", **using()).item)
    assert (rig.where("Job"), there(rig)) == ({"a": ["plain"]}, {"ConfigMap by-hand"})
    assert "ConfigMap script cannot be sent there; run `berth join" in rig.summary("Job").reason
    assert "Service ddp cannot be sent" in rig.summary("Job").reason


def test_what_comes_after_its_job_follows_it_and_what_is_deleted_there_returns():
    rig = Rig()
    rig.create(job(subdomain="ddp", **using()).item)
    assert rig.where("Job") == {}
    rig.create(config_map("1"))
    rig.create(service())
    rig.delete("ConfigMap", "script", "a")
    assert (rig.where("Job"), there(rig)) == ({"a": ["train"]}, {"ConfigMap script", "Service ddp"})


def test_what_cannot_be_renamed_waits_for_the_other_version_to_go():
    rig = Rig()
    rig.create(service(), secret("s"), job("first", subdomain="ddp", **using("s", "secret")).item)
    rig.change("Service", "ddp", spec=service(selector={"job-name": "next"}).spec)
    rig.change("Secret", "s", data={"key": "Yg=="})
    variables = [{"name": "T", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}}]
    rig.create(job("next", subdomain="ddp").item, held(sample("TrainJob", trainer={"env": variables})))
    assert "Service ddp is in use there in another version" in rig.summary("Job", "next").reason
    assert "Secret s is in use there in another version" in rig.summary("TrainJob").reason
    end(rig, "first")
    assert rig.all("Service", "a")["ddp"].spec["selector"] == {"job-name": "next"}
    assert (rig.where("TrainJob"), rig.all("Secret", "a")["s"].data) == ({"a": ["train"]}, {"key": "Yg=="})


def test_a_cluster_that_refuses_them_is_passed_over():
    rig = Rig(a=[8], b=[8])
    perform = rig.stores["a"].perform

    def refusing(request, latest):
        if isinstance(request, Create) and request.item.resource.kind == "ConfigMap":
            raise RequestError("exceeded quota", 403)
        return perform(request, latest)

    rig.stores["a"].perform = refusing
    rig.create(config_map("1"), job(**using()).item)
    assert (rig.where("Job"), there(rig, "b")) == ({"b": ["train"]}, {"ConfigMap script"})
    assert "a: it refused what its pods name: exceeded quota" in rig.summary("Job").reason


def test_a_deletion_that_arrives_late_takes_nothing_from_the_next_job():
    rig = Rig()
    rig.create(config_map("1"), job("first", **using()).item)
    as_it_was = rig.all("ConfigMap", "a")["script"]
    rig.create(job(**using()).item)
    with pytest.raises(RequestError, match="has changed"):
        rig.stores["a"].perform(Delete(as_it_was, "a"), as_it_was)


def test_a_claim_template_travels():
    rig, claims = Rig(), [{"name": "c", "resourceClaimTemplateName": "none"}]
    spec = {"spec": {"devices": {}}}
    rig.cache.put(made(ResourceClaimTemplate, "none", spec=spec))
    rig.create(made(ClaimTemplateDependency, "none", spec=spec), job(resourceClaims=claims).item)
    assert rig.all("ResourceClaimTemplate", "a")["none"].spec == spec


def test_every_reference_is_found_and_renamed():
    main = {
        "env": [
            {"valueFrom": {"configMapKeyRef": {"name": "a"}}},
            {"valueFrom": {"secretKeyRef": {"name": "b"}}},
        ],
        "envFrom": [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "d", "optional": True}}],
    }
    volumes = [
        {"name": "a", "secret": {"secretName": "e"}},
        {"projected": {"sources": [{"secret": {"name": "f"}}, {"configMap": {"name": "g"}}]}},
        {"csi": {"nodePublishSecretRef": {"name": "h"}}},
    ]
    spec = {
        "initContainers": [main],
        "containers": [main],
        "volumes": volumes,
        "imagePullSecrets": [{"name": "i"}],
    }
    spec["resourceClaims"] = [
        {"name": "a", "resourceClaimTemplateName": "j"},
        {"name": "k", "resourceClaimName": "k"},
    ]
    found = set(needed_by({"spec": spec}))
    assert sorted(each.name for each in found) == list("abcdefghij")
    changed = renamed(spec, {each[:2]: f"{each.name}-2" for each in found})
    assert set(needed_by({"spec": changed})) == {each._replace(name=f"{each.name}-2") for each in found}
    assert (changed["volumes"][0]["name"], set(needed_by({"spec": spec}))) == ("a", found)
