"""Where the webhooks listen, and how the API server gets there."""

import re
from dataclasses import dataclass
from typing import Any

from yarl import URL

from berth.errors import InputError
from berth.http.addresses import http_url, is_loopback

LOOPBACK = "127.0.0.1"
USUAL_PORT = 9443
_SERVICE = re.compile(r"([a-z0-9][-a-z0-9]{0,62})/([a-z][-a-z0-9]{0,62})(?::([1-9][0-9]{0,4}))?")


@dataclass(frozen=True)
class Endpoint:
    host: str = LOOPBACK
    port: int = 0
    """With 0, the replicas agree on a free one."""
    url: URL | None = None
    service: tuple[str, str, int] | None = None
    """Namespace, name and port."""

    @property
    def is_local(self) -> bool:
        return not (self.url or self.service)

    @property
    def server_name(self) -> str:
        """What the API server expects in the certificate."""
        if self.service:
            return f"{self.service[1]}.{self.service[0]}.svc"
        return (self.url and self.url.raw_host) or LOOPBACK

    def client_config(self, path: str, listening_port: int) -> dict[str, Any]:
        if self.service:
            namespace, name, port = self.service
            return {"service": {"namespace": namespace, "name": name, "port": port, "path": path}}
        return {"url": f"{self.url or f'https://{LOOPBACK}:{listening_port}'}{path}"}


def endpoint_of(host: str, port: int, url: str, service: str) -> Endpoint:
    """From the flags of `berth hub`."""
    if not 0 <= port <= 65535:
        raise InputError(f"--webhook-port: {port} is not a port; choose one from 1 to 65535")
    if url and service:
        raise InputError("--webhook-url and --webhook-service are both set; remove one")
    if url:
        address = http_url("--webhook-url", url, example := "https://hub.example.com:9443")
        if address.scheme != "https" or address.path_qs != "/":
            raise InputError(f"--webhook-url: expected an address like {example}, with https and no path")
        return Endpoint(host, port or USUAL_PORT, url=address.origin())
    if not service:
        return Endpoint(port=port)
    if not (parts := _SERVICE.fullmatch(service)) or int(parts[3] or 0) > 65535:
        raise InputError(f"--webhook-service: {service!r} is not NAMESPACE/NAME or NAMESPACE/NAME:PORT")
    if is_loopback(URL.build(host=host)):
        raise InputError(f"--webhook-service: a Service cannot reach {host}; add --host 0.0.0.0")
    return Endpoint(host, port or USUAL_PORT, service=(parts[1], parts[2], int(parts[3] or 443)))
