"""Pairs of sets in the layout that a graph reads. Training uses the same code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hyperset_core.bundle.manifest import PairCostModel
from hyperset_core.data.ragged import Arrays, Bools, Floats, Ints, Ragged, split_by_budget
from hyperset_core.inference.chunks import Chunked, run_to_completion

MAX_RUN_MEMBERS = 1_536  # keeps a graph run's vectors in a CPU's cache
MAX_RUN_MEMBER_PAIRS = 2**15
MAX_PADDING = 600  # this many padded member pairs cost about as much as another graph run

type SubBatch = tuple[slice | Ints, PairBatch]  # with the indices of its pairs in the full batch


@dataclass(frozen=True, slots=True)
class PairBatch:
    """Interleaved sets: set 2n is the left set of pair n, and set 2n + 1 is its right set.

    A `side` is 0 for left and 1 for right.
    """

    sets: Ragged  # the known members' rows, ascending. A side's most frequent nodes come first.
    sizes: Ints  # [sets], including unknown members
    content_embeddings: Floats | None = None  # [sets, ...], summed over each set's unknown members

    @classmethod
    def from_sides(cls, left: Ragged, right: Ragged, sizes: Ints | None = None) -> Self:
        """Pair each row of `left` with that of `right`. `sizes` defaults to the rows' sizes."""
        order = np.arange(2 * len(left)).reshape(2, -1).T.ravel()
        sets = left.concat(right).take(order)
        return cls(sets, sets.sizes if sizes is None else sizes)

    @classmethod
    def from_sets(cls, side: int, sets: Ragged) -> Self:
        """Return one pair for each of `sets`, with it on `side` and an empty set on the other."""
        offsets = sets.offsets.repeat(2)
        interleaved_sets = Ragged(offsets[:-1] if side else offsets[1:], sets.values)
        return cls(interleaved_sets, interleaved_sets.sizes)

    @classmethod
    def from_nodes(cls, side: int, rows: Ints) -> Self:
        """Return one pair for each node in `rows`, with only that node on `side`."""
        return cls.from_sets(side, Ragged(np.arange(len(rows) + 1), rows))

    def __len__(self) -> int:
        return len(self.sizes) // 2

    @property
    def sides(self) -> tuple[Ragged, Ragged]:
        """The left sets and the right sets."""
        left_indices = np.arange(0, len(self.sizes), 2)
        return self.sets.take(left_indices), self.sets.take(left_indices + 1)

    @property
    def coverage_mask(self) -> Bools:
        """[pairs]: true where both sets have a known node."""
        return self.sets.sizes.reshape(-1, 2).all(1)

    def get_scorable_mask(self, cold_start_mask: Bools) -> Bools:
        """Return [pairs], true where both sets have a known node or usable content.

        `cold_start_mask` is [sides], true where a content embedding can replace known nodes.
        """
        if self.content_embeddings is None or not cold_start_mask.any():
            return self.coverage_mask
        has_content = self.content_embeddings.reshape(len(self), 2, -1).any(2) & cold_start_mask
        has_known_node = (self.sets.sizes > 0).reshape(-1, 2)
        return (has_content | has_known_node).all(1)

    def combine_sides(self, left_indices: Ints, right_indices: Ints) -> PairBatch:
        """Pair the left sets of the pairs at `left_indices` with the right sets of those at
        `right_indices`."""
        rows = np.column_stack([2 * left_indices, 2 * right_indices + 1]).ravel()
        embeddings = None if self.content_embeddings is None else self.content_embeddings[rows]
        return PairBatch(self.sets.take(rows), self.sizes[rows], embeddings)

    def take(self, pair_indices: Ints) -> PairBatch:
        """Return the pairs at `pair_indices`."""
        return self.combine_sides(pair_indices, pair_indices)

    def join(self, other: PairBatch) -> PairBatch:
        """Return these pairs followed by those of `other`. Missing content embeddings are zero."""
        sizes = np.append(self.sizes, other.sizes)
        boundary = len(self.sizes)
        embeddings = None
        for batch, rows in ((self, np.s_[:boundary]), (other, np.s_[boundary:])):
            if batch.content_embeddings is None:
                continue
            if embeddings is None:
                embeddings = np.zeros((len(sizes), *batch.content_embeddings.shape[1:]), np.float32)
            embeddings[rows] = batch.content_embeddings
        return PairBatch(self.sets.concat(other.sets), sizes, embeddings)

    def slice(self, start: int, stop: int) -> PairBatch:
        """Return the pairs from index `start` up to, but not including, `stop`."""
        rows = np.s_[2 * start : 2 * stop]
        embeddings = None if self.content_embeddings is None else self.content_embeddings[rows]
        return PairBatch(self.sets.slice(2 * start, 2 * stop), self.sizes[rows], embeddings)

    def build_inputs(self, left_node_count: int, content_shape: tuple[int, ...]) -> Arrays:
        """Return the graph's inputs by name.

        Right nodes follow the `left_node_count` left nodes in the graph's tables. Each set's
        content embedding is truncated or zero-padded to `content_shape`, which is (views, dim).
        """
        embeddings = self.content_embeddings
        view_count = content_shape[0]
        if embeddings is None or embeddings.shape[1] != view_count:
            resized = np.zeros((len(self.sizes), *content_shape), np.float32)
            if embeddings is not None:
                resized[:, : embeddings.shape[1]] = embeddings[:, :view_count]
            embeddings = resized
        offsets = self.sets.offsets
        member_counts = offsets[1:] - offsets[:-1]
        segment_ids = np.arange(len(member_counts)).repeat(member_counts)
        member_sides = segment_ids & 1
        return {
            "members": self.sets.values + member_sides * left_node_count,
            "owners": segment_ids,
            "partners": segment_ids ^ 1,  # the other set of each member's pair
            "starts": offsets[:-1],
            "counts": member_counts,
            "sizes": self.sizes.astype(np.float32),
            "described": embeddings,
        }

    def iterate_sub_batches(
        self,
        cost_model: PairCostModel,
        max_members: int = MAX_RUN_MEMBERS,
        max_padding: int = MAX_PADDING,
    ) -> Iterator[SubBatch]:
        """Yield sub-batches of bounded cost, each with the indices of its pairs.

        They are bounded by `max_padding` if `cost_model` is padded, and otherwise by `max_members`.
        """
        if len(self) == 1:
            yield slice(1), self
        elif len(self) > 1 and cost_model.padded:
            yield from self._group_by_padded_size(cost_model.reach, max_padding)
        elif len(self) > 1:
            yield from self.split_by_member_count(max_members)

    def _group_by_padded_size(
        self, max_attended_members: int, max_padding: int
    ) -> Iterator[SubBatch]:
        """Yield sub-batches of pairs of similar size, largest first. Each has fewer than
        `max_padding` member pairs of padding."""
        widths = self.sets.sizes.reshape(-1, 2).max(1).clip(1, max_attended_members)
        remaining = np.argsort(-widths, kind="stable")
        while len(remaining):
            padded_size = widths[remaining[0]] ** 2
            max_pair_count = MAX_RUN_MEMBER_PAIRS // padded_size
            total_padding = np.cumsum(padded_size - widths[remaining[:max_pair_count]] ** 2)
            pair_count = max(1, int(total_padding.searchsorted(max_padding)))
            pair_indices, remaining = np.split(remaining, [pair_count])
            yield pair_indices, self.take(pair_indices)

    def split_by_member_count(self, max_members: int = MAX_RUN_MEMBERS) -> Iterator[SubBatch]:
        """Yield consecutive sub-batches, each with the slice of its pairs.

        Without its last pair, a sub-batch has under `max_members` members. A set counts as one too.
        """
        if len(self.sets.values) + len(self.sizes) <= max_members:
            yield slice(len(self)), self
        else:
            for start, stop in split_by_budget(np.diff(self.sets.offsets[::2]) + 2, max_members):
                yield slice(start, stop), self.slice(start, stop)

    def compute_logits_in_chunks(
        self,
        cost_model: PairCostModel,
        cold_start_mask: Bools,
        run_model: Callable[[PairBatch], Any],
        max_members: int = MAX_RUN_MEMBERS,
    ) -> Chunked[Any]:
        """Return [pairs] logits from `run_model`, yielding after each sub-batch.

        A pair outside `get_scorable_mask(cold_start_mask)` gets NaN. `cost_model` and
        `max_members` are as for `iterate_sub_batches`.
        """
        logits = np.empty(len(self))
        for pair_indices, sub_batch in self.iterate_sub_batches(cost_model, max_members):
            logits[pair_indices] = run_model(sub_batch)
            yield
        if not self.sets.sizes.all():
            logits[~self.get_scorable_mask(cold_start_mask)] = np.nan
        return logits

    def compute_logits(
        self,
        cost_model: PairCostModel,
        cold_start_mask: Bools,
        run_model: Callable[[PairBatch], Any],
        max_members: int = MAX_RUN_MEMBERS,
    ) -> Any:
        """Return the result of `compute_logits_in_chunks`, without pausing."""
        return run_to_completion(
            self.compute_logits_in_chunks(cost_model, cold_start_mask, run_model, max_members)
        )
