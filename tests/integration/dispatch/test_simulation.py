"""The simulator admits what a real hub admits."""

import json
import random
from contextlib import suppress
from functools import partial

from berth.api.kueue import PRIORITY_LABEL, QUEUE_LABEL, VERSION, ResourceFlavor
from berth.kube.client import NotFound
from tests.integration.dispatch.fleet import DispatchEnv, manifest, queue_spec, running_fleet
from tests.integration.membership import berth
from tests.waiting import eventually


async def test_the_same_of_100_jobs_go_to_the_same_clusters(sandbox, tmp_path):
    async with (
        running_fleet(sandbox, "simulated", ("spoke1", "spoke2")) as fleet,
        DispatchEnv(*fleet, tmp_path) as env,
    ):
        live, simulated = await _both(env, tmp_path)
    assert live == simulated
    assert set(live.values()) == {"spoke1", "spoke2", ""}


async def _both(env, folder):
    # The scheduler breaks ties between nodes at random, so no cluster has two.
    await env.set_up({"spoke1": [30], "spoke2": [21]}, overflow=True, gpus=40, cohortName="all")
    await env.apply(
        manifest("ClusterQueue", "small", queue_spec([env.name], 8, cohortName="all")),
        manifest("LocalQueue", "small", {"clusterQueue": "small"}, env.name),
        {"apiVersion": VERSION, "kind": "WorkloadPriorityClass", "metadata": {"name": "high"}, "value": 5},
    )
    chance, rows = random.Random(3), []
    for number in range(100):
        size = chance.choice([1, 1, 1, 2]), chance.choice([1, 1, 2, 4])
        rows.append((f"job-{number}", chance.choice([env.name, "small"]), *size, 5 * (chance.random() < 0.1)))

    lines = [
        "name,queue,pods,gpus,priority,submit,duration",
        *(",".join(map(str, (*row, 0, 3600))) for row in rows),
    ]
    (folder / "trace.csv").write_text("\n".join(lines))

    async with env.dispatching():
        assert (await env.berth("snapshot", folder / "fleet")).returncode == 0
        await env.hub.delete(ResourceFlavor.resource, "any")  # So all Jobs wait, and get their turns at once.
        for name, queue, pods, gpus, priority in rows:
            labels = {QUEUE_LABEL: queue} | ({PRIORITY_LABEL: "high"} if priority else {})
            await env.submit(name, pods=pods, gpus=gpus, labels=labels)
            await eventually(partial(_has_workload, env, name), interval=0.02)
        await env.apply(manifest("ResourceFlavor", "any"))

        async def has_settled():
            jobs = (await env.job_summaries()).values()
            assert all(
                each.state == "Running" or "insufficient" in each.reason.lower() or "held" in each.reason
                for each in jobs
            )
            return {each.name: each.cluster for each in jobs}

        live = await eventually(has_settled, interval=0.5)

    flags = (
        "-f",
        folder / "fleet/hub.json",
        "--cluster",
        folder / "fleet/clusters",
        "--trace",
        folder / "trace.csv",
    )
    done = berth("simulate", *flags, "-n", env.name, f"--kueue-namespace={env.name}", "-ojson")
    first_runs = {each["name"]: each["runs"][0] for each in json.loads(done.stdout)["jobs"]}
    return live, {name: "" if run["start"] else run["cluster"] for name, run in first_runs.items()}


async def _has_workload(env, job):
    with suppress(NotFound):
        return await env.workload(job)
