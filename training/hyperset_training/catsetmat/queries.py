"""Training and validation examples for each type of query, in addition to complete pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.evaluation.negatives import NegativeSampler, PairExamples
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_training.catsetmat.fitted_model import ContentEncoder, FittedMatcher, SideFlags

# The query types. Their values are keys of the metrics in a manifest.
COMPLETE_PAIRS = "whole pairs"
SINGLE_NODE = "a single node as a side"
PARTIAL_SET = "a part of a set"
SEEN_SET = "a set that had another partner"
COLD_START = "no known node on a side"
RANDOM_SETS = "random sets"
OUTLIER_IDS = "ids unlike the training data"
REPEATED_PAIR = "a repeat of a heavily weighted pair"

AUXILIARY_FRACTION = 0.12  # examples of each other type, per example of a complete pair
MIN_RANDOM_SET_SIZE = 4
MAX_RANDOM_SET_SIZE = 300
MASKED_SIDE_COMBINATIONS = (True, False), (False, True), (True, True)
HALVED_PAIR_FRACTION = 0.04
OUTLIER_RATIO = 2  # examples of `OUTLIER_IDS`, per pair of random sets
MAX_OUTLIER_SET_SIZE = 4


class QueryExamples(NamedTuple):
    """Labeled examples of one query type."""

    query_type: str
    batch: PairBatch
    labels: Bools
    weights: Floats  # with a mean of 1


def sample_member_mask(sets: Ragged, counts: Ints, rng: np.random.Generator) -> Bools:
    """Return a mask over `sets.values` that selects `counts[i]` random members of set i."""
    order = np.lexsort((rng.random(len(sets.values)), sets.segment_ids))
    mask = np.empty(len(order), bool)
    mask[order] = sets.indices_in_row < counts.repeat(sets.sizes)
    return mask


def split_off_half_sets(
    pairs: Pairs, max_pair_count: int, rng: np.random.Generator
) -> tuple[Pairs, list[Pairs]]:
    """Remove half of one set from up to `max_pair_count` of `pairs`.

    Returns the reduced pairs and, for each side, the removed halves with their partner sets. Tables
    fitted on the reduced pairs have seen each such partner set with a different set.
    """
    count = min(max_pair_count, max(16, round(HALVED_PAIR_FRACTION * len(pairs))), len(pairs) // 8)
    indices_by_side = np.array_split(rng.permutation(len(pairs))[: 2 * (count // 2)], 2)
    reduced_sides = []
    remainders = []
    for side, (sets, indices) in enumerate(zip(pairs.sides, indices_by_side, strict=True)):
        indices = indices[sets.sizes[indices] > 1]
        keep_counts = sets.sizes.copy()
        keep_counts[indices] //= 2
        keep_mask = sample_member_mask(sets, keep_counts, rng)
        reduced_sides.append(sets.filter_values(keep_mask))
        removed = sets.filter_values(~keep_mask).take(indices)
        partners = pairs.sides[1 - side].take(indices)
        remainders.append(Pairs(partners, removed) if side else Pairs(removed, partners))
    return Pairs(*reduced_sides), remainders


class QuerySampler:
    """Samples examples from the pairs of `sampler`, whose `weights` have a mean of 1."""

    def __init__(self, sampler: NegativeSampler, weights: Floats, rng: np.random.Generator) -> None:
        self._sampler = sampler
        self._weights = weights
        self._rng = rng

    def sample_queries(
        self,
        fitted: FittedMatcher,
        holdout_indices: Ints,
        remainders: list[Pairs],
        negatives_per_pair: int,
        auxiliary_fraction: float = AUXILIARY_FRACTION,
    ) -> Iterator[QueryExamples]:
        """Yield examples of every type but `REPEATED_PAIR`, as batches for `fitted`.

        They come from the pairs at `holdout_indices`, which `fitted` has not seen, and from the
        `remainders` that `split_off_half_sets` removed from its pairs. `auxiliary_fraction` is the
        number of examples of each other type per example of `COMPLETE_PAIRS`.
        """
        rng = self._rng
        pair_count = len(holdout_indices)
        complete = self._sampler.sample_weighted_examples(
            holdout_indices, self._weights, negatives_per_pair
        )
        yield _build_examples(COMPLETE_PAIRS, fitted.build_batch(complete.pairs), complete)

        def sample_subset() -> PairExamples:
            indices = np.flatnonzero(rng.random(len(complete.labels)) < auxiliary_fraction)
            return PairExamples(complete.pairs.take(indices), complete.labels[indices])

        for query_type in (SINGLE_NODE, PARTIAL_SET):
            examples = sample_subset()
            reduced_pairs = self._drop_members(examples.pairs, query_type)
            yield _build_examples(query_type, fitted.build_batch(reduced_pairs), examples)
        for remainder in remainders:
            if not len(remainder):
                continue
            count = min(len(remainder), round(auxiliary_fraction * pair_count / 2) + 2)
            sampler = NegativeSampler(remainder, rng)
            indices = rng.permutation(len(remainder))[:count]
            examples = sampler.sample_examples(indices, negatives_per_pair)
            yield _build_examples(SEEN_SET, fitted.build_batch(examples.pairs), examples)
        for masked_sides in MASKED_SIDE_COMBINATIONS:
            sides = zip(fitted.cold_sides, masked_sides, strict=True)
            if all(is_cold for is_cold, is_masked in sides if is_masked):
                yield from _iter_cold_start_examples(fitted, sample_subset(), masked_sides)
        random_count = round(auxiliary_fraction * pair_count) + 1
        yield self._sample_random_sets(fitted, sample_subset().pairs, random_count)
        if fitted.content_encoder and any(fitted.cold_sides):
            indices = rng.integers(len(complete.labels), size=OUTLIER_RATIO * random_count)
            batch = fitted.build_batch(complete.pairs.take(indices))
            yield self._replace_with_outliers(fitted.content_encoder, batch)

    def sample_repeats(
        self, fitted: FittedMatcher, complete_pair_count: int, negatives_per_pair: int
    ) -> Iterator[QueryExamples]:
        """Yield examples from the pairs in `fitted`'s tables, in proportion to weight above 1.

        A weight above the mean, which is 1, enters the tables as repeats of its pair would. No
        held-out pair has such counts, and most members that co-occur in the other examples are
        in random sets, so without these the network can learn that a high count is a mismatch.
        Equal weights yield nothing. The tables hold the labels, so these are not for validation.
        """
        excess_weights = (self._weights[fitted.pair_indices].astype(float) - 1).clip(min=0)
        repeat_count = round(AUXILIARY_FRACTION * complete_pair_count * excess_weights.mean())
        if repeat_count:
            probabilities = excess_weights / excess_weights.sum()
            indices = self._rng.choice(fitted.pair_indices, repeat_count, p=probabilities)
            examples = self._sampler.sample_examples(indices, negatives_per_pair)
            yield _build_examples(REPEATED_PAIR, fitted.build_batch(examples.pairs), examples)

    def _drop_members(self, pairs: Pairs, query_type: str) -> Pairs:
        """Return `pairs` with one or both sets cut to a `SINGLE_NODE` or a random `PARTIAL_SET`."""
        rng = self._rng
        intact_sides = rng.integers(3, size=len(pairs))  # 2 means neither side
        sides = []
        for side, sets in enumerate(pairs.sides):
            if query_type == SINGLE_NODE:
                keep_counts = np.ones_like(intact_sides)
            else:
                keep_counts = rng.integers(sets.sizes) + 1
            keep_counts = np.where(intact_sides == side, sets.sizes, keep_counts)
            sides.append(sets.filter_values(sample_member_mask(sets, keep_counts, rng)))
        return Pairs(*sides)

    def _sample_random_sets(
        self, fitted: FittedMatcher, observed_pairs: Pairs, count: int
    ) -> QueryExamples:
        """Return negative examples built from `count` pairs of random sets of known nodes.

        Nodes are sampled uniformly or by frequency. Some added pairs take one set from
        `observed_pairs`. With a content encoder, some recur with most or all nodes as unknown.
        """
        rng = self._rng
        min_log_size, max_log_size = np.log([MIN_RANDOM_SET_SIZE, MAX_RANDOM_SET_SIZE])
        base_sizes = np.exp(rng.uniform(min_log_size, max_log_size, count))
        is_uniform = rng.random(count) < 0.5
        sides = []
        for nodes, sets in zip(fitted.known_nodes.nodes, self._sampler.pairs.sides, strict=True):
            sizes = (base_sizes * rng.lognormal(0, 0.3, count)).astype(int) + 1
            segment_ids = np.arange(count).repeat(sizes)
            member_count = len(segment_ids)
            occurrences = sets.take(rng.choice(fitted.pair_indices, member_count)).values
            uniform_members = rng.choice(nodes, member_count)
            frequent_members = rng.choice(occurrences, member_count)
            members = np.where(is_uniform[segment_ids], uniform_members, frequent_members)
            sides.append(Ragged.from_entries(segment_ids, members, count).deduplicate_values())
        pairs = Pairs(*sides)
        mixed = np.arange(min(len(observed_pairs), count) // 5)
        pairs = pairs.concat(Pairs(observed_pairs.left.take(mixed), pairs.right.take(mixed)))
        pairs = pairs.concat(Pairs(pairs.left.take(mixed), observed_pairs.right.take(mixed)))
        batch = fitted.build_batch(pairs)
        if fitted.content_encoder:
            for offset, masked_sides in enumerate(MASKED_SIDE_COMBINATIONS):
                subset = pairs.take(np.arange(offset, count, 2 * len(MASKED_SIDE_COMBINATIONS)))
                masked_batch = fitted.build_batch(subset, masked_sides)
                if all(masked_sides) and rng.random() < 0.5:
                    # One known node makes a set scorable, whatever its other members are.
                    known_sets = fitted.known_nodes.build_batch(subset).sets
                    masked_batch = replace(masked_batch, sets=known_sets.truncate_rows(1))
                batch = batch.join(masked_batch)
        return QueryExamples(RANDOM_SETS, batch, np.zeros(len(batch), bool), np.ones(len(batch)))

    def _replace_with_outliers(self, encoder: ContentEncoder, batch: PairBatch) -> QueryExamples:
        """Return negative examples: `batch`, with one or both sets of each pair replaced by
        `encoder`'s synthetic ids."""
        rng = self._rng
        id_counts = rng.geometric(0.7, len(batch)).clip(max=MAX_OUTLIER_SET_SIZE)
        id_embeddings = encoder.sample_outlier_embeddings(int(id_counts.sum()), rng)
        sums = np.add.reduceat(id_embeddings, id_counts.cumsum() - id_counts)
        is_replaced = rng.choice([*MASKED_SIDE_COMBINATIONS, (True, True)], len(batch)).ravel()
        assert batch.content_embeddings is not None
        embeddings = batch.content_embeddings.copy()
        embeddings[is_replaced] = sums.reshape(embeddings.shape)[is_replaced]
        outliers = PairBatch(
            batch.sets.filter_values(~is_replaced[batch.sets.segment_ids]),
            np.where(is_replaced, id_counts.repeat(2), batch.sizes),
            embeddings,
        )
        return QueryExamples(OUTLIER_IDS, outliers, np.zeros(len(batch), bool), np.ones(len(batch)))


def _iter_cold_start_examples(
    fitted: FittedMatcher, examples: PairExamples, masked_sides: SideFlags
) -> Iterator[QueryExamples]:
    """Yield `examples` with known nodes on `masked_sides` first as unknown, and then removed."""
    yield _build_examples(COLD_START, fitted.build_batch(examples.pairs, masked_sides), examples)
    sides = []
    for side, sets in enumerate(examples.pairs.sides):
        if masked_sides[side]:
            sets = sets.filter_values(fitted.known_nodes.get_rows(side, sets.values) < 0)
        sides.append(sets)
    yield _build_examples(COLD_START, fitted.build_batch(Pairs(*sides)), examples)


def _build_examples(query_type: str, batch: PairBatch, examples: PairExamples) -> QueryExamples:
    """Return `batch` with the labels of `examples`, and their weights scaled to a mean of 1."""
    weights = examples.weights * len(batch) if len(batch) else np.empty(0)
    return QueryExamples(query_type, batch, examples.labels, weights)
