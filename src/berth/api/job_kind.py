"""JobKind, by which a hub dispatches a further kind of job with no code."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from berth.api.meta import Model, Object, Resource
from berth.api.schema import DNS_LABEL, DNS_NAME

_FIELDS = r"(\.[-\w]+(\[[0-9]{1,3}\])?)+$"
SpecPath: TypeAlias = Annotated[str, Meta(pattern=f"^spec{_FIELDS}", max_length=253)]
StatusPath: TypeAlias = Annotated[str, Meta(pattern=f"^status{_FIELDS}", max_length=253)]


class DeclaredPodSet(Model):
    """Pods that are all alike. A job that has no template there has none of them."""

    name: Annotated[str, Meta(pattern=f"^{DNS_LABEL}$", max_length=63)]
    template: SpecPath
    count: SpecPath | None = None
    stage: Annotated[int, Meta(ge=0, le=17)] = 0


class JobKindSpec(Model):
    """`succeeded` and `failed` are types of conditions or, with `phase`, values of that field."""

    api_version: Annotated[str, Meta(pattern=f"^{DNS_NAME}/{DNS_LABEL}$")]
    kind: Annotated[str, Meta(pattern="^[A-Z][A-Za-z0-9]*$", max_length=63)]
    plural: Annotated[str, Meta(pattern=f"^{DNS_LABEL}$", max_length=63)]
    suspend: SpecPath
    pod_sets: Annotated[tuple[DeclaredPodSet, ...], Meta(min_length=1, max_length=18)]
    managed_by: SpecPath | None = None
    phase: StatusPath | None = None
    succeeded: str = "Succeeded"
    failed: str = "Failed"
    running: str = "Running"

    @property
    def resource(self) -> Resource:
        return Resource(self.api_version, self.kind, self.plural)


class JobKind(Object):
    """Where a kind of job has its suspend field and its pod templates, and how it says that it has ended."""

    resource = Resource("berth.dev/v1alpha1", "JobKind", "jobkinds", namespaced=False)
    spec: JobKindSpec
