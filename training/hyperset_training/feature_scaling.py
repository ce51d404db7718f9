"""Fitting the shift, scale and weight of each modality's columns."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hyperset_core.data.ragged import Floats
from hyperset_core.features.blocks import ModalityBlock
from hyperset_core.features.columns import (
    GROUP_PREFIX,
    SENTENCE_PREFIX,
    TRIGRAM_PREFIX,
)
from hyperset_core.features.encoder import FeatureEncoder, Modality
from hyperset_core.features.tfidf import compute_idf

MAX_COLUMNS = 2**16  # of a sparse modality; the most frequent are kept
MAX_SHORT_VECTOR_DIM = 16  # L2-normalizing a vector this short would discard its magnitude
DENSITY_THRESHOLD = 0.25  # the fraction of nonzeros above which a modality is dense
MAX_SAMPLE_ELEMENTS = 2**24  # of a dense modality, from the first nodes, which are in random order
MIN_SAMPLE_ROWS = 100
PRESENCE_INDICATOR_VALUE = 0.5  # of the column that indicates that a node has a dense modality
LEXICAL_WEIGHT = 0.4  # of a text's words and trigrams, if it also has a sentence embedding
SENTENCE_EMBEDDING_WEIGHT = 1.4

type Float64s = NDArray[np.float64]


def fit_encoder(blocks: Mapping[str, ModalityBlock]) -> FeatureEncoder:
    """Return an encoder for the modalities in `blocks` that at least one node has."""
    modalities: list[Modality] = []
    shifts = [np.empty(0)]
    scales = [np.empty(0)]
    column_offset = 0
    group_column_count = sum(name.startswith(GROUP_PREFIX) for name in blocks)
    for name, block in sorted(blocks.items()):
        if not block.presence_mask.any():
            continue
        is_dense, shift, scale = _fit_modality(block)
        modality = Modality(name, column_offset, block.values.shape[1], is_dense)
        if name.startswith(SENTENCE_PREFIX):
            modality = replace(modality, weight=SENTENCE_EMBEDDING_WEIGHT)
        elif name.startswith(GROUP_PREFIX):  # together they have norm 1, like the categories
            modality = replace(modality, weight=group_column_count**-0.5)
        elif SENTENCE_PREFIX + name.removeprefix(TRIGRAM_PREFIX) in blocks:
            modality = replace(modality, weight=LEXICAL_WEIGHT)
        modalities.append(modality)
        shifts.append(shift)
        scales.append(scale)
        column_offset += len(scale)
    return FeatureEncoder(modalities, np.concatenate(shifts), np.concatenate(scales))


def _fit_modality(block: ModalityBlock) -> tuple[bool, Float64s, Float64s]:
    """Return whether `block` is dense, and each column's shift and scale.

    A dense modality has one extra column, the presence indicator.
    """
    node_count, dim = block.values.shape
    present_count = int(block.presence_mask.sum())
    is_sparse = sparse.issparse(block.values)
    if (
        dim <= MAX_SHORT_VECTOR_DIM
        or not is_sparse
        or block.values.nnz > DENSITY_THRESHOLD * present_count * dim
    ):
        sample_size = max(MIN_SAMPLE_ROWS, MAX_SAMPLE_ELEMENTS // dim)
        sample = block.values[np.flatnonzero(block.presence_mask)[:sample_size]]
        if is_sparse:
            sample = sample.toarray()
        mean, scale = _fit_standardization(sample.astype(float))
        indicator_scale = PRESENCE_INDICATOR_VALUE if present_count < node_count else 0.0
        return True, np.append(mean, 0), np.append(scale, indicator_scale)

    # The scale is the IDF over the geometric mean of the column's nonzero magnitudes, so that it
    # does not depend on the column's unit.
    column_indices = block.values.indices
    log_magnitudes = np.log(abs(block.values.data.astype(float)))
    counts = np.bincount(column_indices, minlength=dim)
    log_sums = np.bincount(column_indices, log_magnitudes, dim)
    geometric_means = np.exp(log_sums / np.maximum(counts, 1))
    idf = compute_idf(counts, present_count)
    scale = np.divide(idf, geometric_means, out=np.zeros(dim), where=counts > 0)
    scale[np.argsort(-counts, kind="stable")[MAX_COLUMNS:]] = 0
    return False, np.zeros(dim), scale


def _fit_standardization(matrix: Floats) -> tuple[Float64s, Float64s]:
    """Return each column's mean and inverse standard deviation, or 0 for a constant column.

    Columns are winsorized at 1%, so that a sentinel like 9999 does not dominate. Sorts `matrix`,
    [rows, columns], in place.
    """
    matrix.sort(0)
    tail_size = min(math.ceil(len(matrix) / 100), len(matrix) // 10)
    low, high = matrix[tail_size], matrix[-1 - tail_size]
    # Clipping would make a rare indicator constant, so such a column is not clipped.
    matrix = np.where(low < high, matrix.clip(low, high), matrix)
    scale = np.divide(1, matrix.std(0), out=np.zeros(len(low)), where=matrix[0] < matrix[-1])
    return matrix.mean(0), scale
