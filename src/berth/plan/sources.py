"""The files that -f and --cluster name."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from berth.errors import InputError
from berth.manifests.reader import Manifest, files_in, read_manifests


def read_sources(
    files: Iterable[str], clusters: Iterable[str], on_error: Callable[[InputError], None], *, recursive: bool
) -> Iterator[tuple[str, Manifest]]:
    """Each manifest with the name of its cluster, which is empty for those of `files`. Raises InputError."""
    sources = [("", _paths(each)) for each in files]
    for argument in clusters:
        name, _, path = argument.partition("=")
        if os.path.isdir(argument):  # noqa: PTH112 (Path raises)
            sources += [
                (Path(file).stem, [file]) for file in files_in(argument, on_error, recursive=recursive)
            ]
        elif name and path:
            sources.append((name, _paths(path)))
        else:
            raise InputError(
                f"--cluster {argument!r}: write NAME=PATH, or a folder with a file for each cluster"
            )
    return (
        (name, each)
        for name, paths in sources
        for each in read_manifests(paths, on_error, recursive=recursive)
    )


def _paths(argument: str) -> list[str]:
    """kubectl takes `-f a,b` for two files."""
    return [argument] if os.path.lexists(argument) else argument.split(",")
