"""Each Placement's ranking, as it would be decided now."""

from datetime import datetime

from berth.api.placement import Placement
from berth.place.core.decide import decide
from berth.place.core.published import selected_clusters
from berth.web.dashboard.watches import Watches

_RANKS = 5
_DECIDED_BY_OCM = "OCM decides this Placement, and its selection differs from berth's."


def view(watches: Watches, now: datetime) -> dict[str, object]:
    rows = []
    for _, placement in sorted(watches.all(Placement).items()):
        decision = decide(placement, watches.fleet, now)
        selected = set(selected_clusters(decision, watches.fleet))
        message = decision.message if selected == set(decision.clusters) else _DECIDED_BY_OCM
        best = [
            {"cluster": name, "total": total, "selected": name in selected}
            for name, total in decision.ranking[:_RANKS]
        ]
        rows.append(
            {
                "namespace": placement.namespace,
                "name": placement.name,
                "satisfied": decision.satisfied,
                "message": decision.misconfiguration or message,
                "selected": len(selected),
                "ranked": len(decision.ranking),
                "ranking": best,
            }
        )
    return {"rows": rows}
