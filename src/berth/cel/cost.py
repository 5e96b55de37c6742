"""Refusing, before it runs, an expression that multiplies its data.

The engine stops after MAX_ITERATIONS turns of all loops, and meters nothing else: a few calls of `replace`
or `map` could fill the memory. So sizes are estimated from above, for an object of a nominal size.
"""

from collections.abc import Mapping

from berth.cel.syntax import Expression

MAX_ITERATIONS = 10_000
MAX_SIZE = 10**7
MAX_COST = 10**9
MAX_STEPS = 200_000
OBJECT_SIZE = 1000

_SCALAR = {
    *("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "_&&_", "_||_", "!_", "@in", "_-_", "_*_", "_/_", "_%_"),
    *("size", "int", "uint", "double", "contains", "startsWith", "endsWith", "matches", "hasValue"),
    *("sum", "indexOf", "lastIndexOf", "compareTo", "isGreaterThan", "isLessThan"),
}
_MOST_GROWTH = {"quote": 2, "format": 10}


def cost_of(expression: Expression, variable: str) -> float:
    """Roughly, the most bytes that its calls can read. Raises ValueError if that is too much."""
    estimate = _Estimate()
    estimate.size(expression, {variable: OBJECT_SIZE}, runs=1)
    return estimate.cost


class _Estimate:
    def __init__(self) -> None:
        self.cost = 0.0
        self._steps = 0

    def size(self, node: Expression, variables: Mapping[str, float], runs: float) -> float:
        """The size of the value of `node`, whose cost is counted `runs` times."""
        if node.kind == "loop":
            size = self._loop(node, variables, runs)
        elif node.kind == "variable":
            size = variables.get(node.text, 1)
        elif node.kind == "constant":
            size = max(len(node.text), 1)
        else:
            sizes = [self.size(child, variables, runs) for child in node.children]
            size = sum(sizes) or 1
            if node.kind == "call":
                self.cost += runs * size
                size = _result_size(node, sizes)
        self._steps += 1
        if size > MAX_SIZE or self.cost > MAX_COST or self._steps > MAX_STEPS:
            raise ValueError("may cost too much; nest fewer loops, and build less with map, replace and join")
        return size

    def _loop(self, node: Expression, variables: Mapping[str, float], runs: float) -> float:
        items, start, step, result = node.children
        whole = self.size(items, variables, runs)
        turns = len(items.children) if items.kind == "collection" else min(whole, MAX_ITERATIONS)
        outside = {**variables, node.accumulator: 0}
        # Over all turns the loop's variable adds up to the range. Anything else is copied in every turn.
        once = self.size(step, {**outside, node.text: whole}, runs)
        each = self.size(step, {**outside, node.text: 0}, min(runs * turns, MAX_ITERATIONS))
        # A loop that starts from a constant is `all`, `exists` or `exists_one`, and builds nothing.
        built = self.size(start, variables, runs) + (0 if start.kind == "constant" else once + turns * each)
        return self.size(result, {**variables, node.accumulator: built}, runs)


def _result_size(call: Expression, sizes: list[float]) -> float:
    match call.text, sizes:
        case name, _ if name in _SCALAR:
            return 1
        case "_?_:_", [_, first, second]:
            return max(first, second)
        case "_[_]" | "_[?_]" | "_?._" | "split" | "find" | "findAll" | "substring", [whole, *_]:
            return whole
        case "replace", [whole, _, new, *_]:
            old = len(call.children[1].text) if call.children[1].kind == "constant" else 0
            return whole * max(new / old, 1) if old else whole + (whole + 1) * new
        case "join", [whole, separator]:
            return whole * (1 + separator)
    return _MOST_GROWTH.get(call.text, 1) * sum(sizes) or 1
