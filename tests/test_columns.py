"""The shortcuts for large clusters give what a plain look-up gives."""

import numpy as np
import pytest

from berth.columns import Categorical
from berth.schedule.core.counts import Tally
from berth.schedule.core.scheduler import _any_of, _totals

ROWS = 20_000


@pytest.mark.parametrize("values", [1, 5, 200, 700, ROWS])
@pytest.mark.parametrize("marked", [0, 3, 40, 500])
def test_values_by_code_reach_their_rows(values, marked):
    random = np.random.default_rng(values + marked)
    column = Categorical(random.integers(values, size=ROWS).tolist(), None)
    for row in range(2):
        table = np.zeros(column.size, np.int8)
        table[random.integers(column.size, size=marked)] = random.integers(1, 101, marked)
        for each in table, table > 0:
            assert (column.expand(each) == each[column.codes]).all()
        rows = random.random(ROWS) < marked / ROWS
        assert column.among(rows).nonzero()[0].tolist() == np.unique(column.codes[rows]).tolist()
        column[row] = -1


def test_a_tally_is_the_same_while_it_is_sparse_and_once_it_is_dense():
    random, tally, counts = np.random.default_rng(0), Tally(500, {}), np.zeros(500, np.int32)
    domains, among = Categorical([None, *(row % 7 for row in range(499))], None), random.random(500) < 0.7
    for row in random.integers(500, size=300).tolist():
        tally.add(row, pods := -1 if counts[row] and random.random() < 0.5 else 1)
        counts[row] += pods
        expected = np.bincount(domains.codes, counts * among * (domains.codes > 0))
        assert (tally.by_domain(domains, among) == expected).all()
        assert (tally.near(domains) == np.isin(domains.codes, domains.codes[1:][counts[1:] > 0])).all()
    assert (tally.column == counts).all()


@pytest.mark.parametrize("share", [0.0005, 0.5, 1])
def test_each_tied_row_is_as_likely(share):
    rows = np.random.default_rng(0).random(ROWS) < share
    listed = rows.nonzero()[0]
    for draw in np.linspace(0, 0.999999, 50):
        assert _any_of(rows, draw) == listed[int(draw * len(listed))]


@pytest.mark.parametrize("weights", [(1, 1), (2, 1), (600, 55), (600, 56), (10**6, 1)])
def test_totals_never_overflow(weights):
    scores = np.array([100, 0, 100, -7], np.int8), np.array([100, 0, 3, 9000], np.int32)
    totals = _totals(list(zip("ab", weights, scores, strict=True)), np.array([True, True, True, False]))
    assert totals.tolist() == [1 + 100 * sum(weights), 1, 1 + 100 * weights[0] + 3 * weights[1], 0]
