"""The kinds of job that berth dispatches."""

from berth.api.meta import Object
from berth.dispatch.jobs.batch_job import BatchJob
from berth.dispatch.jobs.generic import GenericJob

ADAPTERS: dict[str, type[GenericJob]] = {each.model.resource.kind: each for each in (BatchJob,)}


def adapted(item: Object) -> GenericJob:
    return ADAPTERS[item.resource.kind](item)
