"""`berth sandbox`."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from berth.cli.output import Output, print_as
from berth.cli.terminal import table
from berth.errors import BerthError

if TYPE_CHECKING:
    from berth.sandbox.background import Status

app = App(
    name="sandbox", help="Run a real fleet on this machine. Only kubelets and their metrics are simulated."
)

Directory = Annotated[
    Path | None,
    Parameter(
        name="--dir",
        help="Where it keeps its state. Default: $BERTH_SANDBOX_DIR, then ~/.local/state/berth/sandbox.",
    ),
]


@app.command
def up(
    *,
    clusters: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=32))] = 3,
    nodes: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=5000))] = 3,
    directory: Directory = None,
) -> None:
    """Start a hub and its clusters, and leave them running.

    Parameters
    ----------
    clusters
        How many clusters beside the hub, at most 32.
    nodes
        How many nodes in each, at most 5000. One in four has GPUs.
    """
    started, berth = _start(directory, clusters, nodes, runs_berth=False)
    context = "cluster1" if clusters else "hub"
    print(
        f"\nUse it:\n  export KUBECONFIG={shlex.quote(str(started.kubeconfig))}\n"
        f"  {berth} sandbox kubectl --context {context} get nodes\n"
        f"  berth scheduler --context {context}    # nothing else schedules pods here\n"
        f"Stop it:\n  {berth} sandbox down"
    )


@app.command
def fleet(
    *,
    clusters: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=32))] = 2,
    nodes: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=5000))] = 5,
    directory: Directory = None,
) -> None:
    """Start a hub and its clusters with berth running on them, and a queue named default.

    Parameters
    ----------
    clusters
        How many clusters beside the hub, at most 32.
    nodes
        How many nodes in each, at most 5000. One in four has 4 GPUs.
    """
    from berth.sandbox.starter import JOB_FILE

    started, berth = _start(directory, clusters, nodes, runs_berth=True)
    job = Path(str(started.kubeconfig)).with_name(JOB_FILE)
    print(
        "\nberth runs on it, and the namespace default has a queue named default.\n"
        f'Run a Job:\n  eval "$({berth} sandbox env)"    # sets KUBECONFIG, and adds kubectl to PATH\n'
        f"  kubectl create -f {shlex.quote(str(job))}\n  berth jobs\n"
        f"Stop it:\n  {berth} sandbox down"
    )


def _start(directory: Path | None, clusters: int, nodes: int, *, runs_berth: bool) -> tuple["Status", str]:
    """With the way to call berth so that it finds this sandbox."""
    import asyncio

    from berth.sandbox.background import Background, Layout
    from berth.sandbox.sandbox import install

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    asyncio.run(install())
    print(f"Starting a hub and {clusters} cluster{'' if clusters == 1 else 's'}...", file=sys.stderr)
    started = Background(directory).up(Layout(clusters, nodes, runs_berth))
    _describe(started)
    return started, f"BERTH_SANDBOX_DIR={shlex.quote(started.directory)} berth" if directory else "berth"


@app.command
def down(*, directory: Directory = None) -> None:
    """Stop the sandbox, and delete its clusters."""
    from berth.sandbox.background import Background

    background = Background(directory)
    print("The sandbox is down." if background.down() else f"No sandbox is up in {background.directory}.")


@app.command
def status(
    *,
    output: Output = None,
    directory: Directory = None,
) -> None:
    """Show whether the sandbox is up, and how to reach it."""

    from berth.sandbox.background import Background

    current = Background(directory).status()
    if output:
        print_as(output, current)
    else:
        _describe(current)


@app.command
def env(*, directory: Directory = None) -> None:
    """Print shell commands that set KUBECONFIG, add kubectl to PATH, and name each Prometheus."""
    current, kubectl, kubeconfig = _ready(directory)
    print(f"export KUBECONFIG={shlex.quote(kubeconfig)}")
    print(f'export PATH="$PATH":{shlex.quote(str(Path(kubectl).parent))}')
    for cluster in current.clusters:
        if cluster.prometheus:
            print(f"export PROMETHEUS_{cluster.name.upper()}={shlex.quote(cluster.prometheus)}")


@app.command
def rabbitmq(*, tls: bool = False, directory: Directory = None) -> None:
    """Run a RabbitMQ and print its address, until Ctrl-C or until the sandbox is down.

    Parameters
    ----------
    tls
        Print an amqps address, and its authority's file.
    """
    from berth.runtime import process
    from berth.sandbox.background import Background
    from berth.sandbox.rabbitmq import RabbitMQ, run_beside

    def announce(broker: RabbitMQ) -> None:
        print(f"export AMQP_URL={broker.tls_url or broker.url}", flush=True)
        if broker.ca_file:
            print(f"# and give --amqp-ca-file {shlex.quote(str(broker.ca_file))}", flush=True)

    process.run(run_beside(Background(directory), announce, tls=tls))


@app.command
def machines(*, context: str = "cluster1", directory: Directory = None) -> None:
    """Simulate a machine provider in one of the sandbox's clusters, until stopped.

    Parameters
    ----------
    context
        The cluster.
    """
    from berth.runtime import process
    from berth.sandbox.background import Background
    from berth.sandbox.machines.provider import serve

    current = Background(directory).status()
    if not current.kubeconfig:
        raise BerthError(f"no sandbox is ready in {current.directory}; run `berth sandbox up`")
    ready = f"Simulating machines for the MachineSets and MachineDeployments of {context}."
    process.run(serve(Path(current.kubeconfig), context, lambda: print(ready, file=sys.stderr)))


@app.command(help_flags=[], version_flags=[], end_of_options_delimiter="\0")  # no argument can be that
def kubectl(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Run kubectl against the sandbox. Every argument is kubectl's."""
    from berth.sandbox.files import kubectl_environment

    _, program, kubeconfig = _ready(None)
    os.execve(program, ["kubectl", *arguments], kubectl_environment(Path(kubeconfig)))


def _ready(directory: Path | None) -> tuple["Status", str, str]:
    """The sandbox, and the paths of its kubectl and kubeconfig."""
    from berth.sandbox.background import Background

    current = Background(directory).status()
    if not (current.kubectl and current.kubeconfig):
        raise BerthError(
            f"no sandbox is ready in {current.directory}; run `berth sandbox up`, or set BERTH_SANDBOX_DIR"
        )
    return current, current.kubectl, current.kubeconfig


def _describe(current: "Status") -> None:
    if current.state == "stopped":
        print(f"No sandbox is up in {current.directory}. Start one with `berth sandbox up`.")
    elif current.state == "starting":
        print(f"The sandbox in {current.directory} is starting.")
    else:
        print(
            "The sandbox is up. Control planes and Prometheus are real; kubelets and metrics are simulated.\n"
        )
        rows = [
            (c.name, c.server, c.prometheus or "", "ready" if c.ready else "restarting")
            for c in current.clusters
        ]
        print(*table([("CONTEXT", "SERVER", "PROMETHEUS", "STATE"), *rows]), sep="\n")
        print(f"\nkubeconfig: {current.kubeconfig}\nkubectl:    {current.kubectl}")
