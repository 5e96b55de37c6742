"""Objects that state only what a test is about."""

from datetime import UTC, datetime, timedelta

from berth.api.codec import convert
from berth.api.managed_clusters import (
    AddOnPlacementScore,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
)
from berth.api.placement import PLACEMENT_LABEL, Placement, PlacementDecision
from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def cluster(name, labels=None, *, claims=None, taints=(), deleting=False, **status):
    metadata = {"name": name, "labels": labels, "deletionTimestamp": NOW if deleting else None}
    status["clusterClaims"] = [{"name": key, "value": value} for key, value in (claims or {}).items()]
    return convert({"metadata": metadata, "spec": {"taints": taints}, "status": status}, ManagedCluster)


def sized(name, amount, resource="cpu", **fields):
    return cluster(name, allocatable={resource: amount}, capacity={resource: amount}, **fields)


def taint(key="gpu", effect="NoSelect", value="", added=None):
    return {"key": key, "effect": effect, "value": value, "timeAdded": None if added is None else at(added)}


def cluster_set(name, **selector):
    return convert({"metadata": {"name": name}, "spec": {"clusterSelector": selector}}, ManagedClusterSet)


def binding(name, namespace="apps"):
    return convert({"metadata": {"name": name, "namespace": namespace}}, ManagedClusterSetBinding)


def score(cluster_name, resource="usage", *, until=None, **values):
    status = {
        "scores": [{"name": name, "value": value} for name, value in values.items()],
        "validUntil": None if until is None else at(until),
    }
    metadata = {"name": resource, "namespace": cluster_name}
    return convert({"metadata": metadata, "status": status}, AddOnPlacementScore)


def decided(*clusters, by="web", name=None, namespace="apps"):
    metadata = {"name": name or f"{by}-decision-1", "namespace": namespace, "labels": {PLACEMENT_LABEL: by}}
    entries = [{"clusterName": cluster_name, "reason": ""} for cluster_name in clusters]
    return convert({"metadata": metadata, "status": {"decisions": entries}}, PlacementDecision)


def placement(options=None, **spec):
    """`options` are annotations, without their prefix."""
    annotations = {f"berth.dev/{key}": value for key, value in (options or {}).items()}
    metadata = {"name": "web", "namespace": "apps", "uid": "u-1", "annotations": annotations}
    return convert({"metadata": metadata, "spec": spec}, Placement)


def requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": values}


def selector(labels=None, claims=(), cel=(), expressions=()):
    return {
        "labelSelector": {"matchLabels": labels, "matchExpressions": expressions},
        "claimSelector": {"matchExpressions": claims},
        "celSelector": {"celExpressions": cel},
    }


def predicate(labels=None, **fields):
    return {"requiredClusterSelector": selector(labels, **fields)}


def built_in(name, weight=1):
    return {"scoreCoordinate": {"builtIn": name}, "weight": weight}


def add_on(entry, weight=1):
    coordinate = {"type": "AddOn", "addOn": {"resourceName": "usage", "scoreName": entry}}
    return {"scoreCoordinate": coordinate, "weight": weight}


def exact(*configurations):
    return {"mode": "Exact", "configurations": configurations}


def strategy(size="100%", **groups):
    named = [{"groupName": name, "groupClusterSelector": chosen} for name, chosen in groups.items()]
    return {"groupStrategy": {"clustersPerDecisionGroup": size, "decisionGroups": named}}


EVERYWHERE = [cluster_set("global", selectorType="LabelSelector", labelSelector={}), binding("global")]


def run(objects, now=NOW, **spec):
    """Decide `apps/web`, with every cluster as a candidate."""
    return decide(placement(**spec), ClusterCache([*EVERYWHERE, *objects]), now)
