"""How a pod asks for GPUs, and where the device of its share is recorded. These are stored formats."""

GPU = "nvidia.com/gpu"
GPU_SHARE = "berth.dev/gpu-milli"
"""Thousandths of one GPU. No node has to advertise it."""
DEVICE_ANNOTATION = "berth.dev/gpu-device"
"""On a bound pod with a share: the number of its device on the node, from 0."""
WHOLE = 1000
