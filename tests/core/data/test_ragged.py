import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hyperset_core.data.ragged import Ragged, compute_cross_indices, split_by_budget

integer_rows = st.lists(st.lists(st.integers(0, 30), max_size=6), max_size=8)


@given(integer_rows, st.data())
def test_operations_match_plain_lists(rows, data):
    ragged = Ragged.from_rows(rows)
    row_indices = data.draw(st.lists(st.sampled_from(range(len(rows))))) if rows else []
    assert list(ragged) == rows
    assert list(ragged.take(np.array(row_indices, int))) == [rows[index] for index in row_indices]
    assert list(ragged.truncate_rows(2)) == [row[:2] for row in rows]
    assert list(ragged.filter_values(ragged.values > 9)) == [
        [value for value in row if value > 9] for row in rows
    ]
    assert list(ragged.concat(ragged).slice(len(rows), 2 * len(rows))) == rows
    rebuilt = Ragged.from_entries(ragged.segment_ids[::-1], ragged.values[::-1], len(rows))
    assert list(rebuilt) == [sorted(row) for row in rows]


@given(integer_rows)
def test_cross_indices_enumerate_the_cartesian_product_of_each_row(rows):
    left = Ragged.from_rows(rows)
    right = Ragged.from_rows(rows[::-1])
    left_indices, right_indices = compute_cross_indices(left, right)
    expected = [
        (x, y)
        for left_row, right_row in zip(left, right, strict=True)
        for x in left_row
        for y in right_row
    ]
    assert (
        list(zip(left.values[left_indices], right.values[right_indices], strict=True)) == expected
    )


@given(st.lists(st.integers(1, 30), max_size=20))
def test_split_by_budget_covers_all_items_within_the_budget(costs):
    ranges = list(split_by_budget(np.array(costs, int), 20))
    assert [index for start, stop in ranges for index in range(start, stop)] == list(
        range(len(costs))
    )
    assert all(sum(costs[start : stop - 1]) < 20 for start, stop in ranges)
