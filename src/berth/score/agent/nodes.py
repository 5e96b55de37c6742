"""Leaves each score that has values by node in a ConfigMap, where the cluster's own scheduler finds it."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from berth.api.codec import encode
from berth.api.meta import object_key
from berth.api.node_scores import NODE_SCORES_LABEL, NODE_SCORES_PREFIX, SAMPLE_KEY, NodeSample, NodeScores
from berth.api.scoring import AGENT_MANAGER
from berth.kube.client import Client, NotFound
from berth.runtime.informer import Informer
from berth.runtime.workqueue import WorkQueue


class NodePublisher:
    """Each round is written even if no value changed, since its time says which pods the values show."""

    def __init__(self, local: Client, namespace: str) -> None:
        self._local = local
        self._namespace = namespace
        self._expected: set[str] | None = None
        self._unwritten: dict[str, NodeSample] = {}
        self._queue = WorkQueue("node-scores")
        self._written = Informer(
            local,
            NodeScores,
            lambda each: self._queue.add(each.name),
            None,
            namespace,
            NODE_SCORES_LABEL,
            metadata_only=True,
        )

    def expect(self, scores: Iterable[str]) -> None:
        """The scores that there are. Nothing is deleted before the first call."""
        self._expected = {NODE_SCORES_PREFIX + score for score in scores}
        for each in self._written.store.values():
            self._queue.add(each.name)

    def put(self, score: str, sample: NodeSample) -> None:
        self._unwritten[NODE_SCORES_PREFIX + score] = sample
        self._queue.add(NODE_SCORES_PREFIX + score)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._written.run())
            await self._queue.run(self._reconcile)

    async def _reconcile(self, name: str) -> None:
        sample = self._unwritten.pop(name, None)  # If the write fails, the next round makes up for it.
        if self._expected is None:
            return
        if name not in self._expected:
            if current := self._written.store.get(object_key(self._namespace, name)):
                with suppress(NotFound):
                    await self._local.delete(
                        current.resource, name, self._namespace, uid=current.metadata.uid
                    )
        elif sample:
            body = {
                "metadata": {"name": name, "labels": {NODE_SCORES_LABEL: "true"}},
                "data": {SAMPLE_KEY: encode(sample).decode()},
            }
            await self._local.apply(NodeScores.resource, body, self._namespace, field_manager=AGENT_MANAGER)
