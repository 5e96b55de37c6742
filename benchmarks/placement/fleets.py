"""Clusters with two scores each, of which two in three pass a label, and Placements for the best ten."""

import random
from typing import Any

from berth.api.managed_clusters import (
    AddOnPlacementScore,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
)
from berth.api.meta import Object
from berth.api.placement import Placement

NAMESPACE = "default"
SCORE = "usage"
PLACEMENTS = 100
WANTED = 10

Item = tuple[type[Object], dict[str, Any]]


def score_status(cpu: int, gpu: int) -> dict[str, Any]:
    return {"scores": [{"name": "cpu", "value": cpu}, {"name": "gpu", "value": gpu}]}


def cluster(index: int) -> list[Item]:
    name, draw = f"cluster{index}", random.Random(index)
    labels = {"name": name, "env": "prod" if index % 3 else "dev"}
    status = score_status(draw.randint(-90, 90), draw.randint(-90, 90))
    return [
        (ManagedCluster, {"metadata": {"name": name, "labels": labels}, "spec": {"hubAcceptsClient": True}}),
        (AddOnPlacementScore, {"metadata": {"name": SCORE, "namespace": name}, "status": status}),
    ]


def sets() -> list[Item]:
    everything = {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}
    bound = {"metadata": {"name": "global", "namespace": NAMESPACE}, "spec": {"clusterSet": "global"}}
    return [
        (ManagedClusterSet, {"metadata": {"name": "global"}, "spec": everything}),
        (ManagedClusterSetBinding, bound),
    ]


def placement(index: int, mode: str) -> Item:
    """Each has weights of its own, so that no two share an answer by construction."""
    configurations = [
        {
            "scoreCoordinate": {"type": "AddOn", "addOn": {"resourceName": SCORE, "scoreName": name}},
            "weight": weight,
        }
        for name, weight in (("cpu", 1 + index % 10), ("gpu", 1 + index // 10 % 10))
    ]
    spec = {
        "numberOfClusters": WANTED,
        "predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": "prod"}}}}],
        "prioritizerPolicy": {"mode": mode, "configurations": configurations},
    }
    return Placement, {"metadata": {"name": f"placement{index}", "namespace": NAMESPACE}, "spec": spec}
