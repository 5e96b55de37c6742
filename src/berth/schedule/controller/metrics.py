"""What the scheduler reports on /metrics."""

from prometheus_client import Counter, Gauge, Histogram

_attempts = Counter("berth_scheduler_attempts", "Attempts to schedule a pod, by result.", ["result"])
SCHEDULED, UNSCHEDULABLE, FAILED = map(_attempts.labels, ("scheduled", "unschedulable", "error"))

VICTIMS = Counter("berth_scheduler_preempted_pods", "Pods that were evicted to make room.")
PENDING = Gauge("berth_scheduler_pending_pods", "This scheduler's pods that are not bound yet.")
PARKED = Gauge("berth_scheduler_unschedulable_pods", "Pending pods that fit no node, or are gated.")
LEADING = Gauge("berth_scheduler_leader", "1 while this process holds the Lease.")
DECISION_SECONDS = Histogram(
    "berth_scheduler_decision_seconds",
    "Time to filter and score the nodes for one pod.",
    buckets=(0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25),
)
