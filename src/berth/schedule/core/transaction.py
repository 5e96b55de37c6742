"""Placing several pods, all or none, in a way that can be taken back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from berth.api.pod import Pod
from berth.schedule.core.cluster import Change
from berth.schedule.core.decision import Decision
from berth.schedule.core.scheduler import Scheduler


class Transaction:
    """Changes to a scheduler's cluster. They stay until `undo`, or until the end of a `with` block.

    Undo trials in the reverse of their order, and before other news of the same pods reaches the cluster.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.placed: dict[str, Decision] = {}
        """By the pod's key."""
        self.refused: dict[str, Decision] = {}
        self.fits = True
        self._scheduler = scheduler
        self._cluster = scheduler.cluster
        self._undoing: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def schedule(self, pod: Pod, *, explain: bool = False) -> Decision:
        """A pod that is already counted on a node is taken off it first."""
        self.evict(pod.key)
        nominated_pod = self._cluster.nominated_pods.get(pod.key)
        decision = self._scheduler.schedule(pod, explain=explain)
        if decision.node is None:
            self.refused[pod.key] = decision
            return decision
        self.refused.pop(pod.key, None)
        self.placed[pod.key] = decision
        if nominated_pod:
            self._undoing.append(partial(self._cluster.nominate, pod, nominated_pod.node))
        self._undoing.append(partial(self._scheduler.unschedule, pod.key, decision))
        return decision

    def evict(self, key: str) -> None:
        cluster = self._cluster
        if placed_pod := cluster.placed_pods.get(key):
            self._undoing.append(
                partial(cluster.restore, key, placed_pod, cluster.nodes.names[placed_pod.row])
            )
            cluster.remove(key)

    def undo(self) -> None:
        while self._undoing:
            self._undoing.pop()()


def place_all(
    scheduler: Scheduler, pods: Sequence[Pod], *, at_least: int | None = None, explain: bool = False
) -> Transaction:
    """Reserve room for all of the pods, or for as many as fit if that is `at_least`. Otherwise for none.

    Each goes to its best node in turn, and one that may need another's company is tried again after the
    others. So pods that differ can be refused although some packing of them exists: give the largest first.
    """
    trial = Transaction(scheduler)
    needed = len(pods) if at_least is None else at_least
    try:
        _place(trial, pods, len(pods) - needed, explain)
    except BaseException:
        trial.undo()
        raise
    trial.fits = len(trial.placed) >= needed
    if not trial.fits:
        trial.undo()
    return trial


def _place(trial: Transaction, pods: Sequence[Pod], dispensable: int, explain: bool) -> None:
    while pods:
        again, placed = [], len(trial.placed)
        for pod in pods:
            decision = trial.schedule(pod, explain=explain)
            if Change.POD_ARRIVED in decision.retry_on:
                again.append(pod)
            elif decision.node is None and (dispensable := dispensable - 1) < 0:
                return
        pods = again if len(trial.placed) > placed else ()
