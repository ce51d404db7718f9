"""Values in a list of dicts keep their meaning."""

from datetime import timedelta
from decimal import Decimal

import pandas as pd
import pytest

from hyperset_core.errors import InputError


def test_decimals_and_durations_are_numbers_under_any_decimal_separator(reader):
    records = [
        {"id": Decimal(10**20 + 1), "mass": Decimal("1.125"), "wait": timedelta(minutes=5)},
        {"id": "b", "features": {"mass": Decimal("2.000"), "wait": pd.Timedelta(days=1)}},
    ]
    nodes = reader({"decimal": ","}, nodes=records).nodes
    assert nodes[0].name == "100000000000000000001"
    assert [node.features for node in nodes] == [
        {"mass": 1.125, "wait": 300},
        {"mass": 2, "wait": 86_400},
    ]


@pytest.mark.parametrize("make_table", [list, pd.DataFrame])
@pytest.mark.parametrize("null", [float("nan"), pd.NA])
def test_a_null_label_among_zeros_and_ones_is_rejected(reader, make_table, null):
    records = [{"left": ["a"], "right": [label], "label": label} for label in (0, 1)]
    records.append({"left": ["b"], "right": ["y"], "label": null})
    with pytest.raises(InputError, match="row 2: label"):
        reader(pairs=make_table(records))


def test_a_null_node_label_means_unlabeled(reader):
    records = [{"id": "a", "label": "x"}, {"id": "b", "label": pd.NA}]
    assert [node.label for node in reader(nodes=records).nodes] == ["x", None]
