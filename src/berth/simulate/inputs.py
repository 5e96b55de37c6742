"""From the manifests of a hub and its clusters to the fleet on which a trace is replayed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from berth.api.kueue import GROUP
from berth.api.node_groups import SIZING_POLICIES, NodeGroups
from berth.api.sizing import SizingPolicy
from berth.errors import InputError
from berth.manifests.reader import Manifest
from berth.plan.inputs import PlanOptions
from berth.plan.jobs import Fleet
from berth.plan.passed_over import PassedOver
from berth.plan.snapshot import Snapshot
from berth.plan.sources import read_sources
from berth.plan.what_if import HUB, Input, WhatIf
from berth.schedule.config.settings import load_settings
from berth.simulate.run import START


class Scenario(NamedTuple):
    """What differs in a second simulation. Each is the text of a flag."""

    queues: Sequence[str] = ()
    add_nodes: Sequence[str] = ()
    lose: Sequence[str] = ()

    def __str__(self) -> str:
        flags = self._asdict().items()
        return " ".join(f"--{flag.replace('_', '-')} {each}" for flag, texts in flags for each in texts)


class SimulatedFleet(NamedTuple):
    fleet: Fleet
    sized: Input
    """The manifests of each cluster that has a SizingPolicy."""


def read_fleets(
    files: Sequence[str],
    clusters: Sequence[str],
    scenario: Scenario,
    namespace: str,
    kueue_namespace: str,
    *,
    fair_sharing: bool = False,
    recursive: bool = False,
) -> dict[str, SimulatedFleet]:
    """As it is given and, if the scenario changes anything, as it would be. Raises InputError."""
    given: Input = {HUB: []}
    for cluster, manifest in read_sources(files, clusters, _stop, recursive=recursive):
        if cluster == HUB and manifest.kind == SizingPolicy.resource.kind:
            fix = "give it with --cluster NAME=FILE, for the cluster that it sizes"
            raise InputError(
                f"{manifest.source}: a SizingPolicy among the hub's files would size nothing; {fix}"
            )
        given.setdefault(cluster, []).append(manifest)
    if len(given) == 1:
        raise InputError(
            "--cluster names no dump with a Node or a SizingPolicy; `berth snapshot` saves a fleet"
        )
    inputs = {"As it is": given}
    if any(scenario):
        applied = (each for _, each in read_sources(scenario.queues, (), _stop, recursive=recursive))
        what_if = WhatIf(lost=scenario.lose, added=scenario.add_nodes)
        options = PlanOptions(START, load_settings(None, "default"), namespace)
        inputs[f"With {scenario}"] = what_if.applied_to(
            _with_applied(given, applied, namespace), options, lambda *_: None
        )
    return {
        name: _fleet_of(
            each, Fleet(Snapshot(namespace), namespace, kueue_namespace, fair_sharing=fair_sharing)
        )
        for name, each in inputs.items()
    }


def _stop(error: InputError) -> None:
    """A part of a fleet would give wrong waits."""
    raise error


def _fleet_of(given: Input, fleet: Fleet) -> SimulatedFleet:
    """The trace brings the jobs, so those of the input are left out with their pods. Other pods stay."""
    passed_over = PassedOver(fleet.hub, dispatching=True)
    sized: Input = {}
    for cluster, manifests in given.items():
        kept = [each for each in manifests if not _is_of_a_job(each)]
        for manifest in kept:
            passed_over.note(manifest, cluster)
            fleet.add(manifest, cluster)
            if cluster and manifest.kind == SIZING_POLICIES.kind:
                sized[cluster] = kept
    for cluster in sized:
        for policy in (each for each in fleet.dumps[cluster].entries(NodeGroups) if each.item.spec.pool):
            fleet.hub.findings.warn(
                policy, "its pool does not grow here, since another autoscaler sizes that"
            )
    passed_over.finish()
    return SimulatedFleet(fleet, sized)


def _with_applied(given: Input, manifests: Iterable[Manifest], namespace: str) -> Input:
    """As after `kubectl apply` on the hub: each replaces the object of its kind and name."""

    def identity(manifest: Manifest) -> tuple[str, str, str]:
        metadata = _metadata(manifest)
        return manifest.kind, str(metadata.get("namespace") or namespace), str(metadata.get("name"))

    added = list(manifests)
    replaced = set(map(identity, added))
    return given | {HUB: [*(each for each in given[HUB] if identity(each) not in replaced), *added]}


def _is_of_a_job(manifest: Manifest) -> bool:
    if manifest.kind == "Pod" and isinstance(owners := _metadata(manifest).get("ownerReferences"), list):
        return any(isinstance(each, dict) and each.get("kind") == "Job" for each in owners)
    return (manifest.group, manifest.kind) in (("batch", "Job"), (GROUP, "Workload"))


def _metadata(manifest: Manifest) -> dict[str, object]:
    return metadata if isinstance(metadata := manifest.body.get("metadata"), dict) else {}
