"""Taking out of an object whatever may be secret and has no bearing on where anything runs."""

from typing import Any

from berth.api.foreign_groups import GROUP_KEYS

_OF_CONTAINER = ("name", "image", "resources", "ports", "restartPolicy")
_OF_STATUS = ("name", "resources", "allocatedResources")
_KEPT_FIELDS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers"), _OF_CONTAINER),
    **dict.fromkeys(("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"), _OF_STATUS),
}
_DROPPED = frozenset(
    {"managedFields", "volumeAttributes", "options", "parameters", "mountOptions", "gitRepo", "message"}
    # What Ray and Kubeflow keep outside of containers:
    | {"env", "command", "args", "entrypoint", "runtimeEnvYAML", "rayStartParams", "storageUri"}
    | {"redisAddress", "redisUsername", "redisPassword"}
)
_KEPT_ANNOTATIONS = (
    "berth.dev/",
    "cluster.open-cluster-management.io/",
    "kueue.x-k8s.io/",
    *GROUP_KEYS,
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "storageclass.kubernetes.io/",
    "storageclass.beta.kubernetes.io/",
)
_FREE_MAPS = frozenset({"labels", "matchLabels", "nodeSelector", "nodeLabels", "selector"})


def scrubbed(body: dict[str, Any]) -> dict[str, Any]:
    """Containers keep only what scheduling reads, so no environment, command, argument or probe is left."""
    clean: dict[str, Any] = _scrubbed(body)
    if body.get("kind") == "AdmissionCheck" and "parameters" in body.get("spec", {}):
        clean["spec"]["parameters"] = body["spec"]["parameters"]  # only the name of another object
    return clean


def _scrubbed(value: Any, field: str = "") -> Any:
    if isinstance(value, list):
        return [_scrubbed(each, field) for each in value]
    if not isinstance(value, dict) or field in _FREE_MAPS:
        return value
    if field == "annotations":
        return {key: text for key, text in value.items() if key.startswith(_KEPT_ANNOTATIONS)}
    kept = _KEPT_FIELDS.get(field, value)
    return {key: _scrubbed(each, key) for key, each in value.items() if key in kept and key not in _DROPPED}
