import asyncio
import csv
import io
import random
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.gpu import GPU
from berth.api.kueue import Admission, PodSetAssignment, ResourceFlavor, Workload
from berth.api.meta import ObjectMeta
from berth.api.quantity import ResourceList
from berth.cli.times import parse_moment
from berth.dispatch.actions import UpdateStatus
from berth.dispatch.cache import DispatchCache
from berth.dispatch.controller.usage import UsageTracker
from berth.dispatch.lifecycle import transitions
from berth.dispatch.settings import DispatchSettings
from berth.errors import InputError
from berth.kube.client import Unreachable
from berth.runtime.guard import Guard
from berth.simulate.trace import TraceJob, read_trace
from berth.usage import export, recorder, records
from berth.usage.history import read_runs
from berth.usage.prices import PRICE_ANNOTATION, Prices
from berth.usage.report import Report, Totals
from berth.usage.runs import Run, each_once, run_of
from tests.dispatch.builders import workload

HOUR, DAY = 3600, 86_400


def run(uid="u", start=0, end=HOUR, outcome="Succeeded", gpus=2, **more):
    names = "Job", "ml", f"job-{uid}", "ada", "local", "vision", "east"
    return replace(Run(uid, *names, 0, start, end, outcome, {"a100": gpus}), **more)


def flavor(name, price):
    return ResourceFlavor(ObjectMeta(name, annotations={PRICE_ANNOTATION: price}))


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("endings", "outcome", "end"),
    [
        ([], "Running", 999),
        ([("Evicted", "False", "QuotaReserved", 100)], "Running", 999),
        ([("Evicted", "True", "Preempted", 300)], "Preempted", 300),
        ([("Finished", "True", "Succeeded", 310), ("Evicted", "True", "Preempted", 300)], "Succeeded", 310),
    ],
)
def test_a_workload_shows_its_run(endings, outcome, end):
    def pods(name, count, flavor, **usage):
        flavors = dict.fromkeys(usage, flavor)
        return {"name": name, "count": count, "flavors": flavors, "resourceUsage": usage}

    conditions = [
        {"type": kind, "status": status, "reason": reason, "lastTransitionTime": stamp(at)}
        for kind, status, reason, at in [("Admitted", "True", "Admitted", 100), *endings]
    ]
    assignments = [
        pods("head", 1, "plain", cpu="2"),
        pods("workers", 2, "a100", **{"nvidia.com/gpu": 8, "rdma/ib": 2}),
        pods("probe", 1, "t4", **{"berth.dev/gpu-milli": 250}),
    ]
    metadata = {
        "name": "rayjob-train-12345",
        "namespace": "ml",
        "creationTimestamp": stamp(40),
        "annotations": {"berth.dev/job-generation": "1", "berth.dev/user": "ada"},
        "ownerReferences": [{"kind": "RayJob", "name": "train", "controller": True}],
    }
    admission = {"clusterQueue": "vision", "podSetAssignments": assignments}
    status = {"conditions": conditions, "admission": admission, "clusterName": "east"}
    found = run_of(convert({"metadata": metadata, "status": status}, Workload), 999)
    assert (found.kind, found.name, found.user, found.cluster) == ("RayJob", "train", "ada", "east")
    assert (found.submit, found.start, found.end, found.outcome) == (40, 100, end, outcome)
    assert (found.gpus_by_flavor, found.pods, found.cpu) == ({"a100": 8, "t4": 0.25}, 3, 2)


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        (run(outcome="Preempted", end=5), run(outcome="Running", end=9)),
        (run(outcome="Running", end=9), run(end=5)),
        (run(end=9), run(end=5)),
        (run(outcome="Running", end=5), run(outcome="Preempted", end=5)),
    ],
)
def test_the_better_account_of_a_run_counts_in_either_order(worse, better):
    assert each_once([worse, better]) == each_once([better, worse]) == [better]


def test_a_workload_that_was_scaled_is_charged_at_each_size():
    parts = [run(end=3 * HOUR, outcome="Resized", gpus=8), run(end=HOUR, outcome="Resized", gpus=1)]
    runs = each_once([run(end=4 * HOUR, outcome="Running", gpus=2), *parts, *parts])
    assert [(each.start // HOUR, each.end // HOUR, each.gpus) for each in runs] == [
        (0, 1, 1),
        (1, 3, 8),
        (3, 4, 2),
    ]
    total = Report(runs, 0, DAY, Prices()).total()
    assert (total.jobs, total.gpu_hours, total.lost_gpu_hours) == (1, 19, 0)


def test_a_report_charges_the_part_in_its_range_and_waits_to_the_first_start():
    runs = [
        run("a", 1 * HOUR, 3 * HOUR, "Preempted"),
        run("b", 2 * HOUR, 3 * HOUR, "JobDeleted", gpus=1, user="bo", submit=HOUR),
        run("a", 4 * HOUR, 9 * HOUR, "Running", cluster="west"),
        run("c", 6 * HOUR, 7 * HOUR),
    ]
    report = Report(runs, 2 * HOUR, 6 * HOUR, Prices([flavor("a100", "2, west=3.5")]))
    assert report.by(["user", "queue"]) == [
        (("ada", "vision"), Totals(1, 2, 6, 2 * 2 + 4 * 3.5, None, None, 1, 2)),
        (("bo", "vision"), Totals(1, 1, 1, 2, HOUR, HOUR, 0, 0)),
    ]


def test_adjacent_ranges_add_up_to_the_whole():
    rng, runs = random.Random(1), []
    for index in range(300):
        start, outcome = rng.randrange(10) * HOUR, rng.choice(["Succeeded", "Preempted"])
        runs.append(run(str(index), start, start + rng.randrange(4) * HOUR, outcome))
    runs, prices = each_once(runs), Prices(given=["2"])
    whole, *parts = (Report(runs, a * HOUR, b * HOUR, prices).total() for a, b in [(0, 20), (0, 5), (5, 20)])
    assert whole.gpu_hours == sum(2 * (each.end - each.start) / HOUR for each in runs)
    for field in "gpu_hours", "cost", "lost_gpu_hours", "preemptions":
        assert getattr(whole, field) == sum(getattr(each, field) for each in parts)


def test_a_price_for_a_misspelt_name_is_named():
    prices = Prices([flavor("a100", "2, west=3, wset=4")], ["2", "a100=1", "a10=1"])
    of_flag, of_annotation = prices.unmatched({"a100"}, {"west"})
    assert ("no flavor a10;" in of_flag, of_annotation.endswith("for wset")) == (True, True)


def test_a_missing_price_is_not_zero():
    prices = Prices([flavor("a100", "2,50"), flavor("t4", "0.5")], ["h100=4"])
    assert "ResourceFlavor a100" in prices.problems[0]
    runs = [run("a"), run("b", cluster="west", gpus_by_flavor={"t4": 2, "h100": 1})]
    report = Report(runs, 0, DAY, prices)
    assert [totals.cost for _, totals in report.by(["cluster"])] == [5, None]
    assert (report.total().cost, report.unpriced) == (None, {"a100"})
    for wrong in "-1", "nan", "$2", "a100=":
        with pytest.raises(InputError, match="--price"):
            Prices(given=[wrong])


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+x", "-x", "@x", "\t=1", "\r=1", " =1", "007", "1e5", "1-2", "10769150350006150715", "mar-1"],
)
def test_what_a_spreadsheet_would_interpret_stays_text(text):
    assert export.as_text(text).startswith("'")


def test_other_text_is_kept_and_quoted():
    names = ["ada@example.com", "system:serviceaccount:ml:ci", "3d-vision", "marketing", "", 'a;=1,"b"']
    text = export.csv_of(["name"], [[export.as_text(each)] for each in names])
    assert [row["name"] for row in csv.DictReader(io.StringIO(text))] == names
    assert all(line.startswith('"') for line in text.splitlines()[1:])


def test_simulate_reads_the_trace():
    day = 20_000 * DAY
    shape = {"submit": day, "pods": 2, "cpu": 3, "memory": 2**31, "priority": -5, "local_queue": "007"}
    runs = [
        run("a", day + 10, day + 900, "Preempted", 8, **shape),
        run("a", day + 1000, day + 1600, gpus=8, **shape),
        run("b", day + 60, day + 60, submit=day + 5, limit=90, gpus=0.25),
        run("early", day, day + 9, submit=day - 1),
    ]
    assert read_trace(export.trace_of(runs, day, day + DAY).encode()) == [
        TraceJob("job-a", "007", day, 600, 2, 4, "ml", 1.5, 2**30, -5, "ada"),
        TraceJob("job-b", "local", day + 5, 0, 1, 1, "ml", user="ada", limit=90),
    ]


def test_records_are_bounded_by_age_and_number(monkeypatch):
    kept = [records.record_of(str(day), "ns", [run(end=day * DAY)] * 10) for day in (9, 11, 50, 99)]
    assert [each.name for each in records.expired(kept, 100 * DAY)] == ["9"]
    monkeypatch.setattr(records, "MAX_RUNS", 25)
    assert [each.name for each in records.expired(kept, 100 * DAY)] == ["11", "9"]


def test_moments():
    berlin = ZoneInfo("Europe/Berlin")
    assert parse_moment("--since", "2d", 3 * DAY, berlin) == DAY
    assert parse_moment("--since", "1970-01-02", 0, berlin) == DAY - HOUR
    assert parse_moment("--since", "1970-01-02T00:00:00Z", 0, berlin) == DAY
    assert parse_moment("--since", "yesterday", 3 * DAY - 1, berlin) == 2 * DAY - HOUR
    assert parse_moment("--until", "Today", 3 * DAY - 1, berlin) == 3 * DAY - HOUR
    with pytest.raises(InputError, match="--since"):
        parse_moment("--since", "last week", 0, berlin)


class Store:
    """The calls that a recorder makes. One write in `fails` is lost, and one lands with no answer."""

    def __init__(self, fails=0):
        self.records, self.writes, self._fails = {}, 0, fails

    async def apply(self, _, body):
        self.writes += 1
        turn = self.writes % self._fails if self._fails else None
        if turn != 1:
            self.records[body["metadata"]["name"]] = body
        if turn in (1, 2):
            raise Unreachable("no answer")

    async def scan(self, model, *_):
        for each in list(self.records.values()) if model is records.Record else ():
            yield convert(each, model)

    async def scan_dicts(self, *_, **__):
        for each in list(self.records.values()):
            yield each


async def record(store, runs):
    """As one term of a hub."""
    keeper = recorder.Recorder(store, "ns")
    for each in runs:
        keeper.add(each)
    task = asyncio.create_task(keeper.run())
    while keeper._unstored:
        assert not task.done(), task.exception()
        await keeper.until_stored(next(iter(keeper._unstored)))
        await asyncio.sleep(0)
    task.cancel()


@pytest.mark.parametrize("fails", [0, 3])
async def test_each_run_is_read_once_through_lost_writes_and_restarts(monkeypatch, fails):
    monkeypatch.setattr(recorder, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(recorder, "_RETRY_SECONDS", 0)
    first, store = int(time.time()) - DAY, Store(fails)
    runs = [run(str(index), first + index, first + index + 9) for index in range(1200)]
    await record(store, [*runs[:1100], run("too old")])
    await record(store, runs)
    assert await read_runs(store, "ns") == runs
    assert await read_runs(store, "ns", first + 100, first + 102) == runs[91:102]
    if not fails:
        assert store.writes == 4
        assert sum(len(convert(each, records.Record).runs()) for each in store.records.values()) == 1200


async def test_a_damaged_record_is_named_and_the_others_count():
    store, warnings, good = Store(), [], run(end=int(time.time()))
    await record(store, [good])
    store.records["bad"] = {"metadata": {"name": "bad"}, "binaryData": {"runs.jsonl.gz": "AAAA"}}
    assert await read_runs(store, "ns", warn=warnings.append) == [good]
    assert "ConfigMap bad" in warnings[0]


async def test_a_workload_forgets_its_run_only_once_that_is_stored(monkeypatch):
    monkeypatch.setattr(recorder, "PAUSE_SECONDS", 0)
    now, store, cache = datetime.now(UTC), Store(), DispatchCache(DispatchSettings())
    tracker = UsageTracker(store, cache, Guard())

    def holding(gpus):
        pods = PodSetAssignment("main", {GPU: "a100"}, ResourceList({GPU: 1000 * gpus}), 1)
        admission, since = Admission("vision", (pods,)), now - timedelta(hours=1)
        status = transitions.adopted(workload(), admission, "east", cache.configuration.queues, since)
        return replace(workload(), status=status)

    small, large = holding(1), holding(4)
    evicted = replace(large, status=transitions.evicted(large, "Preempted", "", now))
    task = asyncio.create_task(tracker.run())
    for each in small, large, evicted:
        tracker.see(each.key, each)
        cache.put(each)
    assert not store.records
    await tracker.before(UpdateStatus(evicted, transitions.requeued(evicted, now)))
    task.cancel()
    stored = await read_runs(store, "ns")
    assert [(each.outcome, each.gpus) for each in stored] == [("Resized", 1), ("Preempted", 4)]
