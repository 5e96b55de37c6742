"""Has the real kube-scheduler and berth decide the same stored objects, and compares their answers."""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from benchmarks.scheduler.loading import for_each
from berth.api.pod import Pod
from berth.kube.paths import path_of
from berth.manifests.reader import Manifest
from berth.plan.expansion import Expansion
from berth.plan.snapshot import Snapshot
from berth.sandbox.programs import program
from berth.schedule.config.api import API_VERSION, KIND
from berth.schedule.config.settings import load_settings
from berth.schedule.core.scheduler import Scheduler
from tests.schedule.builders import MODELS
from tests.schedule.differential.scenarios import priority_classes
from tests.waiting import eventually

SCORED = re.compile(r'"Plugin scored node for pod".* pod="(\S+)/new" plugin="(\w+)" node="(\S+)" score=(\d+)')
FEASIBLE = re.compile(r'"Calculated node.s final score for pod".* pod="(\S+)/new" node="(\S+)"')
PREEMPTED = re.compile(r'"Async Preemption finished completely".* preemptor="(\S+)/new"')
ABOUT_CLAIMS = re.compile(r" no new claims to deallocate,?")


class Answer(NamedTuple):
    scores: dict
    """By node, then plugin. A node that alone is feasible has none."""
    condition: str
    nominated: str
    victims: list

    @property
    def kind(self):
        return "placed" if self.scores else "preempting" if self.victims else "unschedulable"


async def start_kube_scheduler(sandbox, cluster, name, profiles=(), further_flags=()):
    """Gives the process. Its configuration and its log are NAME.json and NAME.log in the cluster's folder."""
    config = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 1000, "burst": 1000},
        "percentageOfNodesToScore": 100,
        "profiles": list(profiles),
    }
    (file := cluster.directory / f"{name}.json").write_text(json.dumps(config))
    flags = f"--config={file}", "--secure-port=0", "--vmodule=schedule_one=10,preemption=2", *further_flags
    return sandbox.group.start(
        name,
        [str(await program("kube-scheduler")), *flags],
        log=file.with_suffix(".log"),
        cwd=cluster.directory,
    )


class Referee:
    """It needs a cluster with no controllers. It makes PriorityClasses, and leaves those and namespaces."""

    kinds = ("Namespace", "Node", "Service", "PodDisruptionBudget", "Pod")

    def __init__(self, sandbox, cluster, client, flags=()):
        self._flags = flags
        self.compared = Counter()
        self.differences = []
        self._sandbox, self._cluster, self._client = sandbox, cluster, client

    async def compare(self, scenarios):
        """One kube-scheduler process decides them all."""
        name = f"kube-scheduler-{scenarios[0].name}"
        await self._cluster.apply(*priority_classes())
        try:
            for kind in self.kinds:
                await for_each(
                    (each for one in scenarios for each in one.objects if each["kind"] == kind), self._create
                )
            stored = [
                each for kind in self.kinds for each in await self._client.list_dicts(MODELS[kind].resource)
            ]
            process = await start_kube_scheduler(
                self._sandbox, self._cluster, name, (each.profile for each in scenarios), self._flags
            )
            try:
                theirs = await eventually(lambda: self._their_answers(scenarios, name), interval=0.3)
            finally:
                process.kill()
        finally:
            await for_each(scenarios, self._clear)
        self._judge(stored, theirs, self._cluster.directory / f"{name}.json")

    def _judge(self, stored, theirs, config):
        ours = _our_answers(stored, config)
        for scenario, (node, answer) in theirs.items():
            self.compared[answer.kind] += 1
            totals = {each: sum(scores.values()) for each, scores in ours[scenario].scores.items()}
            if answer != ours[scenario] or (node and totals[node] < max(totals.values())):
                self.differences.append(
                    f"{scenario}:\n  kube-scheduler: {node} {answer}\n  berth: {ours[scenario]}"
                )

    async def _create(self, manifest):
        resource, metadata = MODELS[manifest["kind"]].resource, manifest["metadata"]
        name, namespace = metadata["name"], metadata.get("namespace", "")
        deleting = metadata.pop("deletionTimestamp", None)
        await self._client.create(resource, manifest, namespace)
        if "status" in manifest and resource.namespaced:
            await self._client.patch(
                resource, name, {"status": manifest["status"]}, namespace, subresource="status"
            )
        if deleting:  # With no kubelet it stays terminating.
            await self._client.delete(resource, name, namespace)

    async def _clear(self, scenario):
        for home in {each["metadata"]["namespace"] for each in scenario.objects if each["kind"] == "Pod"}:
            await self._client.request("DELETE", path_of(Pod.resource, home), body={"gracePeriodSeconds": 0})
        query = {"labelSelector": f"scenario={scenario.name}"}
        await self._client.request("DELETE", path_of(MODELS["Node"].resource), query=query)
        for each in scenario.objects:
            if each["kind"] == "ResourceSlice":
                await self._client.delete(MODELS["ResourceSlice"].resource, each["metadata"]["name"])

    async def _their_answers(self, scenarios, name):
        file = self._cluster.directory / f"{name}.log"
        finished = set(PREEMPTED.findall(file.read_text()))
        pods = {pod.key: pod for pod in await self._client.list(Pod)}
        scores, victims = defaultdict(lambda: defaultdict(dict)), defaultdict(list)
        for scenario, plugin, node, score in SCORED.findall(log := file.read_text()):
            scores[scenario][node][plugin] = int(score)
        for scenario, node in FEASIBLE.findall(log):
            scores[scenario].setdefault(node, {})
        for pod in pods.values():
            if pod.status.condition("DisruptionTarget") and pod.metadata.deletion_timestamp:
                victims[pod.namespace].append(pod.key)
        answers = {}
        for scenario in (each.name for each in scenarios):
            pod = pods[f"{scenario}/new"]
            node, nominated, condition = (
                pod.spec.node_name,
                pod.status.nominated_node_name,
                pod.status.condition("PodScheduled"),
            )
            assert condition, f"{scenario} is not decided: {log[-2000:]}"
            assert not nominated or scenario in finished
            ranked = {each: dict(plugins) for each, plugins in scores[scenario].items()} or (
                {node: {}} if node else {}
            )
            # A later attempt may have replaced the message of a pod that has preempted.
            message = "" if nominated else ABOUT_CLAIMS.sub("", condition.message)
            answers[scenario] = node, Answer(ranked, message, nominated, sorted(victims[scenario]))
        return answers


def _our_answers(stored, config):
    snapshot = Snapshot()
    for each in stored:
        snapshot.add(Manifest("the server", each))
    arrival, profiles = Expansion(snapshot), load_settings(config).profiles
    assert not snapshot.findings.errors
    answers = {}
    for pod in arrival.pending:
        if pod.name == "new" and pod.namespace in profiles:
            decision = Scheduler(arrival.cluster, profiles[pod.namespace]).decide(
                pod, explain=True, preempt=True
            )
            nominated, victims, _ = decision.preemption or ("", (), "")
            answers[pod.namespace] = Answer(
                {each.node: each.scores for each in decision.explanation.feasible},
                "" if nominated else decision.condition,
                nominated,
                sorted(victim.key for victim in victims),
            )
    return answers
