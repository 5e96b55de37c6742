"""What goes wrong. Each fault proves that it bit, and ends when the fleet has recovered from it."""

import asyncio
import random
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from berth.api.kueue import UNREACHABLE, Workload
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.api.registration import ADDON_NAME
from berth.dispatch.queries import client_for
from berth.kube.client import Client, Unauthorized
from berth.kube.credentials import Stored
from berth.registration.accounts import SERVICE_ACCOUNTS
from berth.registration.credential import ACCOUNT, stored_connection
from berth.sandbox.demo import manifests
from berth.sandbox.sandbox import together
from tests.soak.audit import HUB, Outage
from tests.soak.fleet import MEMBERS

RECOVERY = "every fault bit, and passed"
RELISTED = "the version has expired; listing again"
_LEAST_CUT_SECONDS = 30


class Faults:
    """Three lanes run side by side, so faults of different lanes overlap."""

    def __init__(self, fleet, seed, tell):
        self._fleet, self._audit, self._seed, self._tell = fleet, fleet.audit, seed, tell

    async def kills(self, seconds):
        """Every process once, within that time."""
        dice, start = random.Random(f"{self._seed} kills {seconds}"), time.monotonic()
        for second, name in sorted((dice.uniform(0, seconds), name) for name in self._fleet.services):
            await asyncio.sleep(start + second - time.monotonic())
            self._tell(f"kill -9 {name}")
            self._fleet.services[name].kill()
            self._audit.tally["kills"] += 1

    async def of_clusters(self, until):
        def faults(dice):
            compacted = dice.choice((HUB, *MEMBERS))
            for name in HUB, *MEMBERS:
                yield self.compact_etcd_and_restart if name == compacted else self.restart_api_server, name
                yield self.rotate_token_files, name
            for name in MEMBERS:
                yield self.rotate_credentials, name
            for how in "reset", "silence":
                yield self.cut_off, dice.choice(MEMBERS), how
            yield (self.delete_a_workload,)

        await self._lane("clusters", faults, until, longest_pause=15)

    async def of_servers(self, until):
        faults = [(self.restart_rabbitmq,), *((self.restart_prometheus, name) for name in MEMBERS)]
        await self._lane("servers", lambda _: faults, until, longest_pause=120)

    async def _lane(self, name, faults, until, longest_pause):
        """The first round is always completed, however short the run."""
        dice, first = random.Random(f"{self._seed} {name}"), True
        while first or time.monotonic() < until:
            chosen = list(faults(dice))
            for fault, *arguments in dice.sample(chosen, len(chosen)):
                await asyncio.sleep(min(dice.uniform(0, longest_pause), until - time.monotonic()))
                if not first and time.monotonic() >= until:
                    return
                self._tell(title := " ".join([fault.__name__.replace("_", " "), *arguments]))
                try:
                    await fault(*arguments)
                except AssertionError as error:
                    self._audit.fail(RECOVERY, title, str(error))
                self._audit.tally[fault.__name__.replace("_", " ")] += 1
            first = False

    async def restart_api_server(self, name):
        cluster = self._fleet.clusters[name]
        with self._outage(name, down=True):
            await cluster.stop_api_server()
            await cluster.start_api_server()
        await self._recovered()

    async def compact_etcd_and_restart(self, name):
        """A watch cache would hide the compaction, hence the restart."""

        def relists():
            return sum(each.log.read_text().count(RELISTED) for each in self._fleet.services.values())

        before = relists()
        with self._outage(name, down=True):
            await self._fleet.clusters[name].expire_history()
        await self._recovered()
        self._audit.tally["watches that got 410 after a compaction"] += relists() - before

    async def rotate_token_files(self, name):
        client = self._fleet.clients[name]
        services = [each for each in self._fleet.services.values() if each.cluster.name == name]
        old = [each.token_file.read_text() for each in services]
        for service in services:
            await service.replace_token(client)
        await self._until_refused(*((name, token) for token in old))

    async def rotate_credentials(self, name):
        """As docs/guides/credentials.md says: delete both ServiceAccounts, and join again."""
        hub, local = self._fleet.clients[HUB], self._fleet.clients[name]
        agents = await stored_connection(local, AGENT_NAMESPACE, ADDON_NAME)
        hubs = (await client_for(hub, name, manifests.KUEUE_NAMESPACE)).connection
        old = [(at, (await way.credentials.fetch()).token) for at, way in ((HUB, agents), (name, hubs))]
        with self._outage(name):
            await hub.delete(SERVICE_ACCOUNTS, ACCOUNT, name)
            await local.delete(SERVICE_ACCOUNTS, "berth-dispatch", AGENT_NAMESPACE)
            await self._until_refused(*old)
            await self._fleet.join(name)
        await self._recovered()

    async def cut_off(self, name, how):
        """Until the hub has noticed, and then for as long again. No Job may move for this."""

        def unreachable():
            workloads = self._audit.objects[HUB, "workloads"].values()
            conditions = (each for one in workloads for each in one.get("status", {}).get("conditions", ()))
            return sum((each["type"], each["status"]) == (UNREACHABLE, "True") for each in conditions)

        await self._until_running_on(name)
        with self._cut(name, how):
            start = time.monotonic()
            self._audit.tally["Jobs that waited out a cut"] += await self._fleet.until(unreachable)
            await asyncio.sleep(max(time.monotonic() - start, _LEAST_CUT_SECONDS))
        await self._recovered()

    async def delete_a_workload(self):
        """Its Job starts again, but not beside its old pods."""

        def running_jobs():
            pods = (pod for name in MEMBERS for pod in self._audit.objects[name, "pods"].values())
            labels = (
                pod["metadata"].get("labels", {}) for pod in pods if pod["status"]["phase"] == "Running"
            )
            running = {each.get("job-name") for each in labels}
            workloads = self._audit.objects[HUB, "workloads"].values()
            owners = {each["metadata"]["ownerReferences"][0]["name"]: each["metadata"] for each in workloads}
            return sorted((job, workload["name"]) for job, workload in owners.items() if job in running)

        job, workload = (await self._fleet.until(running_jobs))[-1]
        self._audit.histories[f"default/{job}"].restarts_asked += 1
        await self._fleet.clients[HUB].delete(Workload.resource, workload)
        await self._fleet.until(lambda: self._audit.histories[f"default/{job}"].outcome)

    async def restart_prometheus(self, name):
        cluster = self._fleet.clusters[name]
        cluster.processes["prometheus"].kill()
        await asyncio.sleep(12)  # Two of the agent's rounds fail.
        await cluster.start("prometheus")
        await self._fleet.until_reporting([name])

    async def restart_rabbitmq(self):
        self._fleet.broker.stop()
        await self._fleet.broker.start()
        await self._fleet.until_workers_help()

    async def _recovered(self):
        await self._fleet.until_reporting()
        await self._fleet.until_connected()

    async def _until_running_on(self, name):
        def jobs_there():
            return [
                each
                for each in self._audit.histories.values()
                if each.clusters == [name] and not each.outcome
            ]

        return await self._fleet.until(jobs_there)

    async def _until_refused(self, *tokens):
        async def refused(name, token):
            connection = replace(self._fleet.clients[name].connection, credentials=Stored(token.encode()))
            async with Client(connection) as client:
                try:
                    await client.request("GET", "/version")
                except Unauthorized:
                    return True
            raise AssertionError(f"an old token still works on {name}")

        await together(*(self._fleet.until(partial(refused, *each)) for each in tokens))

    @contextmanager
    def _cut(self, name, how):
        network = self._fleet.networks[name]
        with self._outage(name):
            getattr(network, how)()
            try:
                yield
            finally:
                network.restore()

    @contextmanager
    def _outage(self, name, down=False):
        self._audit.outages.append(outage := Outage(name, time.monotonic(), down))
        try:
            yield
        finally:
            outage.end = time.monotonic()
            self._tell(f"{name} is back after {outage.end - outage.start:.0f} s")
