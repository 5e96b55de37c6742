import asyncio
import time
from contextlib import suppress

import pytest

from berth.api.lease import Lease
from berth.kube.client import Client, Forbidden, NotFound, Unreachable
from berth.kube.kubeconfig import load_connection
from berth.runtime.leader_election import Leadership, LeadershipLostError
from tests.waiting import eventually

PATIENT = {"lease_duration": 120, "renew_deadline": 60, "retry_period": 0.05}
HASTY = {"lease_duration": 3, "renew_deadline": 2, "retry_period": 0.1}


async def lead_for_ever(leadership):
    async with leadership:
        await asyncio.Event().wait()


async def test_rivals_lead_one_at_a_time_and_hand_over_cleanly(client, namespace):
    rivals = [Leadership(client, namespace, "lock", **PATIENT) for _ in range(3)]
    tasks = {rival: asyncio.create_task(lead_for_ever(rival)) for rival in rivals}
    for term in range(3):
        (leader,) = await eventually(lambda: [rival for rival in rivals if rival.held])

        async def renewed(leader=leader):
            lease = await client.get(Lease, "lock", namespace)
            return lease.metadata.resource_version != leader.epoch and lease

        lease = await eventually(renewed)
        assert (lease.spec.holder_identity, lease.spec.lease_transitions) == (leader.identity, term)
        assert [rival for rival in rivals if rival.held] == [leader]
        assert not leader.took_over
        tasks[leader].cancel()
        with suppress(asyncio.CancelledError):
            await tasks[leader]
    assert len({rival.epoch for rival in rivals}) == 3


@pytest.mark.parametrize("their_clock", ["1999-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"])
async def test_an_abandoned_lease_is_taken_after_its_duration_by_our_own_clock(
    client, namespace, their_clock
):
    spec = {"holderIdentity": "crashed", "leaseDurationSeconds": 1, "renewTime": their_clock}
    await client.create(Lease.resource, {"metadata": {"name": "lock"}, "spec": spec}, namespace)
    started = time.monotonic()
    async with Leadership(client, namespace, "lock", **PATIENT) as leadership:
        assert time.monotonic() - started >= 1
        assert leadership.took_over


async def test_an_error_or_the_owners_wish_leaves_the_lease_to_expire(client, namespace):
    async with Leadership(client, namespace, "kept", **PATIENT) as leadership:
        leadership.release_on_exit = False
    with pytest.raises(TimeoutError):
        async with Leadership(client, namespace, "failed", **PATIENT):
            raise TimeoutError
    assert [bool(lease.spec.holder_identity) for lease in await client.list(Lease, namespace)] == [True, True]


async def test_a_leader_outlives_a_label_but_not_a_theft_or_deletion(client, namespace):
    leadership = Leadership(client, namespace, "lock", **PATIENT)
    task = asyncio.create_task(lead_for_ever(leadership))
    await eventually(lambda: leadership.held)
    await client.patch(Lease.resource, "lock", {"metadata": {"labels": {"a": "b"}}}, namespace)
    labelled = await client.get(Lease, "lock", namespace)

    async def renewed():
        return (await client.get(Lease, "lock", namespace)).spec.renew_time != labelled.spec.renew_time

    await eventually(renewed)
    await client.patch(Lease.resource, "lock", {"spec": {"holderIdentity": "thief"}}, namespace)
    with pytest.raises(LeadershipLostError, match="now held by 'thief'"):
        await task
    assert not leadership.held

    leadership = Leadership(client, namespace, "other", **PATIENT)
    task = asyncio.create_task(lead_for_ever(leadership))
    await eventually(lambda: leadership.held)
    await client.delete(Lease.resource, "other", namespace)
    with pytest.raises(LeadershipLostError, match="it was deleted"):
        await task


async def test_a_leader_that_is_cut_off_stops_before_its_rival_starts(cluster, client, namespace):
    async def unreachable(*_, **__):
        raise Unreachable("cut off")

    async with Client(load_connection(cluster.kubeconfig)) as failing:
        old = Leadership(failing, namespace, "lock", **HASTY)
        task = asyncio.create_task(lead_for_ever(old))
        await eventually(lambda: old.held)
        failing.request = unreachable
        async with Leadership(client, namespace, "lock", **PATIENT) as new:
            assert (new.took_over, old.held, task.done()) == (True, False, True)
    with pytest.raises(LeadershipLostError, match="cut off"):
        await task


async def test_a_paused_leader_knows_before_the_loop_runs_again(client, namespace):
    held = []

    async def pause():
        async with Leadership(client, namespace, "lock", **HASTY) as leadership:
            time.sleep(HASTY["renew_deadline"])  # noqa: ASYNC251
            held.append(leadership.held)

    with pytest.raises(LeadershipLostError, match="paused"):
        await pause()
    assert held == [False]


async def test_a_wrong_set_up_is_said_at_once(cluster, client):
    with pytest.raises(NotFound, match=r'namespaces "absent" not found\. Create the namespace'):
        await lead_for_ever(Leadership(client, "absent", "lock"))
    async with Client(load_connection(cluster.user_kubeconfig("intern"))) as intern:
        with pytest.raises(Forbidden, match=r'resources: \["leases"\]'):
            await lead_for_ever(Leadership(intern, "default", "lock"))
