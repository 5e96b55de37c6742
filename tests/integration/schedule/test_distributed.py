"""Real coordinators and workers, on a real RabbitMQ."""

import asyncio
import json
import os

import aio_pika
import psutil
import pytest
import pytest_asyncio

from berth.api.pod import Pod
from berth.sandbox.sandbox import together
from berth.schedule.core.decision import DECISION_ANNOTATION
from tests.integration.relay import relayed
from tests.integration.schedule.brokers import (
    decisions,
    mailbox,
    metric,
    pause,
    request,
    resume,
    start_coordinator,
    start_worker,
    until_workers,
)
from tests.integration.schedule.chaos import Chaos
from tests.integration.schedule.cluster import SchedulerProcess, refusal, staged, until_refused
from tests.schedule.builders import container, member, node, pod
from tests.waiting import eventually

WORK, SHORT, RETRY = "epsilon.distributed", "epsilon.shortjob", "epsilon.backoff"
FIRST = {"x-priority": 2**40}
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def broker(sandbox):
    broker = await sandbox.start_rabbitmq(tls=True)
    yield broker
    broker.stop()


@pytest.fixture
async def stage(cluster, broker):
    async with staged(cluster, broker=broker) as stage:
        yield stage


async def scores(stage, name):
    await stage.bound(name)
    return json.loads((await stage.get("Pod", name)).metadata.annotations[DECISION_ANNOTATION])["scores"]


def test_the_broker_and_erlang_listen_on_loopback_only(broker):
    processes = [psutil.Process(each.pid) for each in broker.processes.values()]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert len({each.laddr.port for each in sockets}) == 4  # AMQP, TLS, distribution and epmd
    assert {each.laddr.ip for each in sockets} <= {"127.0.0.1", "::1"}


async def test_a_wrong_set_up_is_one_message_without_the_password(broker, cluster):
    wrong = {
        "check the user and the password": broker.url.replace(broker.password, f"{broker.password}x"),
        "give its authority with --amqp-ca-file": broker.tls_url,
        "check the virtual host": f"{broker.url}elsewhere",
    }
    flag = f"--kubeconfig={cluster.kubeconfig}"
    refusals = await together(
        *(refusal(flag, f"--amqp-url={url}", command="worker") for url in wrong.values())
    )
    for fix, (message, status) in zip(wrong, refusals, strict=True):
        assert fix in message
        assert broker.password not in message
        assert status == 1


async def test_gangs_shares_and_preemption_work_under_a_coordinator(stage):
    gpu = node(name := f"{stage.name}-gpu", "2", has={"nvidia.com/gpu": "1"})
    await stage.add_priority_class(stage.name, 9)
    coordinator = stage.start(command="coordinator")
    stage.start(command="worker")
    await until_workers(coordinator, f"{stage.name}.work", 1)
    shares = [pod(f"share-{index}") for index in range(3)]
    for each in shares:
        each["spec"]["containers"] = [container(needs={"berth.dev/gpu-milli": "500"})]
    await stage.add(gpu, *(member("g", index, "1", size=2) for index in range(2)), *shares[:2])
    assert [await stage.bound(each) for each in ("g-0", "g-1", "share-0", "share-1")] == [name] * 4
    await stage.add(shares[2], pod("urgent", "2", priorityClassName=stage.name))
    await stage.waiting("share-2", "berth.dev/gpu-milli")
    for victim in ("g-0", "g-1"):
        await stage.event(victim, "Preempted")
        await stage.delete("Pod", victim)
    assert await stage.bound("urgent") == name


async def test_it_takes_the_place_of_epsilon(broker, stage):
    """With Epsilon's variables, its schedulerName, its queues as it declares them, and its messages."""
    cluster, variables = (
        stage.cluster,
        {"MQ_HOST": "127.0.0.1", "MQ_USER": "berth", "MQ_PASS": broker.password},
    )

    def start(command, *flags, **more):
        log = cluster.directory / f"{stage.name}-{len(stage.schedulers)}.log"
        stage.schedulers.append(SchedulerProcess(flags, log, command, os.environ | variables | more))
        return stage.schedulers[-1]

    def custom(name, cpu="1", queue=None):
        return pod(name, cpu, schedulerName="custom", labels={"epsilon.queue": queue} if queue else {})

    nodes = [node(f"{stage.name}-{index}") for index in range(2)]
    for each in nodes:
        each["status"] |= READY
    await stage.add(*nodes)
    async with mailbox(broker) as mail:
        for queue in (WORK, SHORT, RETRY):
            await mail.declare(queue)
        admin, port = f"--kubeconfig={cluster.kubeconfig}", str(broker.port)
        coordinator = start("coordinator", admin, f"--lease-namespace={stage.name}", MQ_PORT=port)
        tls = f"--amqp-ca-file={broker.ca_file}"
        short = start("worker", admin, tls, AMQP_URL=broker.tls_url, RECEIVE_QUEUE=SHORT)
        reader = stage.containers["worker"].kubeconfig
        rights = await cluster.kubectl(f"--kubeconfig={reader}", "auth", "can-i", "--list", "--no-headers")
        assert "pods" in rights
        assert not any(
            "patch" in line or "binding" in line or "delete" in line for line in rights.splitlines()
        )
        worker = start("worker", f"--kubeconfig={reader}", MQ_PORT=port)
        await until_workers(coordinator, WORK, 1)
        await until_workers(coordinator, SHORT, 1)

        # The label routes, but only among the queues that are known.
        await stage.add(custom("usual"), custom("brief", queue=SHORT), custom("astray", queue="made-up"))
        assert await scores(stage, "brief") == {}
        assert "NodeResourcesFit" in await scores(stage, "usual")
        assert "NodeResourcesFit" in await scores(stage, "astray")
        assert await decisions(coordinator, "accepted") == 3
        assert await metric(short, "berth_worker_proposed_pods_total") == 1
        async with mailbox(broker) as other:
            with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
                await other.channel.get_queue("made-up")

        # A failure goes to the retry queue, where this consumer outranks the coordinator.
        retries, backoff = asyncio.Queue(), await mail.declare(RETRY)
        consumer = await backoff.consume(retries.put, no_ack=True, arguments=FIRST)
        await stage.add(custom("huge", "100"), pod("foreign", "1", schedulerName="another"))
        why = await stage.waiting("huge", "Insufficient cpu")
        first = json.loads((await asyncio.wait_for(retries.get(), 20)).body)
        expected = {"Key": f"{stage.name}/huge", "NextBackOffTime": 2, "ProcessedTime": 0, "Message": why}
        assert first == {"Req": expected, "Queue": WORK}

        # Handed back, it waits, goes through a worker, fails again, and returns with the wait squared.
        await backoff.cancel(consumer)
        await mail.send(RETRY, first)
        await backoff.consume(retries.put, no_ack=True, arguments=FIRST)
        second = json.loads((await asyncio.wait_for(retries.get(), 20)).body)
        assert second["Req"]["NextBackOffTime"] == 4
        assert (await stage.get("Pod", "huge")).status.phase == "Pending"

        # A message cannot claim another scheduler's pod, and garbage is set aside.
        await mail.send(WORK, request(f"{stage.name}/foreign"))
        await mail.send(WORK, b"{not json")
        dead = await mail.take("berth.dead-letter")
        assert (dead.body, dead.headers["x-berth-queue"]) == (b"{not json", WORK)
        await stage.add(node(f"{stage.name}-large", "100"))
        assert await stage.bound("huge") == f"{stage.name}-large"
        assert not (await stage.get("Pod", "foreign")).spec.node_name

        # A worker that hangs shows as backlog, and then the coordinator decides.
        pause(worker)
        await stage.add(custom("patient"))
        await eventually(lambda: metric(coordinator, "berth_coordinator_backlog_pods", queue=WORK))
        await stage.bound("patient")
        assert await decisions(coordinator, "late") == 1
        assert await metric(coordinator, "berth_coordinator_backlog_pods") == 0
        resume(worker)
    assert await together(*(each.terminate() for each in stage.schedulers)) == [0, 0, 0]
    assert not any(broker.password in each.log for each in stage.schedulers)


async def test_a_request_of_epsilons_gets_a_pod_bound_that_nothing_else_would_wake(broker, stage, tmp_path):
    config = tmp_path / "config.json"
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config.write_text(json.dumps(header | {"podInitialBackoffSeconds": 3600, "podMaxBackoffSeconds": 3600}))
    start_worker(stage, broker.url)
    await stage.add(pod("asleep", "1"), node(stage.name))
    async with mailbox(broker) as mail:
        retries = asyncio.Queue()
        await (await mail.declare(f"{stage.name}.retry")).consume(retries.put, no_ack=True, arguments=FIRST)
        await stage.refuse_bindings(f"request.namespace != '{stage.name}'", "not yet")
        try:
            await until_refused(stage, "nobody", "not yet")
            start_coordinator(stage, broker.url, f"--config={config}")
            assert "not yet" in json.loads((await asyncio.wait_for(retries.get(), 60)).body)["Req"]["Message"]
        finally:
            await stage.allow_bindings()

        async def bound_on_request():  # The server takes a moment to drop the policy.
            await mail.send(f"{stage.name}.work", request(f"{stage.name}/asleep"))
            return (await stage.get("Pod", "asleep")).spec.node_name

        assert await eventually(bound_on_request, interval=0.2) == stage.name


async def test_a_binding_that_a_paused_leader_had_sent_cannot_land_after_the_takeover(broker, stage):
    """Without the fence, both pods end on the small node."""
    small, large = f"{stage.name}-small", f"{stage.name}-large"
    await stage.add(node(small, "1", labels={"size": stage.name}), pod("first", "1"))
    async with relayed(stage.cluster) as old_way, relayed(stage.cluster) as new_way:
        old = start_coordinator(stage, broker.url, kubeconfig=old_way.kubeconfig)
        await eventually(lambda: old_way.held == 1)
        pause(old)
        await stage.shorten_lease()
        await stage.add(node(large, "64"), pod("second", "1", nodeSelector={"size": stage.name}))
        start_coordinator(stage, broker.url, kubeconfig=new_way.kubeconfig)
        await eventually(lambda: new_way.held == 2)

        old_way.release.set()
        await eventually(lambda: old_way.answers)
        new_way.release.set()
        assert (await stage.bound("first"), await stage.bound("second")) == (large, small)
        assert old_way.answers == [409]
        resume(old)
        await old.logged("standing for the Lease again")
        assert len(await stage.client.list(Pod, stage.name, field_selector=f"spec.nodeName={small}")) == 1


async def test_a_cluster_is_filled_exactly_whatever_fails(broker, stage):
    await Chaos(stage, broker, 2, hurried=True).run()
