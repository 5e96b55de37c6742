"""Label and node selectors. Both come down to requirements that must all hold."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from berth.api.codec import FieldError
from berth.api.meta import NO_LABELS, Labels, Model

LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
NODE_OPERATORS = (*LABEL_OPERATORS, "Gt", "Lt")

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_NAME_RULE = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


class Requirement(Model):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """`value` is that of the label `key`, or None where there is no such label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value and self._has_one_integer and _INTEGER.fullmatch(value):
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False

    def validate(self, field: str, operators: tuple[str, ...] = LABEL_OPERATORS) -> None:
        """Raise FieldError where Kubernetes would refuse this requirement, found at `field`."""
        if self.operator not in operators:
            raise FieldError(f"{field}.operator", f"{self.operator!r} is not one of {', '.join(operators)}")
        if not _KEY.fullmatch(self.key):
            raise FieldError(field, f"{self.key!r} is not a label key; after any prefix/, {_NAME_RULE}")
        if self.operator in ("Gt", "Lt"):
            if not self._has_one_integer:
                raise FieldError(f"{field}.values", f"{self.operator} needs exactly one whole number")
            return
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            need = "takes no values" if self.values else "needs at least one value"
            raise FieldError(f"{field}.values", f"{self.operator} {need}")
        for value in self.values:
            if not _VALUE.fullmatch(value):
                raise FieldError(field, f"{value!r} is not a label value; {_NAME_RULE}")

    @property
    def _has_one_integer(self) -> bool:
        return len(self.values) == 1 and bool(_INTEGER.fullmatch(self.values[0]))


Selector: TypeAlias = tuple[Requirement, ...]
"""Requirements that must all hold. The empty one selects everything."""


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple([Requirement(key, "In", (value,)) for key, value in sorted(labels.items())])


def matches(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class LabelSelector(Model):
    match_labels: Labels = NO_LABELS
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def requirements(self) -> Selector:
        return equal_to(self.match_labels) + self.match_expressions

    def validate(self, field: str) -> None:
        for requirement in equal_to(self.match_labels):
            requirement.validate(f"{field}.matchLabels")
        for index, requirement in enumerate(self.match_expressions):
            requirement.validate(f"{field}.matchExpressions[{index}]")


class NodeSelectorTerm(Model):
    """All of its requirements must hold. With none, it selects no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Model):
    """Any one term must hold."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
