"""Where the broker is: an AMQP URL, or Epsilon's variables. No message here quotes the URL."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from berth.errors import InputError
from berth.http.addresses import url_of
from berth.http.authorities import add_authorities
from berth.manifests.files import naming

_PORTS = {"amqp": 5672, "amqps": 5671}
_URL_FIX = "write amqp[s]://USER:PASSWORD@HOST[:PORT][/VHOST], and percent-encode any / ? # @ in a password"


@dataclass(frozen=True)
class Address:
    url: URL = field(repr=False)
    tls: ssl.SSLContext | None

    def __str__(self) -> str:
        return str(self.url.with_user(None))


def find_address(url: str | None, ca_file: Path | None, environment: Mapping[str, str]) -> Address:
    found = _from_url(url.strip()) if url else _from_variables(environment, "amqps" if ca_file else "amqp")
    if found.scheme == "amqp":
        if ca_file:
            raise InputError("--amqp-ca-file: the URL asks for no TLS; begin it with amqps://")
        return Address(found, None)
    if not ca_file:
        return Address(found, ssl.create_default_context())
    with naming("--amqp-ca-file"):
        add_authorities(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ca_file)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return Address(found, tls)


def _from_url(text: str) -> URL:
    url = url_of(text)
    # With an unescaped password, part of it would be taken for the host or the path, and logged.
    plain = not (url.query_string or url.fragment or "@" in url.raw_path)
    if url.scheme in _PORTS and url.host and url.user and url.password and plain:
        return url.with_port(url.port or _PORTS[url.scheme])
    raise InputError(f"--amqp-url, or AMQP_URL: not a URL that berth can use; {_URL_FIX}")


def _from_variables(environment: Mapping[str, str], scheme: str) -> URL:
    if missing := [name for name in ("MQ_HOST", "MQ_USER", "MQ_PASS") if not environment.get(name)]:
        raise InputError(f"no broker is given; set {', '.join(missing)}, or else AMQP_URL or --amqp-url")
    port = environment.get("MQ_PORT", "").strip() or str(_PORTS[scheme])
    if not (port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16):
        raise InputError(f"MQ_PORT: {port[:40]!r} is not a port; write a number, such as {_PORTS[scheme]}")
    try:
        url = URL.build(scheme=scheme, host=environment["MQ_HOST"].strip(), port=int(port), path="/")
    except ValueError:
        raise InputError("MQ_HOST: not a host; write its name or address alone") from None
    return url.with_user(environment["MQ_USER"]).with_password(environment["MQ_PASS"])
