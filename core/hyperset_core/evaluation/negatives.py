"""Negative sampling for pairs: labeled non-matches, mismatched observed sets and synthetic sets."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.errors import InputError
from hyperset_core.evaluation.metrics import compute_balanced_weights
from hyperset_core.options import Negatives

NEGATIVES_PER_POSITIVE = 5
MAX_SAMPLING_ROUNDS = 30
MIN_REPEAT_FRACTION = 0.01  # of the pairs; fewer repeats are treated as accidental duplicates


@dataclass(frozen=True)
class PairExamples:
    """Positive pairs followed by negative pairs, with one label per pair."""

    pairs: Pairs
    labels: Bools
    non_match_count: int = 0  # the number of trailing pairs that have the label 0 in the data
    non_match_weights: Floats | float = 1

    @property
    def weights(self) -> Floats:
        """Class-balanced sample weights, with the non-matches scaled by `non_match_weights`."""
        weights = compute_balanced_weights(self.labels)
        weights[len(weights) - self.non_match_count :] *= self.non_match_weights
        return weights


@dataclass(frozen=True)
class NonMatches:
    """Pairs with the label 0. Each goes to the same split as its anchor, a positive pair."""

    pairs: Pairs
    anchors: Ints  # for each non-match, an index into the positive pairs
    weights: Floats  # with a mean of 1


def split_non_matches(
    graph: PairHypergraph, rng: np.random.Generator, times: Floats | None = None
) -> tuple[PairHypergraph, NonMatches | None]:
    """Return the positive pairs of `graph`, and its non-matches unless either class is empty.

    With `times` ([pairs]), the anchor of a non-match is a positive that is close in time.
    Otherwise it is a positive with the same left or right set, or else a random one.
    """
    positive_rows = np.flatnonzero(graph.labels)
    negative_rows = np.flatnonzero(~graph.labels)
    if not (len(positive_rows) and len(negative_rows)):
        return graph.take(positive_rows), None
    if times is None:
        anchors = rng.integers(len(positive_rows), size=len(negative_rows))
        for sets in reversed(graph.pairs.sides):  # the left side takes precedence
            set_codes = sets.factorize_rows()
            anchor_by_code = np.full(len(sets), -1)
            anchor_by_code[set_codes[positive_rows]] = np.arange(len(positive_rows))
            same_set_anchors = anchor_by_code[set_codes[negative_rows]]
            anchors = np.where(same_set_anchors < 0, anchors, same_set_anchors)
    else:
        order = times[positive_rows].argsort()
        sorted_times = times[positive_rows][order]
        starts = sorted_times.searchsorted(times[negative_rows], "left")
        stops = sorted_times.searchsorted(times[negative_rows], "right")
        anchors = order.take(rng.integers(starts, np.maximum(stops, starts + 1)), mode="clip")
    weights = graph.weights[negative_rows] / graph.weights[negative_rows].mean()
    return graph.take(positive_rows), NonMatches(graph.pairs.take(negative_rows), anchors, weights)


class NegativeSampler:
    """Samples negatives for the positive `pairs` by `strategy`.

    No negative equals a positive, unless pairs repeat (`has_repeats`). Then a mismatch is one
    event's left set with another's different right set, even if that pair occurs elsewhere.
    Otherwise "this pair was seen before" would identify positives, which it does not in serving.
    """

    def __init__(
        self,
        pairs: Pairs,
        rng: np.random.Generator,
        strategy: Negatives = Negatives.MATCHED,
        non_matches: NonMatches | None = None,
    ) -> None:
        self.pairs = pairs
        self.non_matches = non_matches
        self._rng = rng
        self._strategy = strategy
        self._left_codes = pairs.left.factorize_rows()
        self._right_codes = pairs.right.factorize_rows()
        all_rows = np.arange(len(pairs))
        self._positive_keys = np.sort(self._compute_pair_keys(all_rows, all_rows))
        repeat_count = int((np.diff(self._positive_keys) == 0).sum())
        self.has_repeats = repeat_count > MIN_REPEAT_FRACTION * len(pairs)

    def with_rng(self, rng: np.random.Generator) -> NegativeSampler:
        """Return a shallow copy that samples from `rng`, for use in another thread."""
        sampler = copy(self)
        sampler._rng = rng
        return sampler

    def sample_examples(self, rows: Ints, ratio: int = NEGATIVES_PER_POSITIVE) -> PairExamples:
        """Return the positives at `rows`, then sampled negatives, then their labeled non-matches.

        There are at most `ratio * len(rows)` sampled negatives, and at most as many non-matches.
        """
        negative_count = ratio * len(rows)
        match self._strategy:
            case Negatives.SIZED_RANDOM:
                synthetic_count = negative_count
            case Negatives.NEW_SETS:
                synthetic_count = negative_count // 2
            case _:
                synthetic_count = 0
        pairs = self._append_mismatches(rows, negative_count - synthetic_count)
        if synthetic_count:
            templates = self.pairs.take(self._rng.choice(rows, synthetic_count))
            pairs = pairs.concat(self._sample_synthetic_pairs(templates, rows))

        non_match_weights = np.empty(0)
        if self.non_matches:
            anchored_indices = np.flatnonzero(np.isin(self.non_matches.anchors, rows))
            selected_indices = self._rng.permutation(anchored_indices)[:negative_count]
            pairs = pairs.concat(self.non_matches.pairs.take(selected_indices))
            non_match_weights = self.non_matches.weights[selected_indices]
        labels = np.arange(len(pairs)) < len(rows)
        return PairExamples(pairs, labels, len(non_match_weights), non_match_weights)

    def _sample_synthetic_pairs(self, templates: Pairs, rows: Ints) -> Pairs:
        """Return pairs of random nodes with the set sizes of `templates`, excluding positives.

        With `Negatives.NEW_SETS`, nodes follow their frequency in the positives at `rows`, so that
        frequency does not leak the label, and two pairs in three retain one side of the template.
        """
        retained_sides = self._rng.integers(3, size=len(templates))  # left, right or neither
        sides = []
        for side_index, template_sets in enumerate(templates.sides):
            positive_sets = self.pairs.sides[side_index]
            if self._strategy == Negatives.SIZED_RANDOM:
                node_pool = np.arange(positive_sets.values.max() + 1)
                resample_mask = np.ones(len(template_sets.values), bool)
            else:
                node_pool = positive_sets.take(rows).values
                resample_mask = retained_sides[template_sets.segment_ids] != side_index
            sides.append(self._resample_members(template_sets, resample_mask, node_pool))
        pairs = Pairs(*sides)
        packed_pairs = zip(pairs.left.pack_rows(), pairs.right.pack_rows(), strict=True)
        is_negative = [pair not in self._packed_positives for pair in packed_pairs]
        return pairs.take(np.flatnonzero(is_negative))

    def _resample_members(self, sets: Ragged, resample_mask: Bools, node_pool: Ints) -> Ragged:
        """Return `sets` with the members in `resample_mask` replaced by samples of `node_pool`.

        Duplicates within a set are resampled for up to `MAX_SAMPLING_ROUNDS`, and then dropped.
        """
        stride = node_pool.max() + 1
        members = sets.values.copy()
        for _ in range(MAX_SAMPLING_ROUNDS):
            members[resample_mask] = self._rng.choice(node_pool, resample_mask.sum())
            keys, first_indices = np.unique(sets.segment_ids * stride + members, return_index=True)
            resample_mask = np.ones(len(members), bool)
            resample_mask[first_indices] = False
            if not resample_mask.any():
                break
        return Ragged.from_entries(keys // stride, keys % stride, len(sets))

    @cached_property
    def _packed_positives(self) -> set[tuple[bytes, bytes]]:
        return set(zip(self.pairs.left.pack_rows(), self.pairs.right.pack_rows(), strict=True))

    def _append_mismatches(self, rows: Ints, mismatch_count: int) -> Pairs:
        """Return the positives at `rows`, followed by up to `mismatch_count` mismatches.

        A mismatch is the left set of one positive with the right set of another.
        """
        total_count = len(rows) + mismatch_count
        row_pool = np.arange(len(self.pairs)) if self._strategy == Negatives.PER_FIXED else rows
        left_rows = right_rows = rows
        for _ in range(MAX_SAMPLING_ROUNDS):
            sampled_left_rows, sampled_right_rows = self._rng.choice(row_pool, (2, mismatch_count))
            is_negative = self._compute_mismatch_mask(sampled_left_rows, sampled_right_rows)
            left_rows = np.append(left_rows, sampled_left_rows[is_negative])
            right_rows = np.append(right_rows, sampled_right_rows[is_negative])
            if len(left_rows) >= total_count:
                break
        return Pairs(
            self.pairs.left.take(left_rows[:total_count]),
            self.pairs.right.take(right_rows[:total_count]),
        )

    def _compute_mismatch_mask(self, left_rows: Ints, right_rows: Ints) -> Bools:
        """Return whether each left set at `left_rows` is a negative with that at `right_rows`."""
        if self.has_repeats:
            return self._right_codes[left_rows] != self._right_codes[right_rows]
        keys = self._compute_pair_keys(left_rows, right_rows)
        return self._positive_keys.take(self._positive_keys.searchsorted(keys), mode="clip") != keys

    def sample_weighted_examples(
        self, rows: Ints, weights: Floats, ratio: int = NEGATIVES_PER_POSITIVE
    ) -> PairExamples:
        """Return `sample_examples` of `rows`, resampled by `weights` [pairs] if those differ."""
        row_weights = weights[rows].astype(float)
        if row_weights.min() < row_weights.max():
            rows = self._rng.choice(rows, len(rows), p=row_weights / row_weights.sum())
        return self.sample_examples(rows, ratio)

    def sample_evaluation_examples(self, rows: Ints) -> PairExamples:
        """Return `sample_examples(rows)`. Raise `InputError` if it has no negative."""
        examples = self.sample_examples(rows)
        if examples.labels.all():
            raise InputError(
                f"No negative example can be made from the {len(rows)} held-out pairs: each of "
                "their left sets is paired with each of their right sets. Give more pairs whose "
                "sets differ."
            )
        return examples

    def _compute_pair_keys(self, left_rows: Ints, right_rows: Ints) -> Ints:
        """Return an integer key for each left set at `left_rows` with the right at `right_rows`."""
        return self._left_codes[left_rows] * len(self.pairs) + self._right_codes[right_rows]
