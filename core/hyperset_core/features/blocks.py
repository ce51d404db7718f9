"""The unscaled values of one modality for a batch of nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hyperset_core.data.hypergraph import Vector
from hyperset_core.data.ragged import Bools, Floats, Ragged, compute_offsets


class ModalityBlock(NamedTuple):
    """The values of one modality for a batch of nodes."""

    values: Any  # [nodes, dim], dense or sparse
    presence_mask: Bools  # [nodes]


type EncodeTexts = Callable[[list[str]], Floats]


def embed_sentences(texts: list[str], encode: EncodeTexts, dim: int = 0) -> ModalityBlock:
    """Return the embeddings of `texts`, zero for an empty one. `dim` is used if all are empty."""
    presence_mask = np.array([bool(text) for text in texts], bool)
    nonempty_texts = [text for text in texts if text]
    embeddings = encode(nonempty_texts) if nonempty_texts else np.empty((0, dim))
    values = np.zeros((len(texts), embeddings.shape[1]), np.float32)
    values[presence_mask] = embeddings
    return ModalityBlock(values, presence_mask)


def build_count_block(token_indices: list[list[int]], dim: int) -> ModalityBlock:
    """Return the sublinear term frequencies, `1 + log(count)`, as a sparse [nodes, dim]."""
    from scipy import sparse  # deferred, as importing data does not need it

    tokens = Ragged.from_rows(token_indices)
    ones = np.ones(len(tokens.values), np.float32)
    counts = sparse.csr_array((ones, tokens.values, tokens.offsets), (len(token_indices), dim))
    counts.sum_duplicates()
    counts.data = 1 + np.log(counts.data)
    return ModalityBlock(counts, counts.indptr[1:] > counts.indptr[:-1])


def build_vector_block(vectors: list[Vector | None], dim: int) -> ModalityBlock:
    """Stack `vectors` as [nodes, dim], which is dense only if all are present and dense."""
    present_vectors = [vector for vector in vectors if vector is not None]
    presence_mask = np.array([vector is not None for vector in vectors], bool)
    value_rows = [vector.values for vector in present_vectors]
    is_complete = len(present_vectors) == len(vectors)
    if is_complete and all(vector.indices is None for vector in present_vectors):
        return ModalityBlock(np.array(value_rows).reshape(-1, dim), presence_mask)
    sizes = np.zeros(len(vectors), np.int64)
    sizes[presence_mask] = [len(row) for row in value_rows]
    values = np.concatenate([np.empty(0, np.float32), *value_rows])
    column_rows = (vector.column_indices for vector in present_vectors)
    columns = np.concatenate([np.empty(0, np.int32), *column_rows])
    from scipy import sparse

    matrix = sparse.csr_array((values, columns, compute_offsets(sizes)), (len(vectors), dim))
    return ModalityBlock(matrix, presence_mask)
