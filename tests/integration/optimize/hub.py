"""The optimiser's example on a real hub, which gets bare CRDs for OCM's kinds that berth does not install."""

from pathlib import Path

import yaml

from berth.api.optimize import ManifestWorkReplicaSet, PlacementBinding, Policy

EXAMPLE = Path(__file__).parents[3] / "examples" / "optimize"


async def load_example(client, namespace):
    """Gives the request."""
    for resource in (Policy.resource, PlacementBinding.resource, ManifestWorkReplicaSet.resource):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {
            "name": resource.api_version.rpartition("/")[2],
            "served": True,
            "storage": True,
            "schema": schema,
        }
        names = {"kind": resource.kind, "plural": resource.plural}
        await client.apply_manifest(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{resource.plural}.{resource.group}"},
                "spec": {
                    "group": resource.group,
                    "scope": "Namespaced",
                    "names": names,
                    "versions": [version],
                },
            }
        )
    for manifest in yaml.safe_load_all((EXAMPLE / "hub.yaml").read_text()):
        if cluster := manifest["metadata"].get("namespace"):
            await client.apply_manifest(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": cluster}}
            )
        await client.apply_manifest(manifest, namespace)
        if "status" in manifest:
            await client.apply_manifest(manifest, subresource="status")
    return yaml.safe_load((EXAMPLE / "request.yaml").read_text()) | {"namespace": namespace}
