"""PlacementDecisions as the hub has them, and the writing of them.

The next decision must see the last one at once: Steady and Balance depend on it. So the Fleet is given
pages as they are decided, and the hub's answer to each write counts before the watch repeats it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from berth.api.codec import decode
from berth.api.placement import SELECTED_AT_ANNOTATION, Placement, PlacementDecision, selected_at_json
from berth.kube.client import Client, NotFound
from berth.place.controller.informers import is_newer
from berth.place.core.cache import ClusterCache
from berth.place.core.decision_writes import steps
from berth.runtime.informer import Reflector

_KIND = PlacementDecision.resource


class DecisionCache:
    """`on_edit` gets the key of a Placement whose pages someone else has changed."""

    def __init__(self, client: Client, fleet: ClusterCache, on_edit: Callable[[str], object]) -> None:
        self._client = client
        self._fleet = fleet
        self._on_edit = on_edit
        self._pages: dict[str, PlacementDecision] = {}
        self._by_placement: dict[str, dict[str, PlacementDecision]] = {}
        self._publishing: set[str] = set()
        self.reflector = Reflector(client, PlacementDecision, self._put, self._drop)

    def pages(self, placement: Placement) -> dict[str, PlacementDecision]:
        """By name."""
        return dict(self._by_placement.get(placement.key, {}))

    async def publish(self, placement: Placement, wanted: Sequence[PlacementDecision]) -> bool:
        """Gives whether it wrote. Raises Conflict or NotFound if someone else did meanwhile."""
        before = self.pages(placement)
        now = dict(before)
        self._replace_in_fleet(placement, wanted)
        self._publishing.add(placement.key)
        try:
            for page in steps(before, wanted):
                # A page that has lost its label still has the name.
                now[page.name] = await self._write(now.get(page.name) or self._pages.get(page.key), page)
            for name in sorted(before.keys() - {page.name for page in wanted}):
                surplus = now.pop(name)
                with suppress(NotFound):
                    await self._client.delete(_KIND, name, surplus.namespace, uid=surplus.metadata.uid)
                self._drop(surplus.key)
        finally:
            self._publishing.discard(placement.key)
            self._replace_in_fleet(placement, list(self.pages(placement).values()))
        if now != self.pages(placement):
            self._on_edit(placement.key)
        return now != before

    async def _write(self, old: PlacementDecision | None, page: PlacementDecision) -> PlacementDecision:
        """Metadata goes first, so that no cluster is ever listed without the time of its selection."""
        wanted = page.metadata
        if old is None:
            body = {"apiVersion": _KIND.api_version, "kind": _KIND.kind, "metadata": wanted}
            old = self._take(await self._client.create(_KIND, body, page.namespace))
        elif changes := _metadata_changes(old, page):
            old = await self._patch(old, {}, changes)
        if old.status != page.status:
            old = await self._patch(old, {"status": page.status}, {}, "status")
        return old

    async def _patch(
        self, old: PlacementDecision, body: dict[str, Any], metadata: dict[str, Any], subresource: str = ""
    ) -> PlacementDecision:
        body = body | {"metadata": metadata | {"resourceVersion": old.metadata.resource_version}}
        try:
            reply = await self._client.patch(_KIND, old.name, body, old.namespace, subresource=subresource)
        except NotFound:
            self._drop(old.key)  # The watch cannot tell of the end of a page that it never saw.
            raise
        return self._take(reply)

    def _take(self, reply: bytes) -> PlacementDecision:
        self._put(page := decode(reply, PlacementDecision))
        return page

    def _put(self, page: PlacementDecision) -> None:
        if not is_newer(page, self._pages.get(page.key)):
            return
        self._drop(page.key)
        self._pages[page.key] = page
        self._by_placement.setdefault(page.placement_key, {})[page.name] = page
        if page.placement_key not in self._publishing:
            self._fleet.apply(page)
            self._on_edit(page.placement_key)

    def _drop(self, key: str) -> None:
        if not (page := self._pages.pop(key, None)):
            return
        del self._by_placement[page.placement_key][page.name]
        if not self._by_placement[page.placement_key]:
            del self._by_placement[page.placement_key]
        if page.placement_key not in self._publishing:
            self._fleet.remove(page)
            self._on_edit(page.placement_key)

    def _replace_in_fleet(self, placement: Placement, pages: Sequence[PlacementDecision]) -> None:
        for page in self._fleet.pages(placement):
            self._fleet.remove(page)
        for page in pages:
            self._fleet.apply(page)


def _metadata_changes(old: PlacementDecision, page: PlacementDecision) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if not page.metadata.labels.items() <= old.metadata.labels.items():
        changes["labels"] = page.metadata.labels
    if old.metadata.controller != page.metadata.controller:
        others = [owner for owner in old.metadata.owner_references if not owner.controller]
        changes["ownerReferences"] = [*others, page.metadata.controller]
    if SELECTED_AT_ANNOTATION not in page.metadata.annotations:
        if SELECTED_AT_ANNOTATION in old.metadata.annotations:
            changes["annotations"] = {SELECTED_AT_ANNOTATION: None}
    elif (times := old.selected_at() | page.selected_at()) != old.selected_at():
        changes["annotations"] = {SELECTED_AT_ANNOTATION: selected_at_json(times)}
    return changes
