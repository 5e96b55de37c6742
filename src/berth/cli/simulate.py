"""`berth simulate`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from berth.cli.files import Files, Texts, as_typed, command
from berth.cli.options import FairSharing, KueueNamespace
from berth.cli.output import Output, print_as
from berth.cli.terminal import Progress, escaped, table
from berth.errors import InputError
from berth.text import parse_seconds

if TYPE_CHECKING:
    from berth.plan.jobs import Fleet
    from berth.simulate.summary import Summary

_DEFAULT_REPORT = Path("berth-simulation.html")
_UNUSED = (
    "ran no job while jobs waited. Scores do not move here, so a Placement that selects only the best "
    'clusters never turns to another; annotate it berth.dev/overflow: "true"'
)
_REASONS_SHOWN = 5


def _run(
    *,
    filename: Files,
    cluster: Texts,
    trace: str,
    queues: Texts = (),
    add_nodes: Texts = (),
    lose: Texts = (),
    start_up: str = "0s",
    report: Path | None = None,
    recursive: Annotated[bool, Parameter(alias="-R", negative=())] = False,
    namespace: Annotated[str, Parameter(alias="-n")] = "default",
    fair_sharing: FairSharing = False,
    kueue_namespace: KueueNamespace = "kueue-system",
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    decimal: Literal["point", "comma"] | None = None,
    output: Output = None,
) -> None:
    """Replay a table of jobs on a fleet, with the code that runs in production. It needs no server.

    Parameters
    ----------
    filename
        The hub's queues, Placements and clusters: files, folders, or - for standard input.
    cluster
        NAME=PATH, a dump of one cluster, or a folder of dumps.
    trace
        A table with name, queue, submit, duration, pods and gpus, or - for standard input.
    queues
        What if these manifests were applied to the hub? With this or the next two, both outcomes are shown.
    add_nodes
        What if there were more nodes like one that exists? Write CLUSTER/NODE=COUNT.
    lose
        What if this cluster were lost?
    start_up
        How long a pod holds its node before its work begins.
    report
        Where to write the HTML report. Default: berth-simulation.html, unless -o is given.
    recursive
        Read subfolders too.
    namespace
        Of jobs and objects that name none.
    date_order
        Of dates like 03/04/2026, if the trace does not settle it.
    decimal
        The mark in numbers like 1,500, if the trace does not settle it.
    """
    from berth.manifests.files import name_of, naming, read_file
    from berth.simulate import report as page
    from berth.simulate.inputs import Scenario, read_fleets
    from berth.simulate.run import Simulation
    from berth.simulate.summary import summarise
    from berth.simulate.trace import read_trace
    from berth.tables import MAX_BYTES, Formats

    delay = 0 if start_up in ("0", "0s") else parse_seconds("--start-up", start_up)
    report = report or (None if output else _DEFAULT_REPORT)
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise InputError(f"--report {report}: name a file in a folder that exists")
    [trace] = as_typed([trace])
    with naming(name_of(trace)):
        jobs = read_trace(read_file(trace, MAX_BYTES), namespace, Formats(date_order, decimal))
    scenario = Scenario(as_typed(queues), add_nodes, lose)
    fleets = read_fleets(
        as_typed(filename),
        cluster,
        scenario,
        namespace,
        kueue_namespace,
        fair_sharing=fair_sharing,
        recursive=recursive,
    )
    simulations = {name: Simulation(fleet, jobs, delay, sized) for name, (fleet, sized) in fleets.items()}
    _report_problems([each.fleet for each in fleets.values()])

    progress, outcomes = Progress(), {}
    for name, simulation in simulations.items():
        outcomes[name] = simulation.run(
            partial(progress.show, "{0}: {2:,} of {1:,} jobs have ended", name, len(jobs))
        )
    progress.clear()
    summaries = list(map(summarise, outcomes.values()))
    for (name, outcome), summary in zip(outcomes.items(), summaries, strict=True):
        if outcome.unused and (summary.all.longest or summary.all.never_started):
            print(
                f"warning: {escaped(name)}: {escaped(', '.join(outcome.unused))} {_UNUSED}", file=sys.stderr
            )
    if output:
        given, *changed = (
            {"jobs": [each.to_json() for each in outcome.jobs], "summary": summary}
            for outcome, summary in zip(outcomes.values(), summaries, strict=True)
        )
        print_as(output, given | {"whatIf": changed[0]} if changed else given)
    else:
        _print(list(outcomes), summaries)
    if report:
        try:
            report.write_text(page.report(outcomes, summaries), "utf-8")
        except OSError as error:
            raise InputError(f"--report {report}: {error.strerror}") from None
        print(f"\nThe charts are in {report}.", file=sys.stderr)


def _report_problems(fleets: "list[Fleet]") -> None:
    found = [each.hub.findings for each in fleets]
    for warning in dict.fromkeys(str(each) for problems in found for each in problems.warnings):
        print(f"warning: {escaped(warning)}", file=sys.stderr)
    if errors := dict.fromkeys(escaped(str(each)) for problems in found for each in problems.errors):
        raise InputError("\nerror: ".join(errors))


def _print(names: list[str], summaries: "list[Summary]") -> None:
    from berth.simulate.summary import tables

    sections = [" → ".join(map(escaped, names))] if len(names) > 1 else []
    sections += ["\n".join([title, *table(rows, "  ")]) for title, rows in tables(summaries)]
    for name, summary in zip(names, summaries, strict=True):
        if reasons := [(count, reason) for reason, count in summary.reasons.items()]:
            title = "Jobs that never ended" + f" ({escaped(name)})" * (len(names) > 1)
            sections.append("\n".join([title, *table(reasons[:_REASONS_SHOWN], "  ")]))
    print("\n\n".join(sections))


simulate = command("simulate", _run)
