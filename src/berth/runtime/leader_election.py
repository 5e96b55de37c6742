"""Electing one leader with a Lease.

No clock is compared with another machine's. A leader stops `renew_deadline` after *sending* its last
renewal that succeeded. Another takes over `lease_duration` after first *seeing* that renewal, which is later.
Neither stops a request that a paused leader had already prepared: `took_over` and `epoch` are for fencing it.
"""

import asyncio
import math
import socket
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from types import TracebackType
from typing import Any, Self

import structlog

from berth.api.lease import Lease, LeaseSpec
from berth.api.meta import micro_time
from berth.backoff import backoff
from berth.errors import BerthError, InputError
from berth.kube.client import Client
from berth.kube.errors import ApiError, Conflict, NotFound

log = structlog.get_logger()


class LeadershipLostError(BerthError): ...


class Leadership:
    """`async with` waits until this process leads. On a loss, the block is cancelled and LeadershipLostError
    is raised. Leaving the block without an error, or by cancellation, releases the Lease. Use it once.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        lease_duration: float = 15.0,
        renew_deadline: float = 10.0,
        retry_period: float = 2.0,
    ) -> None:
        if not 0 < retry_period < renew_deadline < lease_duration:
            raise InputError("a Lease needs 0 < retry period < renew deadline < lease duration")
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.took_over = False
        """The previous holder did not release the Lease, so its writes may still be on their way."""
        self.epoch = ""
        """Different for every term of this Lease, even if the Lease is deleted between them."""
        self.release_on_exit = True
        """Clear it while writes of this term or an earlier one may still land: the successor then fences."""
        self._client = client
        self._namespace = namespace or client.connection.namespace
        self._name = name
        self._lease_duration = lease_duration
        self._renew_deadline = renew_deadline
        self._retry_period = retry_period
        self._deadline = -math.inf
        self._version = ""
        self._observed = LeaseSpec()
        self._observed_expires = -math.inf
        self._problem = ""
        self._log = log.bind(lease=f"{self._namespace}/{name}")
        self._term = self._lead()

    @property
    def held(self) -> bool:
        """Check it just before each write: after a pause, it is false before anything else has noticed."""
        return time.monotonic() < self._deadline

    async def __aenter__(self) -> Self:
        await self._term.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._term.__aexit__(kind, error, traceback)

    @asynccontextmanager
    async def _lead(self) -> AsyncIterator[None]:
        await self._acquire()
        self._log.info("leading", identity=self.identity, took_over=self.took_over)
        term = asyncio.timeout(self._deadline - time.monotonic())
        clean = False
        try:
            async with term:
                renewals = asyncio.create_task(self._keep_renewing(term))
                try:
                    yield
                    clean = True
                except asyncio.CancelledError:
                    clean = True
                    raise
                finally:
                    renewals.cancel()
        except TimeoutError:
            if not term.expired():
                raise
        finally:
            lost = term.expired() or not self.held
            self._deadline = -math.inf
            if clean and not lost and self.release_on_exit:
                await self._release()
        if lost:
            cause = self._problem or "this process was paused, or had no time to renew it"
            raise LeadershipLostError(f"lost the Lease {self._namespace}/{self._name}, so stopping: {cause}")

    async def _acquire(self) -> None:
        """An error in the first round means a wrong set-up, and is raised. Later ones are waited out."""
        first = True
        while not self.held:
            try:
                await self._try_to_acquire()
                self._problem = ""
            except Conflict:
                pass  # A candidate was quicker.
            except ApiError as error:
                if first and isinstance(error, NotFound):
                    fix = "Create the namespace, or choose another"
                    raise NotFound(f"cannot create the Lease {self._name}: {error}. {fix}.", 404) from None
                if first and not error.busy:
                    raise
                self._warn_once(str(error))
            first = False
            if not self.held:
                until_expiry = self._observed_expires - time.monotonic()
                await asyncio.sleep(min(self._pause(), until_expiry if until_expiry > 0 else math.inf))

    async def _try_to_acquire(self) -> None:
        lease = await self._read()
        if lease and lease.spec != self._observed:
            if lease.spec.holder_identity not in ("", self.identity, self._observed.holder_identity):
                self._log.info("waiting for the leader to stop", leader=lease.spec.holder_identity)
            self._observed = lease.spec
            seconds = lease.spec.lease_duration_seconds or self._lease_duration
            self._observed_expires = time.monotonic() + seconds
        # A deleted Lease does not stop its holder, so the last one seen still counts.
        holder = self._observed.holder_identity
        if holder != self.identity:  # If it is, an earlier attempt succeeded and its answer was lost.
            if holder and time.monotonic() < self._observed_expires:
                return
            self.took_over = bool(holder)
        sent, now = time.monotonic(), micro_time(time.time())
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._lease_duration),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": lease.spec.lease_transitions + (holder != self.identity) if lease else 0,
        }
        if lease:
            await self._write(spec, lease.metadata.resource_version)
        else:
            body = {"metadata": {"name": self._name}, "spec": spec}
            reply = await self._client.create(Lease.resource, body, self._namespace)
            self._version = self._client.read(reply, Lease).metadata.resource_version
        self.epoch = self._version
        self._deadline = sent + self._renew_deadline

    async def _keep_renewing(self, term: asyncio.Timeout) -> None:
        while self.held:
            await asyncio.sleep(self._pause())
            sent = time.monotonic()
            try:
                # Short enough that a request on a dead connection leaves time for another.
                async with asyncio.timeout(self._renew_deadline / 2):
                    await self._write_as_holder({"renewTime": micro_time(time.time())})
            except LeadershipLostError as error:
                self._problem, self._deadline = str(error), -math.inf
            except (ApiError, TimeoutError) as error:
                self._warn_once(str(error) or f"{self._client.connection.server} did not answer in time")
            else:
                if self.held:  # A term that has lapsed stays lapsed.
                    self._problem, self._deadline = "", sent + self._renew_deadline
            if not term.expired():
                term.reschedule(asyncio.get_running_loop().time() + max(self._deadline - time.monotonic(), 0))

    async def _release(self) -> None:
        try:
            async with asyncio.timeout(self._renew_deadline / 2):
                await self._write_as_holder({"holderIdentity": "", "leaseDurationSeconds": 1})
        except (BerthError, TimeoutError) as error:
            self._log.warning("cannot release the Lease; it will expire", error=str(error) or "timed out")

    async def _write_as_holder(self, spec: dict[str, Any]) -> None:
        """The version moves on when someone adds a label, or when one of our own answers was lost."""
        version = self._version
        while True:
            with suppress(Conflict, NotFound):
                return await self._write(spec, version)
            lease = await self._read()
            if not lease:
                raise LeadershipLostError("it was deleted")
            if lease.spec.holder_identity != self.identity:
                raise LeadershipLostError(f"it is now held by {lease.spec.holder_identity!r}")
            version = lease.metadata.resource_version

    async def _read(self) -> Lease | None:
        try:
            return await self._client.get(Lease, self._name, self._namespace)
        except NotFound:
            return None

    async def _write(self, spec: dict[str, Any], version: str) -> None:
        body = {"metadata": {"resourceVersion": version}, "spec": spec}
        reply = await self._client.patch(Lease.resource, self._name, body, self._namespace)
        self._version = self._client.read(reply, Lease).metadata.resource_version

    def _pause(self) -> float:
        return backoff(1, self._retry_period, self._retry_period)

    def _warn_once(self, problem: str) -> None:
        if not self._problem:
            self._log.warning("cannot update the Lease; trying again", error=problem)
        self._problem = problem
