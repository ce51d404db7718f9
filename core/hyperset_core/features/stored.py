"""Serialization of stored nodes' raw features as bundle arrays, which explanations read."""

from collections.abc import Sequence

import numpy as np
from pydantic_core import from_json, to_json
from scipy import sparse

from hyperset_core.data.hypergraph import Vector
from hyperset_core.data.ragged import Arrays, Bools, compute_offsets
from hyperset_core.features.blocks import ModalityBlock
from hyperset_core.features.columns import ColumnVectorizer, FeatureRow

MAX_RELATIVE_ERROR = 1e-14  # of a number that was saved with 15 digits


def serialize_feature_rows(
    columns: ColumnVectorizer, rows: Sequence[FeatureRow], blocks: dict[str, ModalityBlock]
) -> Arrays:
    """Return `rows` as bundle arrays. Their vectors are read from the matching `blocks`."""
    texts = [to_json(row.texts) if row.texts else b"" for row in rows]
    arrays: Arrays = {
        "raw_numbers": np.array([row.numbers for row in rows], np.float64),
        "raw_texts": np.frombuffer(b"".join(texts), np.uint8),
        "raw_text_starts": compute_offsets(np.array([len(text) for text in texts], np.int64)),
    }
    for index, name in enumerate(columns.vector_dims):
        values, presence_mask = blocks[name]
        arrays[f"raw{index}_present"] = presence_mask
        if sparse.issparse(values):
            arrays[f"raw{index}_starts"] = values.indptr
            arrays[f"raw{index}_columns"] = values.indices
            arrays[f"raw{index}_values"] = values.data
        else:
            arrays[f"raw{index}_values"] = values
    return arrays


def deserialize_feature_row(columns: ColumnVectorizer, arrays: Arrays, row: int) -> FeatureRow:
    """Return the features of the stored node at `row`, from the output of serialization."""
    text_start, text_stop = arrays["raw_text_starts"][row : row + 2]
    texts_json = arrays["raw_texts"][text_start:text_stop].tobytes()
    texts = from_json(texts_json) if texts_json else {}
    vectors = {}
    for index, (name, dim) in enumerate(columns.vector_dims.items()):
        values = arrays[f"raw{index}_values"]
        offsets = arrays.get(f"raw{index}_starts")
        if offsets is None:
            vectors[name] = Vector(dim, None, values[row])
        elif arrays[f"raw{index}_present"][row]:
            entries = slice(offsets[row], offsets[row + 1])
            vectors[name] = Vector(dim, arrays[f"raw{index}_columns"][entries], values[entries])
    # NumPy scalars keep the bundle's precision, which is float32 in older bundles.
    return FeatureRow(list(arrays["raw_numbers"][row]), texts, vectors)


def _match_numbers(query: FeatureRow, stored: FeatureRow) -> Bools:
    """Return whether each number is equal in `query` and `stored`, at the stored precision.

    A fraction also equals its rounding to float32, because a frame may hold either.
    """
    stored_numbers = np.array(stored.numbers)
    query_numbers = np.array(query.numbers, stored_numbers.dtype)
    equal_mask = np.isclose(query_numbers, stored_numbers, MAX_RELATIVE_ERROR, 0, equal_nan=True)
    for exact, rounded in ((query_numbers, stored_numbers), (stored_numbers, query_numbers)):
        equal_mask |= (exact.astype(np.float32) == rounded) & (rounded % 1 != 0)
    return equal_mask


def is_same_row(query: FeatureRow, stored: FeatureRow) -> bool:
    """Return whether `query` equals `stored`."""
    if query.texts != stored.texts or query.vectors != stored.vectors:
        return False
    return bool(_match_numbers(query, stored).all())


def is_row_subset(query: FeatureRow, stored: FeatureRow) -> bool:
    """Return whether every feature that `query` has is equal in `stored`."""
    return (
        query.texts.items() <= stored.texts.items()
        and query.vectors.items() <= stored.vectors.items()
        and bool((np.isnan(query.numbers) | _match_numbers(query, stored)).all())
    )
