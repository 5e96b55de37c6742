"""The optimiser, from a request and the hub's objects to a plan, on fleets with random scores."""

import time

import numpy as np

from benchmarks.scale import SCALE
from berth.api.codec import convert
from berth.optimize.plan import optimize
from tests.optimize.builders import MODELS, NOW, inputs_of, policy, workload

SECONDS = 8
# Clusters, workloads, each profile's amount, the workloads' amounts, and the seconds allowed.
FLEETS = (
    (20, 20, (3, 2, 1), (2,), 0.3),
    (200, 1000, (3, 2, 1), (1, 2), 10),
    (200, 1000, (14, 8, 4), (1, 2, 3), 10),
)


def fleet(
    clusters: int, count: int, supplies: tuple[int, ...], amounts: tuple[int, ...]
) -> tuple[object, list[object]]:
    """A score has a part for the cluster, one for the app on the device, and noise. Large slices gain."""
    chance = np.random.default_rng(0)
    names = [f"c{index}" for index in range(clusters)]
    policies = {name: [policy(f"{name}-{n}", n, f"d{n}") for n in supplies] for name in names}
    workloads = [workload(f"w{index}", int(chance.choice(amounts))) for index in range(count)]
    fit = chance.uniform(0, 25, (count, len(supplies))) + 25 * min(supplies) / np.array(supplies)
    scores = {}
    for name in names:
        values = (fit + chance.uniform(0, 25) + chance.uniform(0, 25, fit.shape)).astype(int).tolist()
        scores[name] = {
            f"w{row};d{n}": value
            for row, each in enumerate(values)
            for n, value in zip(supplies, each, strict=True)
        }
    request, manifests = inputs_of(policies, workloads, scores)
    return request, [convert(each, MODELS[each["kind"]]) for each in manifests]


if __name__ == "__main__":
    missed = False
    for clusters, count, supplies, amounts, allowed in FLEETS:
        count *= SCALE
        request, objects = fleet(clusters, count, supplies, amounts)
        started = time.perf_counter()
        plan = optimize(request, objects, NOW, SECONDS)
        seconds = time.perf_counter() - started
        print(
            f"{clusters} x {count}, amounts {amounts} on {supplies}: {seconds:.2f} s, {plan.status}, "
            f"{len(plan.placed)} placed of at most {plan.most}, gap {plan.gap:.2%}"
        )
        missed |= seconds > allowed or plan.gap > 0.02
    if missed and SCALE == 1:
        raise SystemExit("Missed a target: 0.3 s for the small fleet, and a gap of 2% in 10 s for the large.")
