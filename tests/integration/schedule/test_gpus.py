"""Shares of a GPU across a restart of `berth scheduler`, and who else answers under its profile."""

import asyncio
import json
import subprocess

from berth.api.gpu import DEVICE_ANNOTATION, GPU, GPU_SHARE
from tests.integration.schedule.cluster import COMMAND, staged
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


async def test_plan_and_explain_answer_under_the_profile_that_runs(cluster):
    async with staged(cluster, profile="gpu-packing") as stage:

        async def berth(*arguments):
            flags = f"--kubeconfig={cluster.kubeconfig}", "-n", stage.name, "-o", "json"
            command = [*COMMAND, *arguments, *flags]
            return (
                await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, check=True)
            ).stdout

        async def plugins(*flags):
            [planned] = json.loads(await berth("plan", "--explain", *flags))["pods"]
            return planned["scores"][planned["node"]]

        await stage.add(host(f"{stage.name}-a", 2), host(f"{stage.name}-b", 4), task("first", whole=1))
        scheduler = stage.start()
        await stage.bound("first")
        await scheduler.terminate()
        await stage.add(task("second", whole=1))
        assert "GpuFragmentation" in await plugins()
        assert "GpuFragmentation" not in await plugins("--profile=default")
        assert "GpuFragmentation" in await berth("explain", "pod", "second")
