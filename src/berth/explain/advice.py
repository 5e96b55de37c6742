"""The smallest changes that would let a waiting Job run. Each is tried through the dispatcher's own core."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec import structs

from berth.api.kueue import OVERFLOW_ANNOTATION
from berth.api.pod import Container, Resources
from berth.api.quantity import ResourceList, spell
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cycle import Cycle, Inadmissible, Nomination, PendingWorkload
from berth.dispatch.queue.quota import QuotaUsage


def trial(turn: Cycle, applicant: PendingWorkload) -> Nomination | Inadmissible:
    """Its verdict if it were alone in the queue. It keeps neither quota nor room."""
    fresh = Cycle(turn.queues, turn.ledger, turn.namespace_labels, turn.route, turn.look_up)
    [(_, verdict)] = fresh.verdicts([applicant])
    give_back(turn, applicant, verdict)
    return verdict


def give_back(turn: Cycle, applicant: PendingWorkload, verdict: Nomination | Inadmissible) -> None:
    turn.ledger.record(applicant.workload.key, None)
    if (
        isinstance(verdict, Nomination)
        and verdict.choice
        and isinstance(room := turn.look_up(verdict.choice.cluster), FitChecker)
    ):
        room.release(applicant.workload.job_key)


def changes(turn: Cycle, applicant: PendingWorkload, wait: Inadmissible) -> list[str]:
    def goes_to(demand: WorkloadInfo = applicant.demand, within: Cycle = turn) -> str:
        verdict = trial(within, applicant._replace(demand=demand))
        choice = verdict.choice if isinstance(verdict, Nomination) else None
        return choice.cluster if choice and not choice.after_scale_up else ""

    if wait.reason == "Inadmissible":
        return [f"Put this right: {wait.message}."]
    if cluster := goes_to():
        return [f"It fits on {cluster}, but earlier Jobs come first. Give it a higher priority."]
    demand, found = applicant.demand, []
    if cluster := goes_to(
        within=replace(turn, route=lambda check: turn.route(check)._replace(overflow=True))
    ):
        found.append(f'Annotate the Placement {OVERFLOW_ANNOTATION}: "true", and it goes to {cluster}.')
    if demand.references and (cluster := goes_to(demand._replace(references=()))):
        reasons = dict(wait.choice.passed_over) if wait.choice else {}
        found.append(f"Create what is missing on {cluster}: {reasons.get(cluster, 'see its fit')}.")
    if wait.reason == "Pending":
        found += _more_quota(turn, applicant)
        if cluster := goes_to(within=replace(turn, ledger=QuotaUsage())):
            found.append(f"Or wait for Jobs of its queue to end; it fits on {cluster} now.")
    found += _smaller(demand, goes_to)
    if not found and wait.choice and wait.choice.route.candidates:
        part, best = demand.parts[0], wait.choice.route.candidates[0].name
        each = (
            ", ".join(f"{spell(total // part.pods)} {name}" for name, total in part.totals().items())
            if part.pods
            else ""
        )
        found.append(f"Resolve the reason of one cluster. {best} would need room for {part.pods} x ({each}).")
    return found


def _more_quota(turn: Cycle, applicant: PendingWorkload) -> Iterator[str]:
    """For the flavor that lacks least, in each resource group."""
    if not (queue := turn.queues.behind(applicant.workload.local_queue)):
        return
    totals = applicant.demand.parts[0].totals()
    cohort = turn.queues.cohort(queue)
    for group in queue.spec.resource_groups:
        lacks = {
            flavor.name: {
                name: lack
                for name in totals.keys() & set(group.covered_resources)
                if (lack := totals[name] - turn.ledger.available(queue, (flavor.name, name), cohort)) > 0
            }
            for flavor in group.flavors
        }
        if lacks and all(lacks.values()):
            flavor = min(
                lacks, key=lambda name: sum(lack / totals[each] for each, lack in lacks[name].items())
            )
            more = " and ".join(f"{spell(lack)} {name}" for name, lack in sorted(lacks[flavor].items()))
            yield f"Add {more} to the quota of flavor {flavor} in ClusterQueue {queue.name}."


def _smaller(demand: WorkloadInfo, goes_to: Callable[[WorkloadInfo], str]) -> Iterator[str]:
    [part] = demand.parts

    def with_pods(pods: int) -> WorkloadInfo:
        return demand._replace(parts=(part._replace(pods=pods),))

    if most := _largest_below(part.pods, lambda pods: goes_to(with_pods(pods))):
        yield f"Run {most[0]} at once, not {part.pods}, and it goes to {most[1]}."
    for index, container in enumerate(part.spec.containers):
        for device, amount in container.resources.limits.items():

            def with_devices(count: int, index: int = index, device: str = device) -> WorkloadInfo:
                containers = list(part.spec.containers)
                containers[index] = _asking(containers[index], device, count)
                spec = structs.replace(part.spec, containers=tuple(containers))
                return demand._replace(parts=(part._replace(spec=spec),))

            if "/" in device and (
                most := _largest_below(amount // 1000, lambda count: goes_to(with_devices(count)))
            ):
                yield f"Ask for {most[0]} {device}, not {amount // 1000}, and it goes to {most[1]}."


def _asking(container: Container, device: str, count: int) -> Container:
    requests, limits = (
        ResourceList({**each, device: 1000 * count}) for each in structs.astuple(container.resources)
    )
    return structs.replace(container, resources=Resources(requests, limits))


def _largest_below(limit: int, goes_to: Callable[[int], str]) -> tuple[int, str] | None:
    best, low, high = None, 1, limit - 1
    while low <= high:
        if cluster := goes_to(middle := (low + high) // 2):
            best, low = (middle, cluster), middle + 1
        else:
            high = middle - 1
    return best
