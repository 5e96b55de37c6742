"""`berth plan`."""

import gc
import sys
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter

from berth.cli.files import Files, Texts, as_typed, command
from berth.cli.options import Context, FairSharing, KnownKueueNamespace, Kubeconfig
from berth.cli.output import Output
from berth.cli.scheduler import SchedulerConfig
from berth.cli.terminal import Progress, escaped
from berth.cli.times import parse_time
from berth.errors import InputError

if TYPE_CHECKING:
    from berth.kube.client import Client
    from berth.kube.kubeconfig import Connection
    from berth.plan.results import Plan, PodResult

T = TypeVar("T")


def _run(
    *,
    filename: Files = None,
    recursive: Annotated[bool, Parameter(alias="-R", negative=())] = False,
    live: Annotated[bool, Parameter(negative=())] = False,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
    now: str | None = None,
    explain: Annotated[bool, Parameter(negative=())] = False,
    cluster: Texts = (),
    score: Texts = (),
    lose: Texts = (),
    drain: Texts = (),
    add_nodes: Texts = (),
    fair_sharing: FairSharing = False,
    kueue_namespace: KnownKueueNamespace = "",
    config: SchedulerConfig = None,
    profile: str | None = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show where pending pods and Placements would go, and why. Nothing is changed.

    Parameters
    ----------
    filename
        Manifests or dumps: files, folders, or - for standard input. Default: the live cluster.
    recursive
        Read subfolders too.
    live
        Add -f to what the live cluster has. On a hub, that tells where and when a queued Job would start.
    namespace
        With -f, the namespace of objects that name none. Without, the only one that is shown.
    now
        The time at which scores and tolerations are judged, like 2026-01-31T12:00:00Z.
    explain
        Show why each node or cluster lost, and the scores of the rest.
    cluster
        NAME=PATH, a dump of one cluster, or a folder of dumps. With any, queued Jobs in -f are dispatched.
    score
        What if CLUSTER/RESOURCE/SCORE=VALUE? With this or the next three, only the differences are shown.
    lose
        What if this cluster were lost?
    drain
        What if this node were drained? For one of a --cluster, write CLUSTER/NODE.
    add_nodes
        What if there were more nodes like one that exists? Write NODE=COUNT.
    profile
        The built-in profile, such as gpu-packing or epsilon. Default: those that the live cluster runs.
    """
    from berth.cli.plan_report import as_json, as_text, as_yaml, print_differences
    from berth.plan import inputs
    from berth.plan.sources import read_sources
    from berth.plan.what_if import RecordedInput, WhatIf
    from berth.schedule.config.settings import load_settings

    if cluster and filename is None:
        raise InputError("--cluster goes with -f, which has the hub's queues, Placements and Jobs")
    if live and (filename is None or any((cluster, score, lose, drain, add_nodes, now, config))):
        raise InputError("--live goes with -f, and not with --cluster, --now, --config or a what-if")
    settings = load_settings(config, "default" if profile is None else profile)
    connection = _connection(kubeconfig or settings.kubeconfig, context) if live or filename is None else None
    if connection and config is None and profile is None:
        from berth.schedule.controller.profiles import announced_settings

        settings = _read(connection, announced_settings)
    options = inputs.PlanOptions(
        now=datetime.now(UTC) if now is None else parse_time("--now", now),
        settings=settings,
        namespace=namespace or (connection.namespace if live and connection else "default"),
        only="" if filename else namespace or "",
        explain=explain,
        kueue_namespace=(kueue_namespace or "kueue-system") if cluster else None,
        fair_sharing=fair_sharing,
    )
    # JSON and YAML are written as they are decided, which on a terminal is progress enough.
    progress = Progress(enabled=not (output and sys.stdout.isatty()))
    what_if = WhatIf(score, lose, drain, add_nodes)
    given = (RecordedInput if what_if else inputs.PlanInput)(
        options, partial(progress.show, "Read {:,} objects")
    )
    findings = given.snapshot.findings
    sources = read_sources(as_typed(filename), cluster, findings.errors.append, recursive=recursive)
    try:
        if connection and live:
            from berth.plan.live import live_input

            added = [manifest for _, manifest in sources]
            given = _read(connection, lambda client: live_input(client, added, options, kueue_namespace))
            if given.fleet:
                given.fleet.shown_sources = {each.source for each in added}
            given.snapshot.findings.errors[:0], findings = findings.errors, given.snapshot.findings
        elif connection:
            from berth.plan.listing import read_cluster

            _read(connection, lambda client: read_cluster(client, given.add, settings.node_scores))
        gc.disable()  # Manifests have no cycles, and looking for some is slow.
        given.add_all(sources)
        if isinstance(given, RecordedInput):
            differences, findings = given.differences(what_if)
            progress.clear()
            print_differences(differences, output)
        else:
            decided, render = inputs.plan(given), {"json": as_json, "yaml": as_yaml, None: as_text}[output]
            sys.stdout.writelines(render(_counted(decided, progress), decided.placements, decided.dispatched))
        sys.stdout.flush()
    finally:
        gc.freeze()  # or the first collection would walk them all
        gc.enable()
        progress.clear()

    for level, messages in (
        ("warning", [*settings.warnings, *findings.warnings]),
        ("error", findings.errors),
    ):
        for message in messages:
            print(f"{level}: {escaped(str(message))}", file=sys.stderr)
    if findings.errors:
        sys.exit(InputError.exit_code)


def _connection(kubeconfig: Path | None, context: str | None) -> "Connection":
    from berth.kube.kubeconfig import load_connection
    from berth.runtime import logs

    logs.configure("error")
    try:
        return load_connection(kubeconfig, context)
    except InputError as error:
        raise InputError(f"{error}. To plan from files instead, use -f") from None


def _read(connection: "Connection", work: Callable[["Client"], Awaitable[T]]) -> T:
    import asyncio

    from berth.kube.client import Client

    async def read() -> T:
        async with Client(connection) as client:
            return await work(client)

    return asyncio.run(read())


def _counted(decided: "Plan", progress: Progress) -> Iterator["PodResult"]:
    for count, answer in enumerate(decided.pods(), start=1):
        progress.show("Decided {:,} of {:,} pods", count, decided.pod_count)
        yield answer
    progress.clear()


plan = command("plan", _run)
