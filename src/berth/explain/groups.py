"""A node group's size, from the status that the sizer keeps."""

from collections.abc import Iterable

from berth.api.sizing import GroupSpec, SizingPolicy
from berth.explain.explanation import Cell, Explanation, Section, tabled


def explanation(policy: SizingPolicy, group: GroupSpec) -> Explanation:
    """The sizer decides anew every few seconds, so its status is what it would decide now."""
    status = policy.status.group(group.key)
    mode = f"SizingPolicy {policy.name} {'resizes it' if policy.acts else 'only recommends'}"
    bounds = f"{mode}, between {group.min_replicas} and {group.max_replicas} replicas."
    if not status:
        verdict = "The sizer has not looked at it."
        return Explanation(
            "nodegroup",
            group.namespace,
            group.name,
            verdict,
            [],
            [],
            ["Run `berth sizer` against this cluster."],
        )
    resized = (
        f"It was last resized at {status.last_scale_time:%Y-%m-%d %H:%M:%S} UTC."
        if status.last_scale_time
        else "berth has not resized it."
    )
    counts: list[Cell] = [
        status.ready,
        status.booting,
        status.failed,
        status.unusable,
        status.leaving,
        status.wanted,
    ]
    demand: list[list[Cell]] = [
        [
            f"{each.name}, {each.unit}",
            *map(
                _amount,
                (
                    each.requested,
                    each.used,
                    each.waiting,
                    each.forecast,
                    each.wanted,
                    each.ready,
                    each.booting,
                ),
            ),
            each.message or each.outlook,
        ]
        for each in policy.status.resources
    ]
    victims = [f"Next to go: {', '.join(status.victims)}."] if status.victims else []
    now = [
        tabled(
            "Replicas",
            ["Ready", "Booting", "Failed", "Unusable", "Leaving", "Wanted"],
            [counts],
            status.message,
            *victims,
        ),
        tabled(
            "Demand of the policy",
            ["Resource", "Requested", "Used", "Waiting", "Forecast", "Wanted", "Ready", "Booting", "Outlook"],
            demand,
        ),
    ]
    troubles = [
        f"{each.reason}: {each.message}"
        for each in policy.status.conditions
        if each.status == "False" and each.type != "Forecasting"
    ]
    verdict = (
        f"It has {status.replicas} replicas and should have {status.desired}, decided by {status.decided_by}."
    )
    return Explanation(
        "nodegroup",
        group.namespace,
        group.name,
        verdict,
        [Section("Policy", [bounds, resized])],
        now,
        troubles,
    )


def scale_ups(policies: Iterable[SizingPolicy]) -> list[str]:
    """What the sizer is doing for pods that wait."""
    said = []
    for policy in policies:
        for each in policy.status.groups:
            if policy.acts and (coming := max(each.desired - each.replicas, 0) + each.booting):
                said.append(f"The sizer is adding {coming} to {each.key}: {each.message}")
            elif each.desired > each.replicas:
                said.append(
                    f"SizingPolicy {policy.name} would grow {each.key} to {each.desired} in mode Act."
                )
    return said


def _amount(value: float | None) -> Cell:
    return "" if value is None else round(value)
