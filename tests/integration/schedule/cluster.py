"""Real `berth scheduler` processes, each test's with a name, a namespace and nodes of their own."""

import asyncio
import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager, suppress

import aiohttp

from benchmarks.scheduler.loading import for_each
from berth.api.lease import Lease
from berth.api.meta import Namespace
from berth.api.pod import Pod
from berth.api.pod_policies import PriorityClass
from berth.kube.client import ApiError, Client, Forbidden, NotFound
from berth.kube.kubeconfig import load_connection
from berth.runtime.events import EVENTS
from tests.integration.charts import deploy, provide
from tests.schedule.builders import MODELS
from tests.waiting import eventually

COMMAND = (sys.executable, "-m", "berth")
ADMISSION = "admissionregistration.k8s.io/v1"
BINDINGS = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
RBAC = "rbac.authorization.k8s.io"


async def refusal(*flags, command="scheduler"):
    """What a scheduler that cannot start says, and its exit status."""
    result = await asyncio.to_thread(
        subprocess.run,
        [*COMMAND, command, "--log-level=warning", *flags],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode
    assert not result.stdout
    (message,) = result.stderr.splitlines()
    return message, result.returncode


async def least_privileged(cluster, *flags, command="scheduler"):
    """The kubeconfig of a user who is granted what the scheduler says it lacks, and nothing else."""
    user = f"user-{uuid.uuid4().hex[:8]}"
    kubeconfig = cluster.user_kubeconfig(user)
    message, _ = await refusal(f"--kubeconfig={kubeconfig}", *flags, command=command)
    rules = {}
    for wish in re.search(r"forbidden to (.*)\. Grant", message)[1].split("; "):
        shape = r"(.*?) (\w+)(?:\.([\w.-]+))?(/\w+)?(?: in namespace ([\w-]+))?(?:, named \S+)?"
        verbs, plural, group, subresource, namespace = re.fullmatch(shape, wish).groups("")
        rule = {"verbs": verbs.split(", "), "apiGroups": [group], "resources": [plural + subresource]}
        rules.setdefault(namespace, []).append(rule)
    for namespace, granted in rules.items():
        kind = "Role" if namespace else "ClusterRole"
        header = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": user, "namespace": namespace}}
        binding = {"roleRef": {"kind": kind, "name": user}, "subjects": [{"kind": "User", "name": user}]}
        await cluster.apply(
            header | {"kind": kind, "rules": granted}, header | {"kind": f"{kind}Binding"} | binding
        )

    async def in_force():
        async with Client(load_connection(kubeconfig)) as client:
            with suppress(Forbidden):
                await client.list_dicts(Namespace.resource)
                if "kube-system" in rules:
                    with suppress(NotFound):
                        await client.get_dict(Lease.resource, user, "kube-system")
                return True

    await eventually(in_force)
    return kubeconfig


async def until_refused(stage, name, why):
    """Admission rules take a moment to come into force."""

    async def refused():
        path = f"/api/v1/namespaces/{stage.name}/pods/{name}/binding"
        binding = {"metadata": {"name": name}, "target": {"name": "any"}}
        try:
            await stage.client.request("POST", path, query={"dryRun": "All"}, body=binding)
        except ApiError as error:
            return why in str(error)

    await eventually(refused)


class SchedulerProcess:
    def __init__(self, flags, log, command="scheduler", env=None):
        self._log = log
        with log.open("wb") as output:
            self.child = subprocess.Popen([*COMMAND, command, *flags], stderr=output, env=env)

    @property
    def log(self):
        return self._log.read_text()

    async def logged(self, event):
        """The first such record, once there is one."""

        def find():
            assert self.child.poll() is None, self.log
            records = map(json.loads, self.log.split("\n")[:-1])
            return next((record for record in records if record["event"].startswith(event)), None)

        return await eventually(find)

    async def get(self, path):
        url = f"http://127.0.0.1:{(await self.logged('serving'))['port']}{path}"
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            return response.status, await response.text()

    async def terminate(self):
        self.child.terminate()
        return await asyncio.to_thread(self.child.wait, 60)

    def kill(self):
        self.child.kill()
        self.child.wait()


class Stage:
    """`name` is that of its scheduler and its namespace. Its pods can go only to its nodes."""

    def __init__(self, cluster, client, kubeconfig=None):
        """With a kubeconfig, its processes use that. Without, they are those that `deploy` gives."""
        self.name = f"stage-{uuid.uuid4().hex[:8]}"
        self.cluster = cluster
        self.client = client
        self.schedulers = []
        self.cluster_wide = []
        self.containers = {}
        self._kubeconfig = kubeconfig

    async def deploy(self, broker=None, **values):
        """The scheduler's chart. With a broker, a coordinator and workers."""
        if broker:
            secret = await provide(self.cluster, "Secret", self.name, {"url": broker.url})
            queues = {"queue": f"{self.name}.work", "retryQueue": f"{self.name}.retry"}
            values["distributed"] = {"enabled": True, "broker": {"secret": secret}, **queues}
        self.containers = await deploy(self.cluster, "scheduler", schedulerName=self.name, **values)

    def start(self, *further, command="scheduler", kubeconfig=None):
        if kubeconfig := kubeconfig or self._kubeconfig:
            further = f"--kubeconfig={kubeconfig}", *further
        if container := self.containers.get(command):
            flags, variables = container.arguments(*further)[1:], container.variables
        else:
            flags, variables = (f"--scheduler-name={self.name}", *further), {}
        log = self.cluster.directory / f"{self.name}-{len(self.schedulers)}.log"
        self.schedulers.append(SchedulerProcess(flags, log, command, os.environ | variables))
        return self.schedulers[-1]

    async def add(self, *manifests):
        await for_each(manifests, self._create)

    async def add_priority_class(self, name, value):
        """Returns once pods may name it, which is a moment after it is stored."""
        await self.client.create(PriorityClass.resource, {"metadata": {"name": name}, "value": value})
        spec = {"priorityClassName": name, "containers": [{"name": "main", "image": "app"}]}

        async def is_known():
            with suppress(Forbidden):
                return await self.client.apply(
                    Pod.resource, {"metadata": {"name": "probe"}, "spec": spec}, self.name, dry_run=True
                )

        await eventually(is_known)

    async def _create(self, manifest):
        resource, metadata = MODELS[manifest["kind"]].resource, manifest["metadata"]
        metadata["labels"]["stage"] = metadata["namespace"] = self.name
        if resource == Pod.resource:
            manifest["spec"] = {"schedulerName": self.name, "nodeSelector": {"stage": self.name}} | manifest[
                "spec"
            ]
        await self.client.create(resource, manifest, self.name)
        if not resource.namespaced:
            self.cluster_wide.append((resource, metadata["name"]))

    async def patch(self, kind, name, **body):
        await self.client.patch(MODELS[kind].resource, name, body, self.name)

    async def delete(self, kind, name):
        await self.client.delete(MODELS[kind].resource, name, self.name, grace_seconds=0)

    async def get(self, kind, name):
        return await self.client.get(MODELS[kind], name, self.name)

    async def bound(self, name):
        """The pod's node, once it has one."""

        async def node():
            pod = await self.get("Pod", name)
            assert pod.spec.node_name, pod.status.conditions
            return pod.spec.node_name

        return await eventually(node)

    async def waiting(self, name, why, reason="Unschedulable"):
        """The pod's message, once it says `why`."""

        async def message():
            condition = (await self.get("Pod", name)).status.condition("PodScheduled")
            assert condition
            assert (condition.status, condition.reason) == ("False", reason)
            assert why in condition.message, condition.message
            return condition.message

        return await eventually(message)

    async def event(self, name, reason):
        selector = f"regarding.name={name},reason={reason}"
        return (await eventually(lambda: self.client.list_dicts(EVENTS, self.name, field_selector=selector)))[
            0
        ]

    async def refuse_bindings(self, unless, message):
        header = {"apiVersion": ADMISSION, "metadata": {"name": self.name}}
        policy = {
            "matchConstraints": {"resourceRules": [BINDINGS]},
            "validations": [{"expression": unless, "message": message}],
        }
        binding = {"policyName": self.name, "validationActions": ["Deny"]}
        await self.cluster.apply(
            header | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
            header | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
        )

    async def allow_bindings(self):
        await self.cluster.kubectl(
            "delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", self.name
        )

    async def lease(self):
        return (await self.client.get(Lease, f"{self.name}-scheduler", "kube-system")).spec

    async def shorten_lease(self):
        patch = {"spec": {"leaseDurationSeconds": 1}}
        await self.client.patch(Lease.resource, f"{self.name}-scheduler", patch, "kube-system")


@asynccontextmanager
async def staged(cluster, kubeconfig=None, **values):
    """Without a kubeconfig, `values` are those of `Stage.deploy`."""
    async with Client(load_connection(cluster.kubeconfig)) as client:
        stage = Stage(cluster, client, kubeconfig)
        await client.create(Namespace.resource, {"metadata": {"name": stage.name}})
        if not kubeconfig:
            await stage.deploy(**values)
        try:
            yield stage
        finally:
            for scheduler in stage.schedulers:
                scheduler.kill()
                print(scheduler.log)  # shown if the test fails
            await client.request(
                "DELETE", f"/api/v1/namespaces/{stage.name}/pods", body={"gracePeriodSeconds": 0}
            )
            for resource, name in (*stage.cluster_wide, (Namespace.resource, stage.name)):
                with suppress(NotFound):
                    await client.delete(resource, name)
        assert not any("Traceback" in scheduler.log for scheduler in stage.schedulers)
