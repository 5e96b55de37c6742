"""Reading the fleet around one Job, as it would be if that Job had just been submitted."""

import asyncio
from contextlib import suppress
from datetime import datetime

from berth.api.batch import Job
from berth.api.kueue import PLACEMENT_CONTROLLER, MultiKueueCluster, Workload
from berth.api.meta import object_key
from berth.api.placement import Placement
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.dispatch.clusters import claims
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.lifecycle.states import summary_of
from berth.dispatch.queries import client_for
from berth.errors import BerthError
from berth.explain.job import JobInputs
from berth.explain.starts import with_starts
from berth.kube.client import Client, Forbidden
from berth.manifests.reader import Manifest
from berth.plan import collect
from berth.plan.jobs import Fleet
from berth.plan.snapshot import Snapshot


class Collector:
    def __init__(self, client: Client, subject: Job, kueue_namespace: str) -> None:
        self.hub = Snapshot()
        self._client, self._subject, self._kueue_namespace = client, subject, kueue_namespace
        self._fleet = Fleet(self.hub, subject.namespace, kueue_namespace)
        self._pods: list[Pod] = []
        self._sizers: dict[str, list[SizingPolicy]] = {}

    async def collect_inputs(self, now: datetime) -> tuple[JobInputs, Placement | None]:
        """With the Placement that its queue follows."""
        workload = await self._read_hub()
        accesses = {each.name: each for each in await collect.if_allowed(self._client, MultiKueueCluster)}
        [found] = await with_starts(
            self._client, [summary_of(adapted(self._subject), workload, accesses)], now
        )
        check, best = collect.route_of(
            self._fleet.configuration(now), object_key(found.namespace, found.queue)
        )
        self._fleet.unavailable = dict.fromkeys(best, collect.NOT_READ)
        wanted = dict.fromkeys(filter(None, [found.cluster, *best[: collect.MAX_CLUSTERS]]))
        await asyncio.gather(
            *(self._read(name, accesses.get(name), name == found.cluster) for name in wanted)
        )

        sizers = dict(sorted(self._sizers.items()))
        inputs = JobInputs(found, workload, self._fleet.cache(now), pods=self._pods, sizers=sizers)
        if not check or check.spec.controller_name != PLACEMENT_CONTROLLER:
            return inputs, None
        key = object_key(self._kueue_namespace, check.spec.parameters.name)
        return inputs, next((each for each in self.hub.objects(Placement) if each.key == key), None)

    async def _read_hub(self) -> Workload | None:
        subject, workload = self._subject, None
        own = (Job.resource.kind, subject.key), (Workload.resource.kind, adapted(subject).workload_key)
        async for manifest in collect.of_kinds(self._client, collect.HUB_KINDS):
            if (manifest.kind, collect.key_of(manifest)) in own:
                workload = manifest.to(Workload) if manifest.kind == Workload.resource.kind else workload
                if manifest.kind == Job.resource.kind or (
                    workload and (workload.cluster or workload.finished)
                ):
                    manifest.body.pop("status", None)
            self._fleet.add(manifest)
        with suppress(Forbidden):
            async for manifest in collect.of_kinds(self._client, claims.HUB_KINDS):
                self._fleet.add(manifest)
        return workload

    async def _read(self, cluster: str, access: MultiKueueCluster | None, has_job: bool) -> None:
        try:
            access = collect.active(access)
            async with await client_for(self._client, cluster, self._kueue_namespace) as remote:
                listed = [each async for each in collect.of_cluster(remote, access, with_names=True)]
                self._sizers[cluster] = await collect.if_allowed(remote, SizingPolicy)
        except BerthError as error:
            self._fleet.unavailable[cluster] = Unavailable(str(error))
            return
        self._fleet.dump_of(cluster, complete=True)
        for manifest in listed:
            if has_job and self._is_own_pod(manifest):
                self._pods.append(manifest.to(Pod))
            elif not (has_job and (manifest.kind, collect.key_of(manifest)) == ("Job", self._subject.key)):
                self._fleet.add(manifest, cluster)

    def _is_own_pod(self, manifest: Manifest) -> bool:
        metadata, subject = manifest.body["metadata"], self._subject
        if (manifest.kind, metadata.get("namespace")) != (Pod.resource.kind, subject.namespace):
            return False
        owners = metadata.get("ownerReferences", ())
        return any((each["kind"], each["name"]) == (Job.resource.kind, subject.name) for each in owners)
