"""How a pod asks for GPUs, and where the device of its share is recorded. These are stored formats."""

from collections.abc import Mapping

GPU = "nvidia.com/gpu"
GPUS = (GPU, "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe")
"""Whole GPUs of any vendor. Only the first can be shared."""
GPU_DRIVERS = {"gpu.nvidia.com": GPU, "gpu.amd.com": "amd.com/gpu", "gpu.intel.com": "gpu.intel.com/i915"}
"""Of dynamic resource allocation, each with the resource of its vendor's device plugin."""
GPU_SHARE = "berth.dev/gpu-milli"
"""Thousandths of one GPU. No node has to advertise it."""
DEVICE_ANNOTATION = "berth.dev/gpu-device"
"""On a bound pod with a share: the number of its device on the node, from 0."""
PACKED_LABEL = "berth.dev/packed"
"""On a pod with GPUs that the hub has sent."""
WHOLE = 1000
UNRECORDED = -1
"""The device of a bound pod that names none. It could be any, so it counts as one that is full."""


def whole_gpus(amounts: Mapping[str, int]) -> int:
    return sum(amounts.get(each, 0) for each in GPUS)


def recorded_device(annotations: Mapping[str, str]) -> int:
    recorded = annotations.get(DEVICE_ANNOTATION, "")
    return int(recorded) if recorded.isdecimal() and len(recorded) < 10 else UNRECORDED
