from fractions import Fraction

import pytest

from berth.api.quantity import ResourceList, parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("500m", Fraction(1, 2)),
        ("215000000n", Fraction(215, 1000)),
        ("5u", Fraction(5, 10**6)),
        ("1E3", 1000),
        ("1E", 10**18),
        ("12e-1", Fraction(6, 5)),
        ("1.5Gi", 3 * 2**29),
        (".5k", 500),
        ("+2.", 2),
    ],
)
def test_quantities_are_exact(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "1GB", "1K", "1gi", "1,5", "1 Gi", "1e3m", "1e999999999", "٣", "9" * 999]
)
def test_other_spellings_are_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


def test_resource_lists_round_up_to_thousandths():
    resources = ResourceList.from_json({"cpu": "0.1m", "memory": 1024, "example.com/x": 0.1})
    assert dict(resources) == {"cpu": 1, "memory": 1_024_000, "example.com/x": 100}
    assert ResourceList.from_json(resources.to_json()) == resources


def test_a_negative_amount_is_refused():
    with pytest.raises(ValueError, match="cpu: -1 is negative"):
        ResourceList.from_json({"cpu": -1})
