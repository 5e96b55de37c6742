"""The demo, step by step."""

import json
from collections.abc import Callable

from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.objects.fleet import AddOnPlacementScore
from berth.objects.pod import Pod
from berth.sandbox.cluster import Cluster
from berth.sandbox.demo import scene
from berth.sandbox.demo.stage import Stage, expect, heading, say
from berth.sandbox.sandbox import Sandbox, together
from berth.schedule.live.binding import DECISION_ANNOTATION


async def run() -> bool:
    """True at the end. A step that does not happen raises BerthError."""
    heading("1. A fleet on this machine")
    say("Starting a hub and three clusters.")
    say("API servers and Prometheus are real; kubelets, GPUs and their metrics are simulated.")
    async with Sandbox() as sandbox:
        stage = Stage(sandbox)
        hub = await _start_fleet(stage)

        heading("2. Score: one PromQL query becomes a score for each cluster")
        scores = await _score(stage, hub)

        heading("3. Place: a Placement asks for the one cluster with the best score")
        await hub.apply(*scene.placement())
        chosen = await _place(stage, hub, scores)

        heading(f"4. Schedule: a GPU Job is created on {chosen}, and berth's scheduler binds its pods")
        await _schedule(stage, sandbox.clusters[chosen])

        heading(f"5. The Job's load lowers {chosen}'s score, so the next one would go elsewhere")
        after = await _scores_once(stage, hub, f"{chosen} to fall behind", lambda now: _best(now) != chosen)
        expect(after[chosen] < scores[chosen], f"{chosen}'s score did not fall")
        say(f"{chosen} went from {scores[chosen]} to {after[chosen]}.")
        await _place(stage, hub, after)
    heading("Done, and the sandbox is gone. `berth sandbox up` gives you one to keep.")
    return True


async def _start_fleet(stage: Stage) -> Cluster:
    async def start_hub() -> Cluster:
        hub = await stage.sandbox.add_cluster("hub", kubelets=False)
        await stage.run(hub, "install")
        stage.start(hub, "hub")
        return hub

    async def start_cluster(name: str) -> Cluster:
        cluster = await stage.sandbox.add_cluster(name)
        await cluster.apply(*scene.cluster_objects(name))
        stage.start(cluster, "scheduler")
        await cluster.start_prometheus()
        return cluster

    async def join(cluster: Cluster) -> None:
        assert cluster.prometheus
        await stage.run(cluster, "join", cluster.name, f"--hub-kubeconfig={hub.kubeconfig}")
        stage.start(cluster, "agent", f"--prometheus={cluster.prometheus.url}")
        say(f"{cluster.name} has joined, with {scene.BUSY_GPUS[cluster.name]} of its 12 GPUs at work.")

    hub, *clusters = await together(start_hub(), *map(start_cluster, scene.BUSY_GPUS))
    await together(*map(join, clusters))
    return hub


async def _score(stage: Stage, hub: Cluster) -> dict[str, int]:
    await hub.apply(scene.metric_score())
    say(f"MetricScore {scene.SCORE}: mean GPU use, from 100 when all are idle to -100 when all are busy.")
    scores = await _scores_once(stage, hub, "a score from each cluster", lambda _: True)
    idlest_first = sorted(scene.BUSY_GPUS, key=scene.BUSY_GPUS.__getitem__)
    expect(
        sorted(scores, key=lambda name: -scores[name]) == idlest_first, f"{scores} does not follow the load"
    )
    await stage.show(hub, "score", "list", scene.SCORE)
    return scores


async def _place(stage: Stage, hub: Cluster, scores: dict[str, int]) -> str:
    [placement] = json.loads(await stage.run(hub, "plan", "-o", "json"))["placements"]
    expect(placement["clusters"] == [_best(scores)], f"{placement['clusters']} was chosen by {scores}")
    await stage.show(hub, "plan", "--explain")
    return _best(scores)


async def _schedule(stage: Stage, cluster: Cluster) -> None:
    await cluster.apply(scene.job())
    async with Client(load_connection(cluster.kubeconfig)) as client:

        async def running() -> list[Pod] | None:
            pods = await client.list(Pod, "default", f"job-name={scene.JOB}", "status.phase=Running")
            return pods if len(pods) == scene.WORKERS else None

        pods = await stage.until("the Job's pods to run", running)
    for pod in pods:
        expect(DECISION_ANNOTATION in pod.metadata.annotations, f"{pod.name} was not bound by berth")
        decision = json.loads(pod.metadata.annotations[DECISION_ANNOTATION])
        why = f"{decision['feasible']} of {decision['nodes']} nodes had room"
        if runner_up := decision.get("runnerUp"):
            points = sum(decision["scores"].values())
            why += f"; it scored {points}, and {runner_up['node']} {runner_up['total']}"
        say(f"{pod.name} ({scene.GPUS_PER_WORKER} GPUs) runs on {pod.spec.node_name}: {why}.")


async def _scores_once(
    stage: Stage, hub: Cluster, what: str, ready: Callable[[dict[str, int]], bool]
) -> dict[str, int]:
    async with Client(load_connection(hub.kubeconfig)) as client:

        async def look() -> dict[str, int] | None:
            published = await client.list(AddOnPlacementScore, field_selector=f"metadata.name={scene.SCORE}")
            scores = {each.namespace: score.value for each in published for score in each.status.scores}
            return scores if scores.keys() == scene.BUSY_GPUS.keys() and ready(scores) else None

        return await stage.until(what, look)


def _best(scores: dict[str, int]) -> str:
    return max(scores, key=scores.__getitem__)
