"""The demo's steps for two teams that share one node of 8 GPUs: a reclaim, and a hold for a large Job."""

from collections.abc import Mapping

from berth.dispatch.queries import job_summaries
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.sandbox.cluster import Cluster
from berth.sandbox.demo import manifests
from berth.sandbox.demo.runner import Runner, expect, say

_BORROWERS = [f"speech-{number}" for number in range(4)]
_RUNNING, _WAITING = "Running", "Waiting"


async def reclaim(stage: Runner, hub: Cluster, cluster: Cluster) -> None:
    await cluster.apply(manifests.shared_node(cluster.name))
    await hub.apply(*manifests.teams())
    say("Vision and speech are each guaranteed 4 GPUs. Speech borrows vision's, for four Jobs of 2 GPUs.")
    await hub.apply(*(manifests.job(name, 1, 2, "speech") for name in _BORROWERS))
    await _until(stage, hub, "speech to borrow", dict.fromkeys(_BORROWERS, _RUNNING))

    say("Now vision submits a Job of 4 GPUs.")
    await hub.apply(manifests.job("vision-0", 1, 4, "vision"))
    states = await _until(stage, hub, "vision to get its GPUs back", {"vision-0": _RUNNING})
    victims = [name for name in _BORROWERS if states[name] != _RUNNING]
    expect(len(victims) == 2, f"{victims} were preempted, where two would do")
    say(f"It runs. {' and '.join(victims)} were preempted, and wait again in their old places.")
    await hub.kubectl("delete", "job", *victims)


async def hold(stage: Runner, hub: Cluster) -> None:
    say("Speech submits a Job of 8 GPUs. Then vision's Job ends, and speech submits one of 2.")
    await hub.apply(manifests.job("large", 1, 8, "speech"))
    await _until(stage, hub, "the large Job to wait", {"large": "insufficient unused quota"})
    await hub.kubectl("delete", "job", "vision-0")
    await hub.apply(manifests.job("small", 1, 2, "speech"))
    await _until(stage, hub, "a hold for the large Job", {"small": "held for default/large"})
    await stage.show(hub, "jobs")
    await hub.kubectl("delete", "job", "--ignore-not-found", *_BORROWERS)
    await _until(stage, hub, "the large Job to run", {"large": _RUNNING, "small": _WAITING})
    say("Speech's other Jobs have ended. The large Job runs, and nobody was evicted for it.")


async def _until(stage: Runner, hub: Cluster, what: str, wanted: Mapping[str, str]) -> dict[str, str]:
    """`wanted` has a state, or a part of a reason, for some Jobs. Gives the state of each."""
    async with Client(load_connection(hub.kubeconfig)) as client:

        async def look() -> dict[str, str] | None:
            jobs = await job_summaries(client, "default")
            found = [
                each
                for each in jobs
                if each.name in wanted and wanted[each.name] in f"{each.state} {each.reason}"
            ]
            return {each.name: each.state for each in jobs} if len(found) == len(wanted) else None

        return await stage.until(what, look)
