"""Finding jobs of any kind on the hub, as far as the user may read them."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from berth.api.batch import Job
from berth.api.kueue import QUEUE_LABEL, JobKey, Workload
from berth.api.meta import Object
from berth.dispatch.controller.declarations import declared_kinds
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import ADAPTERS, OTHER_KINDS, adapted
from berth.errors import InputError
from berth.kube import paths
from berth.kube.client import Client, Forbidden, NotFound


class NoSuchObjectError(InputError): ...


class Queued(NamedTuple):
    jobs: Sequence[GenericJob]
    kinds: set[str]
    """Those that could be listed."""
    workloads: Sequence[Workload]


class Watched(NamedTuple):
    """All of a hub's batch Jobs with a queue, and all of its Workloads."""

    jobs: Sequence[Job]
    workloads: Sequence[Workload]


_SHORT_NAMES = {"deploy": "deployment", "js": "jobset", "lws": "leaderworkerset"}


async def other_models(hub: Client) -> list[type[Object]]:
    """Of the kinds besides the batch Job that the hub may serve."""
    served, declared = await hub.api_versions(), await declared_kinds(hub)
    return [each.model for each in (*OTHER_KINDS, *declared) if each.model.resource.api_version in served]


async def list_queued(
    hub: Client, namespace: str = "", selector: str = "", watched: Watched | None = None
) -> Queued:
    """No namespace means all. `selector` is for the jobs' labels. What is `watched` is not listed again."""
    selector = f"{QUEUE_LABEL},{selector}" if selector else QUEUE_LABEL
    jobs = list[Object](watched.jobs if watched else await hub.list(Job, namespace, selector))
    kinds, models = {Job.resource.kind}, await other_models(hub)

    async def read(model: type[Object]) -> None:
        with suppress(NotFound, Forbidden):
            jobs.extend(await hub.list(model, namespace, selector))
            kinds.add(model.resource.kind)

    await asyncio.gather(*map(read, models))
    workloads = watched.workloads if watched else await hub.list(Workload, namespace)
    return Queued([adapted(each) for each in jobs if not is_part_of_another(each)], kinds, workloads)


async def find_job(hub: Client, argument: str, namespace: str) -> Object:
    """`argument` is a name, or `KIND/NAME` as kubectl writes it. A name alone is first a Job's."""
    kind, _, name = argument.rpartition("/")
    if not kind or _named(kind, [Job]):
        with suppress(NotFound):
            return await hub.get(Job, name, namespace)
    models: list[type[Object]] = [Job, *await other_models(hub)]
    if kind and not (models := _named(kind, models)):
        known = ", ".join(each.lower() for each in ADAPTERS)
        raise NoSuchObjectError(f"the hub serves no kind of job {kind[:80]!r}; berth knows {known}")
    found = list[Object]()
    for model in (each for each in models if each is not Job):
        with suppress(NotFound, *() if kind else (Forbidden,)):
            found += await hub.list(model, namespace, field_selector=paths.named(name))
    found = [each for each in found if each.name == name and (kind or QUEUE_LABEL in each.metadata.labels)]
    if len(found) > 1:
        choices = " or ".join(adapted(each).key.argument for each in found)
        raise InputError(f"several kinds have a {namespace}/{name}; write {choices}")
    if not found:
        what = models[0].resource.kind
        raise NoSuchObjectError(f"there is no {what} {namespace}/{name}; `berth jobs -A` lists them")
    return found[0]


async def workload_named(hub: Client, argument: str, namespace: str) -> Workload | None:
    """The unfinished one of the only job of a declared kind that `argument` may mean."""
    found = [
        each
        async for each in hub.scan(Workload, namespace)
        if each.is_berths and each.job_key.kind not in ADAPTERS and not each.finished
        if argument in (each.job_key.name, each.job_key.argument)
    ]
    return found[0] if len(found) == 1 else None


def is_named(key: JobKey, argument: str) -> bool:
    """`argument` is a name, or `KIND/NAME` as kubectl writes it."""
    kind, _, name = argument.rpartition("/")
    return name == key.name and (not kind or _word(kind) in (key.kind.lower(), f"{key.kind.lower()}s"))


def _named(kind: str, models: Iterable[type[Object]]) -> list[type[Object]]:
    return [each for each in models if _word(kind) in (each.resource.kind.lower(), each.resource.plural)]


def _word(kind: str) -> str:
    word = kind.lower().partition(".")[0]
    return _SHORT_NAMES.get(word, word)


def is_part_of_another(item: Object) -> bool:
    owner = item.metadata.controller
    return bool(owner and owner.kind in ADAPTERS) and not adapted(item).is_dispatched
