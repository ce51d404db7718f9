"""The content of nodes: their ids' character trigrams and sentence embeddings, and their features.

`content_regression` maps these to embeddings, for nodes that are rare or absent in training.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hyperset_core.data.hypergraph import SIDES, NodeHypergraph, Pairs
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.errors import InputError, Option
from hyperset_core.features.tfidf import (
    build_trigram_matrix,
    compute_idf,
    extract_trigram_keys,
    lookup_trigram_indices,
)
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_training.catsetmat.fitted_model import FittedMatcher, SideFlags
from hyperset_training.features import FittedFeatures
from hyperset_training.matrices import (
    compute_leave_one_out_r2,
    compute_truncated_svd,
    to_compact_csr,
)
from hyperset_training.sentences import TextEncoder, build_embedding_cache, is_natural_language

MAX_TRIGRAMS = 2**15
RIDGE_PENALTY = 4
PROBE_NODE_COUNT = 400  # a side's most frequent ids, which decide whether to encode the others
MIN_PROBE_R2_GAIN = 0.01
MAX_PCA_NODES = 5_000  # per side
SENTENCE_COMPONENT_COUNT = 128

# The budget of id characters that the sentence encoder reads for each side.
ENCODED_CHARACTERS_PER_PAIR = 80
MIN_ENCODED_CHARACTERS = 50_000
MAX_ENCODED_CHARACTERS = 500_000

type SideFeatures = tuple[NodeHypergraph | None, NodeHypergraph | None]


@dataclass(frozen=True)
class ContentSources:
    """The types of content that a model uses."""

    ids: bool = False  # character trigrams
    text: SideFlags = False, False  # sentence embeddings
    features: bool = False

    @property
    def names(self) -> list[str]:
        """The enabled sources, as the manifest names them."""
        flags = {"ids": self.ids, "text": any(self.text), "features": self.features}
        return [name for name, is_enabled in flags.items() if is_enabled]

    @property
    def view_count(self) -> int:
        """The trained view, plus the ridge regression, trigram and sentence views that apply."""
        optional_views = [bool(self.names), self.ids, any(self.text)]
        return 1 + optional_views.count(True)


class FeatureMatrix:
    """The features in `graph`, aligned with `node_names`, the nodes of the side `side_name`."""

    def __init__(self, graph: NodeHypergraph | None, node_names: list[str], side_name: str) -> None:
        self.names = [node.name for node in graph.nodes] if graph else []
        self.matrix = (  # [graph nodes, columns]
            FittedFeatures(graph).matrix if graph else sparse.csr_array((0, 0), dtype=np.float32)
        )
        row_by_name = {name: row for row, name in enumerate(self.names)}
        self.node_rows = np.array([row_by_name.get(name, -1) for name in node_names])
        zero_row = sparse.csr_array((1, self.matrix.shape[1]), dtype=np.float32)
        self.aligned_matrix = sparse.vstack([self.matrix, zero_row], format="csr")[self.node_rows]
        if graph and not self.aligned_matrix.nnz:
            raise InputError(
                t"{Option(f'{side_name}_features')}: None of its nodes has both features and the "
                t"id of a {side_name} node, such as {node_names[0]!r}. Check the ids, and the side."
            )


class NodeContent:
    """The content of a hypergraph's nodes, whose ids on each side are `node_names`."""

    def __init__(
        self,
        node_names: tuple[list[str], list[str]],
        features: SideFeatures = (None, None),
        sentence_encoder: TextEncoder | None = None,
    ) -> None:
        self.node_names = node_names
        self.sentence_encoder = sentence_encoder
        self.has_features = any(features)
        side_trigrams = [extract_trigram_keys(names) for names in node_names]
        all_keys = np.concatenate([trigrams.values for trigrams in side_trigrams])
        keys, counts = np.unique(all_keys, return_counts=True)
        frequent_indices = np.sort(np.argsort(-counts, kind="stable")[:MAX_TRIGRAMS])
        node_count = sum(map(len, node_names))
        self.trigram_keys = keys[frequent_indices]
        self.trigram_idf = compute_idf(counts[frequent_indices], node_count).astype(np.float32)
        self.trigram_matrices: list[sparse.csr_array] = []  # for each side, [nodes, trigrams]
        for trigrams in side_trigrams:
            indices = lookup_trigram_indices(trigrams, self.trigram_keys)
            matrix = build_trigram_matrix(indices, self.trigram_idf)
            self.trigram_matrices.append(to_compact_csr(matrix))
        self.features = [
            FeatureMatrix(graph, names, side_name)
            for graph, names, side_name in zip(features, node_names, SIDES, strict=True)
        ]
        # By side: the indices of the encoded nodes, and their sentence embeddings.
        self.sentence_embeddings: dict[int, tuple[Ints, Floats]] = {}

    @cached_property
    def sentence_pca(self) -> tuple[Floats, Floats]:
        """The sentence embeddings' mean [width] and principal directions [width, components]."""
        samples = [vectors[:MAX_PCA_NODES] for _, vectors in self.sentence_embeddings.values()]
        embeddings = np.vstack(samples)
        mean = embeddings.mean(0)
        return mean, compute_truncated_svd(embeddings - mean, SENTENCE_COMPONENT_COUNT, 0)[1]

    def try_encode_ids(self, side: int, fitted: FittedMatcher, pairs: Pairs) -> bool:
        """Compute sentence embeddings of the ids on `side` if useful. Return whether it has any.

        The ids must be natural language and, on a large side, improve on trigrams as predictors of
        `fitted`'s embeddings. `pairs` is passed to `encode_ids`.
        """
        if side in self.sentence_embeddings:
            return True
        encoder = self.sentence_encoder
        names = self.node_names[side]
        probe_nodes = fitted.known_nodes.nodes[side][:PROBE_NODE_COUNT]
        probe_names = [names[node] for node in probe_nodes]
        if not (encoder and is_natural_language(probe_names) and encoder.is_available):
            return False
        if len(names) > 2 * PROBE_NODE_COUNT:
            embeddings = encoder.encode_texts(probe_names, f"Trying the {SIDES[side]} ids as text")
            if self._compute_r2_gain(side, fitted, probe_nodes, embeddings) < MIN_PROBE_R2_GAIN:
                return False
        self.encode_ids(side, pairs)
        return True

    def encode_ids(self, side: int, pairs: Pairs) -> None:
        """Encode the most frequent ids on `side` of `pairs`, within a budget of characters."""
        assert self.sentence_encoder
        names = self.node_names[side]
        nodes = np.argsort(-np.bincount(pairs.sides[side].values), kind="stable")
        character_budget = np.clip(
            ENCODED_CHARACTERS_PER_PAIR * len(pairs), MIN_ENCODED_CHARACTERS, MAX_ENCODED_CHARACTERS
        )
        nodes = nodes[np.cumsum([len(names[node]) for node in nodes]) <= character_budget]
        texts = [names[node] for node in nodes]
        embeddings = self.sentence_encoder.encode_texts(texts, f"Reading the {SIDES[side]} ids")
        self.sentence_embeddings[side] = nodes, embeddings
        self.__dict__.pop("sentence_pca", None)  # invalidates the cached property

    def build_sentence_cache(self, text_sides: SideFlags) -> Arrays:
        """Return the `build_embedding_cache` arrays of the encoded ids on `text_sides`, if any."""
        texts = []
        embedding_blocks = []
        for side, (nodes, embeddings) in self.sentence_embeddings.items():
            if text_sides[side]:
                texts += [self.node_names[side][node] for node in nodes]
                embedding_blocks.append(embeddings)
        return build_embedding_cache(texts, np.vstack(embedding_blocks)) if texts else {}

    def _compute_r2_gain(
        self, side: int, fitted: FittedMatcher, nodes: Ints, sentence_embeddings: Floats
    ) -> float:
        """Return the leave-one-out R² that `sentence_embeddings` add to the trigrams of `nodes`.

        The targets are `fitted`'s trained embeddings, of which `nodes` are the first on `side`.
        """
        first_row = side * fitted.known_nodes.counts[0]
        targets = l2_normalize(fitted.tables["vectors"][first_row : first_row + len(nodes), 0])
        centered = l2_normalize(sentence_embeddings - sentence_embeddings.mean(0))
        trigrams = self.trigram_matrices[side][nodes]
        trigram_kernel = (trigrams @ trigrams.T).toarray()
        combined_kernel = trigram_kernel + centered @ centered.T
        combined_r2 = compute_leave_one_out_r2(combined_kernel, targets, RIDGE_PENALTY)
        return combined_r2 - compute_leave_one_out_r2(trigram_kernel, targets, RIDGE_PENALTY)
