"""The content embeddings of sets of unknown nodes, from their tokens and sentence embeddings.

Shapes: S sets (left and right alternate), T tokens in all, V content views, D embedding
dimensions, W sentence embedding dimensions.
"""

from typing import NamedTuple

from torch import Tensor

from hyperset_training.operators import scatter_add_rows


class ContentInputs(NamedTuple):
    """The content of each set's unknown members."""

    tokens: Tensor  # [T] rows of `ContentTables.token_embeddings`
    token_weights: Tensor  # [T]
    segment_ids: Tensor  # [T] index of each token's set
    initial_sums: Tensor  # [S, V, D]
    sentence_sums: Tensor | None  # [S, W + 1] sum of sentence embeddings, then their count


class ContentTables(NamedTuple):
    """The weights that `catsetmat.content_regression` fits."""

    token_embeddings: Tensor  # [vocabulary, V, D]
    sentence_projections: Tensor | None  # [sides, W + 1, V * D]


def pool_content(inputs: ContentInputs, tables: ContentTables) -> Tensor:
    """Return each set's content embedding, [S, V, D].

    It is initial_sum + Σ_t weight_t token_embedding_t + sentence_sum · sentence_projection_side.
    """
    embeddings = tables.token_embeddings.index_select(0, inputs.tokens).float()
    weighted_embeddings = embeddings * inputs.token_weights.view(-1, 1, 1)
    sums = scatter_add_rows(inputs.initial_sums, inputs.segment_ids, weighted_embeddings)
    projections = tables.sentence_projections
    if inputs.sentence_sums is None or projections is None:
        return sums
    sums_by_side = inputs.sentence_sums.view(-1, 2, int(projections.shape[1])).transpose(0, 1)
    projected = (sums_by_side @ projections).transpose(0, 1)
    _, view_count, dim = inputs.initial_sums.shape
    return sums + projected.reshape(-1, int(view_count), int(dim))
