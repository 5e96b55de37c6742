"""The handshake with Kueue. Its controller is not run: the test makes its writes, under its field manager."""

import pytest

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.kueue import (
    MULTIKUEUE,
    AdmissionCheck,
    MultiKueueCluster,
    MultiKueueConfig,
    Workload,
)
from berth.api.multikueue import ORIGIN_LABEL
from berth.api.placement import Placement
from berth.app.install import install
from berth.dispatch.controller import runnable
from berth.dispatch.controller.server import KUEUE_MANAGER
from berth.dispatch.lifecycle.external import COPY_EXISTS
from berth.dispatch.settings import Timeouts
from berth.manifests.reader import read_manifests
from berth.runtime.events import EventRecorder
from berth.sandbox.nodes import GPU
from tests.integration.charts import as_chart, only
from tests.integration.dispatch.fleet import DispatchEnv, manifest, pod_template
from tests.integration.membership import connect, running
from tests.shared import SHARED
from tests.waiting import eventually

THEN = "2026-01-01T00:00:00Z"
ADMISSION = {
    "podSetAssignments": [{"name": "main", "count": 1, "flavors": {GPU: "any"}, "resourceUsage": {GPU: "8"}}]
}


def holds(kind):
    return {"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": THEN}


class Kueue:
    def __init__(self, env):
        self._scene = env

    async def reserve(self, name, uid=""):
        env = self._scene
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": name,
            "uid": uid or name,
            "controller": True,
        }
        spec = {
            "queueName": env.name,
            "podSets": [{"name": "main", "count": 1, "template": pod_template(8)}],
        }
        await env.apply(manifest("Workload", name, spec, env.name, ownerReferences=[owner]))
        checks = [
            {"name": each, "state": "Pending", "message": "", "lastTransitionTime": THEN}
            for each in (env.name, "multikueue")
        ]
        admission = ADMISSION | {"clusterQueue": env.name}
        await self._apply(
            name, {"admission": admission, "conditions": [holds("QuotaReserved")], "admissionChecks": checks}
        )

    async def admit(self, name):
        """Its apply has the fields that it sets, and leaves the nominations out."""

        async def is_recorded():
            return any(each["type"] == COPY_EXISTS for each in (await self.status(name))["conditions"])

        await eventually(is_recorded)
        status = await self.status(name)
        status["clusterName"] = status.pop("nominatedClusterNames")[0]
        status["conditions"].append(holds("Admitted"))
        status["admissionChecks"][1]["state"] = "Ready"
        await self._apply(name, status)

    async def evict(self, name):
        """It forgets the cluster at once, and keeps the quota until the Job has no active pod."""
        status = await self.status(name)
        del status["clusterName"]
        own = [each for each in status["conditions"] if not each["type"].startswith("berth.dev/")]
        status["conditions"] = [*own, holds("Evicted")]
        for each in status["admissionChecks"]:
            each["state"] = "Pending"
        await self._apply(name, status)

    async def status(self, name):
        return (await self._scene.hub.get_dict(Workload.resource, name, self._scene.name))["status"]

    async def sees(self, name, state, saying):
        async def check():
            status = await self.status(name)
            assert status["admissionChecks"][0]["state"] == state, status
            assert saying in status["admissionChecks"][0]["message"]
            return status

        return await eventually(check)

    async def _apply(self, name, status):
        body = {"metadata": {"name": name}, "status": status}
        await self._scene.hub.apply(
            Workload.resource, body, self._scene.name, subresource="status", field_manager=KUEUE_MANAGER
        )


@pytest.mark.parametrize("crds", ["berth's", pytest.param("Kueue's", marks=pytest.mark.conformance)])
async def test_berth_nominates_so_that_kueue_can_go_on(crds, new_cluster, tmp_path):
    hub = await new_cluster()
    async with connect(hub) as client:
        await install(client, standalone=crds == "berth's")
    if crds == "Kueue's":
        await hub.apply(
            *(each.body for each in read_manifests([str(SHARED / "data" / "dispatch" / "crds")], pytest.fail))
        )

    async with (
        DispatchEnv(hub, {"spoke1": hub}, tmp_path) as env,
        as_chart(env.hub, "hub", kueueNamespace=env.name, **only("dispatch")) as berth,
        EventRecorder(berth, "test") as events,
    ):
        client, kueue = env.hub, Kueue(env)

        def dispatching(**timeouts):
            return running(runnable.beside_kueue(env.name, Timeouts(**timeouts)).run(berth, events))

        async def check_says(reason, configs):
            async def check():
                active = (await client.get(AdmissionCheck, env.name)).status.condition("Active")
                listed = [each.spec.clusters for each in await client.list(MultiKueueConfig)]
                return active and (active.reason, listed) == (reason, configs)

            await eventually(check)

        await env.set_up({"spoke1": [4]}, checks=["multikueue"])
        parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": env.name}
        await env.apply(
            manifest("AdmissionCheck", "multikueue", {"controllerName": MULTIKUEUE, "parameters": parameters})
        )
        await client.delete(MultiKueueCluster.resource, "spoke1")
        await client.delete(Secret.resource, "multikueue-spoke1", env.name)
        by_hand = {
            "metadata": {"name": "multikueue-spoke1"},
            "stringData": {"kubeconfig": hub.kubeconfig.read_text()},
        }
        await client.create(Secret.resource, by_hand, env.name)
        async with dispatching():
            await check_says("Active", [("spoke1",)])
            # The hub is its own cluster here, so this Job is also the copy.
            spec = {"template": pod_template(8)}
            job = client.read(
                await client.create(Job.resource, {"metadata": {"name": "first"}, "spec": spec}, env.name),
                Job,
            )
            await kueue.reserve("first", job.metadata.uid)
            waiting = await kueue.sees("first", "Pending", "spoke1: 0/1 nodes are available")
            assert "nominatedClusterNames" not in waiting

            await env.add_nodes({"spoke1": [8]})
            nominated = await kueue.sees("first", "Ready", "Sent to spoke1 (score 90)")
            assert (nominated["nominatedClusterNames"], nominated["admission"]) == (
                ["spoke1"],
                waiting["admission"],
            )
            await kueue.admit("first")
            admitted = await kueue.status("first")
            assert "nominatedClusterNames" not in admitted
            assert (admitted["clusterName"], admitted["admission"]) == ("spoke1", waiting["admission"])

            await kueue.reserve("second")  # The first is in flight, and takes the node.
            await kueue.sees("second", "Pending", "spoke1: 0/2 nodes are available")
            await env.add_nodes({"spoke1": [8]})
            await kueue.sees("second", "Ready", "Sent to spoke1")

        await client.patch(
            Job.resource, "first", {"metadata": {"labels": {ORIGIN_LABEL: "multikueue"}}}, env.name
        )
        async with dispatching(unschedulable=0.2):
            assert (await kueue.sees("first", "Retry", "no pod started there"))["admission"]
            assert "nominatedClusterNames" not in await kueue.sees("second", "Pending", "did not copy")

            await client.patch(
                Job.resource, "first", {"status": {"active": 1}}, env.name, subresource="status"
            )
            await kueue.evict("first")

            async def has_no_active_pod():
                return not (await env.job("first")).status.active

            await eventually(has_no_active_pod)

            await client.delete(Placement.resource, env.name, env.name)
            await check_says("PlacementNotFound", [("spoke1",)])
            await client.delete(Workload.resource, "first", env.name)
            await check_says("PlacementNotFound", [])
