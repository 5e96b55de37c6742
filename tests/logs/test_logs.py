import asyncio
import random

import pytest

from berth.api.codec import convert
from berth.api.container_states import PodWithContainerStates
from berth.errors import BerthError, InputError
from berth.kube.client import Unreachable
from berth.logs import pages, printing
from berth.logs.printing import LogPrinter, LogRequest
from berth.logs.sources import JobLogs, log_of

WAITING, RUNNING = {"waiting": {"reason": "PodInitializing"}}, {"running": {}}


def ended(code):
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}


def pod(name, init, main, restarts=0, phase="Pending", init_before=None):
    status = {
        "phase": phase,
        "initContainerStatuses": [{"name": "fetch", "state": init, "lastState": init_before or {}}],
        "containerStatuses": [{"name": "main", "state": main, "restartCount": restarts}],
    }
    spec = {"nodeName": "n", "initContainers": [{"name": "fetch"}], "containers": [{"name": "main"}]}
    body = {"metadata": {"name": name, "uid": name}, "spec": spec, "status": status}
    return convert(body, PodWithContainerStates)


class Script:
    """A reader that finds the job in each of these states in turn."""

    def __init__(self, *steps):
        self._steps = list(steps)

    async def logs(self, container):
        if isinstance(step := self._steps.pop(0), Exception):
            raise step
        state, *pods = step
        logs = tuple(log_of(each, container) for each in pods)
        return JobLogs("Job ml/train", state, "" if state == "Waiting" else "east", "why", logs)

    async def lines(self, source, tail, *, follow):
        await asyncio.sleep(0)
        yield f"{source.container} {source.restarts} tail={tail}".encode()


async def printed(*steps, follow=True, **request):
    lines, notes, error = [], [], ""
    printer = LogPrinter(
        Script(*steps),
        LogRequest(**request),
        lambda prefix, line: lines.append(prefix + line.decode()),
        notes.append,
    )
    try:
        await (printer.follow() if follow else printer.print_once())
    except BerthError as failure:
        error = str(failure)
    return lines, notes, error


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(printing, "LOOK_SECONDS", 0.001)


async def test_follow_waits_for_a_pod_and_its_init_container_and_goes_on_through_retries_and_an_outage():
    failed = pod("a", ended(0), ended(1), 1, "Failed")
    lines, notes, error = await printed(
        ["Waiting"],
        ["Starting", pod("a", RUNNING, WAITING)],
        ["Running", pod("a", ended(0), RUNNING)],
        Unreachable("no answer"),
        ["Running", pod("a", ended(0), RUNNING, restarts=1)],
        ["Starting", failed],
        ["Waiting"],
        ["Succeeded", pod("b", ended(0), ended(0), phase="Succeeded")],
        tail=5,
    )
    assert (lines, error) == (["main 0 tail=None", "main 1 tail=None", "[b] main 0 tail=None"], "")
    assert notes[:3] == [
        "waiting for a pod: Waiting. why",
        "pod a runs its init container fetch",
        "no answer; trying again",
    ]


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize(
    "stuck",
    [
        pod("a", ended(3), WAITING, phase="Failed"),
        pod("a", {"waiting": {"reason": "CrashLoopBackOff"}}, WAITING, init_before=ended(3)),
    ],
)
async def test_a_failed_init_container_is_named_and_its_log_is_shown(stuck, follow):
    lines, _, error = await printed(["Failed", stuck], follow=follow)
    assert (lines, error) == (["fetch 0 tail=None"], "init container fetch of pod a failed with exit code 3")
    assert (await printed(["Failed", stuck], follow=follow, container="main"))[::2] == ([], error)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (["Waiting"], "is on no cluster: why. --follow waits"),
        (["Starting", pod("a", RUNNING, WAITING)], "pod a runs its init container fetch"),
        (
            ["Starting", pod("a", {"waiting": {"reason": "ErrImagePull", "message": "m"}}, WAITING)],
            "ErrImagePull: m",
        ),
        (["Succeeded"], "its logs are gone"),
    ],
)
async def test_without_a_log_it_says_why(step, words):
    assert words in (await printed(step, follow=False))[2]


async def test_follow_ends_when_the_job_is_deleted_and_an_unknown_container_is_refused():
    running = ["Running", pod("a", ended(0), RUNNING)]
    assert (await printed(running, InputError("no Job"), tail=2))[::2] == (["main 0 tail=2"], "no Job")
    assert "choose from main, fetch" in (await printed(running, container="other"))[2]


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_pages_give_each_line_of_a_growing_log_once(monkeypatch, seed, stamped):
    """Lines share seconds, and even whole timestamps."""
    monkeypatch.setattr(pages, "PAGE_BYTES", 40)
    dice, log, read, after, tick = random.Random(seed), [], [], None, 0
    tail = dice.choice([None, 0, 3]) if stamped else None

    def write(count):
        nonlocal tick
        for _ in range(count):
            tick += dice.choice([0, 0, 1, 7])
            log.append(
                (
                    f"2026-01-01T00:{tick // 600:02}:{tick // 10 % 60:02}.{tick % 10}00000000Z",
                    f"line {len(log)}",
                )
            )

    write(first := dice.randrange(8))
    for turn in range(60):
        builder = pages.PageBuilder(after, tail)
        since, last = builder.query.get("sinceTime", "")[:19], builder.query.get("tailLines", len(log))
        for time, text in log[max(len(log) - last, 0) :]:
            if time >= since and not builder.page.is_full:
                builder.add(f"{time} {text}".encode() if stamped else text.encode())
        read, after = read + builder.page.lines, builder.page.position
        write(dice.randrange(7) if turn < 20 else 0)
    assert read == [text.encode() for _, text in log[0 if tail is None else max(first - tail, 0) :]]
