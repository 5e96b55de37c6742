"""Which evictions a disruption budget would not allow."""

from collections import Counter
from collections.abc import Iterable

from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.pod import Pod
from berth.api.selectors import Selector, matches
from berth.schedule.core.counts import QueryIndex
from berth.schedule.core.footprint import LabelClass, PodQuery


class Budgets:
    """As preemption reads them: a preference."""

    def __init__(self) -> None:
        self._budgets: dict[str, tuple[Selector, PodDisruptionBudget]] = {}
        self._index = QueryIndex[str]()
        self.version = 0
        """Counts the changes to which pods have a budget."""

    def __bool__(self) -> bool:
        return bool(self._budgets)

    def put(self, budget: PodDisruptionBudget) -> None:
        selector = budget.spec.selector.requirements if budget.spec.selector else ()
        if budget.key in self._budgets and self._budgets[budget.key][0] != selector:
            self.delete(budget.key)
        if selector:  # For kube-scheduler, unlike the eviction API, an empty one protects no pod.
            if budget.key not in self._budgets:
                self._index.add(budget.key, PodQuery(selector, (budget.namespace,)))
                self.version += 1
            self._budgets[budget.key] = selector, budget

    def delete(self, key: str) -> None:
        if self._budgets.pop(key, None):
            self._index.remove(key)
            self.version += 1

    def cover(self, label_class: LabelClass) -> bool:
        return any(
            matches(self._budgets[key][0], label_class.labels) for key in self._index.candidates(label_class)
        )

    def beyond(self, evicted: Iterable[tuple[str, LabelClass]], spent: Counter[str]) -> set[str]:
        """The pods for which a budget has run out, if they go in this order. They are added to `spent`."""
        beyond = set()
        for pod, label_class in evicted:
            for key in self._index.candidates(label_class) if label_class.labels else ():
                selector, budget = self._budgets[key]
                counted = pod.partition("/")[2] in budget.status.disrupted_pods
                if not counted and matches(selector, label_class.labels):
                    spent[key] += 1
                    if spent[key] > budget.status.disruptions_allowed:
                        beyond.add(pod)
        return beyond


class DrainBudgets:
    """As the eviction API reads them, when a node is drained. An empty selector selects every pod."""

    def __init__(self, budgets: Iterable[PodDisruptionBudget]) -> None:
        self._spent = Counter[str]()
        self._by_namespace: dict[str, list[PodDisruptionBudget]] = {}
        for budget in budgets:
            self._by_namespace.setdefault(budget.namespace, []).append(budget)

    def of(self, pod: Pod) -> list[PodDisruptionBudget]:
        """None for a pod that is leaving already."""
        return [
            budget
            for budget in self._by_namespace.get(pod.namespace, ())
            if not pod.metadata.deletion_timestamp
            and budget.spec.selector is not None
            and matches(budget.spec.selector.requirements, pod.metadata.labels)
        ]

    def objection(self, pods: Iterable[Pod]) -> str:
        """Why these pods cannot all be evicted at once, with those that were spent. Empty if they can."""
        spent = self._spent.copy()
        for pod in pods:
            if len(budgets := self.of(pod)) > 1:
                return f"pod {pod.key} has two disruption budgets, so it cannot be evicted"
            for budget in budgets:
                spent[budget.key] += 1
                if spent[budget.key] > budget.status.disruptions_allowed:
                    return f"PodDisruptionBudget {budget.key} does not allow it"
        return ""

    def spend(self, pods: Iterable[Pod]) -> None:
        self._spent.update(budget.key for pod in pods for budget in self.of(pod))
