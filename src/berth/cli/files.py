"""Commands that take files after -f."""

from collections.abc import Callable, Iterable
from typing import Annotated

from cyclopts import App, Parameter

from berth.errors import InputError

Files = Annotated[list[str] | None, Parameter(alias="-f", consume_multiple=1, negative=(), json_list=False)]
Texts = Annotated[tuple[str, ...], Parameter(negative=())]

_STANDARD_INPUT = "\0"  # no argument can be that


def command(name: str, run: Callable[..., None]) -> App:
    """cyclopts would take a lone `-` among the paths for a flag, so `run` passes them through `as_typed`."""
    outer, parser = (
        App(name=name, help_flags=[], version_flags=[]),
        App(name=f"berth {name}", version_flags=[]),
    )
    parser.default(run)

    @outer.default
    def forward(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
        if arguments and not arguments[0].startswith("-"):
            raise InputError(f"{arguments[0]!r} is not a flag; write -f before files and folders")
        parser([_STANDARD_INPUT if each == "-" else each for each in arguments], exit_on_error=False)

    return outer


def as_typed(arguments: Iterable[str] | None) -> list[str]:
    return ["-" if each == _STANDARD_INPUT else each for each in arguments or ()]
