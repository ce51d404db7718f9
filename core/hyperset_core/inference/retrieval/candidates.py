"""Candidate nodes for a suggestion query, and the features that a learned ranker scores them by.

A node's retrieval scores are sums of weights over the query's neighbor records that contain it.
The weights come from a random walk, from the cosines of the records' ids and of their embeddings,
and from a kernel ridge regression that is fitted to the nearest records only.
A model of an event log appends the candidates and features of `event_features`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.inference.retrieval.event_features import EventRetriever, has_event_arrays
from hyperset_core.inference.retrieval.node_scores import NodeScores
from hyperset_core.inference.retrieval.records import SparseWeights, TrainingRecords, select_top_k

MAX_INDEXED_CONTENTS = 20_000  # only the first records and nodes are compared by content
NEIGHBOR_COUNT = 128
MAX_NEIGHBOR_RECORDS = 250
RETRIEVAL_CANDIDATE_COUNT = 80  # selected by their retrieval scores
CONTENT_CANDIDATE_COUNT = 20  # selected by their content vectors
FREQUENT_CANDIDATE_COUNT = 10  # selected by their counts in training
MAX_COMPARED_MEMBERS = 12  # members of the other side that a candidate is compared with
COSINE_EXPONENTS = (4, 16)  # of the cosine between retrieval embeddings
RIDGE_PENALTY = 2


@dataclass(frozen=True)
class CandidateQuery:
    """A partial pair and its embeddings.

    A content vector has the trigram and sentence embeddings, or else the trained embedding.
    """

    member_rows: Sequence[Ints]  # each side's known members
    view_embeddings: Floats  # [sides, views, dim], of which the first view is the trained one
    retrieval_embeddings: Floats  # [sides, dim]
    content_vectors: Floats  # [sides, width]
    member_content_vectors: Floats  # [members, width], of the other side's individual members
    shared_rows: Ints  # ascending: the rows that the other side's ids have on the target side


class Candidates(NamedTuple):
    """Nodes to rank, with the results of their retrieval."""

    nodes: Ints
    retrieval_scores: Floats  # [nodes, scores]
    event_features: Floats  # [nodes, features], with no column unless the model is of an event log


class CandidateRetriever:
    """Retrieves candidates and computes their ranker features, in training and in serving."""

    def __init__(self, records: TrainingRecords, arrays: Arrays) -> None:
        self._records = records
        self._record_contents = [arrays[f"{side}_record_contents"] for side in SIDES]
        self._record_embeddings = [arrays[f"{side}_record_blends"] for side in SIDES]
        self._node_contents = [arrays[f"{side}_node_contents"] for side in SIDES]
        self._events = EventRetriever(records, arrays) if has_event_arrays(arrays) else None

    def retrieve_candidates(
        self,
        query: CandidateQuery,
        side: int,
        k: int,
        candidate_ids: Ints | None = None,
        extra_candidate_ids: Any = (),
    ) -> Candidates:
        """Return candidate nodes to add to `side` of `query`.

        They are `candidate_ids` if that is not None. Otherwise they are at least `k` nodes, if so
        many exist, and include `extra_candidate_ids` but no member of `query`.
        """
        records = self._records
        cosines = [
            records.compute_bounded_cosines(index, rows)
            for index, rows in enumerate(query.member_rows)
        ]
        neighbor_records, record_weights = self._find_neighbor_records(query, side, cosines)
        scores = NodeScores.from_sets(records.members[side].take(neighbor_records), record_weights)
        event_scores = None
        if self._events:
            event_scores = self._events.score_nodes(side, cosines[1 - side], query.shared_rows)
        if candidate_ids is None:
            query_members = query.member_rows[side]
            retrieved_count = max(RETRIEVAL_CANDIDATE_COUNT, k) + len(query_members)
            retrieved_ids = scores.select_nodes(retrieved_count)
            content_similarities = self._node_contents[side] @ query.content_vectors[1 - side]
            similar_ids = select_top_k(content_similarities, CONTENT_CANDIDATE_COUNT)
            frequent_count = max(FREQUENT_CANDIDATE_COUNT, k) + len(query_members)
            frequent_ids = np.arange(min(frequent_count, len(records.by_node[side])))
            extra_ids = np.array(extra_candidate_ids, int)
            if event_scores:
                extra_ids = np.append(extra_ids, event_scores.select_candidates())
            candidate_ids = np.setdiff1d(
                np.concatenate([retrieved_ids, similar_ids, frequent_ids, extra_ids]), query_members
            )
        event_features = np.empty((len(candidate_ids), 0))
        if event_scores:
            event_features = event_scores.compute_features(candidate_ids)
        return Candidates(candidate_ids, scores.gather_scores(candidate_ids), event_features)

    def compute_features(
        self,
        query: CandidateQuery,
        side: int,
        candidates: Candidates,
        view_embeddings: Floats,
        content_vectors: Floats,
    ) -> Floats:
        """Return the ranker's [nodes, features] input for adding `candidates` to `side` of `query`.

        `view_embeddings` is [nodes, views, dim] and `content_vectors` is [nodes, width]. The
        constants bring the features to a similar scale.
        """
        nodes, retrieval_scores, event_features = candidates
        sides = [1 - side, side]
        log_sizes = np.log1p([len(query.member_rows[1 - side]), len(query.member_rows[side])])
        query_views = query.view_embeddings[sides, :2].reshape(-1, view_embeddings.shape[2])
        return np.column_stack(
            [
                3 * np.sign(retrieval_scores) * np.sqrt(abs(retrieval_scores)),
                1 + np.log(retrieval_scores.clip(0) + 0.003) / 3,
                3 * view_embeddings[:, 0] @ query_views.T,
                3 * content_vectors @ query.content_vectors[sides].T,
                3 * (content_vectors @ query.member_content_vectors.T).max(1, initial=0),
                np.log(self._records.by_node[side].get_row_sizes(nodes)) / 2,
                np.broadcast_to(log_sizes, (len(nodes), 2)),
                event_features,
            ]
        ).astype(np.float32)

    def _find_neighbor_records(
        self, query: CandidateQuery, side: int, cosines_by_side: Sequence[SparseWeights]
    ) -> tuple[Ints, Floats]:
        """Return the records most similar to `query`, and their [records, scores] weights.

        `cosines_by_side` are the TF-IDF cosines between its sets and the records' sets.
        """
        records = self._records
        weightings: list[SparseWeights] = []
        nonempty_sides = [index for index in (0, 1) if query.content_vectors[index].any()]
        similarities = np.zeros(len(self._record_contents[0]), np.float32)
        for query_side in (1 - side, side):
            is_nonempty = query_side in nonempty_sides
            rows = query.member_rows[query_side]
            member_count = max(1, len(rows))
            overlapping_records, cosines = cosines_by_side[query_side]
            weightings += [
                records.compute_walk_probabilities(query_side, rows, 1 / member_count),
                SparseWeights(overlapping_records, cosines**2 / (cosines @ cosines or 1)),
                *self._score_by_embedding(query, query_side, NEIGHBOR_COUNT if is_nonempty else 1),
            ]
            if is_nonempty:
                content_vector = query.content_vectors[query_side]
                similarities += self._record_contents[query_side] @ content_vector
                is_indexed = overlapping_records < len(similarities)
                similarities[overlapping_records[is_indexed]] += cosines[is_indexed]

        ridge_weights = self._fit_kernel_ridge(similarities, nonempty_sides)
        top_records, _ = SparseWeights.from_sum(weightings).select_largest(MAX_NEIGHBOR_RECORDS)
        neighbor_records = np.union1d(top_records, ridge_weights.indices)
        columns = [
            weighting.gather_weights(neighbor_records) for weighting in (ridge_weights, *weightings)
        ]
        return neighbor_records, np.column_stack(columns)

    def _score_by_embedding(
        self, query: CandidateQuery, side: int, record_count: int
    ) -> list[SparseWeights]:
        """Return, for each of `COSINE_EXPONENTS`, normalized weights of the `record_count` records
        whose retrieval embeddings on `side` are nearest to that of `query`."""
        cosines = (self._record_embeddings[side] @ query.retrieval_embeddings[side]).clip(0)
        nearest_records = np.sort(select_top_k(cosines, record_count))
        weightings = []
        for exponent in COSINE_EXPONENTS:
            weights = cosines[nearest_records] ** exponent
            weightings.append(SparseWeights(nearest_records, weights / (weights.sum() + 1e-6)))
        return weightings

    def _fit_kernel_ridge(self, similarities: Floats, sides: Sequence[int]) -> SparseWeights:
        """Return `(K + RIDGE_PENALTY * I)^-1 @ similarities` on the most similar records.

        The kernel K sums the TF-IDF and content cosines between records over `sides`.
        """
        nearest_records = np.sort(select_top_k(similarities, NEIGHBOR_COUNT))
        kernel = RIDGE_PENALTY * np.eye(len(nearest_records), dtype=np.float32)
        for side in sides:
            contents = self._record_contents[side][nearest_records]
            tfidf_cosines = self._records.compute_gram_matrix(side, nearest_records)
            kernel += tfidf_cosines + contents @ contents.T
        _, weights, _ = lapack.sposv(kernel, similarities[nearest_records])
        return SparseWeights(nearest_records, weights)
