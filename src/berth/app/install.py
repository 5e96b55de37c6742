"""What `berth install` puts on a hub."""

from berth.api.gang import PodGroup
from berth.api.job_kind import JobKind
from berth.api.job_queries import JobQuery
from berth.api.managed_clusters import (
    AddOnPlacementScore,
    ClusterClaim,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
)
from berth.api.manifest_work import ManifestWork
from berth.api.placement import Placement, PlacementDecision
from berth.api.scoring import DynamicScorer, DynamicScoringConfig, MetricScore
from berth.dispatch import crds
from berth.dispatch.webhook import registration
from berth.kube import installer
from berth.kube.client import Client, Document
from berth.kube.crds import AGE, CRDS, Column, Definition, condition_column
from berth.place.controller import admission as live_admission
from berth.place.core import admission
from berth.runtime.permissions import Permission
from berth.selfservice import roles

DEFINITIONS = (
    Definition(
        ManagedCluster,
        short_names=("mcl", "mcls"),
        columns=(
            Column("Hub Accepted", ".spec.hubAcceptsClient", "boolean"),
            Column("Managed Cluster URLs", ".spec.managedClusterClientConfigs[*].url"),
            condition_column("Joined", "ManagedClusterJoined"),
            condition_column("Available", "ManagedClusterConditionAvailable"),
            AGE,
        ),
    ),
    Definition(
        ManagedClusterSet,
        short_names=("mclset", "mclsets"),
        columns=(condition_column("Empty", "ClusterSetEmpty"), AGE),
    ),
    Definition(ManagedClusterSetBinding, short_names=("mclsetbinding", "mclsetbindings")),
    Definition(ClusterClaim),
    Definition(ManifestWork),
    Definition(AddOnPlacementScore),
    Definition(
        Placement,
        columns=(
            condition_column("Succeeded", "PlacementSatisfied"),
            condition_column("Reason", "PlacementSatisfied", "reason"),
            Column("SelectedClusters", ".status.numberOfSelectedClusters", "integer"),
        ),
    ),
    Definition(PlacementDecision),
    Definition(PodGroup, short_names=("pg", "pgs")),
    Definition(DynamicScorer),
    Definition(DynamicScoringConfig),
    Definition(
        MetricScore,
        columns=(
            Column("Worst", ".spec.worst", "number"),
            Column("Best", ".spec.best", "number"),
            condition_column("Scored", "Scored"),
            AGE,
        ),
    ),
)

_JOB_KIND = Definition(
    JobKind, columns=(Column("Kind", ".spec.kind"), Column("Version", ".spec.apiVersion"), AGE)
)


def manifests(*, standalone: bool = False, sizer: bool = False) -> list[Document]:
    stamped = [installer.stamped(definition) for definition in _definitions(standalone, sizer)]
    if not sizer:
        stamped += admission.manifests()
    return (
        [*stamped, registration.configuration(lambda _: crds.UNSERVED), *roles.manifests()]
        if standalone
        else stamped
    )


def permissions(*, standalone: bool = False, sizer: bool = False) -> list[Permission]:
    verbs = "get", "create", "patch"
    needed = [Permission(CRDS, verbs, name=each.name) for each in _definitions(standalone, sizer)]
    if not sizer:
        needed += live_admission.PERMISSIONS
    return [*needed, *registration.PERMISSIONS, *roles.PERMISSIONS] if standalone else needed


async def install(
    client: Client, *, standalone: bool = False, sizer: bool = False, downgrade: bool = False
) -> list[installer.InstallResult]:
    """`standalone` adds Kueue's kinds and researchers' roles, and refuses queued Jobs until a hub runs."""
    if standalone:
        await registration.refuse_kueue(client)
    outcomes = await installer.install(client, _definitions(standalone, sizer), downgrade=downgrade)
    if sizer or any(outcome.failed for outcome in outcomes):
        return outcomes
    if standalone:
        await registration.fail_until_served(client)
        outcomes += await roles.install(client)
    return [*outcomes, await live_admission.install(client)]


def _definitions(standalone: bool, sizer: bool) -> tuple[installer.Installable, ...]:
    if sizer:
        from berth.size.crds import DEFINITIONS as OF_SIZER

        return OF_SIZER
    return (*DEFINITIONS, *crds.DEFINITIONS, Definition(JobQuery), _JOB_KIND) if standalone else DEFINITIONS
