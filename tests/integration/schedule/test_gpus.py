"""Shares of a GPU, across a restart of `berth scheduler`."""

from berth.api.gpu import DEVICE_ANNOTATION, GPU, GPU_SHARE
from tests.integration.schedule.cluster import staged
from tests.schedule.test_gpus import host, task


async def test_a_successor_knows_which_devices_are_shared(cluster):
    async with staged(cluster, profile="gpu-packing") as stage:

        async def device(name):
            await stage.bound(name)
            return (await stage.get("Pod", name)).metadata.annotations[DEVICE_ANNOTATION]

        await stage.add(host(stage.name, 2), task("first", 600))
        scheduler = stage.start()
        assert await device("first") == "0"
        await stage.add(task("second", 700, device=0))
        assert await device("second") == "1"
        await scheduler.terminate()

        await stage.add(task("whole", whole=1), task("large", 450), task("small", 300))
        stage.start()
        assert await device("small") == "1"
        await stage.waiting("large", f"Insufficient {GPU_SHARE}")
        await stage.waiting("whole", f"Insufficient {GPU}")
        await stage.delete("Pod", "whole")
        await stage.delete("Pod", "first")
        assert await device("large") == "0"
