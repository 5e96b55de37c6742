"""The demo, step by step."""

import asyncio
import json
from collections.abc import Callable
from functools import partial

from berth.api.batch import JobView
from berth.api.kueue import MultiKueueCluster
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.placement import PlacementDecision
from berth.api.pod import Pod
from berth.dispatch.queries import job_summaries
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.sandbox.cluster import Cluster
from berth.sandbox.demo import manifests, teams, wave
from berth.sandbox.demo.runner import Runner, expect, heading, say
from berth.sandbox.sandbox import Sandbox, together
from berth.schedule.core.decision import DECISION_ANNOTATION

_SIZED, _SHARED = "frankfurt", "tokyo"
_KUEUE_NAMESPACE = f"--kueue-namespace={manifests.KUEUE_NAMESPACE}"
_JOIN_FLAGS = "--label=accelerator=gpu", "--job-namespace=default", _KUEUE_NAMESPACE


async def run(shown: asyncio.Event, *, keep: bool = False) -> None:
    """Sets `shown` after the last step. A step that does not happen raises BerthError."""
    heading("1. A fleet on this machine")
    say("Starting a hub and three clusters.")
    say("API servers and Prometheus are real; kubelets, machines, GPUs and their metrics are simulated.")
    async with Sandbox() as sandbox:
        stage = Runner(sandbox)
        hub = await _start_fleet(stage)
        address = await _serve(stage, hub) if keep else ""
        riding = asyncio.create_task(wave.ride(stage, sandbox.clusters[_SIZED]))
        try:
            await _follow_jobs(stage, hub)
            heading("7. Teams: one takes back the GPUs that another has borrowed")
            await teams.reclaim(stage, hub, sandbox.clusters[_SHARED])
            heading("8. A large Job is not overtaken by small ones")
            await teams.hold(stage, hub)
            heading(f"9. Size: on {_SIZED}, nodes are Ready before each rise in demand")
            await wave.tell(riding)
        finally:
            riding.cancel()
            await asyncio.gather(riding, return_exceptions=True)
        shown.set()
        if keep:
            heading(f"The dashboard is at {address} until Ctrl-C, which removes the sandbox.")
            say(f"For kubectl and berth: export KUBECONFIG={sandbox.kubeconfig}")
            await asyncio.Event().wait()
    heading("Done, and the sandbox is gone. `berth demo --keep` leaves it running, with its dashboard.")


async def _serve(stage: Runner, hub: Cluster) -> str:
    """From the start, so that its trends and charts cover the demo."""
    port = stage.sandbox.group.reserve_port()
    stage.start(hub, "serve", f"--port={port}", _KUEUE_NAMESPACE)
    return f"http://127.0.0.1:{port}"


async def _follow_jobs(stage: Runner, hub: Cluster) -> None:
    heading("2. Score: one PromQL query becomes a score for each cluster")
    scores = await _score(stage, hub)

    heading("3. Place: a Placement asks for the one cluster with the best score")
    await hub.apply(*manifests.placement())
    chosen = await _place(stage, hub, scores)

    heading("4. Dispatch: a GPU Job is submitted to the hub, and goes to that cluster as it fits there")
    await hub.apply(*manifests.queue())
    await _dispatch(stage, hub, manifests.job("finetune"), {"finetune": chosen})

    heading(f"5. Schedule: on {chosen}, berth's scheduler has bound all of its pods or none")
    await _schedule(stage.sandbox.clusters[chosen], "finetune")

    heading(f"6. The Job's load lowers {chosen}'s score. The next Job goes elsewhere, and this one stays")
    after = await _scores_once(stage, hub, f"{chosen} to fall behind", lambda now: _best(now) != chosen)
    expect(after[chosen] < scores[chosen], f"{chosen}'s score did not fall")
    say(f"{chosen} went from {scores[chosen]} to {after[chosen]}.")
    second = await _place(stage, hub, after)
    await _dispatch(stage, hub, manifests.job("evaluate", 1, 1), {"finetune": chosen, "evaluate": second})


async def _start_fleet(stage: Runner) -> Cluster:
    async def start_hub() -> Cluster:
        hub = await stage.sandbox.add_cluster("hub", kubelets=False)
        await hub.berth("install", "--standalone")
        stage.start(hub, "hub", "--standalone", _KUEUE_NAMESPACE)
        return hub

    async def start_cluster(name: str) -> Cluster:
        cluster = await stage.sandbox.add_cluster(name)
        await cluster.apply(*manifests.cluster_objects(name))
        stage.start(cluster, "scheduler")
        await cluster.start_prometheus()
        return cluster

    async def join(cluster: Cluster) -> None:
        assert cluster.prometheus
        await cluster.berth("join", cluster.name, f"--hub-kubeconfig={hub.kubeconfig}", *_JOIN_FLAGS)
        stage.start(cluster, "agent", f"--prometheus={cluster.prometheus.url}")
        say(f"{cluster.name} has joined, with {manifests.BUSY_GPUS[cluster.name]} of its 12 GPUs at work.")

    hub, *clusters = await together(start_hub(), *map(start_cluster, manifests.BUSY_GPUS))
    await together(*map(join, clusters))
    await stage.until("the hub to reach every cluster", partial(_connected, hub))
    return hub


async def _connected(hub: Cluster) -> bool | None:
    async with Client(load_connection(hub.kubeconfig)) as client:
        return all(each.status.holds("Active") for each in await client.list(MultiKueueCluster)) or None


async def _score(stage: Runner, hub: Cluster) -> dict[str, int]:
    await hub.apply(manifests.metric_score())
    say(f"MetricScore {manifests.SCORE}: mean GPU use, from 100 when all are idle to -100 when all are busy.")
    scores = await _scores_once(stage, hub, "a score from each cluster", lambda _: True)
    idlest_first = sorted(manifests.BUSY_GPUS, key=manifests.BUSY_GPUS.__getitem__)
    expect(
        sorted(scores, key=lambda name: -scores[name]) == idlest_first, f"{scores} does not follow the load"
    )
    await stage.show(hub, "score", "list", manifests.SCORE)
    return scores


async def _place(stage: Runner, hub: Cluster, scores: dict[str, int]) -> str:
    async with Client(load_connection(hub.kubeconfig)) as client:

        async def decided() -> bool | None:
            pages = await client.list(PlacementDecision, manifests.KUEUE_NAMESPACE)
            return [name for page in pages for name in page.clusters] == [_best(scores)] or None

        await stage.until(f"the Placement to choose {_best(scores)}, by {scores}", decided)
    await stage.show(hub, "plan", "--explain")
    return _best(scores)


async def _dispatch(stage: Runner, hub: Cluster, job: manifests.Manifest, expected: dict[str, str]) -> None:
    await hub.apply(job)
    async with Client(load_connection(hub.kubeconfig)) as client:

        async def running() -> dict[str, str] | None:
            if all(each.status.ready == each.spec.width for each in await client.list(JobView, "default")):
                return {each.name: each.cluster for each in await job_summaries(client, "default")}
            return None

        where = await stage.until("the Jobs to run", running)
    expect(where == expected, f"the Jobs run on {where}, and not on {expected}")
    await stage.show(hub, "jobs")


async def _schedule(cluster: Cluster, job: str) -> None:
    async with Client(load_connection(cluster.kubeconfig)) as client:
        pods = await client.list(Pod, "default", f"job-name={job}", "status.phase=Running")
    expect(len(pods) == manifests.WORKERS, f"{len(pods)} pods run, and not {manifests.WORKERS}")
    for pod in pods:
        expect(DECISION_ANNOTATION in pod.metadata.annotations, f"{pod.name} was not bound by berth")
        decision = json.loads(pod.metadata.annotations[DECISION_ANNOTATION])
        why = f"{decision['feasible']} of {decision['nodes']} nodes had room"
        if runner_up := decision.get("runnerUp"):
            points = sum(decision["scores"].values())
            why += f"; it scored {points}, and {runner_up['node']} {runner_up['total']}"
        say(f"{pod.name} ({manifests.GPUS_PER_WORKER} GPUs) runs on {pod.spec.node_name}: {why}.")


async def _scores_once(
    stage: Runner, hub: Cluster, what: str, ready: Callable[[dict[str, int]], bool]
) -> dict[str, int]:
    async with Client(load_connection(hub.kubeconfig)) as client:

        async def look() -> dict[str, int] | None:
            published = await client.list(
                AddOnPlacementScore, field_selector=f"metadata.name={manifests.SCORE}"
            )
            scores = {each.namespace: score.value for each in published for score in each.status.scores}
            return scores if scores.keys() == manifests.BUSY_GPUS.keys() and ready(scores) else None

        return await stage.until(what, look)


def _best(scores: dict[str, int]) -> str:
    return max(scores, key=scores.__getitem__)
