"""Requests and hub objects from tables."""

from datetime import UTC, datetime

from berth.api.codec import convert
from berth.api.optimize import OptimizeRequest
from berth.optimize.inputs import KINDS
from berth.optimize.plan import optimize

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MODELS = {model.resource.kind: model for model in KINDS}


def manifest(kind, name, labels=None, namespace="default", **rest):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": MODELS[kind].resource.api_version, "kind": kind, "metadata": metadata, **rest}


def inputs_of(policies, workloads, scores, template="${app};${device}"):
    """`policies` and `scores` are by cluster."""
    objects = []
    for policy in (each for offered in policies.values() for each in offered):
        labels = {f"resource-supply-{key}": str(policy[key]) for key in ("kind", "amount", "device")}
        objects.append(manifest("Policy", policy["name"], labels))
    for each in workloads:
        labels = {
            "app": each["app"],
            **{f"resource-request-{key}": str(each[key]) for key in ("kind", "amount")},
        }
        spec = {"placementRefs": [{"name": each["placement"]}]}
        objects.append(manifest("ManifestWorkReplicaSet", each["name"], labels, spec=spec))
    for cluster, values in scores.items():
        status = {"scores": [{"name": name, "value": value} for name, value in values.items()]}
        objects.append(manifest("AddOnPlacementScore", "speed", namespace=cluster, status=status))
    request = {
        "namespace": "default",
        "clusters": [
            {"name": name, "availablePolicies": [{"name": each["name"]} for each in offered]}
            for name, offered in policies.items()
        ],
        "targetWorkloads": [{"name": each["name"]} for each in workloads],
        "preference": {"addOnPlacementScore": "speed", "scoreDimensionFormat": template},
    }
    return convert(request, OptimizeRequest), objects


def planned(request, objects, seconds=60, **options):
    return optimize(
        request, [convert(each, MODELS[each["kind"]]) for each in objects], NOW, seconds, **options
    )


def policy(name, amount, device="all", kind="gpu"):
    return {"name": name, "kind": kind, "amount": amount, "device": device}


def workload(name, amount=1, kind="gpu"):
    return {"name": name, "app": name, "kind": kind, "amount": amount, "placement": f"{name}-placement"}
