"""OCM's recorded answers, from the live controller on OCM's CRDs. `make test-placement-cases` runs all."""

import asyncio
import os
import random
import re
from datetime import UTC, datetime

import msgspec
import pytest

from berth.api.meta import Namespace
from berth.api.placement import GROUP_INDEX_LABEL, GROUP_NAME_LABEL, Placement
from berth.kube.paths import path_of
from berth.place.core.cache import KINDS
from tests.integration.conftest import session_fixture
from tests.integration.membership import connect
from tests.integration.place.hub import pages_of, placing
from tests.integration.score.hub import documents_in
from tests.shared import SHARED, recorded_cases
from tests.waiting import eventually

RESOURCES = {model.resource.kind: model.resource for model in (Placement, *KINDS)}
CASES = recorded_cases("placement")
if not os.environ.get("BERTH_ALL_CASES"):
    CASES = random.Random(1).sample(CASES, min(len(CASES), 10))


@session_fixture
async def upstream(sandbox):
    cluster = await sandbox.add_cluster("ocm-crds", controller_manager=False, kubelets=False)
    async with connect(cluster) as client:
        await asyncio.gather(*map(client.apply_manifest, documents_in(SHARED / "data/placement/crds")))
    yield cluster
    sandbox.remove_cluster("ocm-crds")


def as_of_now(case):
    """Its objects, with every time moved by as much as the clock has since it was recorded."""
    shift = datetime.now(UTC).replace(microsecond=0) - datetime.fromisoformat(case["now"])
    text = re.sub(
        r'(?:(?<="timeAdded":")|(?<="validUntil":"))[^"]+',
        lambda found: (datetime.fromisoformat(found[0]) + shift).isoformat(),
        msgspec.json.encode(case["objects"]).decode(),
    )
    return msgspec.json.decode(text)


async def load(client, document):
    resource, metadata = RESOURCES[document["kind"]], document["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace", "")
    terminating = metadata.pop("deletionTimestamp", None)
    await client.create(resource, document, namespace)
    if "status" in document:
        await client.patch(resource, name, {"status": document["status"]}, namespace, subresource="status")
    if terminating:
        await client.delete(resource, name, namespace)


async def clear(client, documents):
    for document in documents:
        if document["metadata"].get("finalizers"):
            await client.patch(
                RESOURCES[document["kind"]], document["metadata"]["name"], {"metadata": {"finalizers": None}}
            )
    for resource in RESOURCES.values():
        for namespace in {
            each["metadata"].get("namespace", "") for each in await client.list_dicts(resource)
        }:
            await client.request("DELETE", path_of(resource, namespace))


@pytest.mark.conformance
@pytest.mark.parametrize("case", CASES)
async def test_writes_the_recorded_answer(upstream, case):
    documents = as_of_now(case)
    [placement] = [each for each in documents if each["kind"] == "Placement"]
    name, namespace = placement["metadata"]["name"], placement["metadata"]["namespace"]

    async def answered():
        status = (await client.get(Placement, name, namespace)).status
        return status.conditions and status

    async with connect(upstream) as client:
        try:
            async with placing(client):
                for each in {document["metadata"].get("namespace") for document in documents} - {None}:
                    await client.apply(Namespace.resource, {"metadata": {"name": each}})
                await asyncio.gather(*(load(client, each) for each in documents if each is not placement))
                await load(client, placement)
                status = await eventually(answered, seconds=20, interval=0.02)
                pages = await pages_of(client, namespace, name)
        finally:
            await clear(client, documents)

    conditions = {each.type: each for each in status.conditions}
    satisfied, groups = conditions["PlacementSatisfied"], {}
    for page in pages:
        labels = page.metadata.labels
        groups.setdefault((labels[GROUP_NAME_LABEL], int(labels[GROUP_INDEX_LABEL])), []).extend(
            page.clusters
        )
    answer = {
        "clusters": sorted(cluster for page in pages for cluster in page.clusters),
        "satisfied": satisfied.status == "True",
        "reason": satisfied.reason,
        "groups": [
            {"name": group, "index": index, "clusters": names} for (group, index), names in groups.items()
        ],
    }
    assert {key: answer[key] for key in case["expect"]} == case["expect"]
    assert status.number_of_selected_clusters == len(answer["clusters"])
    assert [page for group in status.decision_groups for page in group.decisions] == [
        page.name for page in pages
    ]
    assert conditions["PlacementMisconfigured"].status == str(case["name"].startswith("misconfigured-"))
