"""`berth serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import serve_connected
from berth.cli.options import (
    CaFile,
    Context,
    KnownKueueNamespace,
    Kubeconfig,
    LogLevel,
    PrometheusTokenFile,
    Switch,
)
from berth.cli.prometheus import NO_LOGIN, PrometheusLogin

if TYPE_CHECKING:
    from berth.kube.client import Client


def serve(
    *,
    port: int = 8338,
    host: str = "127.0.0.1",
    stdio: Switch = False,
    allow_writes: Switch = False,
    require_token: Switch = False,
    tls_cert_file: Path | None = None,
    tls_key_file: Path | None = None,
    tls_name: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    tls_authority_secret: str = "",
    behind_tls_proxy: Switch = False,
    prometheus: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    prometheus_token_file: PrometheusTokenFile = None,
    login: PrometheusLogin = NO_LOGIN,
    ca_file: CaFile = None,
    kueue_namespace: KnownKueueNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    log_level: LogLevel = "info",
) -> None:
    """Serve the dashboard, the JSON API and MCP for a hub, until stopped.

    Parameters
    ----------
    port
        0 takes a free one.
    host
        On any address but loopback, it speaks only TLS, and callers need a Kubernetes token.
    stdio
        Speak only MCP, on standard input and output.
    allow_writes
        Let callers apply and reset the optimiser's plans.
    require_token
        Ask for a token on loopback too, as behind a proxy or on a shared machine.
    tls_cert_file
        With --tls-key-file, a certificate to serve in place of its own. Both are read again every 30 s.
    tls_name
        A further name or address for its own certificate. Can be repeated.
    tls_authority_secret
        NAMESPACE/NAME of a Secret that keeps the authority of its own certificate across restarts.
    behind_tls_proxy
        Speak plain HTTP, because a proxy in front ends TLS. Callers need a token.
    prometheus
        Where the dashboard finds idle GPUs: a URL for all clusters, or CLUSTER=URL. Can be repeated.
    """
    from berth.explain.utilization import sources_of
    from berth.web import context as web
    from berth.web import server, tls, tools
    from berth.web.operations import Operations

    is_exposed = not stdio and tls.is_exposed(host)
    needs_token = not stdio and (require_token or behind_tls_proxy or is_exposed)
    flags = tls.TlsFlags(tls_cert_file, tls_key_file, tls_name, tls_authority_secret, behind_tls_proxy)
    certificate = flags.certificate(host, is_exposed)
    sources = sources_of(prometheus, login.settings("", prometheus_token_file, ca_file))

    async def main(client: "Client") -> None:
        shared = web.Context(client, kueue_namespace, needs_token, allow_writes, sources)
        if stdio:
            await tools.server(Operations(shared)).run_stdio_async()
        else:
            await server.serve(shared, host, port, certificate)

    serve_connected(main, kubeconfig, context, log_level)
