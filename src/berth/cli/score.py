"""`berth score`."""

import sys
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, Kubeconfig
from berth.cli.output import Output, print_as
from berth.cli.terminal import Progress, escaped

app = App(name="score", help="List, set and try out the scores of clusters.")
app.command("berth.cli.score_try:try_score", name="try", help="Evaluate a score before it is applied.")


@app.command(name="list")
def list_scores(
    name: str = "",
    /,
    *,
    cluster: str = "",
    selector: Annotated[str, Parameter(alias="-l")] = "",
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the hub's clusters by their scores, with the age of each.

    Parameters
    ----------
    name
        RESOURCE or RESOURCE/SCORE: show only that, a value to a line, with expiry and problems.
    cluster
        Show only this cluster, in the same detail.
    selector
        Show only clusters with these labels.
    """

    from berth.cli import score_report
    from berth.score.hub.listing import list_scores

    now = datetime.now(UTC)
    resource_name, _, item = name.partition("/")
    progress = Progress()
    show = partial(progress.show, "Read {:,} values")

    read = partial(
        list_scores, now=now, progress=show, cluster=cluster, resource_name=resource_name, selector=selector
    )
    try:
        clusters, rows = run_connected(read, kubeconfig, context, "stopped before the scores were read")
    finally:
        progress.clear()
    rows = [row for row in rows if not item or row.score_name in (item, None)]
    if output:
        print_as(output, {"scores": rows})
    elif not rows:
        print(f"No scores found. Clusters searched: {len(clusters):,}.", file=sys.stderr)
    elif name or cluster:
        print(*score_report.details(clusters, rows, now), sep="\n")
    else:
        print(*score_report.overview(clusters, rows, now), sep="\n")
        if any(row.problem or row.expired for row in rows):
            print("A Placement counts an expired or empty score as 0.", end=" ", file=sys.stderr)
            print("`berth score list NAME` says what is wrong.", file=sys.stderr)


@app.command(name="set")
def set_value(
    cluster: str,
    name: str,
    value: str,
    /,
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Write one value of a cluster's score, and keep the others.

    Parameters
    ----------
    cluster
        The cluster's name on the hub.
    name
        RESOURCE/SCORE: the resourceName and scoreName of a Placement's addOn. One word stands for both.
    value
        A whole number from -100 to 100. Higher is better.
    """
    from berth.score.hub.setting import parse_score, set_score

    resource_name, score = parse_score(name, value)

    warnings = run_connected(
        lambda client: set_score(client, cluster, resource_name, score),
        kubeconfig,
        context,
        "stopped, perhaps before the value was written; run the command again",
    )
    print(escaped(f"{cluster}: {resource_name}/{score.name} is {score.value}"))
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
