"""Plans that take no search, and measures of a plan."""

import numpy as np

from berth.optimize.program import NOWHERE, Floats, Ints, Problem


def count_placed(plan: Ints) -> int:
    return int(np.count_nonzero(plan != NOWHERE))


def amounts_used(problem: Problem, plan: Ints) -> Floats:
    placed = plan != NOWHERE
    return np.bincount(plan[placed], problem.demand[placed], len(problem.supply)).astype(np.float64)


def is_feasible(problem: Problem, plan: Ints) -> bool:
    placed = np.flatnonzero(plan != NOWHERE)
    used, taken = amounts_used(problem, plan), np.unique(plan[placed])
    one_each = len(np.unique(problem.cluster[taken])) == len(taken)
    return bool(
        one_each and (used <= problem.supply).all() and np.isfinite(problem.score[placed, plan[placed]]).all()
    )


def favourites(problem: Problem, taken: np.ndarray) -> np.ndarray:
    """Of each cluster, the profile that the relaxation takes most of, or else the largest."""
    order = np.lexsort((problem.supply, taken.round(6)))
    favourite = dict(zip(problem.cluster[order].tolist(), order.tolist(), strict=True))
    return np.isin(np.arange(len(taken)), list(favourite.values()))


def affinity(score: Floats) -> Floats:
    """What is left of each score beside the usual ones of its workload and its profile.

    By raw scores, every profile would want the same few workloads.
    """
    known = np.ma.masked_invalid(score)
    left: Floats = (known - known.mean(1)[:, None] - known.mean(0)).filled(-np.inf)
    return left


def greedy(problem: Problem) -> Ints:
    """Small workloads first, each on its best profile with room."""
    plan, room = np.full(len(problem.demand), NOWHERE), problem.supply.copy()
    allowed = np.ones(len(room), np.bool_)
    for workload in np.argsort(problem.demand, kind="stable").tolist():
        scores = np.where(allowed & (room >= problem.demand[workload]), problem.score[workload], -np.inf)
        if np.isfinite(scores[profile := int(scores.argmax())]):
            plan[workload] = profile
            room[profile] -= problem.demand[workload]
            allowed[problem.cluster == problem.cluster[profile]] = False
            allowed[profile] = True
    return plan


def enlarged(problem: Problem, plan: Ints) -> Ints:
    """With unplaced workloads added one by one, each where a change of profile costs least for its room."""
    plan, profiles = plan.copy(), len(problem.supply)
    for workload in sorted(np.flatnonzero(plan == NOWHERE).tolist(), key=problem.demand.item):
        placed = np.flatnonzero(plan != NOWHERE)
        home = problem.cluster[plan[placed]]
        room = problem.supply - np.bincount(home, problem.demand[placed], profiles)[problem.cluster]
        if not (options := np.flatnonzero(room >= problem.demand[workload])).size:
            break
        change = problem.score[np.ix_(placed, options)] - problem.score[placed, plan[placed]][:, None]
        gain = np.where(home[:, None] == problem.cluster[options], change, 0).sum(0)
        merit = (
            gain * problem.demand[workload].clip(min=1) / room[options].clip(min=1)
            + problem.score[workload, options]
        )
        if np.isfinite(merit.max()):
            profile = options[merit.argmax()]
            plan[placed[home == problem.cluster[profile]]] = plan[workload] = profile
    return plan
