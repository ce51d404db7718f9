"""Unknown members as weighted tokens, from which the model computes their content embeddings.

Each side's tokens are its ids' trigrams, and then its nodes that have features and were in no pair.
A side whose ids are encoded as text adds the sum of its sentence embeddings, and their count.

An id is an outlier if far fewer of its trigrams occur in its side's training ids than is typical
there. The model has no evidence about such strings, so only an outlier's stored features count.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Bools, Floats, Ints, Ragged
from hyperset_core.features.tfidf import (
    compute_trigram_weights,
    extract_trigram_keys,
    lookup_trigram_indices,
)
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.vocabulary import StringTable

MAX_RUN_TOKENS = 8_192  # a graph run allocates a few kB for each token
TOKENS_PER_ID = 16  # added to an id's trigram count, for its sentence vector and its pair's outputs
MAX_COVERAGE_TRIGRAMS = 16  # a longer id counts as this long, so that one familiar word suffices

type WeightedTokens = tuple[Ints, Floats, Ints]  # token indices, weights, and set indices


def split_by_token_count(
    sets: Sequence[Sequence[str]],
) -> Iterator[tuple[list[int], list[list[str]]]]:
    """Yield the ids of `sets` in chunks of at most `MAX_RUN_TOKENS` tokens, or of one id.

    A chunk is some indices into `sets`, and the chunk's ids of each of those sets. Both alternate
    between left and right, as `sets` does. A large set spans several chunks.
    """
    chunk: dict[int, list[str]] = {}
    token_count = 0
    for set_index, names in enumerate(sets):
        for name in names:
            id_token_count = len(name) + TOKENS_PER_ID
            if chunk and token_count + id_token_count > MAX_RUN_TOKENS:
                yield list(chunk), list(chunk.values())
                chunk = {}
                token_count = 0
            if set_index not in chunk:
                left_index = set_index - set_index % 2
                chunk |= {left_index: [], left_index + 1: []}
            chunk[set_index].append(name)
            token_count += id_token_count
    if chunk:
        yield list(chunk), list(chunk.values())


class ContentTokenizer:
    """Builds the inputs of the content graphs from a bundle's token tables."""

    def __init__(self, arrays: Arrays) -> None:
        self._trigram_keys = arrays["trigrams"]
        self._trigram_idf = arrays["trigram_idf"]
        # [sides, 2]: the first token index of a side's trigrams, and of its featured nodes.
        self._token_offsets = arrays["token_starts"]
        # A bundle without these has no outliers.
        self._side_trigram_masks = arrays.get("side_trigram_masks")
        self._min_coverages = arrays.get("min_trigram_coverages")
        self._featured_nodes = [StringTable(arrays, f"{side}_featured") for side in SIDES]
        self.is_text_side: list[bool] = arrays["text_sides"].tolist()
        self._sentence_width = arrays["sentence_maps"].shape[1] if any(self.is_text_side) else 0

    def tokenize_sets(
        self,
        sets: Sequence[Sequence[str]],
        encode_sentences: Callable[[list[str]], Chunked[Floats]],
    ) -> Chunked[Arrays]:
        """Return the graph inputs for the ids in `sets`, which alternate between left and right.

        `encode_sentences` maps ids to [ids, dim] embeddings. It is called only for a text side.
        """
        names = [name for members in sets for name in members]
        segment_ids = np.arange(len(sets)).repeat([len(members) for members in sets])
        no_tokens = segment_ids[:0], self._trigram_idf[:0], segment_ids[:0]
        token_groups: list[WeightedTokens] = [no_tokens]
        is_inlier = np.ones(len(names), bool)
        if len(self._trigram_keys):
            trigram_keys = extract_trigram_keys(names)
            trigram_indices = lookup_trigram_indices(trigram_keys, self._trigram_keys)
            is_inlier = self._find_inliers(trigram_indices, trigram_keys.sizes, segment_ids & 1)
            trigram_indices = trigram_indices.filter_values(is_inlier[trigram_indices.segment_ids])
            token_groups.append(self._tokenize_trigrams(trigram_indices, segment_ids))

        sentence_sums = np.zeros((len(sets), self._sentence_width), np.float32)
        for side, featured_nodes in enumerate(self._featured_nodes):
            if not (self.is_text_side[side] or len(featured_nodes)):
                continue
            member_indices = np.flatnonzero(segment_ids & 1 == side)
            inlier_indices = member_indices[is_inlier[member_indices]]
            if self.is_text_side[side] and len(inlier_indices):
                set_indices, starts, counts = np.unique(
                    segment_ids[inlier_indices], return_index=True, return_counts=True
                )
                texts = [names[index] for index in inlier_indices.tolist()]
                embeddings = yield from encode_sentences(texts)
                sentence_sums[set_indices, :-1] = np.add.reduceat(embeddings, starts)
                sentence_sums[set_indices, -1] = counts
            if len(featured_nodes):
                side_names = [names[index] for index in member_indices.tolist()]
                side_segment_ids = segment_ids[member_indices]
                token_groups.append(self._tokenize_featured(side, side_names, side_segment_ids))

        tokens, weights, token_segment_ids = zip(*token_groups, strict=True)
        return {
            "tokens": np.concatenate(tokens),
            "token_weights": np.concatenate(weights),
            "token_owners": np.concatenate(token_segment_ids),
            "sentences": sentence_sums,
        }

    def _find_inliers(self, trigram_indices: Ragged, trigram_counts: Ints, sides: Ints) -> Bools:
        """Return [ids], false for an outlier. `trigram_indices` has each id's known trigrams,
        `trigram_counts` also counts its other ones, and `sides` has its side."""
        if self._side_trigram_masks is None or self._min_coverages is None:
            return np.ones(len(sides), bool)
        id_indices = trigram_indices.segment_ids
        is_covered = self._side_trigram_masks[sides[id_indices], trigram_indices.values]
        covered_counts = np.bincount(id_indices, is_covered, len(sides))
        capped_counts = trigram_counts.clip(max=MAX_COVERAGE_TRIGRAMS)
        return covered_counts >= self._min_coverages[sides] * capped_counts

    def _tokenize_trigrams(self, trigram_indices: Ragged, segment_ids: Ints) -> WeightedTokens:
        """Return the `trigram_indices` of ids, whose sets are `segment_ids`, by TF-IDF weight."""
        set_indices = segment_ids[trigram_indices.segment_ids]
        tokens = trigram_indices.values + self._token_offsets[set_indices & 1, 0]
        return tokens, compute_trigram_weights(trigram_indices, self._trigram_idf), set_indices

    def _tokenize_featured(self, side: int, names: list[str], segment_ids: Ints) -> WeightedTokens:
        """Return a token of weight 1 for each of `names` that has stored features on `side`."""
        find_row = self._featured_nodes[side].find_row
        rows = np.array([find_row(name) for name in names], float)  # None becomes NaN
        has_features = ~np.isnan(rows)
        tokens = self._token_offsets[side, 1] + rows[has_features].astype(np.int64)
        return tokens, np.ones(len(tokens), np.float32), segment_ids[has_features]
