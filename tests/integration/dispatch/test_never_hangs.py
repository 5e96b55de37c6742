"""A Job whose pods cannot be made, placed or started says why, and runs wherever it can."""

import pytest
import pytest_asyncio

from berth.api.node import Node
from berth.api.node_groups import SIZING_POLICIES
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.kube import installer
from berth.sandbox.nodes import GPU
from berth.size.core.templates import CAPACITY, DRIVER_ANNOTATION
from berth.size.crds import DEFINITIONS
from tests.integration.dispatch.fleet import DispatchEnv, manifest, running_fleet
from tests.schedule import devices
from tests.size.builders import World
from tests.waiting import eventually

BOTH = {"spoke1": [8], "spoke2": [8]}
SOON = {"unschedulable-timeout": "5s"}


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    async with running_fleet(sandbox, "hangs", tuple(BOTH)) as clusters:
        yield clusters


@pytest.fixture
async def env(fleet, tmp_path):
    async with DispatchEnv(*fleet, tmp_path) as env:
        yield env


async def limit(env, cluster, **hard):
    """Returns once the ResourceQuota is in force."""
    client, path = env.spokes[cluster], f"/api/v1/namespaces/{env.name}/resourcequotas/team"
    await client.apply_manifest(manifest("ResourceQuota", "team", {"hard": hard}, env.name, "v1"))

    async def is_counted():
        return b'"used"' in await client.request("GET", path)

    await eventually(is_counted)


async def test_a_job_passes_over_a_spent_resource_quota(env):
    await env.set_up(BOTH, overflow=True)
    await limit(env, "spoke1", **{f"requests.{GPU}": "1"})
    with await env.start_hub():
        await env.reaches(await env.submit(), "Running", "spoke1")
        await env.reaches(await env.submit(), "Running", "spoke2", saying=f"ResourceQuota {env.name}/team")


async def test_a_job_that_is_wider_than_every_resource_quota_runs_as_many_pods_as_it_may(env):
    await env.set_up({"spoke1": [8]})
    await limit(env, "spoke1", pods="2")
    with await env.start_hub():
        await env.reaches(job := await env.submit(pods=4, seconds=0), "Succeeded", "spoke1")
        assert (await env.job(job)).status.succeeded == 4


async def test_a_job_whose_pods_are_refused_shows_the_clusters_reason_and_moves(env):
    await env.set_up(BOTH, overflow=True)
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await env.spokes["spoke1"].request(
        "PATCH",
        f"/api/v1/namespaces/{env.name}",
        body=restricted,
        content_type="application/merge-patch+json",
    )
    with await env.start_hub(dispatch=SOON):
        await env.reaches(await env.submit(), "Running", "spoke2", saying="violates PodSecurity")


async def test_a_job_whose_image_cannot_be_pulled_shows_the_kubelets_reason_and_moves(env):
    await env.set_up(BOTH, overflow=True)
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
    container = {"name": "main", "image": "trainer", "imageID": "", "ready": False, "restartCount": 0}
    with await env.start_hub(dispatch=SOON):
        [pod] = await env.running_pods("spoke1", job := await env.submit())
        status = {"status": {"containerStatuses": [container | {"state": waiting}]}}
        await env.spokes["spoke1"].patch(Pod.resource, pod, status, env.name, subresource="status")
        await env.reaches(job, "Running", "spoke2", saying="ImagePullBackOff: no such image")


async def test_a_gang_that_loses_a_node_says_so_and_keeps_what_runs(env):
    await env.set_up({"spoke1": [4, 4], "spoke2": [8]}, overflow=True)
    cluster = env.spokes["spoke1"]
    with await env.start_hub(dispatch={"unschedulable-timeout": "1s"}):
        lost, kept = await env.running_pods("spoke1", job := await env.submit(pods=2, gpus=4), 2)
        node = (await cluster.get(Pod, lost, env.name)).spec.node_name
        await cluster.patch(Node.resource, node, {"spec": {"unschedulable": True}})
        await env.end_pod("spoke1", lost, 1)
        degraded = await env.reaches(job, "Degraded", "spoke1", saying="1 of 2 pods run")
        assert "unschedulable" in degraded.reason
        await cluster.patch(Node.resource, node, {"spec": {"unschedulable": False}})
        await env.reaches(job, "Running", "spoke1")
        assert kept in await env.running_pods("spoke1", job, 2)


async def test_a_gpu_job_runs_on_nodes_with_the_gpu_taint_of_gke(env):
    await env.set_up({"spoke1": []})
    await env.add_nodes({"spoke1": [8]}, taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    with await env.start_hub():
        await env.reaches(await env.submit(), "Running", "spoke1")


async def test_a_job_with_claims_goes_where_its_devices_are_free_and_is_charged_for_them(env):
    await env.set_up(BOTH, overflow=True, gpus=4)
    template = devices.claim_template("gpus", devices.exactly(2))
    template["metadata"]["namespace"] = env.name
    for client, count in zip(env.spokes.values(), (3, 4), strict=True):
        [node] = await client.list(Node)
        published = devices.device_slice(node.name, count, driver="gpu.nvidia.com")
        for each in devices.device_class(driver="gpu.nvidia.com"), published, template:
            await client.apply_manifest(each)
    with await env.start_hub():
        job = await env.submit(pods=2, gpus=0, **devices.using(templates=["gpus"]))
        await env.reaches(job, "Running", "spoke2", saying="cannot allocate all claims")
        await env.reaches(await env.submit(), "Waiting", saying="insufficient unused quota")


async def test_a_job_that_no_node_may_ever_hold_gives_its_quota_to_one_that_fits(env):
    await env.set_up({"spoke1": [8]}, gpus=16)
    await env.annotate("spoke1", {"berth.dev/elastic": "true"})
    with await env.start_hub():
        await env.reaches(await env.submit("huge", gpus=16), "Starting", "spoke1", saying="make it grow")
        await env.reaches(await env.submit("small"), "Running", "spoke1")
        await env.reaches("huge", "Waiting", saying="quota")


async def test_a_job_grows_the_cheaper_cluster_if_a_node_that_it_offers_would_hold_it(env):
    world = World().group("gpu", cpu=64, gpus=8)
    world.groups["gpu"]["metadata"]["annotations"] |= {
        DRIVER_ANNOTATION: "gpu.nvidia.com",
        CAPACITY + "gpu-type": GPU,
    }
    for cluster, price in zip(env.spokes.values(), (30, 20), strict=True):
        await installer.install(cluster, DEFINITIONS)
        policy = world.policy({"name": "gpu", "price": price})
        await cluster.apply(SIZING_POLICIES, {"metadata": {"name": "gpus"}, "spec": policy.spec})
        status = world.decision(policy).status
        await cluster.patch(SIZING_POLICIES, "gpus", {"status": status}, subresource="status")
        assert (
            (await cluster.get(SizingPolicy, "gpus")).status.groups[0].devices
            == status.groups[0].devices
            != ()
        )
    await env.set_up({"spoke1": [], "spoke2": []}, overflow=True)
    try:
        with await env.start_hub():
            await env.reaches(await env.submit(gpus=16), "Waiting", saying="no node that it can add")
            await env.reaches(await env.submit(gpus=8), "Starting", "spoke2", saying="at 20 an hour")
    finally:
        for cluster in env.spokes.values():
            await cluster.delete(SIZING_POLICIES, "gpus")
