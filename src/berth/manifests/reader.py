"""Finding the objects in what `-f` names: files, folders and standard input."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from berth.api.codec import FieldError, convert
from berth.errors import InputError
from berth.manifests.files import name_of, read_file
from berth.manifests.yaml import load_documents

T = TypeVar("T")

MAX_FILE_BYTES = 2**30
_SUFFIXES = (".json", ".yaml", ".yml")
_KIND = re.compile("[A-Za-z][-A-Za-z0-9]*")


@dataclass(frozen=True)
class Manifest:
    """One object as it was written. It has a `kind` and an `apiVersion`; nothing else is checked yet."""

    source: str
    """The file and the place in it, or the server."""
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def group(self) -> str:
        return str(self.body["apiVersion"]).rpartition("/")[0]

    def to(self, model: type[T]) -> T:
        """Raises InputError."""
        try:
            return convert(self.body, model)
        except FieldError as error:
            raise self.error(error) from None

    def error(self, problem: object) -> InputError:
        return InputError(f"{self}: {problem}")

    def __str__(self) -> str:
        metadata = self.body.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        parts = (metadata.get("namespace"), metadata.get("name") or metadata.get("generateName"))
        name = "/".join(str(part) for part in parts if part)
        return f"{self.source}: {self.kind} {name}".rstrip()


def read_manifests(
    paths: Iterable[str], on_error: Callable[[InputError], None], *, recursive: bool = False
) -> Iterator[Manifest]:
    """The objects in order, with Lists opened. What cannot be read goes to `on_error`."""
    for path in paths:
        is_folder = path != "-" and os.path.isdir(path)  # noqa: PTH112 (Path raises, and takes "" for ".")
        files = files_in(path, on_error, recursive=recursive) if is_folder else [path]
        for file in files:
            try:
                manifests = manifests_in(read_file(file, MAX_FILE_BYTES, "split it"), name_of(file), on_error)
            except InputError as error:
                on_error(InputError(f"{name_of(file)}: {error}"))
            else:
                yield from manifests


def manifests_in(data: bytes, source: str, on_error: Callable[[InputError], None]) -> Iterator[Manifest]:
    for number, document in enumerate(_documents_in(data, source, on_error), start=1):
        yield from _objects_in(document, source, f"document {number}", on_error)


def _documents_in(data: bytes, source: str, on_error: Callable[[InputError], None]) -> Iterator[Any]:
    """Apart from its caller, so that what `on_error` raises there is not caught and named again."""
    try:
        yield from load_documents(data)
    except InputError as error:
        on_error(InputError(f"{source}: {error}"))


def files_in(folder: str, on_error: Callable[[InputError], None], *, recursive: bool = False) -> list[str]:
    """Those that may hold manifests, by name."""
    failures: list[OSError] = []
    levels = islice(os.walk(folder, onerror=failures.append), None if recursive else 1)
    found = (Path(parent, name) for parent, _, names in levels for name in names)
    files = [str(file) for file in sorted(found) if file.suffix in _SUFFIXES]
    for failure in failures:
        on_error(InputError(f"{failure.filename}: {failure.strerror}"))
    if not (files or failures):
        hint = "" if recursive else "; -R looks in its subfolders too"
        on_error(InputError(f"{folder}: the folder has no {', '.join(_SUFFIXES)} file{hint}"))
    return files


def _objects_in(
    document: Any, source: str, place: str, on_error: Callable[[InputError], None]
) -> Iterator[Manifest]:
    if not isinstance(document, dict):
        fix = (
            "separate objects with `---`"
            if isinstance(document, list)
            else "write apiVersion, kind and metadata"
        )
        on_error(InputError(f"{source}: {place} is not a Kubernetes object; {fix}"))
    elif missing := [
        key for key in ("apiVersion", "kind") if not (document.get(key) and isinstance(document[key], str))
    ]:
        on_error(InputError(f"{source}: {place}: {' and '.join(missing)} not set; add what is missing"))
    elif not _KIND.fullmatch(document["kind"]):
        on_error(
            InputError(f"{source}: {place}: {document['kind'][:80]!r} is no kind; write a name like Pod")
        )
    elif document["kind"].endswith("List") and "items" in document:
        items = document["items"] or []
        if not isinstance(items, list):
            on_error(InputError(f"{source}: {place}: items: write a list, with `- ` before each object"))
            return
        # The API server leaves these out of the items of a PodList and its like.
        implied = {"apiVersion": document["apiVersion"], "kind": document["kind"].removesuffix("List")}
        for index, item in enumerate(items):
            whole = implied | item if implied["kind"] and isinstance(item, dict) else item
            yield from _objects_in(whole, source, f"{place}, items[{index}]", on_error)
    else:
        metadata = document.get("metadata")
        has_name = isinstance(metadata, dict) and metadata.get("name")
        yield Manifest(source if has_name else f"{source}: {place}", document)
