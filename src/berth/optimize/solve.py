"""Placing as many workloads as possible, and among such plans finding the highest total score."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from berth.optimize.program import NOWHERE, Floats, IntegerProgram, Ints, Problem, Relaxation, best_pairs
from berth.optimize.quick import (
    affinity,
    amounts_used,
    count_placed,
    enlarged,
    favourites,
    greedy,
    is_feasible,
)

EXHAUSTIVE_PAIRS = 5000
"""Up to here the program has every pair, so that it can prove a plan the best."""
_FIRST_PAIRS = 6
_NEIGHBOURS = 8
_SIZES_APART = 8
_STEP_SECONDS = 0.5
_CLOSE_ENOUGH = 0.005


class Solution(NamedTuple):
    plan: Ints
    """For each workload, its profile or NOWHERE."""
    score: float
    bound: float
    """No plan that places as many has a higher score."""
    most_placed: int
    """No plan places more."""
    optimal: bool

    @property
    def gap(self) -> float:
        return (self.bound - self.score) / max(abs(self.bound), abs(self.score), 1.0)


def solve(
    problem: Problem, seconds: float, *, start: Ints | None = None, place_most: bool = True
) -> Solution:
    """It has a feasible plan however short the time, and keeps `start` unless it finds a better one.

    Scores must be whole numbers. Without `place_most`, only the score counts.
    """
    possible = np.isfinite(problem.score)
    if not possible.any():
        return Solution(np.full(len(problem.demand), NOWHERE), 0.0, 0.0, 0, optimal=True)
    search = _Search(problem, time.monotonic() + seconds, start, place_most)
    if np.count_nonzero(possible) <= EXHAUSTIVE_PAIRS:
        search.try_every_pair()
    else:
        search.follow_prices()
    score = search.score(search.plan)
    bound = max(float(math.floor(search.bound + 1e-4)), score)
    optimal = bound == score and (count_placed(search.plan) == search.most_placed or not place_most)
    return Solution(search.plan, score, bound, search.most_placed, optimal)


class _Search:
    def __init__(self, problem: Problem, deadline: float, start: Ints | None, place_most: bool) -> None:
        self._problem, self._deadline = problem, deadline
        self._program, self._chance = IntegerProgram(problem), np.random.default_rng(0)
        best = problem.score.max(1)
        self._lowest = np.where(np.isfinite(problem.score), problem.score, np.inf).min(1).clip(max=0).sum()
        self._score_bound, self._total_bound = float(best.clip(min=0).sum()), math.inf
        self._placeable = int(np.count_nonzero(np.isfinite(best)))
        # With this, one more workload outweighs any difference in score.
        self._bonus = self._score_bound - self._lowest + 1 if place_most else 0.0
        self.plan = (
            start if start is not None and is_feasible(problem, start) else np.full(len(best), NOWHERE)
        )
        self._keep(greedy(problem))

    def score(self, plan: Ints) -> float:
        placed = np.flatnonzero(plan != NOWHERE)
        return float(self._problem.score[placed, plan[placed]].sum())

    @property
    def bound(self) -> float:
        """On the score of any plan that places as many as this one."""
        return min(self._score_bound, self._total_bound - self._bonus * count_placed(self.plan))

    @property
    def most_placed(self) -> int:
        if not self._bonus or math.isinf(self._total_bound):
            return self._placeable
        return min(self._placeable, math.floor((self._total_bound - self._lowest) / self._bonus + 1e-9))

    def try_every_pair(self) -> None:
        self._program.add(*np.nonzero(np.isfinite(self._problem.score)))
        self._program.aim(bonus=self._bonus, least_placed=0)
        plan, bound = self._program.solve(self.plan, self._left(), 0.99)
        self._keep(plan)
        self._total_bound = bound if math.isfinite(bound) else math.inf

    def follow_prices(self) -> None:
        program, problem = self._program, self._problem
        largest = favourites(problem, np.zeros_like(problem.supply))
        roomy = greedy(problem._replace(score=np.where(largest, problem.score, -np.inf)))
        self._keep(roomy)
        for plan in (self.plan, roomy):
            program.add(np.flatnonzero(plan != NOWHERE), plan[plan != NOWHERE])
        program.add(*best_pairs(affinity(problem.score), _FIRST_PAIRS))
        program.aim(bonus=self._bonus, least_placed=0)
        self._total_bound, relaxed = self._converge(self._left() * 0.6)

        # With one profile left to each cluster, the relaxation places nearly every workload whole.
        if relaxed and not self._is_close():
            program.allow(kept := favourites(problem, relaxed.taken))
            relaxed = self._converge(self._left() * 0.4, at_a_corner=True)[1] or relaxed
            program.allow(np.ones_like(kept))
            plan = np.where(kept[relaxed.settled], relaxed.settled, NOWHERE)
            room = problem.supply - amounts_used(problem, plan)
            plan = self._filled(
                plan, np.flatnonzero(kept & (room > 0)), np.flatnonzero(plan == NOWHERE), room
            )
            plan = max(plan, enlarged(problem, plan), key=self._merit)
            self._improved(plan, until=lambda plan: count_placed(plan) >= self.most_placed, share=0.4)
        if self._bonus and self.bound - self.score(self.plan) > 10 * self._tolerance():
            # The relaxation may place parts of workloads, and their bonuses loosen the bound.
            program.aim(bonus=0.0, least_placed=count_placed(self.plan))
            self._score_bound = min(self._score_bound, self._converge(self._left() * 0.6)[0])
        self._improved(self.plan, until=lambda _: self._is_close(), share=1.0)

    def _improved(self, plan: Ints, *, until: Callable[[Ints], bool], share: float) -> None:
        """Plans a few clusters at a time anew, for at most this share of the time that is left."""
        spare, in_vain = self._left() * (1 - share), 0
        self._keep(plan)
        while not until(plan) and self._left() > spare and in_vain < self._problem.cluster.max() + 1:
            profiles = self._neighbourhood(plan)
            workloads = np.flatnonzero(np.isin(plan, [NOWHERE, *profiles]))
            found = self._filled(plan, profiles, workloads, self._problem.supply)
            in_vain = 0 if self._merit(found) > self._merit(plan) else in_vain + 1
            plan = max(plan, found, key=self._merit)
            self._keep(plan)

    def _neighbourhood(self, plan: Ints) -> Ints:
        """The profiles of a few clusters, some of which have room to spare."""
        problem = self._problem
        used, chance = amounts_used(problem, plan), self._chance
        spare = problem.cluster[(used > 0) & (used < problem.supply)]
        picks = (chance.permutation(each)[: _NEIGHBOURS // 2] for each in (spare, np.unique(problem.cluster)))
        return np.flatnonzero(np.isin(problem.cluster, np.concatenate(list(picks))))

    def _converge(self, seconds: float, *, at_a_corner: bool = False) -> tuple[float, Relaxation | None]:
        """Adds pairs until none could help much. Gives the best bound, and the last relaxation."""
        until, bound, last = time.monotonic() + seconds, math.inf, None
        while relaxed := self._program.relax(until - time.monotonic(), at_a_corner=at_a_corner):
            latest, added = self._program.price()
            bound, last = min(bound, latest), relaxed
            if not added or bound - relaxed.value < self._tolerance() / 2:
                break
        return bound, last

    def _filled(self, plan: Ints, profiles: Ints, workloads: Ints, room: Floats) -> Ints:
        """With these workloads placed anew on these profiles."""
        problem = self._problem
        score = problem.score[np.ix_(workloads, profiles)]
        score[problem.demand[workloads, None] > room[profiles]] = -np.inf
        if not np.isfinite(score).any():
            return plan
        cluster = np.unique(problem.cluster[profiles], return_inverse=True)[1]
        part = Problem(cluster, room[profiles], problem.demand[workloads], score)
        program = IntegerProgram(part)
        if np.count_nonzero(np.isfinite(score)) <= EXHAUSTIVE_PAIRS // 2:
            program.add(*np.nonzero(np.isfinite(score)))
        # By size, or the large would crowd out those that fill gaps.
        for size in np.unique(part.demand)[:_SIZES_APART]:
            program.add(*best_pairs(np.where(part.demand[:, None] == size, score, -np.inf), _FIRST_PAIRS))
        program.aim(bonus=self._bonus, least_placed=0)
        start = np.where(plan[workloads] == NOWHERE, NOWHERE, np.searchsorted(profiles, plan[workloads]))
        start = start if count_placed(start) else greedy(part)
        found = program.solve(
            start, min(self._left(), _STEP_SECONDS), self._tolerance() * len(profiles) / len(problem.supply)
        )[0]
        plan = plan.copy()
        plan[workloads] = np.where(found == NOWHERE, NOWHERE, profiles[found])
        return plan

    def _merit(self, plan: Ints) -> float:
        return self.score(plan) + self._bonus * count_placed(plan)

    def _keep(self, plan: Ints) -> None:
        if self._merit(plan) > self._merit(self.plan) and is_feasible(self._problem, plan):
            self.plan = plan

    def _is_close(self) -> bool:
        places_all_it_can = not self._bonus or count_placed(self.plan) == self.most_placed
        return places_all_it_can and self.bound - self.score(self.plan) <= self._tolerance()

    def _tolerance(self) -> float:
        return max(_CLOSE_ENOUGH * abs(self.score(self.plan)), 0.99)

    def _left(self) -> float:
        return self._deadline - time.monotonic()
