"""What is wrong with a hub's objects, and with a cluster's own queues."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches

from berth.api.kueue import (
    MULTIKUEUE,
    PLACEMENT_CONTROLLER,
    UNKNOWN_JOBS,
    ClusterQueue,
    MultiKueueCluster,
    Workload,
)
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.placement import Placement
from berth.api.pod import Pod
from berth.api.registration import JOINED_LABEL
from berth.dispatch.configuration import Configuration
from berth.dispatch.jobs.kinds import owner_of
from berth.dispatch.lifecycle.external import cluster_of_copy
from berth.dispatch.lifecycle.maintenance import is_cordoned
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.lifecycle.transitions import left
from berth.dispatch.queue.queues import Queues
from berth.dispatch.queue.verdicts import INADMISSIBLE
from berth.explain.idle import IDLE_MINUTES, IDLE_PERCENT, idle_gpus
from berth.explain.job import remedies
from berth.explain.ranking import scores_of
from berth.place.core.decide import decide
from berth.place.core.decision import PlacementResult
from berth.plan.snapshot import Snapshot
from berth.prometheus.client import Series
from berth.text import some_of

_NAMES_SHOWN = 5
_DEFAULT_GRACE_SECONDS = 30
_SLOW_STOP_SECONDS = 60
"""Beyond the grace period of the pods."""
_STUCK_SECONDS = 30 * 60
"""Longer than a large image takes to pull, or a node to boot."""
_BIND = "create a ManagedClusterSetBinding in {namespace}, named after a set that exists, such as global"
_FOR_PLACEMENT = {
    "NoManagedClusterSetBindings": _BIND,
    "NoIntersection": "bind one of spec.clusterSets in {namespace}, or remove that field",
    "AllManagedClusterSetsEmpty": "run `berth join` for a cluster, or label one into the set",
    "NoManagedClusterMatched": "see `berth explain placement {name} -n {namespace}`",
}
_FOR_QUEUE = {
    "Stopped": "set its stopPolicy to None",
    "FlavorNotFound": "create the ResourceFlavor",
    "AdmissionCheckNotFound": "create the AdmissionCheck, or remove it from the queue",
    "AdmissionCheckInactive": "put the AdmissionCheck right, or start its controller",
    "ClusterQueueDoesNotExist": "create the ClusterQueue, or delete this LocalQueue",
}

_Published = dict[str, dict[str, set[str]]]
"""The names of the scores, by cluster and object."""


@dataclass(frozen=True)
class Mistake:
    subject: str
    problem: str
    fix: str


def of_placements(hub: Snapshot, now: datetime) -> Iterator[Mistake]:
    for error in hub.findings.errors:
        yield Mistake("An object", str(error), "correct it")
    fleet, scores = hub.fleet(), hub.objects(AddOnPlacementScore)
    published: _Published = {}
    for each in scores:
        published.setdefault(each.namespace, {})[each.name] = {item.name for item in each.status.scores}
    for placement in hub.objects(Placement):
        yield from _of_placement(decide(placement, fleet, now), published)
    yield from _of_scores(scores)


def of_dispatch(
    configuration: Configuration, with_access: Collection[str], *, standalone: bool
) -> Iterator[Mistake]:
    queues, offered = configuration.queues, set[str]()
    for name in filter(queues.is_own, queues.checks):
        route = configuration.routes.by_check[name]
        offered.update(each.name for each in route.candidates)
        if route.problem:
            yield Mistake(
                f"AdmissionCheck {name}", f"it is inactive: {route.problem}", "put right what it names"
            )
    yield from _of_queues(queues, standalone=standalone)
    if closed := sorted(offered.difference(with_access)):
        problem = "a queue may choose it, but it has no MultiKueueCluster"
        yield Mistake(f"Cluster {some_of(closed, _NAMES_SHOWN)}", problem, "run `berth join --job-namespace`")


def of_closed_namespaces(queues: Queues, accesses: Collection[MultiKueueCluster]) -> Iterator[Mistake]:
    if not accesses or any(each.namespaces is None for each in accesses):
        return
    opened = {name for each in accesses for name in each.namespaces or ()}
    for namespace in sorted({each.namespace for each in queues.local.values()} - opened):
        fix = f"run `berth join` again for a cluster, and add --job-namespace {namespace}"
        yield Mistake(
            f"Namespace {namespace}", "it has a LocalQueue, but no cluster is open to its Jobs", fix
        )


def of_jobs(jobs: Iterable[JobSummary], queues: Queues, *, standalone: bool) -> Iterator[Mistake]:
    def should_leave(job: JobSummary) -> bool:
        queue = queues.behind(f"{job.namespace}/{job.queue}")
        return standalone or bool(queue and queue.activity.reason != "NoMultiKueueCheck")

    if local := [
        f"{each.namespace}/{each.name}" for each in jobs if each.state == "Local" and should_leave(each)
    ]:
        problem = "it has a queue but no managedBy, so it is not dispatched"
        yield Mistake(f"Job {some_of(local, _NAMES_SHOWN)}", problem, "create it again, with the hub running")


def of_stuck_jobs(
    jobs: Iterable[JobSummary], workloads: Iterable[Workload], now: datetime
) -> Iterator[Mistake]:
    by_job = {each.job_key: each for each in workloads if not each.finished}
    alike: dict[tuple[str, str], list[str]] = {}
    for job in jobs:
        workload = by_job.get(job.key)
        if job.state in ("Degraded", "Unreachable"):
            fix = "; or, ".join(remedies(job, workload))
        elif workload and _is_stuck_before_its_start(job, workload, now):
            fix = f"see what would let it start with `berth explain job {job.argument} -n {job.namespace}`"
        elif job.state == "Stopping" and workload and _is_slow_to_stop(workload, now):
            fix = (
                f"see what holds its pods on {cluster_of_copy(workload) or 'its cluster'}, such as a "
                "finalizer or a node that is down; if none is left, read the log of the hub"
            )
        else:
            continue
        alike.setdefault((f"it is {job.state}: {job.reason}", fix), []).append(str(job.key))
    for (problem, fix), names in alike.items():
        yield Mistake(f"Job {some_of(names, _NAMES_SHOWN)}", problem, fix)


def _is_stuck_before_its_start(job: JobSummary, workload: Workload, now: datetime) -> bool:
    """Waiting for its turn, or for room, is not being stuck."""
    if job.state in ("Sending", "Starting"):
        since = workload.status.since("Admitted")
    else:
        reserved = workload.status.condition("QuotaReserved")
        is_set_aside = job.state == "Waiting" and reserved and reserved.reason == INADMISSIBLE
        since = reserved.last_transition_time if reserved and is_set_aside and workload.spec.active else None
    return bool(since) and left(since, _STUCK_SECONDS, now) < 0


def _is_slow_to_stop(workload: Workload, now: datetime) -> bool:
    specs = (each.template.get("spec", {}) for each in workload.spec.pod_sets)
    grace = max(
        (each.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS) for each in specs), default=0
    )
    return left(workload.status.since("Evicted"), grace + _SLOW_STOP_SECONDS, now) < 0


def of_access(access: MultiKueueCluster, *, is_explained: bool) -> Iterator[Mistake]:
    """`is_explained` says that a fault of its credential has been found already."""
    subject = f"MultiKueueCluster {access.name}"
    if not is_explained and (outage := access.status.message_if("Active", "False")):
        fix = "let the hub reach it with the rights named there; Kueue can take 5 minutes to try again"
        yield Mistake(subject, f"it is not active, so it gets no Jobs: {outage}", fix)
    if is_cordoned(access):
        yield Mistake(
            subject,
            "it is cordoned, so it gets no new Jobs",
            f"run `berth uncordon {access.name}` when it is ready",
        )
    if unknown := access.status.message_if(UNKNOWN_JOBS, "True"):
        yield Mistake(subject, unknown, f"let them finish, or delete them on {access.name} with kubectl")


def of_idle_gpus(
    cluster: str, series: list[Series] | str, pods: Collection[Pod], now: datetime
) -> Iterator[Mistake]:
    """`series` may instead say why there are none."""
    if isinstance(series, str) or not series:
        why = series or "Prometheus has no DCGM_FI_DEV_GPU_UTIL"
        fix = "give --prometheus one that scrapes NVIDIA's DCGM exporter there"
        yield Mistake(f"Cluster {cluster}", f"its idle GPUs are not known: {why}", fix)
        return
    owners = {each.key: found[0] for each in pods if (found := owner_of(each))}
    idle = Counter[str]()
    for by_pod in idle_gpus(series, pods, now).values():
        for pod, count in by_pod.items():
            idle[f"{owners[pod].kind} {owners[pod]}" if pod in owners else f"Pod {pod}"] += count
    for subject, count in idle.most_common():
        problem = f"{count} of its GPUs stayed under {IDLE_PERCENT}% busy for {IDLE_MINUTES} minutes"
        yield Mistake(
            f"{subject} on {cluster}", problem, "ask its owner to read its logs, and to stop it if it hangs"
        )


def credential_fix(access: MultiKueueCluster) -> str:
    if JOINED_LABEL in access.metadata.labels:
        return f"run `berth join {access.name}` again"
    return "apply examples/beside-ocm/access.yaml to the cluster again, with a Role for each open namespace"


def of_stray_copies(
    cluster: str, copies: Iterable[Workload], hub: Mapping[str, Workload]
) -> Iterator[Mistake]:
    """Beside Kueue. It collects the copies that have no Workload on the hub, and no others."""
    for copy in copies:
        if (workload := hub.get(copy.key)) and cluster not in (workload.cluster, cluster_of_copy(workload)):
            problem = "the hub does not have it on that cluster, so its Job may run twice"
            job = copy.metadata.controller
            fix = f"delete it there{f', with its {job.kind} {job.name}' if job else ''}"
            yield Mistake(f"Workload {copy.key} on {cluster}", problem, fix)


def _of_placement(decision: PlacementResult, published: _Published) -> Iterator[Mistake]:
    placement = decision.placement
    subject = f"Placement {placement.key}"
    if decision.misconfiguration:
        yield Mistake(subject, decision.misconfiguration, "correct that field")
    elif fix := _FOR_PLACEMENT.get(decision.reason):
        yield Mistake(
            subject, decision.message, fix.format(namespace=placement.namespace, name=placement.name)
        )
    ranked = {name: published.get(name, {}) for name, _ in decision.ranking}
    for source in scores_of(placement):
        wanted = f"{source.resource_name}/{source.score_name}"
        offers = {cluster: scores.get(source.resource_name) for cluster, scores in ranked.items()}
        # An object with no scores at all is a mistake of its own.
        lacking = sorted(
            cluster
            for cluster, items in offers.items()
            if items is None or (items and source.score_name not in items)
        )
        if lacking:
            others = {
                f"{name}/{item}"
                for cluster in lacking
                for name, items in ranked[cluster].items()
                for item in items
            }
            same_item = [name for name in sorted(others) if name.endswith(f"/{source.score_name}")]
            near = same_item or get_close_matches(wanted, others, 1)
            fix = (
                f"they have {near[0]}; name that in addOn"
                if near
                else "publish it, or set it with `berth score set`"
            )
            yield Mistake(
                subject,
                f"score {wanted} is missing on {some_of(lacking, _NAMES_SHOWN)}, and counts as 0",
                fix,
            )


def _of_scores(scores: Iterable[AddOnPlacementScore]) -> Iterator[Mistake]:
    empty: dict[str, list[str]] = {}
    for each in scores:
        if not each.status.scores:
            empty.setdefault(each.name, []).append(each.namespace)
    for name, clusters in empty.items():
        fix = "`kubectl apply` drops a status; use `berth score set`, or see why in `berth score list`"
        yield Mistake(
            f"AddOnPlacementScore {name}", f"it has no scores on {some_of(clusters, _NAMES_SHOWN)}", fix
        )


def _of_queues(queues: Queues, *, standalone: bool) -> Iterator[Mistake]:
    for name, queue in queues.by_name.items():
        # Beside Kueue, a queue may well keep its Jobs on the hub.
        if not queue.activity.active and (standalone or queue.activity.reason != "NoMultiKueueCheck"):
            fix = _FOR_QUEUE.get(queue.activity.reason, "correct its spec")
            yield Mistake(f"ClusterQueue {name}", f"it admits nothing: {queue.activity.message}", fix)
        elif queue.spec.namespace_selector is None:
            yield Mistake(
                f"ClusterQueue {name}",
                "it has no namespaceSelector, so it admits nothing",
                "write `namespaceSelector: {}`",
            )
        for each in queue.policies.ignored if standalone else ():
            yield Mistake(f"ClusterQueue {name}", f"berth does not honour {each}", "correct that annotation")
    for key in queues.local:
        if (activity := queues.local_activity(key)).reason in _FOR_QUEUE:
            yield Mistake(f"LocalQueue {key}", activity.message, _FOR_QUEUE[activity.reason])


def of_copied_checks(cluster: str, theirs: Iterable[ClusterQueue], hub: Queues) -> Iterator[Mistake]:
    hub_only = {
        name
        for name, each in hub.checks.items()
        if each.spec.controller_name in (MULTIKUEUE, PLACEMENT_CONTROLLER)
    }
    for queue in theirs:
        rules = (queue.spec.get("admissionChecksStrategy") or {}).get("admissionChecks") or ()
        if copied := sorted(hub_only & {rule.get("name") for rule in rules}):
            problem = (
                f"it has the hub's admission checks {', '.join(copied)}, which nothing there ever passes"
            )
            yield Mistake(
                f"ClusterQueue {queue.name} on {cluster}",
                problem,
                "remove them there, and from whatever writes that queue",
            )
