"""The objects that carry out a plan. Their names depend on nothing that a later plan changes."""

import hashlib
from typing import Any, TypeAlias

from berth.api.meta import Object, Resource
from berth.api.optimize import GENERATED_LABEL, POLICY_GROUP, PlacementBinding
from berth.api.placement import Placement

Manifest: TypeAlias = dict[str, Any]

_COMPLIES = {"key": "policy-watcher-claim", "operator": "In", "values": ["compliant"]}
_NAME_ROOM = 44
"""A Placement's name becomes a label value, of at most 63 characters."""


def suffix(cluster: str) -> str:
    return f"{cluster[:_NAME_ROOM].rstrip('.')}-{hashlib.sha256(cluster.encode()).hexdigest()[:8]}"


def for_profile(namespace: str, cluster: str, policy: str) -> tuple[Manifest, Manifest]:
    binding = _manifest(PlacementBinding.resource, namespace, f"binding-{suffix(cluster)}") | {
        "placementRef": {
            "name": f"placement-{suffix(cluster)}",
            "kind": "Placement",
            "apiGroup": Placement.resource.group,
        },
        "subjects": [{"name": policy, "kind": "Policy", "apiGroup": POLICY_GROUP}],
    }
    return _placement(namespace, f"placement-{suffix(cluster)}", cluster, {}), binding


def for_workload(namespace: str, placement: str, cluster: str) -> Manifest:
    """It selects the cluster only once the profile is in force there."""
    return _placement(namespace, placement, cluster, {"claimSelector": {"matchExpressions": [_COMPLIES]}})


def is_generated(item: Object) -> bool:
    return item.metadata.labels.get(GENERATED_LABEL) == "true"


def is_for_workload(placement: Placement) -> bool:
    """Of a generated Placement. The others are for profiles."""
    return any(
        each.required_cluster_selector.claim_selector.match_expressions for each in placement.spec.predicates
    )


def cluster_of(placement: Placement) -> str:
    """Of a generated Placement."""
    selectors = (each.required_cluster_selector.label_selector for each in placement.spec.predicates)
    return next((each.match_labels.get("name", "") for each in selectors), "")


def _placement(namespace: str, name: str, cluster: str, more: Manifest) -> Manifest:
    selector = {"labelSelector": {"matchLabels": {"name": cluster}}, **more}
    spec = {"numberOfClusters": 1, "predicates": [{"requiredClusterSelector": selector}]}
    return _manifest(Placement.resource, namespace, name) | {"spec": spec}


def _manifest(resource: Resource, namespace: str, name: str) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "labels": {GENERATED_LABEL: "true"}}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
