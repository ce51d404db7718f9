"""Ridge regression from the content of a set to the trained embedding of its pair.

The prediction is view 1, after the trained view 0. A random projection of the trigrams and the
principal components of the sentence embeddings follow as views of their own.
"""

from dataclasses import replace
from functools import cached_property
from operator import matmul
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from hyperset_core.data.hypergraph import SIDES, Pairs
from hyperset_core.data.ragged import Arrays, Bools, Floats, Ragged
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.inference.vocabulary import pack_strings
from hyperset_training.catsetmat.content_encoder import RIDGE_PENALTY, ContentSources, NodeContent
from hyperset_training.catsetmat.fitted_model import FittedMatcher, KnownNodes
from hyperset_training.catsetmat.models.pair_features import COSINE_SCALE, PairFeatureModelConfig
from hyperset_training.catsetmat.outlier_ids import (
    compute_coverage_threshold,
    compute_similarity_limit,
    sample_outlier_trigrams,
)
from hyperset_training.matrices import build_incidence_matrix, to_compact_csr

MAX_REGRESSION_PAIRS = 50_000
MAX_SOLVER_ITERATIONS = 8
SENTENCE_WEIGHT = 1.5  # relative to trigrams


class _SourceBlocks(NamedTuple):
    """One array for each content source. That of a disabled source has no input columns."""

    trigrams: Floats
    sentences: Floats
    features: Floats


class ContentRegression:
    """A `ContentEncoder` fitted from the `sources` of `pairs`' sets to `targets` [pairs, dim].

    `hyperset_core.inference.catsetmat.content_tokenizer` builds the inputs of its exported tables.
    """

    def __init__(
        self, content: NodeContent, sources: ContentSources, pairs: Pairs, targets: Floats
    ) -> None:
        self._content = content
        self._sources = sources
        self._pairs = pairs
        self._dim = targets.shape[1]
        self._weights = [
            self._fit_side(side, sets, targets) for side, sets in enumerate(pairs.sides)
        ]

    def embed_sets(self, side: int, sets: Ragged) -> Floats:
        """Return the sum over each of `sets` on `side`, [sets, views, dim], with view 0 zero."""
        return self._project_inputs(side, self._sum_inputs(side, sets))

    def sample_outlier_embeddings(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` pairs of synthetic ids' embeddings, [pairs, sides, views, dim].

        Their sentence embeddings are random directions, which are equal where the spelling is.
        """
        left, right = sample_outlier_trigrams(self._content, self._similarity_limit, count, rng)
        sentence_sums = np.empty((2, count, 0))
        if any(self._sources.text):
            mean, _ = self._content.sentence_pca
            vectors = l2_normalize(rng.standard_normal((2, count, len(mean))))
            cosines = left.multiply(right).sum(1).clip(0, 1)[:, None]
            vectors[1] = cosines * vectors[0] + np.sqrt(1 - cosines**2) * vectors[1]
            sentence_sums = np.dstack([vectors, np.ones((2, count))])
        embeddings = []
        for side, trigrams in enumerate((left, right)):
            no_features = sparse.csr_array((count, len(self._weights[side].features)))
            inputs = _SourceBlocks(trigrams, sentence_sums[side], no_features)
            embeddings.append(self._project_inputs(side, inputs))
        return np.stack(embeddings, 1)

    @cached_property
    def _similarity_limit(self) -> float:
        return compute_similarity_limit(self._content, self._pairs)

    def _project_inputs(self, side: int, input_sums: _SourceBlocks) -> Floats:
        """Return the [sets, views, dim] embeddings of `input_sums`, those of sets on `side`."""
        set_count = input_sums.trigrams.shape[0]
        sums = np.zeros((set_count, self._sources.view_count, self._dim), np.float32)
        for inputs, weights in zip(input_sums, self._weights[side], strict=True):
            if len(weights):
                flat_embeddings = inputs @ weights.reshape(len(weights), -1)
                sums[:, 1:] += flat_embeddings.reshape(-1, *weights.shape[1:])
        return sums

    def to_arrays(self, known_nodes: KnownNodes, scored_view_count: int) -> Arrays:
        """Return the arrays with which a bundle embeds the nodes that are not in `known_nodes`.

        A token is a trigram, or an unknown node that has features. The views after the first
        `scored_view_count` go into separate arrays, with tokens in float16.
        """
        content = self._content
        sources = self._sources
        trigram_slice = slice(None) if sources.ids else slice(0)
        arrays: Arrays = {
            "trigrams": content.trigram_keys[trigram_slice],
            "trigram_idf": content.trigram_idf[trigram_slice],
        }
        if sources.ids:
            arrays |= self._build_coverage_arrays()
        flat_width = (sources.view_count - 1) * self._dim
        token_tables = []
        sides = zip(SIDES, content.features, known_nodes.nodes, self._weights, strict=True)
        for side_name, features, nodes, weights in sides:
            feature_row_count = len(features.names) if sources.features else 0
            unknown_rows = np.setdiff1d(np.arange(feature_row_count), features.node_rows[nodes])
            unknown_names = (features.names[row] for row in unknown_rows)
            arrays |= pack_strings(f"{side_name}_featured", unknown_names)
            unknown_features = features.matrix[unknown_rows][:, : len(weights.features)]
            flat_embeddings = unknown_features @ weights.features.reshape(-1, flat_width)
            token_tables.append(weights.trigrams)
            token_tables.append(flat_embeddings.reshape(-1, *weights.features.shape[1:]))
        arrays["token_starts"] = np.cumsum([0, *map(len, token_tables[:-1])]).reshape(2, 2)
        arrays["text_sides"] = np.array(sources.text)

        token_embeddings = np.vstack(token_tables)
        sentence_weights = [weights.sentences for weights in self._weights]
        zero_weights = 0 * max(sentence_weights, key=len)
        projections = np.stack(
            [weights if len(weights) else zero_weights for weights in sentence_weights]
        )
        for prefix, views, dtype in (
            ("", np.s_[: scored_view_count - 1], np.float32),
            ("more_", np.s_[scored_view_count - 1 :], np.float16),
        ):
            arrays[f"{prefix}token_vectors"] = token_embeddings[:, views].astype(dtype)
            if any(sources.text):
                flat_projections = projections[:, :, views].reshape(*projections.shape[:2], -1)
                arrays[f"{prefix}sentence_maps"] = flat_projections.copy()
        if content.sentence_encoder and any(sources.text):
            arrays |= content.sentence_encoder.arrays
        return arrays

    def _build_coverage_arrays(self) -> Arrays:
        """Return the [sides, trigrams] mask of the trigrams in each side's ids, and the [sides]
        fraction of a new id's trigrams that must be among them for its content to count."""
        matrices = self._content.trigram_matrices
        node_names = self._content.node_names
        thresholds = map(compute_coverage_threshold, matrices, node_names, strict=True)
        return {
            "side_trigram_masks": np.array([matrix.sum(0) > 0 for matrix in matrices]),
            "min_trigram_coverages": np.array(list(thresholds), np.float32),
        }

    def _sum_inputs(self, side: int, sets: Ragged) -> _SourceBlocks:
        """Return each source summed over each of `sets`, [sets, columns].

        The last sentence column is the number of encoded members.
        """
        content = self._content
        incidence = to_compact_csr(build_incidence_matrix(sets, len(content.node_names[side])))
        trigrams: Floats = np.empty((len(sets), 0), np.float32)
        sentences = features = trigrams
        if self._sources.ids:
            trigrams = incidence @ content.trigram_matrices[side]
        if self._sources.text[side]:
            nodes, embeddings = content.sentence_embeddings[side]
            encoded_incidence = incidence[:, nodes]
            sentences = np.column_stack([encoded_incidence @ embeddings, encoded_incidence.sum(1)])
        if self._sources.features:
            features = incidence @ content.features[side].aligned_matrix
        return _SourceBlocks(trigrams, sentences, features)

    def _fit_side(self, side: int, sets: Ragged, targets: Floats) -> _SourceBlocks:
        """Return each source's weights for `side`, [columns, views - 1, dim]."""
        sources = self._sources
        dim = self._dim
        size_scales = sparse.diags_array(sets.sizes.clip(1).astype(np.float32) ** -0.5)
        inputs = _SourceBlocks(*(size_scales @ block for block in self._sum_inputs(side, sets)))
        centering = np.empty((0, 0), np.float32)
        if sources.text[side]:
            mean, _ = self._content.sentence_pca
            centering = np.vstack([np.eye(len(mean), dtype=np.float32), -mean])
            inputs = inputs._replace(sentences=SENTENCE_WEIGHT * inputs.sentences @ centering)
        solution = _SourceBlocks(*solve_ridge(list(inputs), targets))
        solution = solution._replace(sentences=SENTENCE_WEIGHT * centering @ solution.sentences)

        shape = sources.view_count - 1, dim
        weights = _SourceBlocks(*(np.zeros((len(block), *shape), np.float32) for block in solution))
        for source_weights, coefficients in zip(weights, solution, strict=True):
            source_weights[:, 0] = coefficients
        if sources.ids:  # the fixed seed gives both sides the same random projection
            rng = np.random.default_rng(0)
            projection = rng.standard_normal((len(weights.trigrams), dim), np.float32)
            weights.trigrams[:, 1] = projection / dim**0.5
        if sources.text[side]:
            directions = self._content.sentence_pca[1][:, :dim]
            weights.sentences[:, -1, : directions.shape[1]] = centering @ directions
        return weights


def fit_content_regression(
    content: NodeContent,
    sources: ContentSources,
    fitted: FittedMatcher,
    pairs: Pairs,
    excluded_masks: list[Bools] | None = None,
) -> ContentRegression:
    """Return a regression on `sources`, fitted on `fitted`'s subset of the hypergraph's `pairs`.

    `excluded_masks` has a boolean mask of each side's nodes to remove from the regression's inputs.
    """
    pairs = pairs.take(fitted.pair_indices[:MAX_REGRESSION_PAIRS])
    left_embeddings = l2_normalize(fitted.sum_trained_embeddings(pairs, 0))
    right_embeddings = l2_normalize(fitted.sum_trained_embeddings(pairs, 1))
    targets = left_embeddings + right_embeddings
    if excluded_masks:
        sides = zip(pairs.sides, excluded_masks, strict=True)
        pairs = Pairs(*(sets.filter_values(~mask[sets.values]) for sets, mask in sides))
    return ContentRegression(content, sources, pairs, targets - targets.mean(0))


def add_content_views(
    content: NodeContent, sources: ContentSources, fitted: FittedMatcher, pairs: Pairs
) -> FittedMatcher:
    """Return `fitted` with a content encoder for `sources`, and its views of the known nodes.

    `pairs` are all of the hypergraph's pairs.
    """
    if not sources.names:
        return fitted
    regression = fit_content_regression(content, sources, fitted, pairs)
    embeddings = np.vstack(
        [
            regression.embed_sets(side, Ragged(np.arange(len(nodes) + 1), nodes))
            for side, nodes in enumerate(fitted.known_nodes.nodes)
        ]
    )
    embeddings[:, 0] = fitted.tables["vectors"][:, 0]
    return replace(
        fitted,
        tables=fitted.tables | {"vectors": embeddings},
        content_encoder=regression,
        embedding_shape=embeddings.shape[1:],
    )


def split_scored_views(fitted: FittedMatcher, config: PairFeatureModelConfig) -> FittedMatcher:
    """Return `fitted` with its embedding table split into `config`'s scored views and the rest."""
    embeddings = fitted.tables["vectors"]
    norms = np.linalg.norm(embeddings[:, : config.member_view_count], axis=2) + 1e-6
    tables = {
        "vectors": np.ascontiguousarray(embeddings[:, : config.scored_view_count]),
        "more_vectors": embeddings[:, config.scored_view_count :].astype(np.float16),
        "scales": COSINE_SCALE / norms,
    }
    return replace(fitted, tables=fitted.tables | tables)


def solve_ridge(blocks: list[Floats], targets: Floats) -> list[Floats]:
    """Return the ridge coefficients of each of `blocks`, [block columns, outputs].

    `blocks` are column blocks of one design matrix, dense or sparse, and `targets` is [rows,
    outputs]. Conjugate gradients solve the normal equations of all outputs as one system.
    """
    right_hand_side = np.vstack([block.T @ targets for block in blocks])
    boundaries = np.cumsum([block.shape[1] for block in blocks[:-1]])

    def apply_normal_matrix(flat_weights: Floats) -> Floats:
        weights = flat_weights.reshape(right_hand_side.shape)
        predictions: Any = sum(map(matmul, blocks, np.split(weights, boundaries), strict=True))
        return np.vstack([block.T @ predictions for block in blocks]) + RIDGE_PENALTY * weights

    size = right_hand_side.size
    normal_matrix = LinearOperator((size, size), apply_normal_matrix, dtype=right_hand_side.dtype)
    solution, _ = cg(normal_matrix, right_hand_side.ravel(), maxiter=MAX_SOLVER_ITERATIONS)
    return np.split(solution.reshape(right_hand_side.shape), boundaries)
