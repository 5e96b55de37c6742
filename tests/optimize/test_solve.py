from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.optimize import solve as solving
from berth.optimize.program import NOWHERE, Problem


def random_problem(seed, clusters, workloads):
    chance = np.random.default_rng(seed)
    supply, demand = chance.integers(1, 6, 2 * clusters), chance.integers(0, 4, workloads)
    score = chance.integers(-100, 101, (workloads, 2 * clusters)).astype(float)
    score[(demand[:, None] > supply) | (chance.random(score.shape) < 0.2)] = -np.inf
    return Problem(np.arange(2 * clusters) // 2, 1.0 * supply, 1.0 * demand, score)


def merit(problem, plan):
    """How many it places and their score, or None if it breaks a rule."""
    pairs = [(workload, profile) for workload, profile in enumerate(plan) if profile != NOWHERE]
    taken = {profile for _, profile in pairs}
    score = sum(problem.score[pair] for pair in pairs)
    fits = all(
        sum(problem.demand[a] for a, p in pairs if p == each) <= problem.supply[each] for each in taken
    )
    return (
        (len(pairs), score)
        if fits and score > -np.inf and len({problem.cluster[p] for p in taken}) == len(taken)
        else None
    )


@settings(max_examples=30)
@given(st.integers(0, 10_000), st.booleans())
def test_small_problems_get_the_best_of_all_plans(seed, place_most):
    problem = random_problem(seed, 2, 4)
    merits = list(filter(None, (merit(problem, plan) for plan in product(range(-1, 4), repeat=4))))
    solution = solving.solve(problem, 60, place_most=place_most)
    found = merit(problem, solution.plan)
    assert solution.optimal
    assert found == max(merits) if place_most else found[1] == max(score for _, score in merits)


@pytest.mark.parametrize("seed", range(4))
def test_following_prices_gives_a_feasible_plan_and_true_bounds(seed, monkeypatch):
    problem = random_problem(seed, 6, 20)
    best = merit(problem, solving.solve(problem, 60).plan)
    monkeypatch.setattr(solving, "EXHAUSTIVE_PAIRS", 0)
    solution = solving.solve(problem, 60)
    placed, score = merit(problem, solution.plan)
    assert 0 < placed <= best[0] <= solution.most_placed
    assert score == solution.score
    assert best[1] <= solution.bound


@pytest.mark.parametrize("clusters", [5, 100])
def test_with_no_time_there_is_still_a_plan(clusters):
    problem = random_problem(1, clusters, 100)
    solution = solving.solve(problem, 0)
    assert merit(problem, solution.plan)[0] > 0
    assert solution.score <= solution.bound
