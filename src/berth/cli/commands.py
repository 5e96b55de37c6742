"""The commands, grouped by who uses them."""

from typing import Literal

from cyclopts import App, Group

_GROUPS = {
    "For those who run Jobs": [
        ("jobs:jobs", "Show where the hub's Jobs run, or why they wait."),
        ("explain:explain", "Say why a Job or pod is where it is, or waits."),
        ("logs:logs", "Print a Job's logs, from whichever cluster has it."),
        ("pause:pause", "Stop a Job, and free its quota."),
        ("pause:resume", "Queue a paused Job again."),
        ("pause:cancel", "Delete a Job, wherever it is."),
        ("priority:priority", "Give a Job another priority."),
    ],
    "For those who run the fleet": [
        ("status:status", "Show the fleet on one screen."),
        ("doctor:doctor", "Find the usual mistakes, and give the fix."),
        ("usage:usage", "Show who used the GPUs, and at what cost."),
        ("install:install", "Install berth's CRDs on a hub."),
        ("join:join", "Register a cluster with a hub that has no OCM."),
        ("join:leave", "Undo a join, and revoke the cluster's credential."),
        ("drain:cordon", "Send no new Jobs to a cluster."),
        ("drain:drain", "Empty a cluster, and show the cost first."),
        ("drain:uncordon", "Send Jobs to a cluster again."),
        ("pause:failover", "Move the Jobs of a cluster that is gone."),
        ("score:app", "List, set and try out the scores of clusters."),
    ],
    "For those who plan capacity": [
        ("plan:plan", "Show where pods and Placements would go, and why."),
        ("simulate:simulate", "Replay a table of jobs on a fleet."),
        ("snapshot:snapshot", "Save a fleet for use with plan."),
        ("forecast:app", "Forecast a series, from a table or Prometheus."),
        ("replay:replay", "Show what a sizing policy would have cost."),
        ("optimize:optimize", "Choose device profiles and clusters at once."),
    ],
    "For trying berth": [
        ("sandbox:app", "Run a real fleet on this machine."),
        ("demo:demo", "Watch berth work on a sandbox."),
    ],
    "Services, which the charts start": [
        ("hub:hub", "Run the fleet's controllers."),
        ("serve:serve", "Serve the dashboard, the JSON API and MCP."),
        ("agent:agent", "Report a cluster and its scores to its hub."),
        ("scheduler:scheduler", "Bind pending pods to nodes."),
        ("distributed:coordinator", "Bind pods with workers' help."),
        ("distributed:worker", "Propose nodes to a coordinator."),
        ("sizer:sizer", "Size node groups ahead of their demand."),
        ("scorer:scorer", "Serve a scorer: metrics in, scores out."),
    ],
}
"""Each command is a module of this package, and a name in it."""


def _version() -> str:
    from importlib.metadata import version

    return version("berth-scheduler")


app = App(
    name="berth",
    help="Send each workload in a Kubernetes fleet to the best cluster and node, and say why.",
    version=_version,
    group_commands=Group("For the shell", sort_key=len(_GROUPS)),
)
for _order, (_title, _commands) in enumerate(_GROUPS.items()):
    _group = Group(_title, sort_key=_order)
    for _place, (_path, _help) in enumerate(_commands):
        app.command(
            f"berth.cli.{_path}",
            name=_path.removesuffix(":app").rpartition(":")[2],
            help=_help,
            group=_group,
            sort_key=_place,
        )


@app.command
def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the script that completes commands and flags.

    For bash, put `source <(berth completion bash)` in ~/.bashrc. For zsh, save the script as `_berth` in a
    folder of $fpath. For fish, save it as ~/.config/fish/completions/berth.fish.
    """
    print(app.generate_completion(shell=shell))
