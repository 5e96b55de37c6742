"""The GPUs that a pod has been given and does not use, from the series of NVIDIA's DCGM exporter."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.prometheus.client import Series

IDLE_MINUTES, IDLE_PERCENT = 15, 5
QUERY = f"max_over_time(DCGM_FI_DEV_GPU_UTIL[{IDLE_MINUTES}m])"


def idle_gpus(series: Iterable[Series], pods: Iterable[Pod], now: datetime) -> dict[str, dict[str, int]]:
    """By node and the key of a pod. A node that has no series is not known, and is left out.

    A pod is matched by its node and name, so the series may be those of many clusters.
    """
    started_by = now - timedelta(minutes=IDLE_MINUTES)
    judged = {
        (pod.spec.node_name, pod.key)
        for pod in pods
        if pod.status.start_time and pod.status.start_time <= started_by
    }
    quiet = defaultdict[str, dict[tuple[str, str], bool]](dict)
    for labels, points in series:
        devices = quiet[node := labels.get("node") or labels.get("Hostname", "")]
        # Prometheus renames the exporter's labels where it has its own of those names.
        prefix = "exported_" if "exported_pod" in labels else ""
        pod = object_key(labels.get(f"{prefix}namespace", ""), labels.get(f"{prefix}pod", ""))
        if (node, pod) in judged and points:
            device = pod, labels.get("gpu", "")
            devices[device] = devices.get(device, True) and points[-1][1] < IDLE_PERCENT
    found = {node: dict[str, int]() for node in quiet}
    for node, devices in quiet.items():
        for pod, _ in filter(devices.__getitem__, devices):
            found[node][pod] = found[node].get(pod, 0) + 1
    return found
