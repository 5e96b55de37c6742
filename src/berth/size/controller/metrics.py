from collections.abc import Sequence

from prometheus_client import Counter, Gauge

from berth.size.core.decide import PolicyDecision

LEADING = Gauge("berth_sizer_leading", "1 while this process holds the Lease.")
RESIZES = Counter("berth_sizer_resizes", "Writes of a group's size, by direction.", ["direction"])
LAST_ROUND = Gauge("berth_sizer_last_round_timestamp_seconds", "When the policies were last decided.")
_REPLICAS = Gauge(
    "berth_sizer_replicas",
    "The counts in a group's status.",
    ["policy", "kind", "group_namespace", "group", "figure"],
)
_AMOUNTS = Gauge(
    "berth_sizer_amount",
    "The amounts in a policy's status, in millicores, MiB and GPUs.",
    ["policy", "resource", "figure"],
)
_CONDITIONS = Gauge("berth_sizer_condition", "1 if a policy's condition holds.", ["policy", "condition"])


def show(decisions: Sequence[PolicyDecision]) -> None:
    for gauge in (_REPLICAS, _AMOUNTS, _CONDITIONS):
        gauge.clear()
    for decision in decisions:
        policy, status = decision.policy.name, decision.status
        for group in status.groups:
            for figure in (
                "replicas",
                "ready",
                "booting",
                "failed",
                "unusable",
                "leaving",
                "wanted",
                "desired",
            ):
                _REPLICAS.labels(policy, *group.key, figure).set(getattr(group, figure))
        for resource in status.resources:
            for figure in (
                "requested",
                "used",
                "waiting",
                "current",
                "forecast",
                "wanted",
                "ready",
                "booting",
            ):
                if (amount := getattr(resource, figure)) is not None:
                    _AMOUNTS.labels(policy, resource.name, figure).set(amount)
        for condition in status.conditions:
            _CONDITIONS.labels(policy, condition.type).set(condition.status == "True")
