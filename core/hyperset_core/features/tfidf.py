"""TF-IDF weights, and the character trigram features of ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hyperset_core.data.ragged import Floats, Ints, Ragged, compute_offsets, concat_ranges


def compute_idf(counts: NDArray[Any], document_count: int) -> NDArray[Any]:
    """Return the smoothed inverse document frequency for each of `counts`, as scikit-learn does.

    The result is at least 1, even where repeats make a count exceed `document_count`.
    """
    return np.log((1 + document_count) / (1 + counts)).clip(0) + 1


def extract_trigram_keys(names: Sequence[str]) -> Ragged:
    """Return the character trigrams of each of `names`, lowercased and padded with spaces.

    A key packs three code points of 21 bits into an int64.
    """
    padded_names = [f" {name.lower()} " for name in names]
    utf32_bytes = "".join(padded_names).encode("utf-32-le", "surrogatepass")
    code_points = np.frombuffer(utf32_bytes, np.uint32).astype(np.int64)
    lengths = np.fromiter(map(len, padded_names), np.int64, len(padded_names))
    starts = concat_ranges(compute_offsets(lengths)[:-1], lengths - 2)
    keys = code_points[starts] << 42 | code_points[starts + 1] << 21 | code_points[starts + 2]
    return Ragged(compute_offsets(lengths - 2), keys)


def lookup_trigram_indices(trigram_keys: Ragged, vocabulary_keys: Ints) -> Ragged:
    """Return the indices of `trigram_keys` in the sorted `vocabulary_keys`, omitting the absent."""
    indices = vocabulary_keys.searchsorted(trigram_keys.values)
    known_mask = vocabulary_keys.take(indices, mode="clip") == trigram_keys.values
    return Ragged(trigram_keys.offsets, indices).filter_values(known_mask)


def compute_trigram_weights(trigram_indices: Ragged, idf: Floats) -> Floats:
    """Return the TF-IDF weight of each value of `trigram_indices`, L2-normalized per row."""
    weights = idf[trigram_indices.values]
    segment_ids = trigram_indices.segment_ids
    weights /= np.sqrt(np.bincount(segment_ids, weights**2))[segment_ids]
    return weights


def build_trigram_matrix(trigram_indices: Ragged, idf: Floats) -> sparse.csr_array:
    """Return the normalized TF-IDF weights of `trigram_indices` as a sparse [ids, trigrams]."""
    weights = compute_trigram_weights(trigram_indices, idf)
    return sparse.csr_array(
        (weights, trigram_indices.values, trigram_indices.offsets), (len(trigram_indices), len(idf))
    )
