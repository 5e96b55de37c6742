"""Each kind of job, from the hub to a cluster and back."""

import pytest

from berth.api.codec import FieldError, convert
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION, is_implied
from berth.api.job_kind import JobKind
from berth.api.job_kinds import ClusterTrainingRuntime, RayCluster
from berth.api.kueue import MULTIKUEUE, PRIORITY_LABEL, JobKey, WorkloadPriorityClass
from berth.api.meta import Condition, MetaWithFinalizers, OwnerReference
from berth.api.pod import Pod, PodStatus
from berth.api.resource_quota import ResourceQuota
from berth.dispatch.jobs.declared import adapters_of
from berth.dispatch.jobs.documents import at, with_value
from berth.dispatch.jobs.kinds import ADAPTERS, POD_SET_ANNOTATION, Unread, adapted, not_served, owner_of
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.jobs.workloads import workload_for
from berth.dispatch.webhook import kinds as webhook
from berth.errors import InputError
from tests.dispatch.builders import job, make, pod_spec
from tests.dispatch.kinds import SAMPLES, Rig, condition, counts, held, replicated, runtime, sample, template

EACH_KIND = pytest.mark.parametrize("kind", SAMPLES)
RUNTIMES = {"torch": convert(runtime(), ClusterTrainingRuntime)}


def adapter(manifest):
    return adapted(held(manifest), lambda _: RUNTIMES)


def templates(rig, kind):
    """Of the copy's pod sets, as its operator would read them."""
    return {
        each.name: each.template
        for each in adapted(rig.all(kind, "a")["train"], lambda _: RUNTIMES).pod_sets()
    }


@EACH_KIND
def test_it_goes_to_the_one_cluster_where_all_its_pod_sets_fit_and_its_end_or_readiness_returns(kind):
    rig = Rig(9, small=[4, 4], scattered=[2] * 9, a=[4, 4, 4])
    rig.create(held(sample(kind)))
    assert rig.where(kind) == {"a": ["train"]}
    assert {each.name: each.count for each in rig.workload().spec.pod_sets} == SAMPLES[kind].counts
    copy = adapted(rig.all(kind, "a")["train"], lambda _: RUNTIMES)
    assert (rig.gpus_held, copy.suspended, copy.is_dispatched) == (9, False, False)
    assert copy.pods_due() == SAMPLES[kind].counts
    assert rig.summary(kind).state == "Starting"

    rig.change(kind, "train", "a", status=SAMPLES[kind].ready)
    start_pods(rig, kind)
    assert rig.workload().status.holds("PodsReady")
    assert rig.summary(kind).state == "Running"
    assert rig.all(kind)["train"].status == (SAMPLES[kind].ready if copy.is_mirrored else {})
    if ended := SAMPLES[kind].ended:
        rig.change(kind, "train", "a", status=ended)
        assert (rig.summary(kind).state, rig.gpus_held, rig.workload().finished) == ("Succeeded", 0, True)


def start_pods(rig, kind, name="train"):
    for pod_set, count in SAMPLES[kind].counts.items():
        for index in range(count):
            marks = {POD_SET_ANNOTATION: f"{kind}/{name}/{pod_set}"}
            pod = make(Pod, f"{name}-{pod_set}-{index}", pod_spec(0, nodeName="n0"), annotations=marks)
            rig.create(Pod(pod.metadata, pod.spec, PodStatus("Running")), cluster="a")


@EACH_KIND
def test_it_waits_whole_for_quota_and_a_pause_frees_that(kind):
    rig = Rig(17)
    rig.create(held(sample(kind)), held(sample(kind, "second")))
    assert (rig.where(kind), rig.summary(kind, "second").state) == ({"a": ["train"]}, "Waiting")
    start_pods(rig, kind)
    rig.set_active(False)
    assert (rig.where(kind), rig.summary(kind).state) == ({}, "Stopping")
    for pod in rig.all("Pod", "a"):
        rig.delete("Pod", pod, "a")
    assert rig.where(kind) == {"a": ["second"]}
    assert f"berth resume {kind.lower()}/train" in rig.summary(kind).reason
    on_hub = adapted(rig.all(kind)["train"])
    assert on_hub.held_spec() == on_hub.spec


@EACH_KIND
def test_it_is_preempted_whole(kind):
    rig = Rig(9, queue={"preemption": {"withinClusterQueue": "LowerPriority"}})
    rig.cache.put(convert({"metadata": {"name": "high"}, "value": 1}, WorkloadPriorityClass))
    rig.create(held(sample(kind)))
    rig.create(job("urgent", labels={PRIORITY_LABEL: "high"}).item)
    assert (rig.where(kind), rig.where("Job"), rig.gpus_held) == ({}, {"a": ["urgent"]}, 1)


@EACH_KIND
def test_every_pod_gets_its_flavors_nodes_and_says_whose_it_is(kind):
    rig = Rig(flavors={"any": {"nodeLabels": {"kubernetes.io/os": "linux"}}})
    rig.create(held(sample(kind)))
    for name, each in templates(rig, kind).items():
        assert each["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
        assert "schedulingGates" not in each["spec"]
        pod = make(Pod, "p", annotations=each["metadata"]["annotations"])
        assert owner_of(pod) == (JobKey(kind, "default", "train"), name)


STAGED = [
    replicated("prepare", 1, 1),
    replicated("train", 2, 1, replicas=2, dependsOn=[{"name": "prepare", "status": "Complete"}]),
    replicated("watch", 1, 1),
]
EXCLUSIVE = with_value(
    replicated("train", 2, 1),
    ("template", "metadata", "annotations", "alpha.jobset.sigs.k8s.io/exclusive-topology"),
    "r",
)


@pytest.mark.parametrize(
    ("kind", "changes", "gangs"),
    [
        ("JobSet", {}, {"driver workers": 3}),
        ("JobSet", {"replicatedJobs": STAGED}, {"prepare watch": 2, "train": 4}),
        ("JobSet", {"startupPolicy": {"startupPolicyOrder": "InOrder"}}, {"workers": 2}),
        ("JobSet", {"replicatedJobs": [EXCLUSIVE]}, {}),
        ("RayJob", {}, {"head gpus": 3}),
        ("MPIJob", {}, {"worker": 2}),
        ("MPIJob", {"launcherCreationPolicy": "AtStartup"}, {"launcher worker": 3}),
        ("TrainJob", {}, {}),
        ("LeaderWorkerSet", {}, {}),
    ],
)
def test_a_gang_has_only_pods_that_are_made_together(kind, changes, gangs):
    rig, found = Rig(), {}
    rig.create(held(sample(kind, **changes)))
    for name, each in templates(rig, kind).items():
        if gang := each["metadata"]["labels"].get(GANG_LABEL):
            found.setdefault((gang, int(each["metadata"]["annotations"][GANG_SIZE_ANNOTATION])), []).append(
                name
            )
    assert {" ".join(names): size for (_, size), names in found.items()} == gangs
    assert all(is_implied(f"default/{gang}") for gang, _ in list(found)[1:])


def test_pods_that_are_made_later_keep_their_room_until_they_are_done():
    rig = Rig(a=[6])
    rig.create(held(sample("JobSet", replicatedJobs=STAGED)), job("other").item)
    assert (rig.where("Job"), rig.gpus_held) == ({}, 6)
    rig.change("JobSet", "train", "a", status={"replicatedJobsStatus": [counts("prepare", succeeded=1)]})
    assert rig.where("Job") == {"a": ["other"]}
    assert [(each.name, each.count) for each in rig.workload().status.reclaimable_pods] == [("prepare", 1)]


def test_a_job_set_that_may_restart_keeps_all_its_quota():
    rig = Rig()
    rig.create(held(sample("JobSet", failurePolicy={"maxRestarts": 1})))
    rig.change("JobSet", "train", "a", status={"replicatedJobsStatus": [counts("driver", succeeded=1)]})
    assert not rig.workload().status.reclaimable_pods


def test_a_resource_quota_never_narrows_a_kind_whose_operator_makes_all_pods():
    rig = Rig()
    rig.create(make(ResourceQuota, "q", {"hard": {"pods": "2"}}), cluster="a")
    rig.create(held(sample("Deployment")))
    assert "never has enough pods for 3 pods" in rig.summary("Deployment").reason


@pytest.mark.parametrize("has_run", [False, True])
def test_a_copy_without_pods_is_withdrawn_unless_some_have_run(has_run):
    rig = Rig(a=[8, 8], b=[8, 8])
    rig.create(held(sample("JobSet")))
    if has_run:
        start_pods(rig, "JobSet")
        for pod in rig.all("Pod", "a"):
            rig.delete("Pod", pod, "a")
    rig.rest(150)
    assert rig.where("JobSet") == {"a" if has_run else "b": ["train"]}


def test_a_cluster_gets_a_kind_once_it_has_its_crd_and_runtime():
    rig = Rig()
    rig.cache.set_unread_kinds({"TrainJob": not_served(ADAPTERS["TrainJob"].model.resource)}, "a")
    rig.delete("ClusterTrainingRuntime", "torch", "a")
    rig.create(held(sample("TrainJob")))
    assert "a: it has no kind TrainJob in trainer.kubeflow.org/v1alpha1" in rig.summary("TrainJob").reason
    rig.cache.set_unread_kinds({}, "a")
    rig.create(job("any").item)
    rig.rest(10)
    assert "a: ClusterTrainingRuntime torch does not exist" in rig.summary("TrainJob").reason
    rig.create(RUNTIMES["torch"], cluster="a")
    assert rig.where("TrainJob") == {"a": ["train"]}


def test_a_kind_that_cannot_be_read_is_silence_and_not_death():
    rig = Rig(a=[8, 8], b=[8, 8])
    rig.create(held(sample("JobSet")))
    rig.cache.set_unread_kinds({"JobSet": Unread("the hub may not read JobSets there")}, "a")
    rig.set_active(False)
    rig.set_active(True)
    rig.rest(1000)
    assert (rig.where("JobSet"), rig.summary("JobSet").state) == ({"a": ["train"]}, "Unreachable")


def test_the_ray_cluster_of_a_ray_job_is_no_copy():
    rig = Rig()
    rig.create(held(sample("RayJob")))
    parent = rig.all("RayJob", "a")["train"].metadata
    owner = OwnerReference("ray.io/v1", "RayJob", "train", parent.uid, True)
    metadata = MetaWithFinalizers(
        "train-x",
        "",
        "default",
        labels=parent.labels,
        annotations=parent.annotations,
        owner_references=(owner,),
    )
    rig.create(RayCluster(metadata, SAMPLES["RayCluster"].spec), cluster="a")
    assert list(rig.cache.copies_of) == [JobKey("RayJob", "default", "train")]


def test_jobs_of_two_kinds_may_have_one_name():
    rig = Rig()
    rig.create(job().item, held(sample("JobSet")))
    assert rig.where("Job") == rig.where("JobSet") == {"a": ["train"]}


@pytest.mark.parametrize("kind", [kind for kind, each in SAMPLES.items() if each.ended])
@pytest.mark.parametrize("ending", ["Complete", "Failed"])
def test_an_outcome_is_rebuilt_from_a_clusters_record(kind, ending):
    outcome = convert(condition(ending), Condition)
    rebuilt = adapter(sample(kind)).ended_as(outcome, 1, 0).outcome
    assert (rebuilt.type, rebuilt.last_transition_time) == (ending, outcome.last_transition_time)


def ray(cluster=(), **group):
    return (
        SAMPLES["RayCluster"].spec
        | dict(cluster)
        | {"workerGroupSpecs": [{"groupName": "w", "template": template(1)} | group]}
    )


@pytest.mark.parametrize(
    ("spec", "workers", "head_cpu"),
    [
        (ray(), 0, 0),
        (ray(replicas=2, numOfHosts=4), 8, 0),
        (ray(replicas=1, minReplicas=3), 3, 0),
        (ray(replicas=9, maxReplicas=5), 5, 0),
        (ray(replicas=2, suspend=True), 0, 0),
        (ray({"enableInTreeAutoscaling": True}, replicas=1, maxReplicas=5), 5, 500),
        (ray({"gcsFaultToleranceOptions": {"redisAddress": "r"}}), 0, 200),
    ],
)
def test_ray_is_charged_for_what_its_operator_makes(spec, workers, head_cpu):
    made = adapter(sample("RayCluster", **spec))
    head, group = WorkloadInfo.of(workload_for(made, {}, {})).pod_sets
    assert (group.count, head.requests().get("cpu", 0)) == (workers, head_cpu)
    assert at(made.copy_spec(made.pod_sets()), "headGroupSpec", "template", "spec") == template(1)["spec"]


@pytest.mark.parametrize(("launcher_is_node", "expected"), [(False, [1, 4]), (True, [1, 3])])
def test_a_train_job_with_mpi_has_one_launcher(launcher_is_node, expected):
    manifest = runtime()
    launcher = manifest["spec"]["template"]["spec"]["replicatedJobs"][1] | {"name": "launcher"}
    manifest["spec"]["template"]["spec"]["replicatedJobs"] = [launcher, replicated("node", 1, 1)]
    manifest["spec"]["mlPolicy"] = {"mpi": {"runLauncherAsNode": launcher_is_node}}
    runtimes = {"torch": convert(manifest, ClusterTrainingRuntime)}
    made = adapted(held(sample("TrainJob", trainer={"numNodes": 4})), lambda _: runtimes)
    assert [each.count for each in made.pod_sets()] == expected


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("RayJob", {"shutdownAfterJobFinishes": False}, "spec.shutdownAfterJobFinishes: .* set it to true"),
        ("RayJob", {"clusterSelector": {"ray.io/cluster": "c"}}, "spec.clusterSelector"),
        ("RayCluster", ray({"enableInTreeAutoscaling": True}), r"workerGroupSpecs\[0\].maxReplicas: not set"),
        ("RayCluster", ray(groupName="head"), "called 'head'"),
        ("JobSet", {"managedBy": "example.com/other"}, "spec.managedBy: it is 'example.com/other'"),
        ("JobSet", {"replicatedJobs": [replicated(f"j{n}", 1, 1) for n in range(19)]}, "19 pod templates"),
        (
            "JobSet",
            {"replicatedJobs": [replicated("j", "2", 1)]},
            r"replicatedJobs\[0\].*parallelism: '2' is no count",
        ),
        (
            "PyTorchJob",
            {"pytorchReplicaSpecs": {"Worker": {"replicas": 1}}},
            "Worker.template.spec.containers",
        ),
        ("TrainJob", {"runtimeRef": {"name": "other"}}, "ClusterTrainingRuntime other does not exist"),
    ],
)
def test_what_cannot_be_queued_names_its_field(kind, changes, message):
    with pytest.raises(FieldError, match=message):
        workload_for(adapter(sample(kind, **changes)), {}, {})


@pytest.mark.parametrize(
    ("labels", "annotations", "expected"),
    [
        (
            {"jobset.sigs.k8s.io/jobset-name": "j", "jobset.sigs.k8s.io/replicatedjob-name": "w"},
            {},
            "JobSet j w",
        ),
        ({"ray.io/cluster": "j", "ray.io/group": "headgroup"}, {}, "RayCluster j head"),
        (
            {
                f"training.kubeflow.org/{key}": value
                for key, value in (
                    ("job-name", "j"),
                    ("operator-name", "mpi-operator"),
                    ("job-role", "launcher"),
                )
            },
            {},
            "MPIJob j launcher",
        ),
        (
            {"ray.io/cluster": "my-job-x7k2p", "kueue.x-k8s.io/podset": "head"},
            {"kueue.x-k8s.io/workload": "rayjob-my-job-1a2b3"},
            "RayJob my-job head",
        ),
    ],
)
def test_beside_kueue_a_pod_is_known_by_its_operators_labels_or_kueues(labels, annotations, expected):
    key, pod_set = owner_of(make(Pod, "p", labels=labels, annotations=annotations))
    assert f"{key.kind} {key.name} {pod_set}" == expected


def declared(**more):
    pod_sets = [
        {"name": "head", "template": "spec.head"},
        {"name": "workers", "template": "spec.groups[0].pod", "count": "spec.groups[0].size"},
        {"name": "absent", "template": "spec.absent"},
    ]
    spec = {"apiVersion": "example.com/v1", "kind": "Team", "plural": "teams", "suspend": "spec.run.stopped"}
    return make(JobKind, "teams", spec | {"podSets": pod_sets} | more)


@pytest.mark.parametrize(
    ("more", "ended"),
    [
        ({"managedBy": "spec.manager"}, {"conditions": [condition("Succeeded")]}),
        ({"phase": "status.state.name", "succeeded": "DONE"}, {"state": {"name": "DONE"}}),
    ],
)
def test_a_declared_kind_needs_no_code(more, ended):
    [team] = adapters_of([declared(**more)])
    rig, spec = Rig(declared=(team,)), {"head": template(1), "groups": [{"size": 2, "pod": template(4)}]}
    rig.create(held(sample("JobSet") | {"spec": spec}, team.model))
    on_hub, copy = (rig.all("Team", cluster)["train"].spec for cluster in ("", "a"))
    assert (rig.gpus_held, copy["run"], "manager" in copy) == (9, {"stopped": False}, False)
    # Without managedBy, only its suspension keeps the hub's own operator from running it.
    assert (on_hub["run"]["stopped"], on_hub.get("manager")) == (
        (False, MULTIKUEUE) if team.is_mirrored else (True, None)
    )
    rig.change("Team", "train", "a", status=ended)
    rig.rest(4000)
    assert (rig.summary("Team").state, rig.gpus_held, rig.where("Team")) == ("Succeeded", 0, {})


def test_a_declaration_cannot_take_a_kind_that_berth_reads():
    taken = []
    assert (
        adapters_of([declared(kind=kind) for kind in ("Job", "JobSet", "Secret", "Workload")], taken.append)
        == ()
    )
    assert len(taken) == 4


@EACH_KIND
def test_the_webhook_holds_it_once_and_refuses_a_queue_label_that_comes_late(kind):
    made = adapted(convert(sample(kind), ADAPTERS[kind].model))
    patch = {each["path"]: each["value"] for each in webhook.admit(made, None, "", ())}
    assert patch["/spec"] == held(sample(kind)).spec != made.spec
    was_held = adapted(held(sample(kind)))
    assert webhook.admit(was_held, was_held, "", ()) == []
    replaced = [each["path"] for each in webhook.admit(made, was_held, "", ())]
    assert ("/spec" in replaced) == (not made.is_mirrored)
    unlabelled = adapted(convert(sample(kind) | {"metadata": {}}, made.model))
    with pytest.raises(InputError, match=f"cannot be added to a {kind}"):
        webhook.admit(made, unlabelled, "", ())
