"""What a namespace may use, and what it is told of the others."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api.kueue import PRIORITY_LABEL, LocalQueue, WorkloadPriorityClass
from berth.api.meta import Namespace, ObjectMeta
from berth.api.pod_policies import PriorityClass
from berth.dispatch import other_namespaces
from berth.dispatch.actions import Event, UpdateStatus
from berth.dispatch.dry_run import dry_run
from berth.dispatch.finish import finish
from berth.dispatch.jobs.batch_job import BatchJob
from berth.dispatch.jobs.priorities import CLASSES_ANNOTATION
from berth.dispatch.jobs.workloads import workload_for
from berth.dispatch.queue.verdicts import INADMISSIBLE, Inadmissible
from berth.dispatch.step import step
from berth.explain.explanation import Explanation, Section
from berth.selfservice import privacy
from tests.dispatch.builders import NOW, fit_checker, hub, job, make, queue_spec

CLASSES = {name: WorkloadPriorityClass(ObjectMeta(name), 5) for name in ("low", "high")}
USUAL = PriorityClass(ObjectMeta("usual"), value=1, global_default=True)


def limited_to(names):
    return Namespace(ObjectMeta("default", annotations={} if names is None else {CLASSES_ANNOTATION: names}))


def submit(cache, made, namespace="default"):
    made = BatchJob(replace(made.item, metadata=replace(made.metadata, namespace=namespace)))
    workload = workload_for(made, CLASSES, {"usual": USUAL})
    cache.put(made.item)
    cache.put(replace(workload, metadata=replace(workload.metadata, uid=f"workload-{made.key.name}")))
    return cache.workloads[made.workload_key]


@pytest.mark.parametrize(
    ("allowed", "label", "of_pods", "refused"),
    [
        (None, "high", "system-node-critical", ""),
        ("low, batch", "low", "batch", ""),
        ("", "", "", ""),
        ("", "low", "", "low; name none"),
        ("low", "high", "", "high; use low, or none"),
        ("low", "low", "system-node-critical", "system-node-critical; use low, or none"),
    ],
)
def test_a_job_waits_while_its_namespace_may_not_use_its_class(allowed, label, of_pods, refused):
    cache = hub({"main": queue_spec({"any": 8})})
    cache.put(limited_to(allowed))
    state = submit(cache, job(labels={PRIORITY_LABEL: label} if label else {}, priorityClassName=of_pods))
    examined = list(dry_run(cache, NOW))
    assert bool(examined) == (not refused)
    if refused:
        assert state.reason.message == f"namespace default may not use the priority class {refused}"
        cache.put(limited_to(None))
        assert list(dry_run(cache, NOW)) == [state]


def test_what_is_written_on_a_job_names_only_jobs_of_its_own_namespace():
    cache = hub({"main": queue_spec({"any": 8})}, clusters={"only": fit_checker(8)})
    cache.put(make(LocalQueue, "main", {"clusterQueue": "main"}, namespace="other"))
    secret, big, own = submit(cache, job("secret"), "other"), submit(cache, job("big")), submit(cache, job())
    for each in secret, big, own:
        cache.due.take(each.job)
    cache.due.done(own.job, again=False)
    said = "Not enough nvidia.com/gpu. Some quota is held for other/secret, default/big."
    own.reason, own.reason_kind = Inadmissible(INADMISSIBLE, said), "new"
    cache.queue.unexplained.add(own.job)

    task = step(cache, NOW)
    status, event = task.requests
    assert (type(status), type(event)) == (UpdateStatus, Event)
    assert event.message == status.status.message_if("QuotaReserved", "False")
    assert event.message == said.replace("other/secret", "a job of another namespace (UID: workload-secret)")
    assert other_namespaces.named(event.message, {"workload-secret": secret.workload}) == said

    own.workload = replace(own.workload, status=status.status)
    finish(cache, task, NOW)
    assert not step(cache, NOW + timedelta(seconds=2)).requests
    assert own.explained_kind == "new"


def test_an_explanation_for_a_researcher_names_nothing_of_other_namespaces():
    holders = Section("Who", [], ["Job", "Amount"], [["other/secret", 8], ["ml/own", "1 nvidia.com/gpu"]])
    advice = ["Borrowed for other/secret.v2, ml/own.", "0/5 nodes"]
    shown = privacy.without(Explanation("job", "ml", "a", "Waiting.", [], [holders], advice), {"other"})
    assert shown.advice == ["Borrowed for (another namespace's), ml/own.", "0/5 nodes"]
    assert shown.now == [
        Section("Who", ["Left out: 1 of other namespaces."], holders.columns, holders.rows[1:])
    ]
