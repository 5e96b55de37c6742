"""Each SizingPolicy's demand, and each of its groups with its resizes."""

from berth.api.sizing import GroupSpec
from berth.web.dashboard.members import Members
from berth.web.dashboard.sizers import MAX_CLUSTERS, Followed, Sizer, Sizers

_POINTS = 120


def view(sizers: Sizers, members: Members) -> dict[str, object]:
    rows = [
        _policy(cluster, sizer, followed)
        for cluster, sizer in sorted(sizers.by_cluster.items())
        for _, followed in sorted(sizer.policies.items())
    ]
    shown = {each["cluster"] for each in rows}
    unknown = sorted(name for name, each in members.readings.items() if each.failure and name not in shown)
    return {
        "rows": rows,
        "unknown": unknown,
        "unread": len(members.names)
        - len(members.readings)
        + sum(each.is_new for each in sizers.by_cluster.values()),
        "limit": MAX_CLUSTERS if sizers.is_full else None,
    }


def _policy(cluster: str, sizer: Sizer, followed: Followed) -> dict[str, object]:
    policy, status = followed.policy, followed.policy.status
    step, newest_first = len(followed.samples) // _POINTS + 1, enumerate(reversed(followed.samples))
    samples = [each for index, each in newest_first if index % step == 0 or not each[1].resources][::-1]
    resources = []
    for resource in status.resources:
        past = [
            next((each for each in then.resources if each.name == resource.name), None) for _, then in samples
        ]
        history = {
            name: [each and getattr(each, name) for each in past] for name in ("current", "forecast", "ready")
        }
        resources.append({"now": resource, "history": history})

    def group(spec: GroupSpec) -> dict[str, object]:
        now, past = status.group(spec.key), [then.group(spec.key) for _, then in samples]
        counts = ("replicas", "ready", "booting", "failed", "unusable", "leaving", "desired", "message")
        return spec.key._asdict() | {
            "min": spec.min_replicas,
            "max": spec.max_replicas,
            "now": now and {name: getattr(now, name) for name in counts},
            "history": {
                name: [each and getattr(each, name) for each in past] for name in ("ready", "desired")
            },
            "resizes": [each._asdict() for each in followed.resizes.get(spec.key, ())],
        }

    return {
        "cluster": cluster,
        "name": policy.name,
        "mode": policy.spec.mode,
        "failure": sizer.failure,
        "isRunning": sizer.is_running,
        "changedAt": sizer.changed_at,
        "troubles": [
            each.message
            for each in status.conditions
            if each.status == "False" and each.type != "Forecasting"
        ],
        "pool": status.pool,
        "times": [time for time, _ in samples],
        "resources": resources,
        "groups": list(map(group, policy.spec.groups)),
    }
