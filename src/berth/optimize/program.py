"""The integer program on HiGHS, over only those pairs of a workload and a profile that have looked promising.

    y[p]    profile p is taken             at most one for each cluster
    z[a,p]  workload a runs on profile p   at most one for each workload; z <= y; and within p's amount

Prices from the linear relaxation say which further pairs could help, and bound what all pairs could reach.
"""

from typing import NamedTuple, TypeAlias

import highspy
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]

NOWHERE = -1
_INFINITY = highspy.kHighsInf
_ROUNDED_SIZES = 4
_PAIRS_AT_ONCE = 3
_NOISE = 1e-6


class Problem(NamedTuple):
    cluster: Ints
    """Of each profile, numbered from 0."""
    supply: Floats
    """Of each profile."""
    demand: Floats
    """Of each workload."""
    score: Floats
    """By workload and profile. Minus infinity where the workload cannot run."""


class Relaxation(NamedTuple):
    value: float
    taken: Floats
    """How much of each profile."""
    settled: Ints
    """A plan for the workloads that it does not split."""


class IntegerProgram:
    """A placed workload is worth its score and `bonus`. A plan gives each a profile, or NOWHERE."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        workloads, profiles = problem.score.shape
        self._use, room = _measures(problem)
        self._room = room
        self._clusters = int(problem.cluster.max()) + 1
        self._first_workload_row = self._clusters
        self._first_room_row = self._clusters + workloads
        self._count_row = self._first_room_row + room.size
        self._workload, self._profile = np.zeros((2, 0), np.intp)
        self._has_pair = np.zeros(problem.score.shape, np.bool_)
        self._linked = np.zeros(0, np.bool_)
        self._bonus = self._least_placed = 0.0
        self._open = np.ones(profiles, np.bool_)

        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self._set(output_flag=False, threads=1, random_seed=0)
        self._highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
        upper = np.concatenate([np.ones(self._first_room_row), np.zeros(room.size), [_INFINITY]])
        self._highs.addRows(len(upper), np.full(len(upper), -_INFINITY), upper, 0, [], [], [])
        rows = np.column_stack([problem.cluster, self._room_rows(np.arange(profiles))])
        self._add_columns(np.zeros(profiles), rows, np.column_stack([np.ones(profiles), -room]))

    def add(self, workload: Ints, profile: Ints) -> int:
        """Gives the number of pairs that were new."""
        wanted = np.zeros_like(self._has_pair)
        wanted[workload, profile] = True
        workload, profile = np.nonzero(wanted & ~self._has_pair & np.isfinite(self._problem.score))
        count = len(workload)
        self._has_pair[workload, profile] = True
        self._workload, self._profile = np.append(self._workload, workload), np.append(self._profile, profile)
        ones = np.ones(count)
        rows = np.column_stack(
            [self._first_workload_row + workload, self._room_rows(profile), np.full(count, self._count_row)]
        )
        weights = self._problem.score[workload, profile] + self._bonus
        self._add_columns(weights, rows, np.column_stack([ones, self._use[workload], ones]))
        self._linked = np.append(self._linked, np.zeros(count, np.bool_))
        return count

    def aim(self, *, bonus: float, least_placed: int) -> None:
        self._bonus, self._least_placed = bonus, least_placed
        weights = self._problem.score[self._workload, self._profile] + bonus
        self._highs.changeColsCost(len(weights), len(self._open) + np.arange(len(weights)), weights)
        self._highs.changeRowBounds(self._count_row, least_placed or -_INFINITY, _INFINITY)

    def allow(self, profiles: NDArray[np.bool_]) -> None:
        self._open = profiles
        count = len(profiles)
        self._highs.changeColsBounds(count, np.arange(count), np.zeros(count), profiles.astype(np.float64))

    def relax(self, seconds: float, *, at_a_corner: bool) -> Relaxation | None:
        """None if time ran out. A corner is nearly whole; the middle gives steadier prices."""
        self._set(solver="simplex" if at_a_corner else "ipm", run_crossover="off")
        self._run(self._highs.getRunTime() + seconds)  # For a relaxation, HiGHS counts all runs together.
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        taken, shares = np.split(np.array(self._highs.getSolution().col_value), [len(self._open)])
        return Relaxation(self._highs.getObjectiveValue(), taken, self._plan(shares > 1 - _NOISE))

    def price(self) -> tuple[float, int]:
        """After `relax`: a bound over all pairs of the open profiles, and how much it added."""
        solution = self._highs.getSolution()
        duals = np.array(solution.row_dual[: self._count_row + 1])
        taken, shares = np.split(np.array(solution.col_value), [len(self._open)])
        linked = self._link(shares > taken[self._profile] + _NOISE)
        for_workload = duals[self._first_workload_row : self._first_room_row].clip(min=0)
        for_room = duals[self._first_room_row : self._count_row].reshape(self._room.shape).clip(min=0)
        for_count = max(-duals[self._count_row], 0.0)
        gain = (
            self._problem.score + (self._bonus + for_count - for_workload)[:, None] - self._use @ for_room.T
        )
        gain[:, ~self._open] = -np.inf

        worth = (for_room * self._room).sum(1) + gain.clip(min=0).sum(0)
        worth = np.minimum(worth, self._repriced(gain, for_room))
        best_of_cluster = np.zeros(self._clusters)
        np.maximum.at(best_of_cluster, self._problem.cluster, worth * self._open)
        bound = for_workload.sum() + best_of_cluster.sum() - for_count * self._least_placed

        # A profile that is worth less than its cluster's price stays unused, whatever pairs it gets.
        gain[:, worth <= duals[self._problem.cluster] + _NOISE] = -np.inf
        gain[self._has_pair | (gain <= _NOISE)] = -np.inf
        return float(bound), linked + self.add(*best_pairs(gain, _PAIRS_AT_ONCE))

    def solve(self, start: Ints, seconds: float, gap: float) -> tuple[Ints, float]:
        """The best plan found among the pairs, and a bound for those pairs. `gap` is absolute."""
        profiles = len(self._open)
        placed = np.flatnonzero(start != NOWHERE)
        self.add(placed, start[placed])
        self._link(self._open[self._profile])
        columns = self._highs.getNumCol()
        self._make_whole(columns, highspy.HighsVarType.kInteger)
        values = np.concatenate([np.isin(np.arange(profiles), start), start[self._workload] == self._profile])
        self._highs.setSolution(columns, np.arange(columns), 1.0 * values)
        self._set(solver="choose", mip_rel_gap=0.0, mip_abs_gap=gap)
        self._run(seconds)
        info, plan = self._highs.getInfo(), start
        if info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible:
            plan = self._plan(np.array(self._highs.getSolution().col_value[profiles:]) > 0.5)
        bound = info.mip_dual_bound
        self._make_whole(columns, highspy.HighsVarType.kContinuous)
        return plan, bound

    def _repriced(self, gain: Floats, for_room: Floats) -> Floats:
        """Each profile's worth at the best price for its amount, as its own was found without most pairs."""
        demand, supply = self._problem.demand[:, None], self._problem.supply
        gross = gain + demand * for_room[:, 0]
        order = np.argsort(-(rates := gross / demand.clip(min=_NOISE)), axis=0)
        is_past = np.cumsum(demand[order, 0], axis=0) > supply
        marginal = np.take_along_axis(rates, np.take_along_axis(order, is_past.argmax(0)[None], 0), 0)[0]
        price = np.where(is_past.any(0), marginal.clip(min=0), 0.0)
        rest = (for_room[:, 1:] * self._room[:, 1:]).sum(1)
        worth: Floats = price * supply + rest + (gross - demand * price).clip(min=0).sum(0)
        return worth

    def _link(self, wanted: NDArray[np.bool_]) -> int:
        """Adds z <= y for these pairs. Most never need it, and each one slows a relaxation."""
        pairs = np.flatnonzero(wanted & ~self._linked)
        self._linked[pairs] = True
        columns, zeros = (
            np.column_stack([self._profile[pairs], len(self._open) + pairs]).ravel(),
            np.zeros(len(pairs)),
        )
        starts, signs = np.arange(0, len(columns), 2), np.tile([-1.0, 1.0], len(pairs))
        self._highs.addRows(len(pairs), zeros - _INFINITY, zeros, len(columns), starts, columns, signs)
        return len(pairs)

    def _plan(self, chosen: NDArray[np.bool_]) -> Ints:
        plan = np.full(len(self._problem.demand), NOWHERE)
        plan[self._workload[chosen]] = self._profile[chosen]
        return plan

    def _make_whole(self, columns: int, kind: highspy.HighsVarType) -> None:
        self._highs.changeColsIntegrality(columns, np.arange(columns), np.full(columns, int(kind), np.uint8))

    def _run(self, seconds: float) -> None:
        self._set(time_limit=max(seconds, 0.0))
        self._highs.run()

    def _set(self, **options: bool | int | float | str) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)

    def _room_rows(self, profile: Ints) -> Ints:
        measures = self._room.shape[1]
        rows: Ints = self._first_room_row + measures * profile[:, None] + np.arange(measures)
        return rows

    def _add_columns(self, weights: Floats, rows: Ints, values: Floats) -> None:
        count, present = len(weights), values != 0
        starts = np.cumsum(present.sum(1)) - present.sum(1)
        self._highs.addCols(
            count,
            weights,
            np.zeros(count),
            np.ones(count),
            int(present.sum()),
            starts,
            rows[present],
            values[present],
        )


def best_pairs(gain: Floats, each: int) -> tuple[Ints, Ints]:
    """The best few workloads for each profile, and the best profile for each workload."""
    workloads, profiles = gain.shape
    each = min(each, workloads)
    workload = np.concatenate([np.argpartition(-gain, each - 1, axis=0)[:each].ravel(), np.arange(workloads)])
    profile = np.concatenate([np.tile(np.arange(profiles), each), gain.argmax(1)])
    possible = np.isfinite(gain[workload, profile])
    return workload[possible], profile[possible]


def _measures(problem: Problem) -> tuple[Floats, Floats]:
    """What each workload uses and each profile has: the amount, and whole multiples of the commonest sizes.

    The latter follow from the first, but tell the relaxation that 3 holds only one workload of 2.
    """
    sizes, counts = np.unique(problem.demand[problem.demand > 0], return_counts=True)
    commonest = sizes[np.argsort(-counts, kind="stable")]
    units = [size for size in commonest if (problem.supply % size).any()][:_ROUNDED_SIZES]

    def measured(amounts: Floats) -> Floats:
        return np.column_stack([amounts, *(amounts // unit for unit in units)])

    return measured(problem.demand), measured(problem.supply)
