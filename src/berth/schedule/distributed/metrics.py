"""What a coordinator and a worker add to /metrics."""

from prometheus_client import Counter, Gauge

CONNECTED = Gauge("berth_broker_connected", "1 while this process is connected to the broker.")
DEAD_LETTERS = Counter("berth_broker_dead_letters", "Messages that could not be read.")
PROPOSED = Counter("berth_worker_proposed_pods", "Pods for which this worker has proposed a node.")

BACKLOG = Gauge("berth_coordinator_backlog_pods", "Pods that wait for their first decision.", ["queue"])
WORKERS = Gauge("berth_coordinator_workers", "Consumers of a work queue.", ["queue"])
DECISIONS = Counter("berth_coordinator_decisions", "Decisions, by what became of the proposal.", ["proposal"])
