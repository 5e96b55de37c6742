from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.managed_clusters import ClusterTaint
from berth.registration.core.liveness import (
    ALIVE,
    NEVER_HEARD,
    SILENT,
    UNAVAILABLE,
    UNREACHABLE,
    Heartbeat,
    judge,
    taints_for,
)

NOW = datetime(2026, 1, 1, tzinfo=UTC)
EARLIER = NOW - timedelta(hours=1)
USERS = ClusterTaint("example.com/maintenance", "NoSelectIfNew", "yes")


@pytest.mark.parametrize(
    ("heartbeat", "listening_since", "judged_before", "expected"),
    [
        (Heartbeat("t", heard_at=41), 0, True, ALIVE),
        (Heartbeat("t", heard_at=40), 0, True, SILENT),
        (Heartbeat("t", heard_at=10), 50, True, None),  # the hub was away
        (Heartbeat("t"), 50, True, None),  # the hub has just started
        (Heartbeat("t"), 50, False, None),
        (Heartbeat("t"), 40, True, SILENT),
        (None, 99, False, NEVER_HEARD),
        (None, 99, True, None),
        (None, 40, True, NEVER_HEARD),
    ],
)
def test_verdict(heartbeat, listening_since, judged_before, expected):
    verdict = judge(
        heartbeat, listening_since=listening_since, lease_duration=60, judged_before=judged_before, now=100
    )
    assert verdict == expected


def test_a_live_agent_with_a_dead_api_server_is_unavailable():
    heartbeat = Heartbeat("t", "refused " * 10_000, heard_at=99)
    verdict = judge(heartbeat, listening_since=0, lease_duration=60, judged_before=True, now=100)
    assert (verdict.status, len(verdict.message)) == ("False", 1024)


@pytest.mark.parametrize(
    ("status", "before", "after"),
    [
        ("Unknown", [], [(UNREACHABLE, NOW)]),
        ("Unknown", [(UNREACHABLE, EARLIER)], [(UNREACHABLE, EARLIER)]),
        ("False", [(UNREACHABLE, EARLIER)], [(UNAVAILABLE, NOW)]),
        ("True", [(UNREACHABLE, EARLIER), (UNAVAILABLE, EARLIER)], []),
    ],
)
def test_taints_follow_the_status_and_users_taints_stay(status, before, after):
    def taints(pairs):
        return (USERS, *(ClusterTaint(key, "NoSelect", time_added=added) for key, added in pairs))

    assert taints_for(status, taints(before), NOW) == taints(after)


@given(st.lists(st.sampled_from(["True", "False", "Unknown"]), min_size=1))
def test_taints_settle_in_one_step(statuses):
    taints = (USERS,)
    for status in statuses:
        taints = taints_for(status, taints, EARLIER)
        assert taints_for(status, taints, NOW) == taints
        assert len(taints) == 1 + (status != "True")
