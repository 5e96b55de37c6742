"""Renewing the tokens that `berth join` made. Each asks for its successor, and stays valid itself."""

import asyncio
import time
from contextlib import suppress

import structlog
from prometheus_client import Gauge

from berth.api.config import Secret
from berth.api.registration import JOINED_SELECTOR
from berth.errors import BerthError
from berth.kube.client import Client, Conflict, Forbidden, Unauthorized
from berth.registration import credential
from berth.registration.accounts import request_token
from berth.registration.job_access import SECRET_PREFIX
from berth.registration.tokens import claims_of
from berth.runtime.runnables import AgentContext

CHECK_SECONDS = 300.0
_REQUEST_SECONDS = 10.0
_AT_ONCE = 32

_EXPIRY = Gauge(
    "berth_token_expiry_timestamp_seconds",
    "When the hub's token for a cluster expires or, on an agent, its token for the hub.",
    ["cluster"],
)

log = structlog.get_logger()


async def run_in_agent(context: AgentContext, store: credential.Store) -> None:
    while True:
        await _renew_if_due(context.cluster, await store.read(), store)
        await asyncio.sleep(CHECK_SECONDS)


async def run_in_hub(hub: Client, kueue_namespace: str) -> None:
    known, slots = set[str](), asyncio.Semaphore(_AT_ONCE)

    async def examine(cluster: str, secret: Secret) -> None:
        async with slots:
            store = credential.InSecret(hub, secret.namespace, secret.name)
            await _renew_if_due(cluster, credential.Saved.of(secret), store)

    try:
        while True:
            secrets = {}
            with suppress(Forbidden):  # Beside Kueue, a hub that dispatches nothing needs no such right.
                for secret in await hub.list(Secret, kueue_namespace, JOINED_SELECTOR):
                    if secret.name.startswith(SECRET_PREFIX):
                        secrets[secret.name.removeprefix(SECRET_PREFIX)] = secret
            for cluster in known - secrets.keys():
                _EXPIRY.remove(cluster)
            known = set(secrets)
            async with asyncio.TaskGroup() as tasks:
                for cluster, secret in secrets.items():
                    tasks.create_task(examine(cluster, secret))
                    await asyncio.sleep(0)  # Each parses a kubeconfig.
            await asyncio.sleep(CHECK_SECONDS)
    finally:  # A standby's figures would go stale.
        for cluster in known:
            _EXPIRY.remove(cluster)


async def _renew_if_due(cluster: str, saved: credential.Saved, store: credential.Store) -> None:
    """A failure is logged, and the next check tries again."""
    try:
        connection = saved.connection()
        claims = claims_of(token := (await connection.credentials.fetch()).token)
        _EXPIRY.labels(cluster).set(claims.expires)
        if time.time() < claims.renew_at:
            return
        async with Client(connection, timeout=_REQUEST_SECONDS) as server:
            successor = await request_token(server, claims.namespace, claims.account, int(claims.lifetime))
        await store.replace(saved, saved.content.replace(token.encode(), successor.encode()))
    except Conflict:  # `berth join` has written a newer one.
        return
    except BerthError as error:
        fix = f" Run `berth join {cluster}` again." if isinstance(error, Unauthorized | Forbidden) else ""
        log.warning("cannot renew a token", cluster=cluster, error=f"{error}{fix}")
    else:
        _EXPIRY.labels(cluster).set(claims_of(successor).expires)
        log.info("renewed a token", cluster=cluster)
