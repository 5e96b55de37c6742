"""Gathering what an explanation needs from a running hub or cluster. It only reads."""

from contextlib import suppress
from datetime import UTC, datetime

from berth.api.kueue import QUEUE_LABEL
from berth.api.meta import Object
from berth.api.node_scores import NodeScores
from berth.api.placement import Placement, PlacementDecision
from berth.api.pod import Pod
from berth.api.scoring import DynamicScorer, MetricScore, object_name
from berth.api.sizing import SizingPolicy
from berth.dispatch.lookup import NoSuchObjectError, Watched, find_job
from berth.errors import InputError
from berth.explain import groups, job, nodes, ranking
from berth.explain.collector import Collector
from berth.explain.explanation import Explanation, Kind, Section, tabled
from berth.kube.client import Client, NotFound, ObjectT
from berth.manifests.reader import Manifest
from berth.place.core import cache
from berth.place.core.decide import decide
from berth.plan import collect
from berth.plan.expansion import Expansion
from berth.plan.listing import read_cluster
from berth.plan.node_scores import add_node_scores
from berth.plan.snapshot import MODELS, Snapshot
from berth.registration.kueue_namespace import kueue_namespace_of
from berth.schedule.controller.profiles import announced_settings
from berth.schedule.core.schedule_one import schedule_one
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.score.hub.listing import ScoreRow, list_scores
from berth.text import some_of

_NAMES_SHOWN = 10


async def explain(
    client: Client,
    kind: Kind,
    name: str,
    namespace: str,
    kueue_namespace: str = "",
    watched: Watched | None = None,
) -> Explanation:
    """A Job or Placement is looked for on a hub; a pod or node group in the cluster that has it.

    No namespace means that of the client's context or, for a node group, any.
    """
    now, within = datetime.now(UTC), namespace or client.connection.namespace
    match kind:
        case "job":
            return await _job(client, await find_job(client, name, within), kueue_namespace, now, watched)
        case "placement":
            return await _placement(client, await _get(client, Placement, name, within), now)
        case "pod":
            return await _pod(client, await _get(client, Pod, name, within))
    return await _group(client, name, namespace)


async def _job(
    client: Client, subject: Object, kueue_namespace: str, now: datetime, watched: Watched | None
) -> Explanation:
    if QUEUE_LABEL not in subject.metadata.labels:
        problem = f"has no label {QUEUE_LABEL}, so it is not sent; explain its pod"
        raise InputError(f"{subject.resource.kind} {subject.key} {problem}")
    collector = Collector(client, subject, await kueue_namespace_of(client, kueue_namespace))
    inputs, placement = await collector.collect_inputs(now, watched)
    if placement:
        inputs = inputs._replace(
            decision=decide(placement, collector.hub.fleet(), now),
            score_rows=await _score_rows(client, placement, now),
            queries=await _queries(client),
        )
    return job.explanation(inputs, now)


async def _placement(client: Client, placement: Placement, now: datetime) -> Explanation:
    hub = Snapshot()
    async for manifest in collect.of_kinds(client, cache.KINDS):
        hub.add(manifest)
    decision = decide(placement, hub.fleet(), now)
    decisions = [each for each in hub.objects(PlacementDecision) if each.placement_key == placement.key]
    entries = [entry for each in decisions for entry in each.entries]
    said = [f"{each.type} is {each.status}: {each.message}" for each in placement.status.conditions]
    recorded = tabled(
        "Decision",
        ["Cluster", "Score", "Reason"],
        [[each.cluster_name, "" if each.score is None else each.score, each.reason] for each in entries],
        *said or ["No controller has decided it."],
    )
    scores = ranking.scores(decision, await _score_rows(client, placement, now), await _queries(client), now)
    verdict = f"{decision.message}: {some_of(decision.clusters, _NAMES_SHOWN) or 'none'}."
    sections = [ranking.clusters(decision), *scores]
    return Explanation(
        "placement",
        placement.namespace,
        placement.name,
        verdict,
        [recorded],
        sections,
        [*ranking.changes(decision), *decision.warnings],
    )


async def _pod(client: Client, pod: Pod) -> Explanation:
    settings, snapshot = await announced_settings(client), Snapshot(models=(*MODELS, NodeScores))

    def add(manifest: Manifest) -> None:
        if (
            manifest.kind == Pod.resource.kind and collect.key_of(manifest) == pod.key
        ):  # as if it were still waiting
            manifest.body["spec"].pop("nodeName", None)
            manifest.body["metadata"].pop("deletionTimestamp", None)
            manifest.body["status"] = {}
        snapshot.add(manifest)

    await read_cluster(client, add, settings.node_scores)
    expansion, sections = Expansion(snapshot), list[Section]()
    add_node_scores(expansion.cluster, snapshot, settings.node_scores, datetime.now(UTC))
    profile = settings.profiles.get(pod.spec.scheduler_name, DEFAULT_PROFILE)
    for waiting in (each for each in expansion.pending if each.key == pod.key):
        outcomes = schedule_one(Scheduler(expansion.cluster, profile), waiting, explain=True)
        sections = [
            section
            for member, decision in outcomes
            if member.key == pod.key
            for section in nodes.decided(decision)
        ]
    verdict = f"{pod.status.phase} on {pod.spec.node_name}." if pod.spec.node_name else "It has no node."
    scale_ups = [] if pod.spec.node_name else groups.scale_ups(await collect.if_allowed(client, SizingPolicy))
    return Explanation("pod", pod.namespace, pod.name, verdict, [nodes.recorded([pod])], sections, scale_ups)


async def _group(client: Client, name: str, namespace: str) -> Explanation:
    policies = list[SizingPolicy]()
    with suppress(NotFound):
        policies = await client.list(SizingPolicy)
    known = [(policy, group) for policy in policies for group in policy.spec.groups]
    found = [
        (policy, group)
        for policy, group in known
        if group.name == name and namespace in ("", group.namespace)
    ]
    if not found:
        others = ", ".join(sorted(group.name for _, group in known)[:_NAMES_SHOWN]) or "none"
        elsewhere = "" if policies else ". For a group of a member cluster, ask that cluster and not the hub"
        raise NoSuchObjectError(f"no SizingPolicy has a group called {name}; they have {others}{elsewhere}")
    if len({group.key for _, group in found}) > 1:
        raise InputError(f"several groups are called {name}; choose a namespace")
    return groups.explanation(*found[0])


async def _score_rows(client: Client, placement: Placement, now: datetime) -> list[ScoreRow]:
    names = {each.resource_name for each in ranking.scores_of(placement)}
    return [
        row
        for name in names
        for row in (await list_scores(client, now, lambda _: None, resource_name=name))[1]
    ]


async def _queries(client: Client) -> dict[str, str]:
    queries = {}
    for scorer in await collect.if_allowed(client, DynamicScorer):
        if config := scorer.status and scorer.status.last_synced_config:
            queries[object_name(config.scoring.params.name)] = (
                f"{config.source.params.query}, scored by {scorer.key}"
            )
    for metric in await collect.if_allowed(client, MetricScore):
        spec = metric.spec
        queries[spec.destination.resource_name or metric.name] = (
            f"{spec.query}, from -100 at {spec.worst:g} to 100 at {spec.best:g}"
        )
    return queries


async def _get(client: Client, model: type[ObjectT], name: str, namespace: str) -> ObjectT:
    try:
        return await client.get(model, name, namespace)
    except NotFound:
        raise NoSuchObjectError(
            f"there is no {model.resource.kind} {namespace}/{name}; check the namespace and the context"
        ) from None
