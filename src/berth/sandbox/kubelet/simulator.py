"""Pods are judged as the watch delivers them, which is the order of binding. Workers then report on them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from berth.kube.client import Client, Conflict, NotFound
from berth.runtime.informer import Informer, Reflector
from berth.runtime.workqueue import WorkQueue
from berth.sandbox.kubelet import statuses
from berth.sandbox.kubelet.admission import Occupancy, Rejection
from berth.sandbox.kubelet.kinds import BoundPod, KubeletNode

_WORKERS = 16


@dataclass
class _RunningPod:
    """A pod on a node. It waits for a verdict until it has started or has a rejection."""

    pod: BoundPod
    arrived: int
    started: datetime | None = None
    rejection: Rejection | None = None
    judged_by: KubeletNode | None = None


class Kubelets:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._tenants: dict[str, _RunningPod] = {}
        self._occupancy = defaultdict[str, Occupancy](Occupancy)
        self._waiting: dict[str, dict[str, _RunningPod]] = {}  # by node, then by pod
        self._due_nodes = WorkQueue("nodes", longest_retry=2)
        self._due_pods = WorkQueue("pods", longest_retry=2)
        self._nodes = Informer(client, KubeletNode, lambda node: self._due_nodes.add(node.name))
        self._pods = Reflector(client, BoundPod, self._see, self._forget, field_selector="spec.nodeName!=")

    async def run(self, on_ready: Callable[[], object]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for reflector in (self._nodes, self._pods):
                tasks.create_task(reflector.run())
                await reflector.synced.wait()
            tasks.create_task(self._due_nodes.run(self._reconcile_node, workers=_WORKERS))
            tasks.create_task(self._due_pods.run(self._reconcile_pod, workers=_WORKERS))
            on_ready()

    def _see(self, pod: BoundPod) -> None:
        node = pod.spec.node_name
        if (tenant := self._tenants.get(pod.key)) is None:
            tenant = self._tenants[pod.key] = _RunningPod(pod, arrived=int(pod.metadata.resource_version))
        tenant.pod = pod
        if pod.finished:
            self._vacate(pod)
        elif tenant.started or pod.status.phase == "Running":
            self._start(tenant)
        elif not tenant.rejection:
            self._waiting.setdefault(node, {})[pod.key] = tenant
            if not self._judge_waiting(node):
                self._due_nodes.add(node)
        self._due_pods.add(pod.key)

    def _forget(self, key: str) -> None:
        self._vacate(self._tenants.pop(key).pod)

    def _start(self, tenant: _RunningPod) -> None:
        tenant.started = tenant.started or datetime.now(UTC)
        self._occupancy[tenant.pod.spec.node_name].hold(tenant.pod)

    def _vacate(self, pod: BoundPod) -> None:
        node = pod.spec.node_name
        self._occupancy[node].release(pod)
        if not self._occupancy[node]:
            del self._occupancy[node]
        if (waiting := self._waiting.get(node, {})).pop(pod.key, None) and not waiting:
            del self._waiting[node]

    def _judge_waiting(self, name: str) -> bool:
        """Not in the middle of a list, which comes in name order and tells of departures last."""
        if name not in self._nodes.store or not self._pods.connected:
            return False
        for tenant in sorted(self._waiting.pop(name, {}).values(), key=lambda tenant: tenant.arrived):
            self._judge(tenant, self._nodes.store[name])
            self._due_pods.add(tenant.pod.key)
        return True

    def _judge(self, tenant: _RunningPod, node: KubeletNode) -> None:
        if tenant.started:
            return
        tenant.judged_by = node
        tenant.rejection = self._occupancy[node.name].rejection(tenant.pod, node)
        if not tenant.rejection:
            self._start(tenant)

    async def _reconcile_node(self, name: str) -> float | None:
        if (node := self._nodes.store.get(name)) is None:
            return None
        judged = self._judge_waiting(name)
        if status := statuses.registered(node, datetime.now(UTC)):
            await self._report(node, status)
        return None if judged else 0.2

    async def _reconcile_pod(self, key: str) -> float | None:
        if (tenant := self._tenants.get(key)) is None:
            return None
        if tenant.pod.metadata.deletion_timestamp:
            await self._remove(tenant)
        elif tenant.pod.finished:
            return None
        elif tenant.started:
            return await self._advance(tenant.pod, tenant.started)
        elif tenant.rejection:
            await self._reject(tenant)
        return None

    async def _advance(self, pod: BoundPod, started: datetime) -> float | None:
        """Gives the seconds until the pod is due to finish."""
        outcome = statuses.planned_outcome(pod) if pod.runs_to_completion else None
        now = datetime.now(UTC)
        if isinstance(outcome, Rejection):
            await self._report(pod, statuses.rejected(outcome))
        elif pod.status.phase != "Running":
            await self._report(pod, statuses.running(pod, started))
        elif outcome:
            if (remaining := outcome.seconds - (now - started).total_seconds()) > 0:
                return remaining
            await self._report(pod, statuses.finished(pod, outcome.exit_code, started, now))
        return None

    async def _reject(self, tenant: _RunningPod) -> None:
        """The node's watch may lag behind the pod's, and no pod is rejected for that."""
        pod = tenant.pod
        with suppress(NotFound):
            node = await self._client.get(KubeletNode, pod.spec.node_name)
            if self._tenants.get(pod.key) is not tenant or tenant.pod.finished:
                return
            if node != tenant.judged_by:
                self._judge(tenant, node)
        if tenant.rejection:
            await self._report(pod, statuses.rejected(tenant.rejection))
        else:
            self._due_pods.add(pod.key)

    async def _remove(self, tenant: _RunningPod) -> None:
        pod = tenant.pod
        if pod.runs_to_completion and not pod.finished:  # a Job waits to hear how its pod ended
            now = datetime.now(UTC)
            await self._report(pod, statuses.finished(pod, statuses.TERMINATED, tenant.started or now, now))
            return
        with suppress(NotFound, Conflict):
            await self._client.delete(
                pod.resource, pod.name, pod.namespace, uid=pod.metadata.uid, grace_seconds=0
            )

    async def _report(self, subject: BoundPod | KubeletNode, status: statuses.Status) -> None:
        """If the object has changed or gone, the watch is about to say so, and that queues it again."""
        body = {"metadata": {"resourceVersion": subject.metadata.resource_version}, "status": status}
        with suppress(NotFound, Conflict):
            await self._client.patch(
                subject.resource,
                subject.name,
                body,
                subject.namespace,
                subresource="status",
                strategy="strategic",
            )
