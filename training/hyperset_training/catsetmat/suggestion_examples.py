"""Suggestion queries made from held-out pairs, with their candidates and ranker features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hyperset_core.data.hypergraph import SIDES, PairHypergraph, Pairs
from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.retrieval.candidates import (
    MAX_COMPARED_MEMBERS,
    MAX_INDEXED_CONTENTS,
    CandidateQuery,
    CandidateRetriever,
)
from hyperset_core.inference.retrieval.event_features import build_event_arrays
from hyperset_core.inference.retrieval.records import (
    TrainingRecords,
    build_record_arrays,
)
from hyperset_training.catsetmat.fitted_model import FittedMatcher
from hyperset_training.catsetmat.queries import sample_member_mask
from hyperset_training.catsetmat.shared_ids import find_shared_nodes

TOP_K = 10


def build_suggestion_arrays(
    fitted: FittedMatcher, records: PairBatch, uses_event_features: bool
) -> Arrays:
    """Return the embeddings of the first `records`, and of each side's most frequent nodes.

    With `uses_event_features`, the result also has every array that those features read.
    """
    indexed_records = records.slice(0, min(len(records), MAX_INDEXED_CONTENTS))
    content, retrieval = fitted.embed_sets(indexed_records, "content", "retrieval")
    arrays: Arrays = {}
    for side, side_name in enumerate(SIDES):
        rows = np.arange(min(fitted.known_nodes.counts[side], MAX_INDEXED_CONTENTS))
        [node_content] = fitted.embed_sets(PairBatch.from_nodes(side, rows), "content", side=side)
        arrays[f"{side_name}_record_contents"] = np.ascontiguousarray(content[side::2])
        arrays[f"{side_name}_record_blends"] = np.ascontiguousarray(retrieval[side::2])
        arrays[f"{side_name}_node_contents"] = node_content
    if uses_event_features:
        arrays |= build_event_arrays(records.sides, fitted.record_ages)
        optional_arrays = {"record_ages": fitted.record_ages, "shared_rows": fitted.shared_rows}
        arrays |= {name: array for name, array in optional_arrays.items() if array is not None}
    return arrays


class RankingExample(NamedTuple):
    query: CandidateQuery
    candidates: Ints  # table rows
    features: Floats  # [candidates, features]
    target_rows: Ints  # of the withheld members that are known
    target_count: int  # of all withheld members, known or not


class ExampleBuilder:
    """Retrieves candidates as serving does, from `fitted`'s subset of the pairs of `graph`.

    `uses_event_features` must be that of the ranker that reads the examples.
    """

    def __init__(
        self,
        fitted: FittedMatcher,
        graph: PairHypergraph,
        rng: np.random.Generator,
        uses_event_features: bool,
    ) -> None:
        self._fitted = fitted
        self._rng = rng
        self._uses_event_features = uses_event_features
        # For each side, the row there of each of the other side's node indices, or -1.
        self._shared_rows = [np.full(len(names), -1) for names in graph.node_names[::-1]]
        if uses_event_features and fitted.shared_rows is not None:
            shared_nodes = find_shared_nodes(graph.node_names).T
            for side, rows in enumerate(self._shared_rows):
                rows[shared_nodes[1 - side]] = fitted.known_nodes.get_rows(side, shared_nodes[side])
        batch = fitted.known_nodes.build_batch(graph.pairs.take(fitted.pair_indices))
        self.records = TrainingRecords(build_record_arrays(batch))
        self._retriever = CandidateRetriever(
            self.records, build_suggestion_arrays(fitted, batch, uses_event_features)
        )

    def iter_examples(
        self, query_pairs: Pairs, target_pairs: Pairs, side: int, random_candidate_count: int = 0
    ) -> Iterator[RankingExample | None]:
        """Yield an example for each of `query_pairs`, or None if it has no usable member.

        The positives are the members of `target_pairs` on `side`.
        """
        fitted = self._fitted
        target_rows = fitted.known_nodes.to_row_indices(target_pairs).sides[side]
        target_counts = target_pairs.sides[side].sizes
        queries = self._build_queries(query_pairs, side)
        retrievals = []
        for query in queries:
            random_rows = self._rng.integers(
                fitted.known_nodes.counts[side], size=random_candidate_count
            )
            retrievals.append(
                self._retriever.retrieve_candidates(
                    query, side, TOP_K, extra_candidate_ids=random_rows
                )
            )
        # Row 0 keeps the batch from being empty.
        rows = np.unique(np.concatenate([[0], *(candidates.nodes for candidates in retrievals)]))
        views, content = fitted.embed_sets(
            PairBatch.from_nodes(side, rows), "views", "content", side=side
        )
        for index, query in enumerate(queries):
            if not self._is_usable(query):
                yield None
                continue
            candidates = retrievals[index]
            positions = rows.searchsorted(candidates.nodes)
            features = self._retriever.compute_features(
                query, side, candidates, views[positions], content[positions]
            )
            yield RankingExample(
                query,
                candidates.nodes,
                features,
                target_rows.get_row(index),
                int(target_counts[index]),
            )

    def _build_queries(self, pairs: Pairs, side: int) -> list[CandidateQuery]:
        """Return a retrieval query for members on `side` for each of `pairs`."""
        fitted = self._fitted
        batch = fitted.build_batch(pairs)
        views, retrieval, content = (
            embeddings.reshape(len(pairs), 2, *embeddings.shape[1:])
            for embeddings in fitted.embed_sets(batch, "views", "retrieval", "content")
        )
        partners = pairs.sides[1 - side].truncate_rows(MAX_COMPARED_MEMBERS)
        singletons = Ragged(np.arange(len(partners.values) + 1), partners.values)
        member_batch = fitted.build_batch(make_pairs(side, singletons.truncate_rows(0), singletons))
        if len(member_batch):
            [member_content] = fitted.embed_sets(member_batch, "content", side=1 - side)
        else:
            member_content = content[:0, 0]
        shared_rows = self._find_shared_rows(pairs.sides[1 - side], side)
        return [
            CandidateQuery(
                [batch.sets.get_row(2 * index), batch.sets.get_row(2 * index + 1)],
                views[index],
                retrieval[index],
                content[index],
                member_content[partners.offsets[index] : partners.offsets[index + 1]],
                shared_rows.get_row(index),
            )
            for index in range(len(pairs))
        ]

    def _find_shared_rows(self, partner_sets: Ragged, side: int) -> Ragged:
        """Return, ascending, the rows on `side` of the ids in each of `partner_sets`."""
        rows = self._shared_rows[side][partner_sets.values]
        is_shared = rows >= 0
        return Ragged.from_entries(
            partner_sets.segment_ids[is_shared], rows[is_shared], len(partner_sets)
        )

    def _is_usable(self, query: CandidateQuery) -> bool:
        """Return whether `query` has a known member, or content on a cold side.

        With times, every query is usable, as recent popularity needs no input.
        """
        return self._fitted.record_ages is not None or any(
            len(query.member_rows[side]) or (is_cold and query.content_vectors[side].any())
            for side, is_cold in enumerate(self._fitted.cold_sides)
        )


def make_pairs(side: int, sets: Ragged, partners: Ragged) -> Pairs:
    """Return pairs with `sets` on `side` and `partners` on the other side."""
    return Pairs(partners, sets) if side else Pairs(sets, partners)


def split_targets(
    pairs: Pairs, side: int, keep_half: bool, rng: np.random.Generator
) -> tuple[Pairs, Pairs]:
    """Split the sets of `pairs` on `side`, and return the query pairs and the target pairs.

    A query keeps half of its set if `keep_half`, and otherwise none. The target has the rest.
    """
    sets = pairs.sides[side]
    partners = pairs.sides[1 - side]
    keep_counts = sets.sizes // 2 if keep_half else np.zeros_like(sets.sizes)
    keep_mask = sample_member_mask(sets, keep_counts, rng)
    query_pairs = make_pairs(side, sets.filter_values(keep_mask), partners)
    target_pairs = make_pairs(side, sets.filter_values(~keep_mask), partners)
    return query_pairs, target_pairs
