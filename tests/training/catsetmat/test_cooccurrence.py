import numpy as np
import pytest
from scipy import sparse

from hyperset_training.catsetmat import cooccurrence


@pytest.mark.parametrize(
    ("density", "slots_per_entry"), [(0, 2.3), (0.02, 2.3), (1, 2.3), (0.3, 0.5)]
)
def test_hash_table_holds_exactly_the_counts(monkeypatch, density, slots_per_entry):
    """With fewer slots than entries, the table must grow."""
    monkeypatch.setattr(cooccurrence, "SLOTS_PER_ENTRY", slots_per_entry)
    rng = np.random.default_rng(0)
    expected = rng.integers(1, 99, (2, 70, 70)) * (rng.random((2, 70, 70)) < density)
    channels = [sparse.csr_array(counts, dtype=np.float32) for counts in expected]
    tables = cooccurrence.build_count_tables(channels, rng)
    actual = np.zeros((2, 70, 70))
    for row, column in np.ndindex(70, 70):
        for slot in (tables["first_slots"][row] + column, tables["second_slots"][row] + column):
            if tables["slot_owners"][slot] == row:
                actual[:, row, column] += tables["slot_counts"][slot]
    assert np.array_equal(actual, expected)
