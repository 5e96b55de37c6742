"""Changes to a plan's input, and the differences that they make to its assignments."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeAlias

from berth.api.codec import FieldError
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.managed_clusters import GROUP, MAX_SCORE, AddOnPlacementScore
from berth.api.node import HOSTNAME
from berth.api.pod import Pod
from berth.errors import InputError
from berth.manifests.reader import Manifest
from berth.plan.budgets import with_status
from berth.plan.expansion import Expansion
from berth.plan.inputs import PlanInput, PlanOptions, plan
from berth.plan.problems import Problems
from berth.plan.snapshot import Snapshot
from berth.schedule.core.budgets import DrainBudgets
from berth.size.core.snapshot import PodView
from berth.size.core.taints import is_transient

MAX_NEW_NODES = 5000
HUB = ""

Input: TypeAlias = dict[str, list[Manifest]]
"""By cluster. What came with -f is under HUB."""
Assignments: TypeAlias = dict[tuple[str, str, str], str]
"""From kind, namespace and name to where it is. Empty for nowhere."""
Warn: TypeAlias = Callable[[str, str], None]
"""Is given a subject and its problem."""


class Difference(NamedTuple):
    kind: str
    namespace: str
    name: str
    before: str
    after: str


@dataclass(frozen=True)
class WhatIf:
    """Each is the text of a flag."""

    scores: Sequence[str] = ()
    lost: Sequence[str] = ()
    drained: Sequence[str] = ()
    added: Sequence[str] = ()

    def __bool__(self) -> bool:
        return any((self.scores, self.lost, self.drained, self.added))

    def applied_to(self, given: Input, options: PlanOptions, warn: Warn) -> Input:
        """`given` stays as it is. Raises InputError."""
        changed = {cluster: list(manifests) for cluster, manifests in given.items()}
        for text in self.scores:
            _set_score(changed[HUB], text)
        for text in self.added:
            _add_nodes(changed, text)
        for text in self.drained:
            manifests, index = _node(changed, "--drain", text)
            budgets = _budgets(given[text.rpartition("/")[0]], options.namespace)
            if objection := _drain(manifests, index, budgets, options.namespace):
                warn(f"--drain {text}", objection)
        for name in self.lost:
            _lose(changed, name, options.now)
        return changed


class RecordedInput(PlanInput):
    """It keeps the manifests as they came, so that they can be changed."""

    def __init__(self, options: PlanOptions, progress: Callable[[int], object]) -> None:
        super().__init__(options, progress)
        self._manifests: Input = {HUB: []}

    def differences(self, what_if: WhatIf) -> tuple[list[Difference], Problems]:
        differences, findings = compare(what_if, self._manifests, self.options)
        findings.errors[:0] = self.snapshot.findings.errors
        return differences, findings

    def _put(self, manifest: Manifest, cluster: str) -> None:
        self._manifests.setdefault(cluster, []).append(manifest)


def compare(what_if: WhatIf, given: Input, options: PlanOptions) -> tuple[list[Difference], Problems]:
    """With what is wrong with the changed input. Something that is gone afterwards is nowhere."""
    warnings: list[tuple[str, str]] = []
    changed = what_if.applied_to(given, options, lambda *warning: warnings.append(warning))
    (before, _), (after, findings) = _assignments(given, options), _assignments(changed, options)
    for warning in warnings:
        findings.name(*warning)
    pairs = ((key, before.get(key, ""), after.get(key, "")) for key in before | after)
    return [Difference(*key, was, now) for key, was, now in pairs if was != now], findings


def _assignments(given: Input, options: PlanOptions) -> tuple[Assignments, Problems]:
    plan_input = PlanInput(options._replace(explain=False))
    plan_input.add_all((cluster, each) for cluster, manifests in given.items() for each in manifests)
    decided = plan(plan_input)
    assignments = {
        ("Placement", each.namespace, each.name): ", ".join(each.decision.clusters)
        for each in decided.placements
    }
    assignments |= {("Job", each.namespace, each.name): each.cluster for each in decided.jobs or ()}
    assignments |= {
        ("Pod", pod.namespace, pod.name): pod.spec.node_name
        for pod in plan_input.snapshot.objects(Pod)
        if options.only in ("", pod.namespace)
    }
    assignments |= {("Pod", each.namespace, each.name): each.decision.node or "" for each in decided.pods()}
    return assignments, plan_input.snapshot.findings


def _set_score(manifests: list[Manifest], text: str) -> None:
    parts = re.fullmatch(r"([^/]+)/([^/]+)/(.+)=(-?[0-9]{1,3})", text)
    if not parts or abs(int(parts[4])) > MAX_SCORE:
        raise InputError(
            f"--score {text!r}: write CLUSTER/RESOURCE/SCORE=VALUE, with a value from -100 to 100"
        )
    cluster, resource, name, value = parts.groups()
    _find(manifests, "ManagedCluster", cluster, "--score")
    kind = AddOnPlacementScore.resource
    old = [
        each
        for each in manifests
        if (each.kind, _at(each.body, "metadata", "namespace"), _name(each)) == (kind.kind, cluster, resource)
    ]
    others = [
        item
        for each in old[-1:]
        for item in _list(each.body, "status", "scores")
        if _at(item, "name") != name
    ]
    body = {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"name": resource, "namespace": cluster},
        "status": {"scores": [*others, {"name": name, "value": int(value)}]},
    }
    manifests[:] = [
        *(each for each in manifests if not any(each is gone for gone in old)),
        Manifest("--score", body),
    ]


def _add_nodes(given: Input, text: str) -> None:
    like, _, count = text.rpartition("=")
    if not (like and count.isdecimal() and len(count) < 9 and 0 < int(count) <= MAX_NEW_NODES):
        raise InputError(
            f"--add-nodes {text!r}: write NODE=COUNT, for up to {MAX_NEW_NODES:,} more nodes like NODE"
        )
    manifests, index = _node(given, "--add-nodes", like)
    model = manifests[index]
    daemons = [each for each in manifests if _is_on(each, _name(model)) and _owner(each) == "DaemonSet"]
    slices = [each for each in manifests if _is_on(each, _name(model), "ResourceSlice")]
    had = sum(each.kind == "Node" and _name(each).startswith(f"{_name(model)}-new-") for each in manifests)
    taints = [
        each
        for each in _list(model.body, "spec", "taints")
        if not (key := str(_at(each, "key"))).startswith("node.kubernetes.io/") and not is_transient(key)
    ]
    for number in range(had + 1, had + int(count) + 1):
        name = f"{_name(model)}-new-{number}"
        metadata = {"name": name, "labels": _map(model.body, "metadata", "labels") | {HOSTNAME: name}}
        manifests.append(
            Manifest("--add-nodes", model.body | {"metadata": metadata, "spec": {"taints": taints}})
        )
        for each in slices:
            pool = _map(each.body, "spec", "pool")
            copy = _changed(
                each, "spec", nodeName=name, pool=pool | {"name": f"{pool.get('name')}-new-{number}"}
            )
            manifests.append(
                Manifest("--add-nodes", _changed(copy, "metadata", name=f"{_name(each)}-new-{number}").body)
            )
        for daemon in daemons:
            pod = _changed(
                _changed(daemon, "spec", nodeName=name), "metadata", name=f"{_name(daemon)}-new-{number}"
            )
            manifests.append(Manifest("--add-nodes", pod.body))


def _drain(manifests: list[Manifest], index: int, budgets: DrainBudgets, namespace: str) -> str:
    """As `kubectl drain --force`: a pod with a controller waits for a new node, and one without is gone.

    Gives what the disruption budgets hold against it.
    """
    node = manifests[index]
    manifests[index] = _changed(node, "spec", unschedulable=True)
    kept, evicted, refusal = [], [], ""
    for each in manifests:
        pod = _pod(each, namespace) if _is_on(each, _name(node)) else None
        if not pod or pod.finished or pod.is_daemon or _owner(each) == "Node":
            kept.append(each)
        elif objection := budgets.objection([pod]):
            kept.append(each)
            refusal = refusal or f"pod {pod.key} stays: {objection}"
        else:
            evicted.append(pod)
            if pod.metadata.controller:
                kept.append(Manifest(each.source, _changed(each, "spec", nodeName="").body | {"status": {}}))
    manifests[:] = kept
    delay = budgets.objection(evicted)
    return refusal or (delay and f"its pods cannot all move at once: {delay}")


def _budgets(manifests: list[Manifest], namespace: str) -> DrainBudgets:
    """What is wrong with them is said when the plan reads them."""
    snapshot, budgets = Snapshot(namespace), []
    if any(each.kind == "PodDisruptionBudget" for each in manifests):
        for each in manifests:
            snapshot.add(each)
    cluster = Expansion(snapshot).cluster
    for entry in snapshot.entries(PodDisruptionBudget):
        with suppress(FieldError):
            budgets.append(entry.item if entry.stored else with_status(entry.item, cluster))
    return DrainBudgets(budgets)


def _pod(manifest: Manifest, namespace: str) -> PodView | None:
    with suppress(InputError):
        return _changed(
            manifest, "metadata", namespace=_at(manifest.body, "metadata", "namespace") or namespace
        ).to(PodView)
    return None


def _lose(given: Input, name: str, now: datetime) -> None:
    """As it would be once the time-out has passed: unreachable, and with its Jobs queued again."""
    hub = given[HUB]
    cluster = hub[index := _find(hub, "ManagedCluster", name, "--lose")]
    taint = {"key": f"{GROUP}/unreachable", "effect": "NoSelect", "timeAdded": now.isoformat()}
    hub[index] = _changed(cluster, "spec", taints=[*_list(cluster.body, "spec", "taints"), taint])
    given.pop(name, None)
    for index, each in enumerate(hub):
        is_there = name in (
            _at(each.body, "status", "clusterName"),
            *_list(each.body, "status", "nominatedClusterNames"),
        )
        if each.kind == "Workload" and is_there and not any(_finished(each)):
            hub[index] = Manifest(each.source, each.body | {"status": {}})


def _finished(workload: Manifest) -> Iterator[bool]:
    for condition in _list(workload.body, "status", "conditions"):
        yield (_at(condition, "type"), _at(condition, "status")) == ("Finished", "True")


def _node(given: Input, flag: str, text: str) -> tuple[list[Manifest], int]:
    cluster, _, name = text.rpartition("/")
    if cluster not in given:
        raise InputError(f"{flag} {text!r}: no --cluster is called {cluster}")
    return given[cluster], _find(given[cluster], "Node", name, flag)


def _find(manifests: list[Manifest], kind: str, name: str, flag: str) -> int:
    for index in reversed(range(len(manifests))):
        if (manifests[index].kind, _name(manifests[index])) == (kind, name):
            return index
    near = get_close_matches(name, [_name(each) for each in manifests if each.kind == kind], 1)
    hint = "; for a node of a --cluster, write CLUSTER/NODE" if kind == "Node" else ""
    hint = f"; did you mean {near[0]}?" if near else hint
    raise InputError(f"{flag}: the input has no {kind} {name!r}{hint}")


def _is_on(manifest: Manifest, node: str, kind: str = "Pod") -> bool:
    return manifest.kind == kind and _at(manifest.body, "spec", "nodeName") == node


def _owner(pod: Manifest) -> str:
    owners = _list(pod.body, "metadata", "ownerReferences")
    return next((str(_at(each, "kind")) for each in owners if _at(each, "controller")), "")


def _name(manifest: Manifest) -> str:
    return str(_at(manifest.body, "metadata", "name"))


def _changed(manifest: Manifest, section: str, **fields: Any) -> Manifest:
    return Manifest(manifest.source, manifest.body | {section: _map(manifest.body, section) | fields})


def _list(value: Any, *path: str) -> list[Any]:
    return found if isinstance(found := _at(value, *path), list) else []


def _map(value: Any, *path: str) -> dict[str, Any]:
    return found if isinstance(found := _at(value, *path), dict) else {}


def _at(value: Any, *path: str) -> Any:
    """Manifests are not checked yet, so any step may be of the wrong type."""
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
