"""The kind through which a user asks the hub about the jobs of one namespace."""

from typing import Annotated

from msgspec import Meta

from berth.api.meta import Model, Object, Resource


class JobQuerySpec(Model):
    key_hash: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    key: str = ""
    question: str = ""
    answer: str = ""
    """These three exist only in dry runs."""


class JobQuery(Object):
    """Lets whoever has its key ask the hub about this namespace's jobs, for ten minutes. The berth command
    makes one when it needs it, and deletes it again."""

    resource = Resource("berth.dev/v1alpha1", "JobQuery", "jobqueries")
    spec: JobQuerySpec
