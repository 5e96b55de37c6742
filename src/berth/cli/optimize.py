"""`berth optimize`."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, Kubeconfig, Switch
from berth.cli.output import Output, print_as
from berth.cli.terminal import Progress, escaped, table
from berth.errors import BerthError, InputError
from berth.text import parse_seconds

if TYPE_CHECKING:
    from berth.api.meta import Object
    from berth.optimize.plan import OptimizedPlan


def optimize(
    request: str = "",
    /,
    *,
    filename: Annotated[tuple[str, ...], Parameter(alias="-f", negative=())] = (),
    namespace: Annotated[str, Parameter(alias="-n")] = "",
    apply: Switch = False,
    reset: Switch = False,
    maximize: Literal["placed", "score"] = "placed",
    time_limit: str = "8s",
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Choose each cluster's device profile and each workload's cluster, and show the plan.

    Parameters
    ----------
    request
        A YAML or JSON file with the clusters, their policies, the workloads and the score to use.
    filename
        Read the policies, workloads and scores from these files or folders, and not from the hub.
    namespace
        For a request that names none, and for --reset.
    apply
        Write the plan's Placements and PlacementBindings, and delete those that it replaces.
    reset
        Delete all that the optimiser made in the namespace.
    maximize
        `placed` places as many as it can and then raises the score. `score` may leave some out.
    time_limit
        For the search, after which the best plan so far is shown with its gap.
    """
    from msgspec.structs import replace

    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection
    from berth.optimize import hub, plan
    from berth.optimize.inputs import read_request
    from berth.runtime import process

    if reset == bool(request) or (reset and (apply or filename)):
        raise InputError("give either a request file or --reset alone")
    if apply and filename:
        raise InputError("--apply plans from the hub itself; remove -f")
    if reset:
        _reset(namespace, output, kubeconfig, context)
        return
    asked, seconds = read_request(request), parse_seconds("--time-limit", time_limit)
    connection = None if filename else load_connection(kubeconfig, context)
    asked = replace(
        asked, namespace=asked.namespace or namespace or (connection.namespace if connection else "default")
    )
    errors: list[InputError] = []
    progress = Progress()

    def decide(objects: "list[Object]") -> "OptimizedPlan":
        progress.show("Searching for up to {} s", seconds)
        made = plan.optimize(asked, objects, datetime.now(UTC), seconds, place_most=maximize == "placed")
        progress.clear()
        _show(made, output)
        return made

    async def on_the_hub() -> None:
        assert connection
        async with Client(connection) as client:
            made = decide(await hub.read(client, asked))
            if apply:
                await hub.apply(client, made, asked.namespace, partial(progress.show, "Applied {:,} objects"))
                progress.clear()
                print(
                    f"Applied {len(made.objects)} objects, and deleted {len(made.obsolete)}.", file=sys.stderr
                )

    if connection:
        process.run_to_end(on_the_hub(), "stopped before it was done; run it again")
    else:
        decide(list(_read_objects(filename, asked.namespace, errors)))
    if errors:
        raise InputError("\nerror: ".join(escaped(str(each)) for each in errors))


def _read_objects(paths: tuple[str, ...], namespace: str, errors: list[InputError]) -> "Iterator[Object]":
    from berth.manifests.reader import read_manifests
    from berth.optimize.inputs import KINDS
    from berth.plan.snapshot import Snapshot

    snapshot = Snapshot(namespace, KINDS)
    for manifest in read_manifests(paths, errors.append):
        snapshot.add(manifest)
    errors += snapshot.findings.errors
    for warning in snapshot.findings.warnings:
        print(f"warning: {escaped(warning)}", file=sys.stderr)
    for model in KINDS:
        yield from snapshot.objects(model)


def _show(plan: "OptimizedPlan", output: Output) -> None:
    for warning in (*plan.warnings, *plan.obstacles):
        print(f"warning: {escaped(warning)}", file=sys.stderr)
    if output:
        print_as(output, plan)
        return
    if plan.placed:
        rows = [(each.workload, each.cluster, each.policy, each.score) for each in plan.placed]
        print(*table([("WORKLOAD", "CLUSTER", "POLICY", "SCORE"), *rows]), "", sep="\n")
    if plan.unplaced:
        print(
            *table([("NOT PLACED", "REASON"), *((each.workload, each.reason) for each in plan.unplaced)]),
            "",
            sep="\n",
        )
    verdict = (
        f"No plan places over {plan.most}, or as many and scores over {plan.bound:g} (gap {plan.gap:.1%})."
    )
    total = len(plan.placed) + len(plan.unplaced)
    print(
        f"Placed {len(plan.placed)} of {total}, with a score of {plan.score:g}.",
        "That is optimal." if plan.status == "Optimal" else verdict,
    )
    if plan.obsolete:
        print(f"It replaces {escaped(', '.join(plan.obsolete))}.")


def _reset(namespace: str, output: Output, kubeconfig: Path | None, context: str | None) -> None:
    from berth.optimize import hub

    outcome = run_connected(
        lambda client: hub.reset(client, namespace or client.connection.namespace),
        kubeconfig,
        context,
        "stopped before everything was deleted; run it again",
    )
    if output:
        print_as(output, outcome)
    else:
        print("\n".join(f"deleted {escaped(each)}" for each in outcome.deleted) or "Nothing to delete.")
    if outcome.failed:
        raise BerthError(f"could not delete {escaped(', '.join(outcome.failed))}")
