"""A berth process that is started again when it ends, as in a pod, and whose token is in a file."""

import asyncio
import json
import time
from contextlib import suppress

import psutil

from berth.api.config import Secret
from berth.manifests import yaml
from berth.registration.accounts import CLUSTER_ROLE_BINDINGS, SERVICE_ACCOUNTS
from berth.sandbox import credentials
from berth.sandbox.files import log_tail, write_private
from tests.integration.membership import BERTH
from tests.soak.vitals import CONDUCT, Sample

NAMESPACE = "kube-system"
START_UP_SECONDS = 90


class Service:
    def __init__(self, group, cluster, command, *flags, name=""):
        self.cluster, self.name = cluster, name or command
        self.port = group.reserve_port()
        self.log = cluster.directory / f"berth-{self.name}.log"
        self.token_file = cluster.directory / f"{self.name}.token"
        self.samples = []
        self._group, self._process, self._killed = group, None, False
        self._account, self._serial = f"soak-{self.name}", 0
        access = cluster.admin._replace(user={"tokenFile": str(self.token_file)})
        config = yaml.dump(credentials.kubeconfig({cluster.name: access}))
        kubeconfig = write_private(cluster.directory / f"{self.name}.kubeconfig", config)
        common = f"--kubeconfig={kubeconfig}", f"--port={self.port}", "--log-level=debug"
        self._command = [*BERTH, command, *flags, *common]

    async def enrol(self, client):
        metadata = {"name": self._account}
        await client.apply(SERVICE_ACCOUNTS, {"metadata": metadata}, NAMESPACE)
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE} | metadata],
        }
        await client.apply(CLUSTER_ROLE_BINDINGS, {"metadata": metadata} | binding)
        await self.replace_token(client)

    async def replace_token(self, client):
        """Each token is bound to a Secret of its own, and dies with it."""
        self._serial += 1
        anchor = f"{self._account}-{self._serial}"
        await client.apply(Secret.resource, {"metadata": {"name": anchor}}, NAMESPACE)
        bound = {"apiVersion": "v1", "kind": "Secret", "name": anchor}
        request = {"spec": {"expirationSeconds": 7 * 86400, "boundObjectRef": bound}}
        reply = await client.create(
            SERVICE_ACCOUNTS, request, NAMESPACE, name=self._account, subresource="token"
        )
        write_private(self.token_file, json.loads(reply)["status"]["token"])
        if self._serial > 1:
            await client.delete(Secret.resource, f"{self._account}-{self._serial - 1}", NAMESPACE)

    async def run(self, audit):
        """Runs until cancelled."""
        while True:
            started, self._killed = time.monotonic(), False
            self._process = self._group.start(
                self.name, self._command, log=self.log, cwd=self.cluster.directory
            )
            while self._process.running:
                await asyncio.sleep(1)
                self._sample()
            if not self._killed:
                self._judge_exit(audit, started)

    def kill(self):
        self._killed = True
        self._process.kill()

    def _judge_exit(self, audit, started):
        """At start-up, a command that cannot use its API server is meant to exit."""
        last_words = log_tail(self.log, 1).strip()
        outages = (each for each in audit.outages if each.down and each.cluster == self.cluster.name)
        server_away = "no answer within" in last_words or any(each.end > started for each in outages)
        if time.monotonic() - started < START_UP_SECONDS and last_words.startswith("error: ") and server_away:
            audit.tally["starts that found no API server"] += 1
        else:
            audit.fail(CONDUCT, self.name, f"exited by itself: {last_words}")

    def _sample(self):
        if self._process.running:
            with suppress(psutil.Error):
                process = psutil.Process(self._process.pid)
                cpu, resident = process.cpu_times(), process.memory_info().rss
                self.samples.append(Sample(time.monotonic(), process.pid, resident, cpu.user + cpu.system))
