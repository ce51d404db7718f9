"""The times of a hypergraph's nodes."""

from collections.abc import Sequence

import numpy as np

from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.ragged import Floats
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.features.numeric_columns import parse_numeric_feature


def parse_node_times(graph: NodeHypergraph, rows: Sequence[int], name: str) -> Floats:
    """Return the column `name` at `rows` as float64 numbers, with NaN where it is missing."""
    values = [graph.nodes[row].features.get(name) for row in rows]
    schema = graph.schema.features.get(name) or FeatureSchema(type=graph.column_types.get(name))
    times_by_value: dict[object, float] = {
        value: numbers[0]
        for value in set(values)
        if value is not None and (numbers := parse_numeric_feature(value, schema, name))
    }
    return np.array([times_by_value.get(value, np.nan) for value in values])
