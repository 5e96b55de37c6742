"""Alibaba's production GPU trace (openb, 2023), as manifests. All of its pods are pending at once."""

import csv
from collections.abc import Iterator
from pathlib import Path

from benchmarks.scale import SCALE
from benchmarks.scheduler.workloads import GPU, Manifest
from berth.api.node import HOSTNAME

NODE_FILE = "openb_node_list_all_node.csv"
POD_FILE = "openb_pod_list_default.csv"


def nodes(folder: Path) -> Iterator[Manifest]:
    for row in rows(folder / NODE_FILE):
        labels = {HOSTNAME: row["sn"]} | ({"nvidia.com/gpu.product": row["model"]} if row["model"] else {})
        resources = _resources(row) | _gpus(row["gpu"]) | {"pods": "110"}
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": row["sn"], "labels": labels},
            "status": {"capacity": resources, "allocatable": resources},
        }


def pods(folder: Path) -> list[Manifest]:
    """A share of a GPU becomes a whole one: `num_gpu` counts the devices that a pod touches."""
    backlog = []
    for row in rows(folder / POD_FILE):
        gpus = _gpus(row["num_gpu"])
        resources = {"requests": _resources(row) | gpus} | ({"limits": gpus} if gpus else {})
        container = {"name": "main", "image": "registry.example/task:1", "resources": resources}
        metadata = {"namespace": "default", "name": row["name"]}
        backlog.append(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
        )
    return backlog


def rows(file: Path) -> Iterator[dict[str, str]]:
    with file.open(newline="", encoding="utf-8-sig") as stream:
        for row in csv.DictReader(stream):
            name = "sn" if "sn" in row else "name"
            yield row
            yield from (row | {name: f"{row[name]}-{copy}"} for copy in range(1, SCALE))


def _resources(row: dict[str, str]) -> dict[str, str]:
    return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}


def _gpus(count: str) -> dict[str, str]:
    return {GPU: count} if int(count) else {}
