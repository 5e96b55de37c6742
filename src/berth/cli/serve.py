"""`berth serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, Kubeconfig, KueueNamespace, LogLevel
from berth.errors import InputError

if TYPE_CHECKING:
    from berth.kube.client import Client

Switch = Annotated[bool, Parameter(negative=())]


def serve(
    *,
    port: int = 8338,
    host: str = "127.0.0.1",
    stdio: Switch = False,
    allow_writes: Switch = False,
    require_token: Switch = False,
    tls_cert_file: Path | None = None,
    tls_key_file: Path | None = None,
    kueue_namespace: KueueNamespace = "kueue-system",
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
        On any address but loopback, callers need a Kubernetes token.
    stdio
        Speak only MCP, on standard input and output.
    allow_writes
        Let callers apply and reset the optimiser's plans.
    require_token
        Ask for a token on loopback too, as behind a proxy or on a shared machine.
    """
    from yarl import URL

    from berth.net.addresses import is_loopback
    from berth.web import context as web
    from berth.web import server, tools
    from berth.web.operations import Operations

    if bool(tls_cert_file) != bool(tls_key_file):
        raise InputError("--tls-cert-file and --tls-key-file go together")
    try:
        needs_token = not stdio and (require_token or not is_loopback(URL.build(scheme="http", host=host)))
    except ValueError:
        raise InputError(f"--host {host!r}: write an address, like 127.0.0.1 or 0.0.0.0") from None
    tls = (tls_cert_file, tls_key_file) if tls_cert_file and tls_key_file else None

    async def main(client: "Client") -> None:
        shared = web.Context(client, kueue_namespace, needs_token, allow_writes)
        if stdio:
            await tools.server(Operations(shared)).run_stdio_async()
        else:
            await server.serve(shared, host, port, tls)

    run_connected(main, kubeconfig, context, log_level)
