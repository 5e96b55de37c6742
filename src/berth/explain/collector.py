"""Reading the fleet around one Job, as it would be if that Job had just been submitted."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime

from berth.api.codec import convert
from berth.api.dependencies import DEPENDENCY_KINDS, ServiceDependency
from berth.api.job_kinds import JOB_KINDS
from berth.api.kueue import PLACEMENT_CONTROLLER, MultiKueueCluster, Workload
from berth.api.meta import Object, ObjectMeta, object_key
from berth.api.multikueue import NAMED_KINDS
from berth.api.placement import Placement
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.dispatch.clusters import claims
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.jobs.kinds import adapted, not_served, owner_of
from berth.dispatch.jobs.references import Reference, needed_by
from berth.dispatch.lifecycle.states import summary_of
from berth.dispatch.lookup import Queued, Watched, list_queued
from berth.dispatch.queries import client_for
from berth.errors import BerthError
from berth.explain.job import JobInputs
from berth.explain.starts import with_starts
from berth.explain.turns import as_if_submitted
from berth.kube.client import Client, Forbidden
from berth.kube.paths import named
from berth.manifests.reader import Manifest
from berth.plan import collect
from berth.plan.jobs import Fleet
from berth.plan.snapshot import Snapshot


class Collector:
    def __init__(self, client: Client, subject: Object, kueue_namespace: str) -> None:
        self.hub = Snapshot()
        self._client, self._subject, self._kueue_namespace = client, subject, kueue_namespace
        self._fleet = Fleet(self.hub, subject.namespace, kueue_namespace)
        self._pods: list[Pod] = []
        self._references: set[Reference] = set()
        self._sizers: dict[str, list[SizingPolicy]] = {}

    async def collect_inputs(
        self, now: datetime, watched: Watched | None
    ) -> tuple[JobInputs, Placement | None]:
        """With the Placement that its queue follows."""
        queued = await list_queued(self._client, watched=watched)
        workload = await self._read_hub(queued)
        accesses = {each.name: each for each in await collect.if_allowed(self._client, MultiKueueCluster)}
        [found] = await with_starts(
            self._client, [summary_of(adapted(self._subject), workload, accesses)], now, queued.workloads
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

    async def _read_hub(self, queued: Queued) -> Workload | None:
        subject = adapted(self._subject)
        # An explanation needs no right to get a Workload.
        own = await self._client.list(
            Workload, subject.key.namespace, field_selector=named(subject.workload_name)
        )
        workload = own[0] if own else None
        await collect.read_hub(self._client, self._fleet)
        # A watch may be behind, so the subject is taken as it was just read.
        others = [each for each in queued.workloads if each.job_key != subject.key]
        turns = as_if_submitted({subject.key}, [*queued.jobs, subject], [*others, *own])
        self._fleet.add_queued(turns, self._client.connection.server)
        with suppress(Forbidden):
            async for manifest in collect.of_kinds(self._client, claims.HUB_KINDS):
                self._fleet.add(manifest)
        self._references = {
            each for pods in (workload.spec.pod_sets if workload else ()) for each in needed_by(pods.template)
        }
        async for manifest in collect.of_optional_kinds(self._client, (*NAMED_KINDS, ServiceDependency)):
            self._fleet.add_dependency(manifest)
        async for manifest in self._named_by_its_pods(self._client):
            self._fleet.add_dependency(manifest)
        return workload

    async def _named_by_its_pods(self, client: Client) -> AsyncIterator[Manifest]:
        """Only these are read with their content, to tell whether a cluster's differ from the hub's."""
        for kind, name, _ in sorted(self._references):
            models = [DEPENDENCY_KINDS[kind]] if kind in DEPENDENCY_KINDS else []
            async for manifest in collect.of_optional_kinds(
                client, models, self._subject.namespace, field_selector=named(name)
            ):
                yield manifest

    async def _read(self, cluster: str, access: MultiKueueCluster | None, has_job: bool) -> None:
        try:
            access = collect.active(access)
            async with await client_for(self._client, cluster, self._kueue_namespace) as remote:
                listed = [each async for each in collect.of_cluster(remote, access, with_names=True)]
                by_name, served = (
                    [each async for each in self._named_by_its_pods(remote)],
                    await remote.api_versions(),
                )
                self._sizers[cluster] = await collect.if_allowed(remote, SizingPolicy)
        except BerthError as error:
            self._fleet.unavailable[cluster] = Unavailable(str(error))
            return
        self._fleet.dump_of(cluster, complete=True)
        resources = self._subject.resource, *(each.resource for each in JOB_KINDS)
        absent = (each for each in resources if each.api_version not in served)
        self._fleet.unread_kinds[cluster] = {each.kind: not_served(each) for each in absent}
        own = self._subject.resource.kind, self._subject.key
        for manifest in listed:
            if has_job and self._is_own_pod(manifest):
                self._pods.append(manifest.to(Pod))
            elif not (has_job and (manifest.kind, collect.key_of(manifest)) == own):
                self._fleet.add(manifest, cluster)
        for manifest in by_name:
            self._fleet.add_dependency(manifest, cluster)

    def _is_own_pod(self, manifest: Manifest) -> bool:
        metadata, subject = manifest.body["metadata"], self._subject
        if (manifest.kind, metadata.get("namespace")) != (Pod.resource.kind, subject.namespace):
            return False
        owner = owner_of(Pod(convert(metadata, ObjectMeta)))
        return bool(owner and owner[0] == adapted(subject).key)
