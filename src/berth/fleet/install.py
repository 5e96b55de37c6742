"""The kinds that `berth install` puts on a hub."""

from berth.kube.crds import AGE, Column, Definition, condition_column
from berth.objects.fleet import (
    AddOnPlacementScore,
    ClusterClaim,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
)
from berth.objects.work import ManifestWork
from berth.place.api import Placement, PlacementDecision
from berth.score.api import DynamicScorer, DynamicScoringConfig, MetricScore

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
