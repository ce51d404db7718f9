"""The drift of a feature: the distance between its histograms in two samples of records."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Annotated, TypedDict

import numpy as np
from pydantic import Field

from hyperset_core.data.groups import parse_group_ids
from hyperset_core.data.hypergraph import Feature, NodeHypergraph, Vector
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.options import ColumnType

MIN_RECORD_COUNT = 30  # for any statistic
MAX_BIN_COUNT = 100  # the most frequent values; all others share one more bin
QUANTILES = np.linspace(0.1, 0.9, 9)
PROJECTION_COUNT = 4
PERMUTATION_COUNT = 30
MIN_DRIFT = 0.1
MIN_DRIFT_Z_SCORE = 4  # high, as every feature is tested

type BinKeys = Collection[Hashable]  # the bins of one record; empty for a missing value


class FeatureDrift(TypedDict):
    feature: str
    distance: Annotated[
        float, Field(description="Total variation distance, from 0 to 1, less its sampling noise.")
    ]
    has_drifted: bool


def measure_feature_drift(
    feature: str, records: Sequence[BinKeys], reference_count: int
) -> FeatureDrift:
    """Return the drift of `feature` from the first `reference_count` of `records` to the others.

    The sampling noise is the distance between random partitions of `records`.
    """
    key_counts = Counter(key for keys in records for key in keys)
    bin_by_key = {
        key: index for index, (key, _) in enumerate(key_counts.most_common(MAX_BIN_COUNT))
    }
    other_bin, missing_bin = len(bin_by_key), len(bin_by_key) + 1
    histograms = np.zeros((len(records), missing_bin + 1))
    for histogram, keys in zip(histograms, records, strict=True):
        if not keys:
            histogram[missing_bin] = 1
        for key in keys:
            histogram[bin_by_key.get(key, other_bin)] += 1 / len(keys)
    weights = np.full(len(records), 1 / (len(records) - reference_count))
    weights[:reference_count] = -1 / reference_count
    rng = np.random.default_rng(0)
    partitions = np.array([weights, *(rng.permutation(weights) for _ in range(PERMUTATION_COUNT))])
    distances = abs(partitions @ histograms).sum(1) / 2
    null_distances = distances[1:]
    excess = max(0.0, float(distances[0] - null_distances.mean()))
    return {
        "feature": feature,
        "distance": excess,
        "has_drifted": excess > max(MIN_DRIFT, MIN_DRIFT_Z_SCORE * float(null_distances.std())),
    }


def measure_node_drift(
    graph: NodeHypergraph, reference_rows: Ints, new_rows: Ints
) -> list[FeatureDrift]:
    """Return each feature's drift from the nodes of `graph` at `reference_rows` to `new_rows`.

    Dates and the time column are omitted, as they always drift.
    """
    nodes = [graph.nodes[row] for row in (*reference_rows.tolist(), *new_rows.tolist())]
    drifts = []
    for name in dict.fromkeys(name for node in nodes for name in node.features):
        column_type = graph.column_types.get(name)
        if column_type == ColumnType.DATE or name == graph.schema.time_column:
            continue
        values = [node.features.get(name) for node in nodes]
        records: Sequence[BinKeys]
        if name in graph.schema.group_columns:
            records = [() if value is None else parse_group_ids(str(value)) for value in values]
        elif column_type == ColumnType.TEXT:
            records = [re.findall(r"\w+", str(value or "").lower()) for value in values]
        elif column_type == ColumnType.CATEGORICAL:
            records = [() if value is None else (value,) for value in values]
        else:
            records = _bin_by_quantile(_project_features(values))
        drifts.append(measure_feature_drift(name, records, len(reference_rows)))
    return drifts


def _project_features(values: Sequence[Feature | None]) -> Floats:
    """Return [values, 1] numbers, or random projections of vectors. A missing value is NaN."""
    dim = max((value.dim for value in values if isinstance(value, Vector)), default=0)
    if not dim:
        return np.array([[value if isinstance(value, int | float) else np.nan] for value in values])
    directions = np.random.default_rng(0).standard_normal((dim, PROJECTION_COUNT), np.float32)
    projections = np.full((len(values), PROJECTION_COUNT), np.nan)
    for index, value in enumerate(values):
        if isinstance(value, Vector):
            projections[index] = value.values @ directions[value.column_indices]
    return projections


def _bin_by_quantile(values: Floats) -> list[BinKeys]:
    """Return, for each row of `values`, each column's index and decile. A row of NaN has none."""
    presence_mask = ~np.isnan(values).any(1)
    if not presence_mask.any():
        return [()] * len(values)
    boundaries = np.quantile(values[presence_mask], QUANTILES, axis=0)
    # Counting both comparisons gives a value that equals a boundary a bin of its own.
    bins = (values[:, None] > boundaries).sum(1) + (values[:, None] >= boundaries).sum(1)
    return [
        list(enumerate(row)) if is_present else ()
        for row, is_present in zip(bins.tolist(), presence_mask, strict=True)
    ]
