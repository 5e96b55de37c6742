"""The certificate of `berth serve`: the owner's files, or one that it makes. Either is kept current."""

import asyncio
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypeAlias

import psutil
import structlog
from yarl import URL

from berth.api.config import Secret
from berth.errors import InputError
from berth.http.addresses import is_loopback
from berth.http.certificates import Authority
from berth.http.errors import describe
from berth.kube.client import Client, Conflict, NotFound
from berth.runtime.permissions import Permission

CHECK_SECONDS = 30.0
_NAME = "berth-serve"

log = structlog.get_logger()


@dataclass(frozen=True)
class GivenCertificate:
    certificate: Path
    key: Path
    permissions: tuple[Permission, ...] = ()

    async def refresh(self, context: ssl.SSLContext, _: Client) -> None:
        """Raises InputError."""
        try:
            # A pair that is half renewed would spoil the context that is in use, so it is tried first.
            for each in ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), context:
                each.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            fix = "give a matching pair in PEM form"
            raise InputError(f"--tls-cert-file and --tls-key-file: {describe(error)}; {fix}") from None


class OwnCertificate:
    """Its authority lasts as long as the process, unless `secret`, as NAMESPACE/NAME, keeps it."""

    def __init__(self, hosts: list[str], secret: str = "") -> None:
        self._hosts = hosts
        self._namespace, _, self._secret = secret.partition("/")
        if secret and not (self._namespace and self._secret):
            raise InputError(f"--tls-authority-secret: {secret!r} is not NAMESPACE/NAME")
        self._authority = Authority(b"", b"", _NAME)
        keeping = Permission(Secret.resource, ("get", "patch"), namespace=self._namespace, name=self._secret)
        self.permissions = (keeping,) if secret else ()

    async def refresh(self, context: ssl.SSLContext, client: Client) -> None:
        now = datetime.now(UTC)
        authority = await self._kept(client, now) if self._secret else self._authority.current(now)
        if authority != self._authority:
            authority.serve(context, self._hosts, now)
            self._authority = authority
            log.info("made a certificate", names=self._hosts, authority=authority.certificate.decode())

    async def _kept(self, client: Client, now: datetime) -> Authority:
        """The Secret must exist, since whoever may create Secrets can get any ServiceAccount's token."""
        with suppress(Conflict):  # Another replica was quicker.
            return await self._agree(client, now)
        return await self._agree(client, now)

    async def _agree(self, client: Client, now: datetime) -> Authority:
        try:
            secret = await client.get(Secret, self._secret, self._namespace)
        except NotFound:
            fix = f"run `kubectl create secret generic {self._secret} -n {self._namespace}`"
            raise InputError(f"--tls-authority-secret: there is no such Secret; {fix}") from None
        stored = Authority(secret.data.get("ca.crt", b""), secret.data.get("ca.key", b""), _NAME)
        authority = (stored if stored.key else self._authority).current(now)
        if authority != stored:
            body = {
                "metadata": {"resourceVersion": secret.metadata.resource_version},
                "data": {"ca.crt": authority.certificate, "ca.key": authority.key},
            }
            await client.patch(Secret.resource, self._secret, body, self._namespace)
        return authority


Certificate: TypeAlias = GivenCertificate | OwnCertificate


async def keep_current(certificate: Certificate, context: ssl.SSLContext, client: Client) -> None:
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        await certificate.refresh(context, client)


def names_for(host: str, further: tuple[str, ...]) -> list[str]:
    """By which callers may reach a server that listens on `host`. A port-forward arrives by loopback."""
    for name in further:
        if not name or not name.isascii() or set(name) & set("/ "):
            raise InputError(f"--tls-name {name!r}: write a host's name or address, like berth.example.com")
    addresses = [host]
    if host in ("", "0.0.0.0", "::"):
        addresses = [
            each.address.partition("%")[0]
            for interface in psutil.net_if_addrs().values()
            for each in interface
            if each.family in (socket.AF_INET, socket.AF_INET6)
        ]
    names = *further, *addresses, socket.gethostname(), "localhost", "127.0.0.1", "::1"
    return list(dict.fromkeys(name for name in names if name and name.isascii()))


def is_exposed(host: str) -> bool:
    try:
        return not is_loopback(URL.build(scheme="http", host=host))
    except ValueError:
        raise InputError(f"--host {host!r}: write an address, like 127.0.0.1 or 0.0.0.0") from None


class TlsFlags(NamedTuple):
    cert_file: Path | None
    key_file: Path | None
    names: tuple[str, ...]
    authority_secret: str
    behind_proxy: bool

    def certificate(self, host: str, exposed: bool) -> Certificate | None:
        """None means plain HTTP. Raises InputError."""
        if bool(self.cert_file) != bool(self.key_file):
            raise InputError("--tls-cert-file and --tls-key-file go together")
        wants_own = bool(self.names or self.authority_secret)
        if bool(self.cert_file) + wants_own + self.behind_proxy > 1:
            choices = "--tls-cert-file, --behind-tls-proxy, or --tls-name and --tls-authority-secret"
            raise InputError(f"only one certificate can be served; give either {choices}")
        if self.cert_file and self.key_file:
            return GivenCertificate(self.cert_file, self.key_file)
        if wants_own or (exposed and not self.behind_proxy):
            return OwnCertificate(names_for(host, self.names), self.authority_secret)
        return None
