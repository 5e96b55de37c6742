"""What a cluster's nodes tell of its API server."""

import re
from typing import Any

_LABELS = ("cloud.google.com/gke-", "eks.amazonaws.com/")
_VERSION = re.compile(r"-(?:gke\.|eks-)")


def is_of_gke_or_eks(node: dict[str, Any]) -> bool:
    """Both run ExtendedResourceToleration. A node that EKS does not manage shows it only in its version."""
    info = (node.get("status") or {}).get("nodeInfo")
    version = info.get("kubeletVersion") if isinstance(info, dict) else ""
    labels = node["metadata"].get("labels") or ()
    return bool(_VERSION.search(str(version))) or any(key.startswith(_LABELS) for key in labels)
