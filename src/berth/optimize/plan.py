"""The optimiser's answer: profiles, placed workloads, the rest with reasons, and the objects to write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np

from berth.api.meta import Object
from berth.api.optimize import OptimizeRequest, PlacementBinding
from berth.api.placement import Placement
from berth.api.quantity import spell
from berth.optimize import manifests
from berth.optimize.inputs import Inputs, WorkloadRequest, read_inputs
from berth.optimize.manifests import Manifest, cluster_of, is_for_workload, is_generated
from berth.optimize.program import NOWHERE, Ints, Problem
from berth.optimize.solve import solve


@dataclass(frozen=True)
class Placed:
    workload: str
    cluster: str
    policy: str
    score: int


@dataclass(frozen=True)
class Unplaced:
    workload: str
    reason: str


@dataclass(frozen=True)
class OptimizedPlan:
    status: Literal["Optimal", "Feasible"]
    score: float
    bound: float
    """No plan that places as many has a higher score."""
    gap: float
    most: int
    """No plan places more workloads."""
    profiles: dict[str, str]
    """The Policy of each cluster that gets a workload."""
    placed: list[Placed]
    unplaced: list[Unplaced]
    warnings: list[str]
    objects: list[Manifest]
    obsolete: list[str]
    """Kind/name of each object of an earlier plan that applying this one deletes."""
    obstacles: list[str]
    """Why it may not be applied."""


def optimize(
    request: OptimizeRequest,
    objects: Sequence[Object],
    now: datetime,
    seconds: float,
    *,
    place_most: bool = True,
) -> OptimizedPlan:
    """Of equally good plans it keeps the one in force. Raises InputError for a senseless request."""
    inputs = read_inputs(request, objects, now)
    here = [
        each
        for each in objects
        if isinstance(each, Placement | PlacementBinding) and each.namespace == request.namespace
    ]
    problem = _problem(inputs)
    solution = solve(problem, seconds, start=_in_force(inputs, here), place_most=place_most)

    placed, made, profiles = [], [], {}
    unplaced = [Unplaced(*each) for each in inputs.unusable.items()]
    for row, (need, column) in enumerate(zip(inputs.needs, solution.plan.tolist(), strict=True)):
        if column == NOWHERE:
            unplaced.append(Unplaced(need.workload, _why_not(need, row, inputs, problem)))
            continue
        profile = inputs.profiles[column]
        profiles[profile.cluster] = profile.policy
        placed.append(Placed(need.workload, profile.cluster, profile.policy, int(problem.score[row, column])))
        made.append(manifests.for_workload(request.namespace, need.placement, profile.cluster))
    profiles = dict(sorted(profiles.items()))
    made[:0] = [
        each for chosen in profiles.items() for each in manifests.for_profile(request.namespace, *chosen)
    ]
    wanted = {f"{each['kind']}/{each['metadata']['name']}" for each in made}
    return OptimizedPlan(
        status="Optimal" if solution.optimal else "Feasible",
        score=solution.score,
        bound=solution.bound,
        gap=solution.gap,
        most=solution.most_placed,
        profiles=profiles,
        placed=placed,
        unplaced=unplaced,
        warnings=inputs.warnings,
        objects=made,
        obsolete=[title(each) for each in _covered(request, inputs, here) if title(each) not in wanted],
        obstacles=list(_obstacles(request, inputs, here, wanted)),
    )


def title(item: Object) -> str:
    return f"{item.resource.kind}/{item.name}"


def _problem(inputs: Inputs) -> Problem:
    profiles, needs = inputs.profiles, inputs.needs
    supply, demand = (np.array([each.amount for each in listed], np.float64) for listed in (profiles, needs))
    offered, asked = (np.array([each.kind for each in listed], np.str_) for listed in (profiles, needs))
    fits = (asked[:, None] == offered) & (demand[:, None] <= supply)
    cluster = np.unique([each.cluster for each in profiles], return_inverse=True)[1]
    # Small whole numbers keep the solver's tolerances far from any amount.
    unit = max(int(np.gcd.reduce(np.concatenate([supply, demand]).astype(np.int64))), 1)
    return Problem(cluster, supply / unit, demand / unit, np.where(fits, inputs.scores, -np.inf))


def _in_force(inputs: Inputs, here: Sequence[Object]) -> Ints:
    generated = [each for each in here if is_generated(each)]
    bound = {
        (each.name, subject.name)
        for each in generated
        if isinstance(each, PlacementBinding)
        for subject in each.subjects
    }
    columns = {
        each.cluster: column
        for column, each in enumerate(inputs.profiles)
        if (f"binding-{manifests.suffix(each.cluster)}", each.policy) in bound
    }
    clusters = {each.name: cluster_of(each) for each in generated if isinstance(each, Placement)}
    return np.array(
        [columns.get(clusters.get(need.placement, ""), NOWHERE) for need in inputs.needs], np.intp
    )


def _why_not(need: WorkloadRequest, row: int, inputs: Inputs, problem: Problem) -> str:
    amounts = [each.amount for each in inputs.profiles if each.kind == need.kind]
    if not amounts:
        return f"no policy supplies {need.kind}"
    if max(amounts) < need.amount:
        needed, most = spell(int(need.amount)), spell(int(max(amounts)))
        return f"it needs {needed} {need.kind}, and no policy supplies more than {most}"
    if not np.isfinite(problem.score[row]).any():
        return f"no cluster has a score for {need.app} on a device of a policy that is large enough"
    return f"the {need.kind} that it could use went to other workloads"


def _covered(request: OptimizeRequest, inputs: Inputs, here: Sequence[Object]) -> Iterator[Object]:
    """What earlier plans made for the clusters and workloads of this request."""
    clusters, placements = {each.name for each in request.clusters}, {each.placement for each in inputs.needs}
    generated = list(filter(is_generated, here))
    of_profiles = {
        each.name
        for each in generated
        if isinstance(each, Placement) and not is_for_workload(each) and cluster_of(each) in clusters
    }
    for item in generated:
        if isinstance(item, PlacementBinding):
            if item.placement_ref.name in of_profiles:
                yield item
        elif item.name in of_profiles or item.name in placements:
            yield item


def _obstacles(
    request: OptimizeRequest, inputs: Inputs, here: Sequence[Object], wanted: set[str]
) -> Iterator[str]:
    """A plan that was made without some of its input must not take workloads away."""
    clusters = {each.name for each in request.clusters}
    is_scored = {
        need.placement: np.isfinite(row).any() for need, row in zip(inputs.needs, inputs.scores, strict=True)
    }
    for item in here:
        if not is_generated(item):
            if title(item) in wanted:
                yield f"{title(item)} exists and is not the optimiser's; delete it, or name another"
        elif isinstance(item, Placement) and is_for_workload(item):
            cluster = cluster_of(item)
            where = f"{title(item)} is on {cluster}"
            if cluster in inputs.unscored:
                yield f"{where}, whose scores are unknown; restore them first"
            elif cluster in inputs.incomplete:
                yield f"{where}, one of whose policies cannot be read; put that right first"
            elif cluster in clusters and item.name not in is_scored:
                yield f"{where}, but the plan lacks its workload; add that, or reset"
            elif not is_scored.get(item.name, True):
                yield f"{where}, but has no score now; check scoreDimensionFormat and the policies"
