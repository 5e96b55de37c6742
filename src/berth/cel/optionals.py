"""The engine crashes the process if it hands Python a list or a map that holds an optional.

Nothing can catch that, so an expression in which it could happen is refused.
"""

from collections.abc import Collection

from berth.cel.syntax import Expression

_WRAPPING = ("of", "ofNonZeroValue")
_GIVING = {*_WRAPPING, "none", "or", "first", "last", "_?._", "_[?_]", "named", "validate"}


def check_optionals(expression: Expression, receivers: Collection[str]) -> None:
    """`receivers` are the functions in Python that take a list or a map. Raises ValueError."""
    if (call := next(expression.calls(*receivers), None)) and _stores_optional(expression):
        raise ValueError(
            f"calls {call.text}, and puts an optional in a list, a map or another optional; "
            "unwrap it first with orValue"
        )


def _stores_optional(node: Expression) -> bool:
    is_holder = node.kind == "collection" or (node.kind == "call" and node.text in _WRAPPING)
    if is_holder and any(map(_may_be_optional, node.children)):
        return True
    return any(map(_stores_optional, node.children))


def _may_be_optional(node: Expression) -> bool:
    """Given that none is stored anywhere, so that no item, and no variable of the user's, is one."""
    match node.kind, node.text:
        case "call", name if name in _GIVING:
            return True
        case ("select", _) | ("call", "dyn" | "_[_]"):
            passed_on = node.children[:1]
        case ("loop", _) | ("call", "_?_:_" | "orValue"):
            passed_on = node.children[1:]
        case _:
            passed_on = ()
    return any(map(_may_be_optional, passed_on))
