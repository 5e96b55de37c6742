"""Sending what a job's pods name.

The job's copy is made first, suspended, and lists what it uses. So nothing is removed as unused on its way.
"""

from datetime import datetime

from berth.api.dependencies import DEPENDENCY_KINDS, DEPENDENCY_LABEL, Dependency
from berth.api.meta import Labels, Object, ObjectMeta
from berth.api.multikueue import CLUSTER_ANNOTATION, HUB_ANNOTATION
from berth.dispatch.actions import Actions, Create, Update
from berth.dispatch.jobs.dependencies import Dependencies, Key, Names
from berth.dispatch.jobs.generic import GenericJob

USES_ANNOTATION = "berth.dev/dependencies"
"""On a copy: `Kind/name=name there` for each."""
EARLIER_ANNOTATION = "berth.dev/earlier-dependencies"
"""The same before its last update, for the pods that are yet to be replaced."""
_USED_ANNOTATION = "berth.dev/last-sent-at"


def listed(names: Names) -> dict[str, str]:
    """As annotations."""
    entries = [f"{kind}/{name}={there}" for (kind, name), there in names.items() if kind in DEPENDENCY_KINDS]
    return {USES_ANNOTATION: ",".join(entries)} if entries else {}


def relisted(names: Names, earlier: Names) -> dict[str, str | None]:
    return {
        USES_ANNOTATION: listed(names).get(USES_ANNOTATION),
        EARLIER_ANNOTATION: listed(earlier).get(USES_ANNOTATION),
    }


def names_of(copy: Object, annotation: str = USES_ANNOTATION) -> Names:
    names = Names()
    for entry in filter(None, copy.metadata.annotations.get(annotation, "").split(",")):
        source, _, there = entry.partition("=")
        kind, _, name = source.partition("/")
        names[kind, name] = there
    return names


def used_by(copy: GenericJob | None) -> frozenset[Key]:
    if not copy or copy.outcome or USES_ANNOTATION not in copy.metadata.annotations:
        return frozenset()
    return frozenset(
        (kind, copy.key.namespace, there)
        for annotation in (USES_ANNOTATION, EARLIER_ANNOTATION)
        for (kind, _), there in names_of(copy.item, annotation).items()
    )


def send_lacking(copy: Object, there: Dependencies, cluster: str) -> Actions:
    """Also for one that runs: its Service may have been made after it, or a copy been deleted."""
    for source, name in there.lacking(copy.namespace, names_of(copy)):
        yield Create(_copy_of(source, name, copy), cluster)


def provide(copy: Object, there: Dependencies, cluster: str, now: datetime) -> Actions:
    """One that is there gets a new version. That defeats a deletion which is still on its way."""
    yield from send_lacking(copy, there, cluster)
    for (kind, _), name in names_of(copy).items():
        if there.are_taken and (stored := there.stored.get((kind, copy.namespace, name))) and stored.own:
            yield Update(
                stored.own, cluster, annotations={_USED_ANNOTATION: now.isoformat()}, any_version=True
            )


def _copy_of(source: Dependency, name: str, job: Object) -> Dependency:
    """With none of its labels and annotations, on which other controllers may act."""
    marks = {key: job.metadata.annotations[key] for key in (HUB_ANNOTATION, CLUSTER_ANNOTATION)}
    metadata = ObjectMeta(
        name, namespace=source.namespace, labels=Labels({DEPENDENCY_LABEL: "true"}), annotations=marks
    )
    return type(source)(metadata, **source.content)
