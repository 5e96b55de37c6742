import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.codec import FieldError
from berth.api.selectors import NODE_OPERATORS, Requirement, matches
from berth.columns import LabelTable


@pytest.mark.parametrize(
    ("operator", "values", "accepted"),
    [
        ("In", ("3", ""), {"3", ""}),
        ("NotIn", ("3",), {None, "", "10", "x"}),
        ("Exists", (), {"", "3", "10", "x"}),
        ("DoesNotExist", (), {None}),
        ("Gt", ("3",), {"10"}),
        ("Lt", ("10",), {"3"}),
        ("Lt", ("ten",), set()),
        ("Like", ("3",), set()),
    ],
)
def test_operators(operator, values, accepted):
    requirement = Requirement("key", operator, values)
    assert set(filter(requirement.accepts, [None, "", "3", "10", "x"])) == accepted


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        (Requirement("a", "in", ("b",)), "operator: 'in' is not one of In"),
        (Requirement("a", "In"), "needs at least one value"),
        (Requirement("a", "Exists", ("b",)), "takes no values"),
        (Requirement("a b", "Exists"), "not a label key"),
        (Requirement("a", "In", ("http://b",)), "not a label value"),
        (Requirement("a", "Gt", ("1", "2")), "exactly one whole number"),
    ],
)
def test_invalid_requirements(requirement, message):
    with pytest.raises(FieldError, match=message):
        requirement.validate("selector", NODE_OPERATORS)


KEYS, VALUES = st.sampled_from("ab"), st.integers(0, 9).map(str)
LABELS = st.dictionaries(KEYS, VALUES)
REQUIREMENTS = st.builds(Requirement, KEYS, st.sampled_from(NODE_OPERATORS), st.tuples(VALUES))


@given(st.lists(st.tuples(st.integers(0, 1), LABELS, st.lists(REQUIREMENTS, max_size=2)), min_size=10))
def test_columns_agree_with_matching_row_by_row(changes):
    rows = [{}, {}]
    table = LabelTable(rows)
    for row, labels, selector in changes:
        table[row] = rows[row] = labels
        assert table.select(selector).tolist() == [matches(selector, labels) for labels in rows]
