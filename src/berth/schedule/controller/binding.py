"""The one request that puts a pod on a node."""

from berth.api.codec import encode
from berth.api.gpu import DEVICE_ANNOTATION
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.kube.paths import path_of
from berth.schedule.core.decision import DECISION_ANNOTATION, Decision


async def post_binding(client: Client, pod: Pod, decision: Decision, *, dry_run: bool = False) -> None:
    """Raises Conflict unless the pod is still exactly the one that was decided."""
    meta = pod.metadata
    annotations = {DECISION_ANNOTATION: encode(decision.summary()).decode()}
    if decision.device is not None:
        annotations[DEVICE_ANNOTATION] = str(decision.device)
    binding = {
        "metadata": {
            "name": meta.name,
            "uid": meta.uid,
            "resourceVersion": meta.resource_version,
            "annotations": annotations,
        },
        "target": {"kind": "Node", "name": decision.node},
    }
    path = path_of(Pod.resource, meta.namespace, meta.name, "binding")
    await client.request("POST", path, query={"dryRun": "All"} if dry_run else None, body=binding)
