"""A cluster of one node: a control plane, containerd, a kubelet and kube-proxy, in private namespaces."""

import json
import subprocess
from ipaddress import ip_address
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from berth.sandbox import credentials
from berth.sandbox.programs import program
from tests.real_pods import programs
from tests.real_pods.namespaces import FIRST_ID, Holder, run
from tests.waiting import eventually

_SERVICES, _API_SERVICE = "10.96.0.0/16", "10.96.0.1"
_NAMESPACES = "--mount", "--net", "--pid", "--cgroup", "--uts", "--ipc"


class _Authority(credentials.Authority):
    def server_at(self, *addresses):
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(each)) for each in addresses])
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        return self._issue(x509.Name.from_rfc4514_string("CN=server"), usage, names)


class Node:
    def __init__(self, name, number, folder):
        self.name, self.address, self._pods = name, f"10.200.0.{number}", f"10.244.{number}.0/24"
        self.directory, self._tools = folder / "run" / name, folder / "tools"
        self._environment = programs.environment(folder) | {"HOME": str(self.directory)}
        self.kubeconfig = self.directory / "kubeconfig"

    async def create(self, stack, users):
        self._write_files()
        await run("chown", "--recursive", f"{FIRST_ID}:{FIRST_ID}", self.directory)
        script = Path(__file__).with_name("node.sh").read_text()
        command = users.command(
            "unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc", "bash", "-c", script
        )
        holder = Holder(stack, command, self._environment | {"NODE": str(self.directory), "NAME": self.name})
        await holder.until_ready()
        [first] = psutil.Process(holder.child.pid).children()
        self.pid = first.pid

    async def connect(self, other):
        """By a cable between the two, which is their only link."""
        await self.run("ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", other.pid)
        for node, peer in (self, other), (other, self):
            await node.run("ip", "address", "add", f"{node.address}/24", "dev", "eth0")
            await node.run("ip", "link", "set", "eth0", "up")
            await node.run("ip", "route", "add", "default", "via", peer.address)

    async def run(self, *command, **options):
        """One of this machine's programs, in the node's network."""
        return await run("nsenter", f"--target={self.pid}", "--net", *command, **options)

    async def kubectl(self, *arguments, stdin=""):
        flags = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'kubectl'}"
        return await self.run(await program("kubectl"), *flags, *arguments, stdin=stdin)

    async def items(self, *arguments):
        return json.loads(await self.kubectl("get", *arguments, "--output=json"))["items"]

    async def start(self, archives):
        own, kubeconfig = self.directory, f"--kubeconfig={self.kubeconfig}"
        self._start(
            "etcd", f"--data-dir={own}/etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=error"
        )
        self._start("containerd", f"--config={own}/containerd.toml")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={self.address}",
            f"--service-cluster-ip-range={_SERVICES}",
            f"--tls-cert-file={own}/server.pem",
            f"--tls-private-key-file={own}/server.pem",
            f"--client-ca-file={own}/ca.crt",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={own}/service-accounts.key",
            f"--service-account-signing-key-file={own}/service-accounts.key",
            f"--kubelet-client-certificate={own}/admin.pem",
            f"--kubelet-client-key={own}/admin.pem",
            "--kubelet-preferred-address-types=InternalIP",
        )
        await eventually(lambda: self.kubectl("get", "--raw=/readyz"), interval=2, seconds=300)
        alone = kubeconfig, "--secure-port=0", "--leader-elect=false"
        self._start("kube-scheduler", *alone)
        self._start(
            "kube-controller-manager",
            *alone,
            f"--root-ca-file={own}/ca.crt",
            f"--service-account-private-key-file={own}/service-accounts.key",
            f"--flex-volume-plugin-dir={own}/volume-plugins",
        )
        untouched = "max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait"
        self._start(
            "kube-proxy",
            kubeconfig,
            "--proxy-mode=iptables",
            *(f"--conntrack-{each}=0" for each in untouched),
        )
        for archive in archives:
            await run(
                *self._inside("ctr", "--namespace=k8s.io", "images", "import", archive), env=self._environment
            )
        self._start("kubelet", kubeconfig, f"--config={own}/kubelet.json", f"--node-ip={self.address}")
        is_ready = "wait", f"node/{self.name}", "--for=condition=Ready"
        await eventually(lambda: self.kubectl(*is_ready), interval=2, seconds=300)

    def _inside(self, *command):
        return ["nsenter", f"--target={self.pid}", "--user", *_NAMESPACES, *map(str, command)]

    def _start(self, name, *arguments):
        with (self.directory / f"{name}.log").open("wb") as log:
            command = self._inside(name, *arguments)
            subprocess.Popen(command, env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _write_files(self):
        own, authority = self.directory, _Authority()
        admin = authority.client("admin", ["system:masters"])
        self.access = credentials.Access(
            f"https://{self.address}:6443", authority.certificate, admin.as_user()
        )
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True}
        bridge["ipam"] = {"type": "host-local", "subnet": self._pods}
        files = {
            "ca.crt": authority.certificate,
            "admin.pem": b"".join(admin),
            "server.pem": b"".join(authority.server_at(self.address, _API_SERVICE)),
            "service-accounts.key": credentials.signing_key(),
            "kubeconfig": json.dumps(credentials.kubeconfig({self.name: self.access})).encode(),
            "kubelet.json": json.dumps(self._kubelet()).encode(),
            "containerd.toml": self._containerd().encode(),
            "cni/pods.conflist": json.dumps(
                {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
            ).encode(),
        }
        own.mkdir(mode=0o700, parents=True)
        (own / "cni").mkdir()
        for name, content in files.items():
            (own / name).write_bytes(content)

    def _kubelet(self):
        own = self.directory
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "featureGates": {"KubeletInUserNamespace": True},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "localStorageCapacityIsolation": False,
            "failSwapOn": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "resolvConf": "",
            "volumePluginDir": f"{own}/volume-plugins",
            "tlsCertFile": f"{own}/server.pem",
            "tlsPrivateKeyFile": f"{own}/server.pem",
            "authentication": {"x509": {"clientCAFile": f"{own}/ca.crt"}},
        }

    def _containerd(self):
        return f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{programs.BUSYBOX}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{self._tools}/usr/lib/cni", conf_dir = "{self.directory}/cni" }}
"""
