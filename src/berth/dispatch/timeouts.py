"""How long dispatch waits, in seconds, before it gives up on a cluster or tidies it."""

import math
from typing import NamedTuple


class Timeouts(NamedTuple):
    unschedulable: float = 120.0
    scale_up: float = 900.0
    """In place of `unschedulable`, on an elastic cluster."""
    lost: float = math.inf
    """For a Job whose own annotations and queues say nothing."""
    keep_finished: float = 3600.0
    """The copy of a finished Job stays this long, for its logs."""
