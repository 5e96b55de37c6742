"""One cluster: a real API server and, if asked for, a real controller manager and simulated kubelets."""

import asyncio
import itertools
import ssl
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.manifests import yaml
from berth.sandbox import credentials
from berth.sandbox.etcd import ENDPOINT, Etcd
from berth.sandbox.files import kubectl_environment, write_private
from berth.sandbox.monitoring.server import Prometheus
from berth.sandbox.processes import Command, Process, ProcessGroup, serves
from berth.sandbox.programs import program

# Without these two, a node is schedulable and a namespace takes pods from the moment it exists.
_NEVER_ADMIT_WITH = ("TaintNodesByCondition", "ServiceAccount")
# Simulated nodes send no heartbeats, so nothing may miss them; and nothing need write to each node.
_CONTROLLERS = "*,-node-lifecycle-controller,-ttl-controller"


class Cluster:
    """Made by `Sandbox.add_cluster`."""

    def __init__(
        self,
        name: str,
        directory: Path,
        etcd: Etcd,
        group: ProcessGroup,
        *,
        controller_manager: bool,
        api_server_flags: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.directory = directory
        self.processes: dict[str, Process] = {}
        """By program: kube-apiserver, kube-controller-manager, kubelets, prometheus, prometheus-feed."""
        self.prometheus: Prometheus | None = None
        """The first that was started."""
        self._etcd = etcd
        self._group = group
        self._has_controller_manager = controller_manager
        self._api_server_flags = api_server_flags
        self._port = group.reserve_port()
        self.server = f"https://127.0.0.1:{self._port}"
        self._serial = itertools.count(1)
        self._starters = {
            "kube-apiserver": self.start_api_server,
            "kube-controller-manager": self.start_controller_manager,
            "kubelets": self.start_kubelets,
            "machines": self.start_machines,
        }

        directory.mkdir(mode=0o700, parents=True)
        self._authority = credentials.Authority()
        admin = self._authority.client("admin", ["system:masters"])
        self.admin = credentials.Access(self.server, self._authority.certificate, admin.as_user())
        self.kubeconfig = self._write_kubeconfig("kubeconfig", self.admin.user)
        self.ca_file = write_private(directory / "ca.crt", self._authority.certificate)
        self._serving = write_private(directory / "server.pem", b"".join(self._authority.server()))
        self._signing_key = write_private(directory / "service-accounts.key", credentials.signing_key())
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        self._tls.load_cert_chain(write_private(directory / "admin.pem", b"".join(admin)))

    @property
    def pids(self) -> dict[str, int]:
        """Of what runs now, by program. etcd serves the sandbox's other clusters too."""
        processes = {"etcd": self._etcd.process, **self.processes}
        return {name: process.pid for name, process in processes.items() if process.running}

    async def start(self, name: str) -> None:
        """Start one of `processes` again."""
        await self._starters[name]()

    async def start_api_server(self) -> None:
        """Returns when it is ready. After a stop it has the same address and data."""
        if "kube-apiserver" in self.pids:
            return
        # That plugin adds finalizers which only the controller manager removes.
        unserved = () if self._has_controller_manager else ("StorageObjectInUseProtection",)
        command = [
            str(await program("kube-apiserver")),
            f"--etcd-servers={ENDPOINT}",
            f"--etcd-prefix=/clusters/{self.name}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--permit-port-sharing",
            "--permit-address-sharing",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--tls-cert-file={self._serving}",
            f"--tls-private-key-file={self._serving}",
            f"--client-ca-file={self.ca_file}",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            f"--disable-admission-plugins={','.join((*_NEVER_ADMIT_WITH, *unserved))}",
            "--allow-privileged",
            *self._api_server_flags,
        ]
        process = self._start("kube-apiserver", command, cwd=self._etcd.directory)
        for path in ("/readyz", "/api/v1/namespaces/default"):
            await process.wait_until(partial(self._serves, path))

    async def stop_api_server(self) -> None:
        """As in a crash: connections break, and new ones are refused."""
        self.processes["kube-apiserver"].kill()

    async def expire_history(self) -> None:
        """Make a watch from any version seen so far end in 410 Gone.

        The API server's watch cache outlives a compaction, so this restarts it too.
        """
        await self.stop_api_server()
        await self._etcd.compact()
        await self.start_api_server()

    async def start_controller_manager(self) -> None:
        command = [
            str(await program("kube-controller-manager")),
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            f"--controllers={_CONTROLLERS}",
            f"--root-ca-file={self.ca_file}",
            f"--service-account-private-key-file={self._signing_key}",
            f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            "--pvclaimbinder-sync-period=2s",
        ]
        process = self._start("kube-controller-manager", command)
        await process.wait_until(partial(self._serves, "/api/v1/namespaces/default/serviceaccounts/default"))

    async def start_kubelets(self) -> None:
        await self._simulate("kubelets", "berth.sandbox.kubelet")

    async def start_machines(self) -> None:
        """A simulated provider for both machine APIs, with their CRDs."""
        await self._simulate("machines", "berth.sandbox.machines")

    def start_berth(self, command: str, *arguments: str) -> Process:
        """One of berth's services, against this cluster."""

        async def start_again() -> None:
            self.start_berth(command, *arguments)

        self._starters[name := f"berth-{command}"] = start_again
        return self._start(name, self._berth(command, *arguments))

    async def berth(self, *arguments: str) -> str:
        """The output of a berth command that ends."""
        return await self._group.run(self._berth(*arguments))

    def _berth(self, *arguments: str) -> list[str]:
        return [sys.executable, "-Pm", "berth", *arguments, f"--kubeconfig={self.kubeconfig}"]

    async def _simulate(self, name: str, module: str) -> None:
        ready = self.directory / f"{name}.ready"
        ready.unlink(missing_ok=True)
        command = [sys.executable, "-Pm", module, str(self.kubeconfig), str(ready)]
        await self._start(name, command).wait_until(partial(asyncio.to_thread, ready.exists))

    async def start_prometheus(
        self,
        *,
        tls: bool = False,
        targets: Sequence[str] = (),
        rules: Sequence[Mapping[str, Any]] = (),
        scrape_seconds: int = 1,
    ) -> Prometheus:
        """Its history covers the nodes and pods that exist now. Each call starts another.

        `targets` are further `host:port`s to scrape, and `rules` are Prometheus rule groups.
        """
        name = f"prometheus-{next(self._serial)}" if self.prometheus else "prometheus"
        prometheus = Prometheus(
            self.directory / name,
            self.kubeconfig,
            self._group,
            self._start,
            tls=tls,
            targets=targets,
            rules=rules,
            scrape_seconds=scrape_seconds,
        )
        self.prometheus = self.prometheus or prometheus
        self._starters |= {f"{name}-feed": prometheus.start_feed, name: prometheus.start_server}
        await prometheus.start_feed()
        await prometheus.start_server()
        return prometheus

    async def kubectl(self, *arguments: str, stdin: str = "") -> str:
        """Its output. Raises BerthError if it fails."""
        command = [str(await program("kubectl")), *arguments]
        return await self._group.run(command, stdin=stdin, env=kubectl_environment(self.kubeconfig))

    async def apply(self, *manifests: Mapping[str, Any]) -> None:
        """In order. For thousands of objects, use a client of your own and send several at once."""
        async with Client(load_connection(self.kubeconfig)) as client:
            for manifest in manifests:
                await client.apply_manifest(manifest)

    def user_kubeconfig(self, user: str, groups: Sequence[str] = ()) -> Path:
        """For a user who may do only what RBAC grants to that name or those groups."""
        certificate = self._authority.client(user, groups)
        return self._write_kubeconfig(f"kubeconfig-{next(self._serial)}", certificate.as_user())

    async def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """With a day's token for a ServiceAccount that exists."""
        token = await self.kubectl("create", "token", f"--namespace={namespace}", "--duration=24h", name)
        return self._write_kubeconfig(f"kubeconfig-{next(self._serial)}", {"token": token.strip()})

    def _write_kubeconfig(self, file: str, user: Mapping[str, str]) -> Path:
        config = credentials.kubeconfig({self.name: self.admin._replace(user=user)})
        return write_private(self.directory / file, yaml.dump(config))

    def _start(self, name: str, command: Command, cwd: Path | None = None) -> Process:
        log = self.directory / f"{name}.log"
        process = self._group.start(f"{name} of {self.name}", command, log=log, cwd=cwd or self.directory)
        self.processes[name] = process
        return process

    async def _serves(self, path: str) -> bool:
        return await serves(self.server + path, self._tls)
