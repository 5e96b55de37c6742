"""What the pods of jobs name on one cluster: what is there, what the hub can send, and what is still in use.

An object on a cluster is never changed. A version that differs from one in use gets a suffix to its name.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import msgspec

from berth.api.dependencies import TRAVELS_ANNOTATION, Dependency
from berth.api.job_kinds import ClusterTrainingRuntime
from berth.api.kueue import JobKey
from berth.api.meta import Object, ObjectMeta
from berth.dispatch.jobs.references import Reference

Key: TypeAlias = tuple[str, str, str]
"""A kind, a namespace and a name."""
Names: TypeAlias = dict[tuple[str, str], str]
"""Those on a cluster, by kind and by the name on the hub."""

_MAX_NAME, _SUFFIX = 253, 8
_MAX_AWAITED = 10_000
_CLUSTER_WIDE = ClusterTrainingRuntime.resource.kind
_STRICTNESS = "pull", "optional", "required"


class Source(NamedTuple):
    """An object of the hub that travels."""

    item: Dependency
    digest: bytes
    """Empty if only its name was read."""


class Stored(NamedTuple):
    digest: bytes
    own: Object | None
    """Without its content, if this hub made it."""

    def matches(self, source: Source) -> bool:
        return self.digest == source.digest or not (self.digest and source.digest)


def key_of(item: Object) -> Key:
    return item.resource.kind, item.namespace, item.name


def do_not_exist(missing: Collection[str]) -> str:
    return f"{', '.join(missing)} {'do' if len(missing) > 1 else 'does'} not exist" if missing else ""


def digest_of(item: Object) -> bytes:
    if not isinstance(item, Dependency):
        return b""
    return hashlib.sha256(msgspec.json.encode(item.content, order="sorted")).digest()


class Dependencies:
    """Objects of the `unchecked` kinds are taken to exist."""

    def __init__(self, unchecked: Collection[str] = ()) -> None:
        self.hub: Mapping[Key, Source] = {}
        self.are_taken = False
        """Whether the cluster's owner lets the hub make them."""
        self.stored: dict[Key, Stored] = {}
        self.users: dict[Key, set[JobKey]] = {}
        """The copies that name each, and have not ended."""
        self.unused: dict[Key, Object] = {}
        """Those that this hub made, and that have no user."""
        self._unchecked = unchecked
        self._used_by: dict[JobKey, frozenset[Key]] = {}
        self._awaited: set[Key] | None = set()
        """Those for which a job was turned away. None if they are too many to keep."""

    def put(self, item: Object, *, is_own: bool = False, is_whole: bool = True) -> None:
        was, own = item.metadata, None
        if is_own:
            own = type(item)(ObjectMeta(was.name, "", was.namespace, was.uid, was.resource_version))
        self.stored[key_of(item)] = Stored(digest_of(item) if is_whole else b"", own)
        self._review(key_of(item))

    def delete(self, key: Key) -> None:
        self.stored.pop(key, None)
        self._review(key)

    def use(self, job: JobKey, keys: frozenset[Key]) -> None:
        """All that its copy names from now on."""
        before = self._used_by.pop(job, frozenset())
        if keys:
            self._used_by[job] = keys
        for key in before ^ keys:
            users = self.users.setdefault(key, set())
            users ^= {job}
            if not users:
                del self.users[key]
            self._review(key)

    def was_awaited(self, key: Key) -> bool:
        """Whether a change to it, here or on the hub, calls for a new look at the jobs that wait."""
        if found := self._awaited is None or key in self._awaited:
            self._awaited = set()
        return found

    def names(
        self, namespace: str, references: Iterable[Reference], *, may_rename: bool
    ) -> tuple[Names, str]:
        """With what keeps the pods from starting there, if anything does."""
        names, missing, problems = Names(), [], []
        # Of several uses of one object, the strictest comes last and counts.
        uses = sorted(references, key=lambda each: (*each[:2], _STRICTNESS.index(each.use)))
        for reference in {each[:2]: each for each in uses}.values():
            key = reference.kind, namespace * (reference.kind != _CLUSTER_WIDE), reference.name
            name, problem = self._resolve(key, reference, may_rename)
            if name is None:
                missing.append(f"{reference.kind} {reference.name}")
            elif problem:
                problems.append(f"{reference.kind} {reference.name} {problem}")
            else:
                names[reference[:2]] = name
                continue
            if self._awaited is not None:
                self._awaited.add(key)
                self._awaited = self._awaited if len(self._awaited) < _MAX_AWAITED else None
        return names, "; ".join(filter(None, [do_not_exist(missing), *problems]))

    def lacking(self, namespace: str, names: Names) -> Iterator[tuple[Dependency, str]]:
        """What the hub has yet to send, each with the name of its copy."""
        for (kind, name), there in names.items() if self.are_taken else ():
            if (source := self.hub.get((kind, namespace, name))) and (
                kind,
                namespace,
                there,
            ) not in self.stored:
                yield source.item, there

    def _resolve(self, key: Key, reference: Reference, may_rename: bool) -> tuple[str | None, str]:
        (kind, namespace, name), source, there = key, self.hub.get(key), self.stored.get(key)
        if not source:
            if there and there.own and reference.use != "pull":
                return name, "is there only for another job, and the hub no longer sends it"
            return name if there or reference.use != "required" or kind in self._unchecked else None, ""
        if there and there.matches(source):
            return name, ""
        if there and not there.own:
            fix = f'delete it there, or annotate the hub\'s {TRAVELS_ANNOTATION}: "false" to use that one'
            # Credentials for a registry often differ by cluster, and are no part of what a job computes.
            return name, f"differs from the hub's, and berth did not make it; {fix}" * (
                reference.use != "pull"
            )
        if not self.are_taken:
            is_needed = (
                reference.use == "required" or kind not in ("ConfigMap", "Secret")
            ) and kind not in self._unchecked
            return name, "cannot be sent there; run `berth join --job-namespace` for it again" * is_needed
        other = _with_suffix(source.item)
        if there := self.stored.get((kind, namespace, other)):
            return other, "" if there.matches(source) else f"differs from its copy {other}; delete that there"
        if key not in self.stored:
            return name, ""
        return (
            (other, "") if may_rename and kind != "Service" else (name, "is in use there in another version")
        )

    def _review(self, key: Key) -> None:
        if (there := self.stored.get(key)) and there.own and key not in self.users:
            self.unused[key] = there.own
        else:
            self.unused.pop(key, None)


def _with_suffix(item: Object) -> str:
    """From its version, as a digest of a Secret would tell of its content."""
    version = hashlib.sha256(f"{item.metadata.uid} {item.metadata.resource_version}".encode()).hexdigest()
    return f"{item.name[: _MAX_NAME - _SUFFIX - 1].rstrip('.')}-{version[:_SUFFIX]}"
