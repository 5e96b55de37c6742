"""The one request that puts a pod on a node."""

from berth.kube.client import Client
from berth.objects.codec import encode
from berth.objects.pod import Pod
from berth.schedule.core.decision import Decision

DECISION_ANNOTATION = "berth.dev/decision"


async def post_binding(client: Client, pod: Pod, decision: Decision) -> None:
    """Raises Conflict unless the pod is still exactly the one that was decided."""
    meta = pod.metadata
    binding = {
        "metadata": {
            "name": meta.name,
            "uid": meta.uid,
            "resourceVersion": meta.resource_version,
            "annotations": {DECISION_ANNOTATION: encode(decision.summary()).decode()},
        },
        "target": {"kind": "Node", "name": decision.node},
    }
    await client.create(Pod.resource, binding, meta.namespace, name=meta.name, subresource="binding")
