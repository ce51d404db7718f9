"""Ranking metrics of a set matcher: the rank of the positive among other holdout sets."""

from collections.abc import Callable

import numpy as np

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.evaluation.metrics import RankMetrics
from hyperset_core.inference.chunks import Chunked

MAX_RANKING_QUERIES = 250
MAX_RANKING_CANDIDATES = 50


def compute_candidate_logits(
    pairs: Pairs, compute_logits: Callable[[Ints, Ints], Floats], rng: np.random.Generator
) -> Floats:
    """Return [queries, candidates] logits of left sets sampled from `pairs` against right sets.

    Column 0 is the positive, and no other candidate is paired with the query in `pairs`. A missing
    prediction is 0, and padding is −∞. `compute_logits(left_rows, right_rows)` scores the left set
    of each of `left_rows` with the right set of the corresponding one of `right_rows`.
    """
    left_rows, right_rows, is_candidate = _sample_candidates(pairs, rng)
    return _pad_logits(compute_logits(left_rows, right_rows), is_candidate)


def compute_candidate_logits_in_chunks(
    pairs: Pairs, compute_logits: Callable[[Ints, Ints], Chunked[Floats]], rng: np.random.Generator
) -> Chunked[Floats]:
    """Return the result of `compute_candidate_logits`, yielding whenever `compute_logits` does."""
    left_rows, right_rows, is_candidate = _sample_candidates(pairs, rng)
    logits = yield from compute_logits(left_rows, right_rows)
    return _pad_logits(logits, is_candidate)


def _sample_candidates(pairs: Pairs, rng: np.random.Generator) -> tuple[Ints, Ints, Bools]:
    """Return the left and right rows of `pairs` to score, and their [queries, candidates] mask."""
    left_codes = pairs.left.factorize_rows()
    right_codes = pairs.right.factorize_rows()
    _, row_by_right_code = np.unique(right_codes, return_index=True)
    query_rows = rng.permutation(len(pairs))[:MAX_RANKING_QUERIES]
    candidate_count = min(MAX_RANKING_CANDIDATES, len(row_by_right_code))
    candidate_rows = np.full((len(query_rows), candidate_count), -1)
    for query_index, query_row in enumerate(query_rows):
        positive_codes = right_codes[left_codes == left_codes[query_row]]
        eligible_rows = np.delete(row_by_right_code, positive_codes)
        negative_rows = rng.permutation(eligible_rows)[: candidate_count - 1]
        candidate_rows[query_index, : 1 + len(negative_rows)] = (query_row, *negative_rows)

    is_candidate = candidate_rows >= 0
    return query_rows.repeat(is_candidate.sum(1)), candidate_rows[is_candidate], is_candidate


def _pad_logits(logits: Floats, is_candidate: Bools) -> Floats:
    """Return `logits`, with NaN as 0, scattered into the mask `is_candidate` and padded with −∞."""
    padded_logits = np.full(is_candidate.shape, -np.inf)
    padded_logits[is_candidate] = np.nan_to_num(logits)
    return padded_logits


def compute_rank_metrics(logits: Floats) -> RankMetrics:
    """Return hit rates and MRR for `logits` ([queries, candidates]), with the positive in column 0.

    Ties contribute their expected value under a random order.
    """
    higher_counts = (logits > logits[:, :1]).sum(1, keepdims=True)
    tie_counts = (logits == logits[:, :1]).sum(1, keepdims=True)
    ranks = 1 + np.arange(logits.shape[1])
    is_possible_rank = (ranks > higher_counts) & (ranks <= higher_counts + tie_counts)
    rank_probabilities = (is_possible_rank / tie_counts).mean(0)
    return RankMetrics(
        queries=len(logits),
        candidates=len(ranks),
        hit_at_1=float(rank_probabilities[:1].sum()),
        hit_at_5=float(rank_probabilities[:5].sum()),
        hit_at_10=float(rank_probabilities[:10].sum()),
        mrr=float(rank_probabilities @ (1 / ranks)),
    )
