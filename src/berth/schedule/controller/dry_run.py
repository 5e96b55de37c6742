"""Before any pod of a gang is bound, every claim is, and the server accepts a dry run of every Binding."""

import asyncio
from collections.abc import Iterable

from berth.errors import BerthError
from berth.kube.client import Client, Conflict, NotFound
from berth.schedule.controller.binding import post_binding
from berth.schedule.controller.claims import ClaimBinder
from berth.schedule.core.schedule_one import PodDecision

DRY_RUNS_IN_FLIGHT = 16
WATCH_LAG_SECONDS = 1.0


class GangDryRun:
    def __init__(self, client: Client, claims: ClaimBinder) -> None:
        self._client = client
        self._claims = claims
        self._slots = asyncio.Semaphore(DRY_RUNS_IN_FLIGHT)

    async def run(self, members: Iterable[tuple[PodDecision, float]]) -> None:
        """Each with the seconds that its claims may take. Raises BerthError, which names the member."""
        try:
            async with asyncio.TaskGroup() as group:
                for member, seconds in members:
                    group.create_task(self._rehearse(member, seconds))
        except* BerthError as failures:
            raise failures.exceptions[0] from None

    async def _rehearse(self, member: PodDecision, seconds: float) -> None:
        try:
            await self._claims.bind(member.decision.claims, seconds)
            async with self._slots:
                await post_binding(self._client, *member, dry_run=True)
        except BerthError as error:
            if isinstance(error, Conflict | NotFound):
                await asyncio.sleep(WATCH_LAG_SECONDS)  # The pod has changed, and that news cancels this.
            raise BerthError(
                f"pod {member.pod.key} cannot be bound, so none of its gang is: {error}"
            ) from None
