"""Every command with its flags, from the parser."""

import inspect
from typing import Literal, NamedTuple, get_args, get_origin

from cyclopts import App

from berth.cli import app, plan, simulate
from tests.manual.generate.markdown import code, one_line, table

_SECOND_PARSERS = {("plan",): plan._run, ("simulate",): simulate._run}
_CONNECTION = "--kubeconfig", "--context"


class Command(NamedTuple):
    summary: str
    arguments: list


def all_commands(parent=app, prefix=()):
    """By the words after `berth`."""
    found = {}
    for name in sorted(name for name in parent if not name.startswith("-")):
        words, command = (*prefix, name), parent[name]
        if command.show is False:
            continue
        parser = App(default_command=_SECOND_PARSERS[words]) if words in _SECOND_PARSERS else command
        function = parser.default_command
        arguments = list(parser.assemble_argument_collection(parse_docstring=True)) if function else []
        text = (inspect.getdoc(function) if function else None) or command.help
        found[words] = Command(text.partition("\nParameters\n")[0], arguments)
        found |= all_commands(command, words)
    return found


def blocks():
    commands = all_commands()
    yield "# Commands"
    yield (
        "Results go to stdout, and progress and logs to stderr. A command exits 2 on bad input, and 1 if it "
        "fails. `--kubeconfig` and `--context` work [as in kubectl](operations.md#connecting)."
    )
    yield ", ".join(f"[{words[0]}](#berth-{words[0]})" for words in commands if len(words) == 1)
    for words, command in commands.items():
        yield f"{'#' * (len(words) + 1)} berth {' '.join(words)}"
        yield from (one_line(paragraph) for paragraph in command.summary.strip().split("\n\n"))
        shown = [each for each in command.arguments if each.show]
        if rows := [_row(each) for each in shown if each.name not in _CONNECTION]:
            yield table(("Argument", "Default", "Meaning"), rows)
        if connection := [f"`{each.name}`" for each in shown if each.name in _CONNECTION]:
            yield f"It takes {' and '.join(connection)}."


def _row(argument):
    parameter, default = argument.parameter, argument.field_info.default
    notes = [one_line(parameter.help or "")]
    if choices := _choices(argument.hint):
        notes.append(f"One of {code(choices)}.")
    if parameter.env_var:
        notes.append(f"Also read from {code(parameter.env_var)}.")
    if argument.required:
        said = "Required"
    else:
        unset = default is inspect.Parameter.empty or default is False or default in (None, "", (), [])
        said = "" if unset else code(default if isinstance(default, tuple) else [default])
    return code(argument.names), said, " ".join(filter(None, notes))


def _choices(hint):
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for each in get_args(hint) for choice in _choices(each)]
