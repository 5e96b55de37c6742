"""The `berth` command. Each command is a module, which imports what it needs only when it runs."""

import errno
import gc
import io
import os
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError

from berth.cli.terminal import escaped
from berth.errors import BerthError, InputError


def _version() -> str:
    from importlib.metadata import version

    return version("berth-scheduler")


app = App(
    name="berth",
    help="Send each workload in a Kubernetes fleet to the best cluster and node, and say why.",
    version=_version,
)
app.command("berth.cli.plan:plan", name="plan", help="Show where pods and Placements would go, and why.")
app.command(
    "berth.cli.explain:explain", name="explain", help="Say why a Job or pod is where it is, or waits."
)
app.command("berth.cli.simulate:simulate", name="simulate", help="Replay a table of jobs on a fleet.")
app.command("berth.cli.doctor:doctor", name="doctor", help="Find the usual mistakes, and give the fix.")
app.command("berth.cli.snapshot:snapshot", name="snapshot", help="Save a fleet for use with plan.")
app.command("berth.cli.serve:serve", name="serve", help="Serve the dashboard, the JSON API and MCP.")
app.command("berth.cli.scheduler:scheduler", name="scheduler", help="Bind pending pods to nodes.")
app.command("berth.cli.distributed:coordinator", name="coordinator", help="Bind pods with workers' help.")
app.command("berth.cli.distributed:worker", name="worker", help="Propose nodes to a coordinator.")
app.command("berth.cli.score:app", name="score", help="List, set and try out the scores of clusters.")
app.command("berth.cli.scorer:scorer", name="scorer", help="Serve a scorer: metrics in, scores out.")
app.command("berth.cli.forecast:app", name="forecast", help="Forecast a series, from a table or Prometheus.")
app.command("berth.cli.replay:replay", name="replay", help="Show what a sizing policy would have cost.")
app.command("berth.cli.sizer:sizer", name="sizer", help="Size node groups ahead of their demand.")
app.command("berth.cli.install:install", name="install", help="Install berth's CRDs on a hub.")
app.command("berth.cli.join:join", name="join", help="Register a cluster with a hub that has no OCM.")
app.command("berth.cli.join:leave", name="leave", help="Undo a join, and revoke the cluster's credential.")
app.command("berth.cli.hub:hub", name="hub", help="Run the fleet's controllers.")
app.command("berth.cli.agent:agent", name="agent", help="Report a cluster and its scores to its hub.")
app.command("berth.cli.jobs:jobs", name="jobs", help="Show where the hub's Jobs run, or why they wait.")
app.command("berth.cli.logs:logs", name="logs", help="Print a Job's logs, from whichever cluster has it.")
app.command("berth.cli.pause:pause", name="pause", help="Stop a Job, and free its quota.")
app.command("berth.cli.pause:resume", name="resume", help="Queue a paused Job again.")
app.command("berth.cli.pause:cancel", name="cancel", help="Delete a Job, wherever it is.")
app.command("berth.cli.priority:priority", name="priority", help="Give a Job another priority.")
app.command("berth.cli.usage:usage", name="usage", help="Show who used the GPUs, and at what cost.")
app.command("berth.cli.drain:cordon", name="cordon", help="Send no new Jobs to a cluster.")
app.command("berth.cli.drain:drain", name="drain", help="Empty a cluster, and show the cost first.")
app.command("berth.cli.drain:uncordon", name="uncordon", help="Send Jobs to a cluster again.")
app.command("berth.cli.pause:failover", name="failover", help="Move the Jobs of a cluster that is gone.")
app.command(
    "berth.cli.optimize:optimize", name="optimize", help="Choose device profiles and clusters at once."
)
app.command("berth.cli.sandbox:app", name="sandbox", help="Run a real fleet on this machine.")
app.command("berth.cli.demo:demo", name="demo", help="Watch berth work on a sandbox.")


def main() -> None:
    # berth's arrays are small: a pool of BLAS threads would only slow the start and spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Modules and caches are long-lived; by default the collector walks them far too often.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # As with kubectl, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.stdout is None:
        _fail(InputError("standard output is closed; to discard it, send it to /dev/null"))
    try:
        try:
            app(exit_on_error=False)
        finally:
            sys.stdout.flush()  # here, where a failure can still be told
    except CycloptsError:  # already printed
        sys.exit(InputError.exit_code)
    except BerthError as error:
        _fail(error)
    except MemoryError:
        _fail(BerthError("out of memory; allow berth more, or give it less input"))
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the interpreter's last flush
        if error.errno == errno.EPIPE:  # `berth ... | head`
            sys.exit(141)
        _fail(BerthError(f"cannot write: {error.strerror}"))
    finally:
        gc.freeze()  # or it walks them once more on the way out


def _fail(error: BerthError) -> NoReturn:
    print("error:", "\n".join(map(escaped, str(error).split("\n"))), file=sys.stderr)
    sys.exit(error.exit_code)
