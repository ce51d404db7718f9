"""Ragged arrays: lists of integer lists, packed into an offset array and a value array."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Ints = NDArray[np.int64]
type Floats = NDArray[Any]  # float32 in stored arrays, and often float64 in calculations
type Bools = NDArray[np.bool_]
type Arrays = dict[str, NDArray[Any]]


def compute_offsets(sizes: Ints) -> Ints:
    """Return the [segments + 1] boundaries of consecutive segments with the lengths `sizes`."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=offsets[1:])
    return offsets


def concat_ranges(starts: Ints, sizes: Ints) -> Ints:
    """Return the concatenation of `range(start, start + size)` over `starts` and `sizes`."""
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes)


def split_by_budget(costs: Ints, budget: int) -> Iterator[tuple[int, int]]:
    """Return consecutive (start, stop) ranges that cover the items of `costs`.

    The total cost of each range, excluding its last item, is at most `budget`.
    """
    if len(costs) and costs.sum() <= budget:
        return iter([(0, len(costs))])
    preceding_costs = costs.cumsum() - costs
    starts = np.flatnonzero(np.diff(preceding_costs // budget, prepend=-1))
    return pairwise([*starts.tolist(), len(costs)])


def find_first_occurrences(keys: Ints) -> Ints:
    """Return, for each element of the non-negative `keys`, the lowest index with the same key."""
    order = keys.argsort()  # a stable sort takes several times as long
    group_starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    first_occurrence_indices = np.empty_like(order)
    group_sizes = np.diff(group_starts, append=len(keys))
    first_occurrence_indices[order] = np.minimum.reduceat(order, group_starts).repeat(group_sizes)
    return first_occurrence_indices


@dataclass(frozen=True, slots=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`, as in a CSR matrix."""

    offsets: Ints
    values: Ints

    @classmethod
    def from_rows(cls, rows: Sequence[Collection[int]]) -> Self:
        """Return the ragged array of `rows`, preserving the order of their values."""
        offsets = np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)
        return cls(offsets, np.fromiter(chain.from_iterable(rows), np.int64, offsets[-1]))

    @classmethod
    def from_entries(cls, segment_ids: Ints, values: Ints, row_count: int) -> Self:
        """Return `row_count` sorted rows, with `values[i]` in the row `segment_ids[i]`."""
        stride = int(values.max(initial=0)) + 1
        keys = segment_ids * stride
        keys += values
        keys.sort()
        keys %= stride
        return cls(compute_offsets(np.bincount(segment_ids, minlength=row_count)), keys)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[list[int]]:
        values = self.values.tolist()
        return (values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    @property
    def sizes(self) -> Ints:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def get_row_sizes(self, rows: Ints) -> Ints:
        """Return the lengths of the rows at the indices `rows`."""
        return self.offsets[rows + 1] - self.offsets[rows]

    @property
    def segment_ids(self) -> Ints:
        """The row index of each value."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def indices_in_row(self) -> Ints:
        """The index of each value within its row."""
        return np.arange(len(self.values)) - self.offsets[:-1].repeat(self.sizes)

    def take(self, rows: Ints, max_row_size: int | None = None) -> Ragged:
        """Return the rows at the indices `rows`, each truncated to `max_row_size` if set."""
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        if max_row_size is not None:
            sizes = np.minimum(sizes, max_row_size)
        return Ragged(compute_offsets(sizes), self.values[concat_ranges(starts, sizes)])

    def slice(self, start: int, stop: int) -> Ragged:
        """Return the rows from `start` up to but excluding `stop`. The values are a view."""
        offsets = self.offsets[start : stop + 1]
        return Ragged(offsets - offsets[0], self.values[offsets[0] : offsets[-1]])

    def concat(self, other: Ragged) -> Ragged:
        """Return these rows followed by those of `other`."""
        offsets = np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]])
        return Ragged(offsets, np.concatenate([self.values, other.values]))

    def filter_values(self, keep_mask: Bools) -> Ragged:
        """Return the same rows with only the values where `keep_mask` ([values]) is true."""
        return Ragged(
            compute_offsets(keep_mask.astype(np.int64))[self.offsets], self.values[keep_mask]
        )

    def deduplicate_values(self) -> Ragged:
        """Return the same rows without duplicate values. Each row must be sorted."""
        keep_mask = np.diff(self.values, prepend=-1) != 0
        keep_mask[self.offsets[:-1][self.sizes > 0]] = True
        return self.filter_values(keep_mask)

    def truncate_rows(self, max_row_size: int) -> Ragged:
        """Return the first `max_row_size` values of each row."""
        if len(self.values) <= max_row_size or self.sizes.max() <= max_row_size:
            return self
        return self.filter_values(self.indices_in_row < max_row_size)

    def factorize_rows(self) -> Ints:
        """Return an integer code per row. Equal rows share one, assigned in order of appearance."""
        codes: dict[bytes, int] = {}
        return np.array([codes.setdefault(row, len(codes)) for row in self.pack_rows()], np.int64)

    def pack_rows(self) -> Iterator[bytes]:
        """Return each row as little-endian int32 bytes, for hashing or storage."""
        buffer = self.values.astype("<i4").tobytes()
        byte_offsets = (4 * self.offsets).tolist()
        return (buffer[start:stop] for start, stop in pairwise(byte_offsets))

    @classmethod
    def from_packed_rows(cls, packed_rows: Sequence[bytes]) -> Self:
        """Return the ragged array of `packed_rows`. This is the inverse of `pack_rows`."""
        sizes = np.fromiter(map(len, packed_rows), np.int64, len(packed_rows)) // 4
        return cls(
            compute_offsets(sizes), np.frombuffer(b"".join(packed_rows), "<i4").astype(np.int64)
        )

    def get_row(self, index: int) -> Ints:
        """Return a view of the values of the row at `index`."""
        return self.values[self.offsets[index] : self.offsets[index + 1]]


def compute_cross_indices(left: Ragged, right: Ragged) -> tuple[Ints, Ints]:
    """Return the row-wise Cartesian product, as indices into `left.values` and `right.values`."""
    segment_ids = left.segment_ids
    partner_counts = right.sizes[segment_ids]
    left_indices = np.arange(len(segment_ids)).repeat(partner_counts)
    right_indices = concat_ranges(right.offsets[segment_ids], partner_counts)
    return left_indices, right_indices
