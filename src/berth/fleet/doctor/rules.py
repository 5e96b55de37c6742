"""What is wrong with a hub's objects, and with a cluster's own queues."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from berth.dispatch.api import MULTIKUEUE, PLACEMENT_CONTROLLER, ClusterQueue
from berth.dispatch.core.queues import Queues
from berth.fleet.explain.ranking import scores_of
from berth.fleet.plan.findings import some_of
from berth.objects.fleet import AddOnPlacementScore
from berth.place.decision import Decision

_NAMES_SHOWN = 5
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
    "ClusterQueueDoesNotExist": "create the ClusterQueue",
}


@dataclass(frozen=True)
class Mistake:
    subject: str
    problem: str
    fix: str


def of_placement(decision: Decision, scores: Sequence[AddOnPlacementScore]) -> Iterator[Mistake]:
    placement = decision.placement
    subject = f"Placement {placement.key}"
    if decision.misconfiguration:
        yield Mistake(subject, decision.misconfiguration, "correct that field")
    elif fix := _FOR_PLACEMENT.get(decision.reason):
        yield Mistake(
            subject, decision.message, fix.format(namespace=placement.namespace, name=placement.name)
        )
    ranked = {name for name, _ in decision.ranking}
    published = {
        (each.namespace, f"{each.name}/{item.name}") for each in scores for item in each.status.scores
    }
    for source in scores_of(placement):
        wanted = f"{source.resource_name}/{source.score_name}"
        empty = {
            each.namespace for each in scores if each.name == source.resource_name and not each.status.scores
        }
        if lacking := sorted(name for name in ranked - empty if (name, wanted) not in published):
            others = {name for cluster, name in published if cluster in lacking}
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


def of_scores(scores: Iterable[AddOnPlacementScore]) -> Iterator[Mistake]:
    empty: dict[str, list[str]] = {}
    for each in scores:
        if not each.status.scores:
            empty.setdefault(each.name, []).append(each.namespace)
    for name, clusters in empty.items():
        fix = "`kubectl apply` drops a status; use `berth score set`, or see why in `berth score list`"
        yield Mistake(
            f"AddOnPlacementScore {name}", f"it has no scores on {some_of(clusters, _NAMES_SHOWN)}", fix
        )


def of_queues(
    queues: Queues, own_checks: Iterable[tuple[str, str]], *, standalone: bool
) -> Iterator[Mistake]:
    """`own_checks` has each inactive check of berth's, with the cause."""
    for name, cause in own_checks:
        yield Mistake(f"AdmissionCheck {name}", f"it is inactive: {cause}", "put right what it names")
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
