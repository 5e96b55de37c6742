"""`berth plan`."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from berth.cli.options import Context, Kubeconfig, KueueNamespace
from berth.cli.output import Output
from berth.cli.scheduler import ProfileName, SchedulerConfig
from berth.cli.terminal import Progress, escaped
from berth.cli.times import parse_time
from berth.errors import InputError

if TYPE_CHECKING:
    from berth.fleet.plan.answers import Plan, PodAnswer
    from berth.fleet.plan.jobs import JobPlan
    from berth.fleet.plan.snapshot import Snapshot
    from berth.objects.manifests import Manifest

_STANDARD_INPUT = "\0"  # no argument can be that

plan = App(name="plan", help_flags=[], version_flags=[])
_parser = App(name="berth plan", version_flags=[])


@plan.default
def _forward(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """cyclopts would take a lone `-` among the paths for a flag."""
    if arguments and not arguments[0].startswith("-"):
        raise InputError(f"{arguments[0]!r} is not a flag; write -f before files and folders")
    _parser([_STANDARD_INPUT if each == "-" else each for each in arguments], exit_on_error=False)


@_parser.default
def _run(
    *,
    filename: Annotated[
        list[str] | None, Parameter(alias="-f", consume_multiple=1, negative=(), json_list=False)
    ] = None,
    recursive: Annotated[bool, Parameter(alias="-R", negative=())] = False,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
    now: str | None = None,
    explain: Annotated[bool, Parameter(negative=())] = False,
    cluster: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    kueue_namespace: KueueNamespace = "kueue-system",
    config: SchedulerConfig = None,
    profile: ProfileName = "default",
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
    namespace
        With -f, the namespace of objects that name none. Without, the only one that is shown.
    now
        The time at which scores and tolerations are judged, like 2026-01-31T12:00:00Z.
    explain
        Show why each node or cluster lost, and the scores of the rest.
    cluster
        NAME=PATH, a dump of one cluster of the fleet. With any, the queued Jobs in -f are dispatched.
    """
    from berth.cli.plan_report import as_json, as_text, as_yaml
    from berth.fleet.plan.answers import Plan
    from berth.fleet.plan.snapshot import MODELS, Snapshot
    from berth.objects.manifests import read_manifests
    from berth.objects.node_scores import NodeScores
    from berth.schedule.config.settings import load_settings

    moment = datetime.now(UTC) if now is None else parse_time("--now", now)
    settings = load_settings(config, profile)
    snapshot = Snapshot(namespace or "default", (*MODELS, NodeScores) if settings.node_scores else MODELS)
    # JSON and YAML are written as they are decided, which on a terminal is progress enough.
    progress = Progress(enabled=not (output and sys.stdout.isatty()))

    jobs = _job_plan(snapshot, cluster, filename, namespace or "default", kueue_namespace)

    def add(manifest: "Manifest") -> None:
        (jobs or snapshot).add(manifest)
        progress.show("Read {:,} objects", snapshot.size)

    try:
        if filename is None:
            _read_live(kubeconfig or settings.kubeconfig, context, settings.node_scores, add)
        else:
            gc.disable()  # Manifests have no cycles, and looking for some is slow.
            paths = [path for each in filename for path in _paths(each)]
            for manifest in read_manifests(paths, snapshot.findings.errors.append, recursive=recursive):
                add(manifest)
        for name, _, path in (each.partition("=") for each in cluster):
            assert jobs
            dump = jobs.dump_of(name)
            for manifest in read_manifests(
                _paths(path), snapshot.findings.errors.append, recursive=recursive
            ):
                dump.add(manifest)
                progress.show("Read {:,} objects of {}", dump.size, name)
        dispatched = jobs.answers(moment) if jobs else None
        decided = Plan(
            snapshot,
            moment,
            explain=explain,
            only="" if filename else namespace or "",
            profiles=settings.profiles,
            node_scores=settings.node_scores,
            has_jobs=bool(dispatched),
        )
        render = {"json": as_json, "yaml": as_yaml, None: as_text}[output]
        sys.stdout.writelines(render(_counted(decided, progress), decided.placements, dispatched))
        sys.stdout.flush()
    finally:
        gc.enable()
        progress.clear()

    findings = snapshot.findings
    for level, messages in (
        ("warning", [*settings.warnings, *findings.warnings]),
        ("error", findings.errors),
    ):
        for message in messages:
            print(f"{level}: {escaped(str(message))}", file=sys.stderr)
    if findings.errors:
        sys.exit(InputError.exit_code)


def _job_plan(
    hub: "Snapshot",
    clusters: tuple[str, ...],
    filename: list[str] | None,
    namespace: str,
    kueue_namespace: str,
) -> "JobPlan | None":
    if not clusters:
        return None
    from berth.fleet.plan.jobs import JobPlan

    if filename is None:
        raise InputError("--cluster goes with -f, which has the hub's queues, Placements and Jobs")
    for each in clusters:
        if not all(each.partition("=")):
            raise InputError(f"--cluster {each!r}: write NAME=PATH, like tokyo=tokyo.yaml")
    return JobPlan(hub, namespace, kueue_namespace)


def _paths(argument: str) -> list[str]:
    """kubectl takes `-f a,b` for two files."""
    if argument == _STANDARD_INPUT:
        return ["-"]
    return [argument] if os.path.lexists(argument) else argument.split(",")


def _read_live(
    kubeconfig: Path | None, context: str | None, node_scores: list[str], add: Callable[["Manifest"], None]
) -> None:
    import asyncio

    from berth.fleet.plan.live import read_cluster, read_node_scores
    from berth.kube import logs
    from berth.kube.client import Client
    from berth.kube.kubeconfig import load_connection

    try:
        connection = load_connection(kubeconfig, context)
    except InputError as error:
        raise InputError(f"{error}. To plan from files instead, use -f") from None

    async def read() -> None:
        async with Client(connection) as client:
            await read_cluster(client, add)
            await read_node_scores(client, node_scores, add)

    logs.configure("error")
    asyncio.run(read())


def _counted(decided: "Plan", progress: Progress) -> Iterator["PodAnswer"]:
    for count, answer in enumerate(decided.pods(), start=1):
        progress.show("Decided {:,} of {:,} pods", count, decided.pod_count)
        yield answer
    progress.clear()
