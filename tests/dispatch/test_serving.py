"""A serving workload that is scaled or updated stays where it is, and more of it needs quota."""

import pytest

from berth.api.kueue import Workload
from berth.dispatch.jobs.documents import with_value
from berth.dispatch.jobs.kinds import adapted
from tests.dispatch.builders import job
from tests.dispatch.kinds import SAMPLES, Rig, held, sample, template
from tests.dispatch.test_dependencies import config_map, using

SIZES = {
    "Deployment": ("replicas",),
    "LeaderWorkerSet": ("replicas",),
    "RayCluster": ("workerGroupSpecs", 0, "replicas"),
}


def edit(rig, kind, path, value, cluster=""):
    rig.change(kind, "train", cluster, spec=with_value(rig.all(kind, cluster)["train"].spec, path, value))


def pods(rig, kind):
    return sum(adapted(rig.all(kind, "a")["train"]).pods_due().values())


@pytest.mark.parametrize(
    ("kind", "replicas", "wanted", "gpus"),
    [("Deployment", 6, 6, 18), ("LeaderWorkerSet", 2, 6, 18), ("RayCluster", 4, 5, 17)],
)
def test_more_replicas_wait_for_quota_while_the_others_run_on(kind, replicas, wanted, gpus):
    rig = Rig(18, a=[8] * 4, b=[8] * 4)
    rig.create(held(sample(kind)), job("other", gpus=4).item)
    uid = rig.all(kind, "a")["train"].metadata.uid
    rig.change(kind, "train", "a", status=SAMPLES[kind].ready)
    edit(rig, kind, SIZES[kind], replicas)
    assert (pods(rig, kind), rig.gpus_held) == (3, 13)
    assert "ClusterQueue main has insufficient unused quota for nvidia.com/gpu" in rig.summary(kind).reason
    rig.delete("Job", "other")
    rig.rest()
    assert (pods(rig, kind), rig.gpus_held, rig.all(kind, "a")["train"].metadata.uid) == (wanted, gpus, uid)
    assert "A change waits" not in rig.summary(kind).reason
    assert sum(each.count for each in rig.workload().spec.pod_sets) == wanted


def test_more_replicas_wait_for_nodes_there_although_another_cluster_has_some():
    rig = Rig(a=[9], b=[8] * 4)
    rig.create(held(sample("Deployment")))
    edit(rig, "Deployment", ("replicas",), 4)
    assert (rig.where("Deployment"), pods(rig, "Deployment"), rig.gpus_held) == ({"a": ["train"]}, 3, 9)
    assert "1 more pods do not fit on a" in rig.workload().status.message_if("berth.dev/ChangeWaits", "True")


def test_fewer_replicas_give_quota_back_and_none_keep_its_place():
    rig = Rig(9)
    rig.create(held(sample("Deployment")), job("other", gpus=3).item)
    edit(rig, "Deployment", ("replicas",), 0)
    assert (rig.where("Job"), pods(rig, "Deployment"), rig.gpus_held) == ({"a": ["other"]}, 0, 3)
    edit(rig, "Deployment", ("replicas",), 2)
    assert (pods(rig, "Deployment"), rig.gpus_held) == (2, 9)


def test_growth_and_a_new_job_never_get_the_same_quota():
    rig, most = Rig(12), []
    rig.create(held(sample("Deployment")))

    def count(*_):
        admissions = (each.status.admission for each in rig.all(Workload.resource.kind).values())
        most.append(
            sum(
                pods.resource_usage["nvidia.com/gpu"]
                for each in admissions
                if each
                for pods in each.pod_set_assignments
            )
        )

    rig.stores[""].watchers.append(count)
    rig.stores[""].create(job("other", gpus=3).item)
    edit(rig, "Deployment", ("replicas",), 4)
    assert max(most) == 12_000


def test_a_copy_that_is_scaled_on_its_cluster_is_put_back():
    rig = Rig()
    rig.create(held(sample("Deployment")))
    edit(rig, "Deployment", ("replicas",), 50, "a")
    assert pods(rig, "Deployment") == 3


def test_scaling_keeps_its_files_and_an_update_takes_the_new_ones():
    rig = Rig()
    rig.create(config_map("1"), held(sample("Deployment", template=template(3, **using()))))
    before = rig.all("Deployment", "a")["train"].spec["template"]
    rig.change("ConfigMap", "script", data={"run": "2"})
    edit(rig, "Deployment", ("replicas",), 4)
    assert (pods(rig, "Deployment"), rig.all("Deployment", "a")["train"].spec["template"]) == (4, before)
    edit(rig, "Deployment", ("template", "spec", "containers", 0, "resources", "limits", "nvidia.com/gpu"), 1)
    [volume] = rig.all("Deployment", "a")["train"].spec["template"]["spec"]["volumes"]
    there = {name: each.data["run"] for name, each in rig.all("ConfigMap", "a").items()}
    assert (there, rig.gpus_held) == ({"script": "1", volume["configMap"]["name"]: "2"}, 4)


def test_another_pod_set_counts_only_when_it_is_queued_again():
    rig, [group] = Rig(), SAMPLES["RayCluster"].spec["workerGroupSpecs"]
    rig.create(held(sample("RayCluster")))
    edit(rig, "RayCluster", ("workerGroupSpecs",), [group, group | {"groupName": "more"}])
    assert "berth pause raycluster/train" in rig.workload().status.message_if("berth.dev/ChangeWaits", "True")
    rig.set_active(False)
    rig.set_active(True)
    assert (pods(rig, "RayCluster"), rig.gpus_held) == (5, 17)
