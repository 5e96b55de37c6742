"""Keeping a node's drain or loss from spending the retries of a batch Job."""

from berth.api.kueue import Document
from berth.dispatch.jobs.documents import at, maps_at, with_value

_IGNORED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
_RESTART_POLICY = "template", "spec", "restartPolicy"
_MAX_RULES = 20
_DEFAULT_LIMIT = 6
MAX_GIVEN_BACK = 20
"""A pod can also be lost by its own fault, as when it fills a disk, and that must end."""


def ignoring_disruptions(spec: Document) -> Document:
    """The Job's own rules come first. Kubernetes allows rules only for pods that never restart."""
    rules = list(maps_at(spec, "podFailurePolicy", "rules"))
    if _restarts(spec) and spec.get("backoffLimit") == 0:  # Its first restart would end it anyway.
        spec = with_value(spec, _RESTART_POLICY, "Never")
    if at(spec, *_RESTART_POLICY) != "Never" or _IGNORED in rules or len(rules) >= _MAX_RULES:
        return spec
    return spec | {"podFailurePolicy": {"rules": [*rules, _IGNORED]}, "podReplacementPolicy": "Failed"}


def with_retries_given_back(copy: Document, of_hub: Document, lost_pods: int) -> Document | None:
    """For pods that restart in place, and so fail only when they are taken away. None if it has them."""
    if not _restarts(copy) or "activeDeadlineSeconds" in copy["template"]["spec"]:
        return None
    limit = min(of_hub.get("backoffLimit", _DEFAULT_LIMIT) + min(lost_pods, MAX_GIVEN_BACK), 2**31 - 1)
    return copy | {"backoffLimit": limit} if limit > copy.get("backoffLimit", _DEFAULT_LIMIT) else None


def _restarts(spec: Document) -> bool:
    return bool(at(spec, *_RESTART_POLICY) == "OnFailure")
