"""Every name under berth.dev/ that the source has.

annotations.toml says what each means to a user. A name that is not there gets its constant's docstring.
"""

import ast
import re
import tomllib
from itertools import pairwise
from pathlib import Path

from tests.manual.generate.markdown import one_line, table
from tests.manual.generate.source import modules_with

_MEANINGS = Path(__file__).with_suffix(".toml")
_NAME = re.compile(r"berth\.dev/(?!v1alpha1)[\w-]+|\w+\.berth\.dev/")
_OTHERS = "Written by berth"


def blocks():
    found, sections = _in_source(), tomllib.loads(_MEANINGS.read_text())
    rows = {
        title: {name if "/" in name else f"berth.dev/{name}": cells for name, cells in names.items()}
        for title, names in sections.items()
    }
    described = {name for names in rows.values() for name in names}
    if gone := described - found.keys():
        raise LookupError(f"the source no longer has {sorted(gone)}; remove them from {_MEANINGS}")
    for name in found.keys() - described:
        if not found[name]:
            raise LookupError(
                f"nothing describes {name}; give its constant a docstring, or add it to {_MEANINGS}"
            )
        rows[_OTHERS][name] = "", one_line(found[name])
    yield "# Annotations and labels"
    yield (
        "These are the names that berth adds to Kubernetes. Each is an annotation unless it says otherwise, "
        "so put its value in quotes. Kueue's own labels are under [queues](queues.md#quota-and-order) and "
        "[topology](topology.md), and [its versions](kueue-api.md#versions) have two more annotations."
    )
    for title, names in rows.items():
        yield f"## {title}"
        yield table(("Name", "On", "Meaning"), [(f"`{name}`", *names[name]) for name in sorted(names)])


def _in_source():
    """Each name, with the docstring of its constant if that has one."""
    found = {}
    for source in modules_with("berth.dev/").values():
        for statement, following in pairwise([*ast.parse(source).body, None]):
            is_described = isinstance(statement, ast.Assign) and isinstance(following, ast.Expr)
            docstring = getattr(following.value, "value", "") if is_described else ""
            for node in ast.walk(statement):
                if isinstance(node, ast.Constant) and _NAME.fullmatch(str(node.value)):
                    found[node.value] = found.get(node.value) or docstring
    return found
