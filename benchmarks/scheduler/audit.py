"""Finds broken hard constraints among bound pods. It shares no code with the scheduler's rules."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from benchmarks.scheduler.workloads import Manifest
from berth.api.quantity import parse_quantity


def violations(nodes: list[Manifest], pods: list[Manifest]) -> Iterator[str]:
    """For the constraints that `workloads` uses, in which every selector is a pod's own `app` label."""
    node_named = {node["metadata"]["name"]: node for node in nodes}
    used, apart, spread = Counter(), Counter(), defaultdict(Counter)
    for pod in pods:
        spec, name = pod["spec"], pod["metadata"]["name"]
        if not (node := spec.get("nodeName")):
            continue
        labels, app = node_named[node]["metadata"]["labels"], pod["metadata"].get("labels", {}).get("app")
        used[node, "pods"] += 1
        for container in spec["containers"]:
            for resource, amount in container["resources"].get("requests", {}).items():
                used[node, resource] += parse_quantity(amount)
        if not spec.get("nodeSelector", {}).items() <= labels.items():
            yield f"{name} is on {node}, outside its node selector"
        anti_affinity = spec.get("affinity", {}).get("podAntiAffinity", {})
        for term in anti_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", ()):
            apart[app, labels[term["topologyKey"]]] += 1
        for constraint in spec.get("topologySpreadConstraints", ()):
            spread[app, constraint["topologyKey"], constraint["maxSkew"]][
                labels[constraint["topologyKey"]]
            ] += 1

    for (node, resource), amount in used.items():
        if amount > parse_quantity(node_named[node]["status"]["allocatable"].get(resource, "0")):
            yield f"{node} is overcommitted on {resource}"
    for (app, domain), count in apart.items():
        if count > 1:
            yield f"{count} pods of {app} share {domain}"
    for (app, key, max_skew), counts in spread.items():
        per_domain = [counts[domain] for domain in {node["metadata"]["labels"][key] for node in nodes}]
        if max(per_domain) - min(per_domain) > max_skew:
            yield f"{app} is spread unevenly: {dict(counts)}"


def device_violations(claims: list[Manifest], pods: list[Manifest]) -> Iterator[str]:
    """For claims on one device each, in pools that are named after their nodes."""
    status_of = {claim["metadata"]["name"]: claim["status"] for claim in claims}
    holders = Counter()
    for pod in pods:
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        for claim in pod["spec"].get("resourceClaims", ()) if node else ():
            status = status_of[claim["resourceClaimName"]]
            results = status.get("allocation", {}).get("devices", {}).get("results", [])
            holders.update((each["pool"], each["device"]) for each in results)
            if [each["pool"] for each in results] != [node]:
                yield f"{name} is on {node}, and its claim has {results}"
            if pod["metadata"]["uid"] not in [each["uid"] for each in status.get("reservedFor", ())]:
                yield f"{name} is bound, and its claim is not reserved for it"
    yield from (f"{count} claims hold {device}" for device, count in holders.items() if count > 1)
