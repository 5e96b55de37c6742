import pytest

from berth.api.codec import convert
from berth.api.node import Node
from berth.api.pod import Pod
from berth.sandbox.monitoring.meter import Meter
from berth.sandbox.nodes import node_manifest

NODE = convert(node_manifest("n", cpu=8, gpus=3), Node)


def pod(name, load=None, phase="Running", **requests):
    metadata = {"namespace": "ml", "name": name, "annotations": {"berth.dev/load": load}}
    spec = {"nodeName": "n", "containers": [{"name": "main", "resources": {"requests": requests}}]}
    return convert({"metadata": metadata, "spec": spec, "status": {"phase": phase}}, Pod)


def values(families, metric, by):
    samples = (sample for family in families for sample in family.samples if sample.name == metric)
    return {sample.labels.get(by): sample.value for sample in samples}


@pytest.mark.parametrize(
    ("load", "share"), [(None, 0.5), ("0.8", 0.8), ("0", 0), ("nan", 0.5), ("high", 0.5)]
)
def test_cpu_seconds_grow_with_the_load(load, share):
    meter, pods = Meter(), [pod("web", load, cpu="2"), pod("done", phase="Succeeded", cpu="2")]
    meter.read([NODE], pods, 1000)
    seconds = values(meter.read([NODE], pods, 1010), "container_cpu_usage_seconds_total", "pod")
    assert seconds == pytest.approx({"web": 20 * share, "system-n": 80 * 0.05}, rel=0.051)


def test_each_gpu_is_reported_once_with_its_user():
    pods = [pod("a", "1", **{"nvidia.com/gpu": 1}), pod("b", "0.2", **{"nvidia.com/gpu": 1})]
    families = Meter().read([NODE], pods, 0)
    by_pod = values(families, "DCGM_FI_DEV_GPU_UTIL", "exported_pod")
    assert by_pod == pytest.approx({"a": 100, "b": 20, None: 0}, rel=0.051)
    assert list(values(families, "DCGM_FI_DEV_GPU_UTIL", "gpu")) == ["0", "1", "2"]
