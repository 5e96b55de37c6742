"""A DynamicScorer joins several queries with semicolons."""

import re

_PIECE = re.compile(
    r"""
      "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'? | `[^`]*+`?   # a string, even if it never ends
    | \#[^\n]*+                                               # a comment
    | [^"'`\#;]++ | ;
    """,
    re.VERBOSE | re.DOTALL,
)


def split_queries(text: str) -> list[str]:
    """A semicolon in a string or a comment does not split. Parts that hold no query are dropped."""
    parts: list[list[str]] = [[]]
    for piece in _PIECE.findall(text):
        if piece == ";":
            parts.append([])
        elif not piece.startswith("#"):
            parts[-1].append(piece)
    return [query for part in parts if (query := "".join(part).strip())]
