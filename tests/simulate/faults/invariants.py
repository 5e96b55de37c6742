"""What must hold under any faults. It is judged by pods' runs, Jobs and users' acts, never by a Workload."""

from collections import defaultdict
from itertools import combinations

from berth.api.batch import Job
from berth.api.dependencies import ConfigMapDependency
from berth.api.job_kinds import JobSet
from berth.api.kueue import Workload
from berth.dispatch.actions import Failure
from berth.dispatch.jobs.kinds import adapted
from berth.simulate.run import START
from tests.simulate.faults.process import LONGEST_LAG
from tests.simulate.faults.world import NODE_GPUS, QUEUES, World

TWICE, LOST, EXCEEDED, STUCK = "ran twice", "lost work", "exceeded", "never ended"
CHANGED = "lacked its files, or found them changed"


def check(seed):
    """Raises AssertionError, with the seed's history."""
    world = World(seed)
    try:
        found = list(findings(world.run()))
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r}\n{history(world)}") from error
    assert not found, f"seed {seed}: {'; '.join(map(' '.join, found))}\n{history(world)}"


def findings(world):
    on_hub = {each.name: adapted(each) for each in world.jobs_on()}
    for name, job in world.jobs.items():
        copies = defaultdict(list)
        for run in world.runs:
            if run.job.name == name:
                copies[run.job.metadata.uid].append(run)
        yield from ((name, each) for each in _of_job(world, job, list(copies.values()), on_hub.get(name)))

    seen = defaultdict(set)
    for run, version in zip(world.runs, world.mounted, strict=False):
        seen[run.job.name, run.job.metadata.uid].add(version)
    yield from (
        (name, CHANGED) for (name, _), versions in seen.items() if None in versions or len(versions) > 1
    )

    for start, node in {(run.start, run.node) for run in world.runs}:
        running = [run for run in world.runs if run.start <= start < run.end]
        if sum(world.jobs[run.job.name].gpus for run in running if run.node == node) > NODE_GPUS:
            yield f"node {node}", EXCEEDED
        # What a restore has erased runs on outside any quota.
        restored = max((each for each in world.restored_at if each <= start), default=0)
        known = (run.job.name for run in running if run.job.name in on_hub or not restored)
        if sum(world.jobs[name].gpus for name in known) > world.quota * len(QUEUES):
            yield f"at {start - START.timestamp():.2f} the quota was", EXCEEDED

    for cluster in world.clusters.keys() - ({"west"} if world.west_is_stuck and world.restored_at else set()):
        # On that one, a copy that a restore has erased is left, and waits for ever.
        yield from ((f"the copy of {each.name} on {cluster}", STUCK) for each in world.jobs_on(cluster))
        yield from (
            (f"ConfigMap {each.name} on {cluster}", STUCK) for each in world.all(ConfigMapDependency, cluster)
        )
    yield from (
        (f"Workload {each.name}", STUCK) for each in world.all(Workload) if each.job_key.name not in on_hub
    )


def _of_job(world, job, copies, on_hub):
    """`copies` has the pods' runs of each, in the order of their first starts."""
    stops = world.stopped_at[job.name]
    succeeded = [runs for runs in copies if sum(run.ending == "Succeeded" for run in runs) >= job.pods]
    for earlier, later in combinations(copies, 2):
        if max(run.end for run in earlier) > later[0].start or earlier in succeeded:
            yield TWICE
    for runs in copies:
        for run in (each for each in runs if each.ending == "Deleted"):
            if not (
                any(stop <= run.end for stop in stops)
                or _timed_out(world, run, runs)
                or _may_be_preempted(world, job, run)
            ):
                yield LOST
        if (
            not on_hub
            and not world.restored_at
            and stops
            and runs[-1].end > _latest_removal(world, stops[-1])
        ):
            yield f"{STUCK} after its deletion"
    if on_hub and not on_hub.outcome:
        yield STUCK
    elif on_hub and (on_hub.outcome.type == "Complete") != bool(succeeded):
        yield LOST


def _may_be_preempted(world, job, run):
    """For a job of a higher priority in its queue, or for one of the other queue while its own borrowed."""
    submitted = [each for each in world.jobs.values() if START.timestamp() + each.submit <= run.end]
    rivals = {
        each.queue == job.queue
        for each in submitted
        if each.queue != job.queue or each.priority > job.priority
    }
    may_borrow = sum(each.total_gpus for each in submitted if each.queue == job.queue) > world.quota
    return world.preempts and (True in rivals or (False in rivals and may_borrow))


def _timed_out(world, run, runs):
    """The copy had no pod for the time-out, and this one started too late for the hub to have known."""
    before = [each.end for each in runs if each.start < run.start and each.ending == "Failed"]
    idle_since = max(before, default=run.job.metadata.creation_timestamp.timestamp())
    is_news = run.end - run.start < 6 * LONGEST_LAG
    return (
        is_news
        and run.end - idle_since >= world.settings.timeouts.unschedulable
        and idle_since < run.start - 1
    )


def _latest_removal(world, deleted):
    mended = [time for time, what, _ in world.history if isinstance(what, str) and what.endswith("is back")]
    return max([deleted, *mended]) + 250


def history(world):
    lines = [(time, _described(what, reply)) for time, what, reply in world.history]
    for run in world.runs:
        lines += [(run.start, f"a pod of {run.job.name} starts on {run.node}")]
        lines += [(run.end, f"a pod of {run.job.name} on {run.node}: {run.ending}")] * bool(run.ending)
    shown = sorted((each for each in lines if each[1]), key=lambda each: each[0])[:400]
    return "\n".join(f"{time - START.timestamp():9.2f} {text}" for time, text in shown)


def _described(what, reply):
    if isinstance(what, str):
        return what
    if (
        not isinstance(what.item, Job | JobSet | ConfigMapDependency | Workload)
        or type(what).__name__ == "ListEvents"
    ):
        return ""
    details = [
        f"{each.type}={each.status}" for each in getattr(getattr(what, "status", None), "conditions", ())
    ]
    details += [
        getattr(what, "message", ""),
        f"refused: {reply.message}" if isinstance(reply, Failure) else "",
    ]
    subject = (
        f"{type(what).__name__} {what.item.resource.kind} {what.item.name} on {what.cluster or 'the hub'}"
    )
    return " ".join([subject, *filter(None, details)])
