"""CPU for a decision, with its PlacementDecisions and status, after each change of a score."""

import random
import time
from datetime import UTC, datetime

from benchmarks.placement import fleets
from berth.api.codec import convert
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.placement import Placement
from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide

TARGET_MILLISECONDS = 0.5
ROUNDS = 20


def measure(clusters: int) -> float:
    """With Steady and Balance on, as by default. The first round builds the columns, and is left out."""
    items = [*fleets.sets(), *(item for index in range(clusters) for item in fleets.cluster(index))]
    fleet = ClusterCache(convert(document, model) for model, document in items)
    placements = [
        convert(fleets.placement(index, "Additive")[1], Placement) for index in range(fleets.PLACEMENTS)
    ]
    draw, now = random.Random(0), datetime.now(UTC)
    for done in range(ROUNDS + 1):
        if done == 1:
            started = time.process_time()
        metadata = {"name": fleets.SCORE, "namespace": f"cluster{draw.randrange(clusters)}"}
        status = fleets.score_status(draw.randint(-100, 100), draw.randint(-100, 100))
        fleet.apply(convert({"metadata": metadata, "status": status}, AddOnPlacementScore))
        for placement in placements:
            decision = decide(placement, fleet, now)
            assert decision.status(now).number_of_selected_clusters == fleets.WANTED
            for page in decision.placement_decisions():
                fleet.apply(page)
    return 1000 * (time.process_time() - started) / ROUNDS / len(placements)


def main() -> None:
    small, large = measure(1000), measure(10_000)
    print(
        f"1,000 clusters x 100 Placements: {small:.2f} ms of CPU a decision (target: {TARGET_MILLISECONDS})"
    )
    print(f"10,000 clusters x 100 Placements: {large:.2f} ms, {large / small:.1f} times as much (target: 10)")


if __name__ == "__main__":
    main()
