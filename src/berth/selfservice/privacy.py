"""Taking the objects of other namespaces out of an explanation."""

from collections.abc import Collection
from dataclasses import replace

from berth.dispatch.other_namespaces import NAME
from berth.explain.explanation import Cell, Explanation, Section


def without(explanation: Explanation, namespaces: Collection[str]) -> Explanation:
    """A row that is about an object of these namespaces is left out, and elsewhere its name is."""

    def text(said: str) -> str:
        return NAME.sub(lambda name: "(another namespace's)" if name[1] in namespaces else name[0], said)

    def is_foreign(cell: Cell) -> bool:
        return bool((name := NAME.fullmatch(str(cell))) and name[1] in namespaces)

    def section(whole: Section) -> Section:
        kept = [row for row in whole.rows if not is_foreign(row[0])]
        rest = len(whole.rows) - len(kept)
        lines = [*map(text, whole.text), *[f"Left out: {rest} of other namespaces."] * bool(rest)]
        rows = [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in kept]
        return Section(text(whole.title), lines, whole.columns if rows else [], rows)

    return replace(
        explanation,
        verdict=text(explanation.verdict),
        recorded=list(map(section, explanation.recorded)),
        now=list(map(section, explanation.now)),
        advice=list(map(text, explanation.advice)),
    )
