"""Whether Open Cluster Management's own placement controller runs, as far as its Lease shows."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from berth.api.lease import Lease

LEASE_SELECTOR = "metadata.name=placement-lock"
HANDOVER_SECONDS = 30
"""A replica that stops releases the Lease, and its successor may take this long to start."""


def seconds_left(leases: Iterable[Lease]) -> float:
    """For how long it must be taken to run, if no Lease is renewed. 0 if it does not."""
    ends = [now := time.time()]
    for lease in leases:
        term = lease.spec.lease_duration_seconds if lease.spec.holder_identity else HANDOVER_SECONDS
        with suppress(ValueError):
            ends.append(datetime.fromisoformat(lease.spec.renew_time).timestamp() + term)
    return max(ends) - now
