"""Changes to a cluster that can be taken back."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

from msgspec.structs import replace

from berth.api.meta import ObjectMeta
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.resource import ResourceSlice
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.decision import Decision
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.scheduler import Scheduler


class Transaction:
    """Its changes stay until `undo`, or until the end of a `with` block.

    Undo transactions in the reverse of their order, and before news of the same objects reaches the cluster.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._undo: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def schedule(
        self, scheduler: Scheduler, pod: Pod, *, explain: bool = False, within: Mask | int | None = None
    ) -> Decision:
        """A pod that is already counted on a node is taken off it first."""
        self.evict(pod.key)
        nominated = self.cluster.nominated_pods.get(pod.key)
        decision = scheduler.schedule(pod, explain=explain, within=within)
        if decision.chosen:
            if nominated:
                self._undo.append(partial(self.cluster.nominated_pods.update, {pod.key: nominated}))
            self._undo.append(partial(scheduler.unschedule, pod.key, decision))
        return decision

    def assume(self, scheduler: Scheduler, pod: Pod, row: int) -> Decision:
        """For a pod that is neither counted nor nominated."""
        self._undo.append(partial(scheduler.unschedule, pod.key, decision := scheduler.assume(pod, row)))
        return decision

    def place(self, key: str, footprint: Footprint, node: str) -> None:
        """Under a key that no pod has."""
        self.cluster.place(key, footprint, node)
        self._undo.append(partial(self.cluster.remove, key))

    def evict(self, key: str) -> None:
        cluster = self.cluster
        if placed := cluster.placed_pods.get(key):
            self._undo.append(partial(cluster.restore, key, placed, cluster.nodes.names[placed.row]))
            cluster.take_off(key)

    def add_node(self, node: Node, daemons: Iterable[Pod] = (), slices: Iterable[ResourceSlice] = ()) -> None:
        """Under a name that no node has, with a copy of each of these pods and of another node's slices."""
        cluster = self.cluster
        cluster.put(node)
        self._undo.append(partial(cluster.delete, Node, node.name))
        for each in slices:
            pool = replace(each.spec.pool, name=f"{node.name} {each.spec.pool.name}")
            spec = replace(each.spec, node_name=node.name, pool=pool)
            cluster.put(copy := ResourceSlice(ObjectMeta(f"{node.name} {each.name}"), spec))
            self._undo.append(partial(cluster.delete, ResourceSlice, copy.key))
        for pod in daemons:
            cluster.place(key := f"{node.name} {pod.key}", Footprint.of(pod), node.name)
            self._undo.append(partial(cluster.remove, key))

    def drain(self, name: str) -> None:
        """Take the node away with all of its pods. The caller places those that come back."""
        nodes = self.cluster.nodes
        if (row := nodes.row_of.get(name)) is None:
            return
        for key in list(self.cluster.pods_on(row)):
            self.evict(key)
        if nodes.present[row]:
            self._undo.append(nodes.restorer(name))
            nodes.delete(name)

    def include(self, later: "Transaction") -> None:
        """Undo it with this one."""
        self._undo.append(later.undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
