"""A coordinator and three workers fill a cluster exactly, while everything around them fails.

The pods come in waves. Each wave has one fault, and a pool of nodes that it fills to the brim, so that one
miscounted pod shows. `make chaos` runs this at full size, and the tests at a small one.
"""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter

from benchmarks.scheduler.audit import device_violations, violations
from berth.api.meta import Namespace
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.resource import ResourceClaim
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime import process
from berth.runtime.informer import Informer
from berth.sandbox.sandbox import Sandbox, together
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
from tests.integration.schedule.cluster import Stage
from tests.schedule.builders import apart, node, pod, term
from tests.schedule.devices import device_claim, device_class, device_slice, using
from tests.waiting import eventually

WORKERS = 3
PLAIN, APART = 20, 5
"""Pods a node. Plain ones take its CPU and the others its memory and devices, so any order can fill it."""
RENEW_DEADLINE_SECONDS = 10
GARBAGE = (b"", b"\xff\xfe", b"[1]", b'{"Key": 7}', b'{"version": 2}', b"[" * 10_000, b" " * 2**20 + b"{}")


def wave(pool, size):
    """Each app has as many pods as the pool has nodes, and no two of them may share a node."""
    nodes = [
        node(f"{pool}-{index}", str(PLAIN), f"{APART}Gi", labels={"pool": pool}) for index in range(size)
    ]
    claims = [device_slice(each["metadata"]["name"], APART) for each in nodes]
    here = {"nodeSelector": {"pool": pool}}
    pods = [pod(f"{pool}-plain-{index}", "1", **here) for index in range(PLAIN * size)]
    for app in (f"{pool}-app{number}" for number in range(APART)):
        rules = here | {"app": app, "affinity": apart(term(app))}
        for name in (f"{app}-{index}" for index in range(size)):
            pods.append(pod(name, None, "1Gi", **rules, **using(name)))
            claims.append(device_claim(name))
    random.Random(pool).shuffle(pods)
    return nodes + claims, pods


class Chaos:
    def __init__(self, stage, broker, nodes_a_wave, *, hurried):
        """With `hurried`, the Lease of a leader that has stopped is cut from 15 s to one."""
        self.stage, self.broker, self.size, self.hurried = stage, broker, nodes_a_wave, hurried
        self.queues = [f"{stage.name}.{use}" for use in ("work", "proposals", "retry")]
        self.bound = Informer(stage.client, Pod, namespace=stage.name, field_selector="spec.nodeName!=")
        self.created = 0

    async def run(self):
        await self.stage.add(device_class())
        watching = asyncio.create_task(self.bound.run())
        self.workers = [start_worker(self.stage, self.broker.url) for _ in range(WORKERS)]
        self.leader = start_coordinator(self.stage, self.broker.url)
        await until_workers(self.leader, self.queues[0], WORKERS)
        self.standby = start_coordinator(self.stage, self.broker.url)
        try:
            for fault in FAULTS:
                await self._wave(fault)
        finally:
            watching.cancel()
        await self._audit()

    async def _wave(self, fault):
        """Most of it piles up while the leader is held. The fault comes just after the first Binding."""
        nodes, pods = wave(fault.__name__.replace("_", "-"), self.size)
        started, before, piled = time.monotonic(), self.created, len(pods) * 3 // 4
        self.created += len(pods)
        await self.stage.add(*nodes)
        pause(self.leader)
        await self.stage.add(*pods[:piled])
        resume(self.leader)
        await eventually(lambda: len(self.bound.store) > before, interval=0.002)
        unbound = before + piled - len(self.bound.store)
        keys = [f"{self.stage.name}/{each['metadata']['name']}" for each in pods]
        await together(fault(self, keys, nodes[0]["metadata"]["name"]), self.stage.add(*pods[piled:]))
        await self._drained()
        turns = {kind: int(await decisions(self.leader, kind)) for kind in ("accepted", "rejected", "late")}
        took = time.monotonic() - started
        print(
            f"{fault.__name__}: {unbound} unbound at the fault; {took:.1f} s; so far {turns}", file=sys.stderr
        )

    async def _drained(self):
        def all_bound():
            assert len(self.bound.store) == self.created
            return True

        await eventually(all_bound)

    async def _audit(self):
        nodes = await self.stage.client.list_dicts(Node.resource, label_selector=f"stage={self.stage.name}")
        pods = await self.stage.client.list_dicts(Pod.resource, self.stage.name)
        assert list(violations(nodes, pods)) == []
        full = {each["metadata"]["name"]: PLAIN + APART for each in nodes}
        assert Counter(each["spec"].get("nodeName") for each in pods) == full
        assert len(pods) == self.created
        claims = await self.stage.client.list_dicts(ResourceClaim.resource, self.stage.name)
        assert list(device_violations(claims, pods)) == []

    async def _succeed(self):
        if self.hurried:
            await self.stage.shorten_lease()
        self.leader, self.standby = self.standby, self.leader

    async def pause_the_leader(self, *_):
        pause(self.leader)
        self.paused_at = time.monotonic()
        await self._succeed()

    async def kill_workers(self, *_):
        for worker in self.workers[:2]:
            worker.kill()
        self.workers[:2] = (start_worker(self.stage, self.broker.url) for _ in range(2))

    async def restart_the_broker(self, *_):
        self.broker.stop()
        await together(self.broker.start(), self._drained())
        await eventually(lambda: "cannot use the broker" in self.leader.log)
        await until_workers(self.leader, self.queues[0], WORKERS)

    async def send_duplicates_and_garbage(self, keys, one_node):
        work, proposals, retry = self.queues
        before = await self._dead_letters()
        async with mailbox(self.broker) as mail:
            for start in 2 * list(range(0, len(keys), 100)):
                some = keys[start : start + 100]
                lies = {key: [{"node": "no-such-node"}, {"node": one_node}] for key in some}
                await mail.send(proposals, {"version": 1, "kind": "Proposals", "pods": lies})
                await mail.send(work, {"version": 1, "kind": "Batch", "pods": some})
                await mail.send(work, request(some[0]))
                await mail.send(retry, {"Req": request(some[-1]), "Queue": work})
            await together(*(mail.send(queue, body) for queue in self.queues for body in GARBAGE))

        async def all_dead_lettered():
            assert await self._dead_letters() - before >= 2 * len(GARBAGE)
            return True

        await eventually(all_dead_lettered)

    async def _dead_letters(self):
        name = "berth_broker_dead_letters_total"
        return sum([await metric(each, name) for each in (self.leader, *self.workers)])

    async def purge_the_queues(self, *_):
        """Paused workers leave batches in the queue. It is then deleted too."""
        pause(*self.workers)
        async with mailbox(self.broker) as mail:

            async def purged_until_drained():
                await mail.purge(*self.queues)
                return len(self.bound.store) == self.created

            await eventually(purged_until_drained)
            await mail.channel.queue_delete(self.queues[0])
        resume(*self.workers)
        await until_workers(self.leader, self.queues[0], WORKERS)

    async def resume_the_old_leader(self, *_):
        # It times its Lease on its own clock, which a shortened Lease does not move.
        await asyncio.sleep(self.paused_at + RENEW_DEADLINE_SECONDS - time.monotonic())
        resume(self.standby)
        await self.standby.logged("standing for the Lease again")

    async def kill_the_leader(self, *_):
        self.leader.kill()
        await self._succeed()

    async def leave_in_peace(self, *_):
        """After all that, the workers must be of use again."""
        await self._drained()
        assert await decisions(self.leader, "accepted")


FAULTS = (
    Chaos.pause_the_leader,
    Chaos.kill_workers,
    Chaos.restart_the_broker,
    Chaos.send_duplicates_and_garbage,
    Chaos.purge_the_queues,
    Chaos.resume_the_old_leader,
    Chaos.kill_the_leader,
    Chaos.leave_in_peace,
)


async def main(pods):
    async with Sandbox() as sandbox:
        cluster, broker = await together(
            sandbox.add_cluster("chaos", controller_manager=False, kubelets=False), sandbox.start_rabbitmq()
        )
        async with Client(load_connection(cluster.kubeconfig)) as client:
            stage = Stage(cluster, client, cluster.kubeconfig)
            await client.create(Namespace.resource, {"metadata": {"name": stage.name}})
            chaos = Chaos(stage, broker, max(pods // (len(FAULTS) * (PLAIN + APART)), 1), hurried=False)
            try:
                await chaos.run()
                assert not any("Traceback" in each.log for each in stage.schedulers)
            except Exception:
                print(*(each.log for each in stage.schedulers), sep="\n", file=sys.stderr)
                raise
            finally:
                for each in stage.schedulers:
                    each.kill()
    print(f"{chaos.created} pods are bound. Every node is full, no rule is broken, and no device is shared.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=5000)
    process.run(main(parser.parse_args().pods))
