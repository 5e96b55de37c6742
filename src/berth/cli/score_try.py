"""`berth score try`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.options import CaFile, PrometheusTokenFile
from berth.cli.output import Output, print_as
from berth.cli.prometheus import NO_LOGIN, PrometheusLogin
from berth.cli.terminal import Progress, escaped, table
from berth.cli.times import parse_time
from berth.errors import BerthError, InputError
from berth.text import parse_seconds

if TYPE_CHECKING:
    from berth.score.agent.dry_run import Round

MAX_TIMES = 1000
_DEFAULT_STEPS = 10


def try_score(
    *,
    filename: Annotated[
        list[str], Parameter(alias="-f", allow_leading_hyphen=True, negative=(), json_list=False)
    ],
    prometheus: str | None = None,
    since: str | None = None,
    step: str | None = None,
    until: str | None = None,
    cluster_name: str = "cluster",
    prometheus_token_file: PrometheusTokenFile = None,
    login: PrometheusLogin = NO_LOGIN,
    scorer_token_file: Path | None = None,
    ca_file: CaFile = None,
    output: Output = None,
) -> None:
    """Compute a MetricScore or DynamicScorer as an agent would, without applying it.

    Parameters
    ----------
    filename
        A file, a folder, or - for standard input. Can be repeated.
    prometheus
        The URL to query, in place of the one that the file or the scorer names.
    since
        Score the past too, this far back, like 6h.
    step
        The time between those rounds. Default: a tenth of --since.
    until
        The time of the last round, like 2026-01-31T12:00:00Z. Default: now.
    cluster_name
        The value of ${cluster} in item names.
    scorer_token_file
        A file with the token of a scorer that has scoring.auth.
    """

    from berth.http.client import HttpClient
    from berth.runtime import process
    from berth.score.agent.dry_run import DryRun, check_one_scorer_gets_the_token, read_definitions

    settings = login.settings(prometheus or "", prometheus_token_file, ca_file)
    settings.check()
    times = _times(since, step, until)
    manifests = read_definitions(filename)
    if scorer_token_file:
        check_one_scorer_gets_the_token(manifests)
    progress, rounds, failed = Progress(), [], []

    async def main() -> None:
        async with HttpClient(ca_file) as caller:
            dry_run = DryRun(caller, cluster_name, settings, scorer_token_file)
            for manifest in manifests:
                async for each in dry_run.run(manifest, times):
                    rounds.append(each)
                    progress.show("Scored {:,} of {:,}", len(rounds), len(manifests) * len(times))
                if not any(each.scores for each in rounds[-len(times) :]):
                    failed.append(rounds[-1].name)

    try:
        process.run_to_end(main(), "stopped before every round was done")
    finally:
        progress.clear()
    if output:
        print_as(output, {"rounds": rounds})
    else:
        print(*table(_rows(rounds)), sep="\n")
    if failed:
        raise BerthError(f"no score came from {escaped(', '.join(failed))}")


def _times(since: str | None, step: str | None, until: str | None) -> list[datetime]:
    end = datetime.now(UTC).replace(microsecond=0) if until is None else parse_time("--until", until)
    if step is not None and since is None:
        raise InputError("--step needs a range; give --since too")
    length = 0 if since is None else parse_seconds("--since", since)
    pace = max(length // _DEFAULT_STEPS, 1) if step is None else parse_seconds("--step", step)
    if length // pace > MAX_TIMES:
        raise InputError(f"--since {since} has over {MAX_TIMES:,} steps of {step}; raise --step")
    if length > end.timestamp():
        raise InputError("--since and --until reach back before 1970; choose a later range")
    return [end - timedelta(seconds=back * pace) for back in range(length // pace, -1, -1)]


def _rows(rounds: list["Round"]) -> Iterator[tuple[str, ...]]:
    yield "NAME", "TIME", "ITEM", "VALUE", "SCORE", "TROUBLE"
    for each in rounds:
        time = each.time.isoformat().replace("+00:00", "Z")
        value = "-" if each.value is None else f"{each.value:.6g}"
        for item, score in each.scores.items():
            yield each.name, time, item, value, f"{score:5}", ""
        if each.reason:
            yield each.name, time, "-", value, "    -", f"{each.reason}: {each.message}"
