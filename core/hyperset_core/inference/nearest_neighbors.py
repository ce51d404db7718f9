"""Nearest neighbors and clusters by cosine similarity. No N×N matrix is ever allocated."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged, compute_offsets, concat_ranges

MAX_BLOCK_ELEMENTS = 2**19
MIN_BLOCK_QUERIES = 16
# Times a row's index, this is added to its distance, so that the lower row wins a tie. In double
# precision it is far above the rounding error that varies with a batch's shape.
TIE_BREAK_EPSILON = 1e-12
MAX_EXACT_SEARCH_SIZE = 8_192  # up to this many vectors form one list, and are searched exactly
MEAN_LIST_SIZE = 512
SAMPLES_PER_LIST = 32  # the vectors that k-means fits each centroid to, on average
K_MEANS_ITERATIONS = 5
MAX_SCANNED_PER_LIST = 8_192  # many equal vectors can make one list very long
PROBE_COUNT = 8
QUERY_CHUNK_SIZE = 2**18


def l2_normalize(vectors: NDArray[Any]) -> NDArray[Any]:
    """Return `vectors` scaled to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-24)[..., None]


def find_nearest(queries: NDArray[Any], pool: NDArray[Any], k: int) -> Ints:
    """Return [queries, k] indices into `pool`, nearest first. `pool` has unit-length rows."""
    unit_queries = l2_normalize(queries.astype(pool.dtype, copy=False))
    return find_nearest_with_distances(unit_queries, pool, k)[0]


def find_nearest_with_distances(
    queries: NDArray[Any], pool: NDArray[Any], k: int
) -> tuple[Ints, NDArray[Any]]:
    """Return [queries, k] indices into `pool`, nearest first, and their negated cosines.

    Both `queries` and `pool` have unit-length rows.
    """
    nearest_indices = np.empty((len(queries), k), np.int64)
    nearest_distances = np.empty((len(queries), k), pool.dtype)
    block_size = max(MIN_BLOCK_QUERIES, MAX_BLOCK_ELEMENTS // len(pool))
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        distances = -queries[block] @ pool.T
        if pool.dtype == float:
            distances += TIE_BREAK_EPSILON * np.arange(len(pool))
        rows = np.arange(len(distances))[:, None]
        top = distances.argmin(1)[:, None] if k == 1 else distances.argpartition(k - 1)[:, :k]
        top = top[rows, distances[rows, top].argsort()]
        nearest_indices[block] = top
        nearest_distances[block] = distances[rows, top]
    return nearest_indices, nearest_distances


def fit_k_means(points: Floats, centroids: Floats, iterations: int) -> tuple[Floats, Ints]:
    """Run spherical k-means on unit-length `points` from the initial `centroids`.

    Returns [clusters, dim] centroids and each point's cluster index. Empty clusters are dropped.
    """
    for _ in range(iterations):
        nearest_indices, _ = find_nearest_with_distances(points, centroids, 1)
        _, assignments = np.unique(nearest_indices[:, 0], return_inverse=True)
        centroids = compute_centroids(points, assignments)
    return centroids, assignments


def compute_centroids(points: Floats, assignments: Ints) -> Floats:
    """Return [clusters, dim] unit-length means of `points`, whose clusters are `assignments`."""
    ones = np.ones(len(points), np.float32)
    incidence = sparse.csc_array((ones, assignments, np.arange(len(points) + 1)))
    return l2_normalize(incidence @ points)


@dataclass(frozen=True)
class InvertedFileIndex:
    """An inverted file index, in arrays that can be memory-mapped.

    Each vector is in the list of its nearest centroid, and a query scans its nearest lists.
    Bundles store the field names as part of their array names.
    """

    centres: NDArray[Any]  # [lists, dim]. A search computes in their dtype.
    offsets: Ints  # [lists + 1]
    rows: Ints  # [vectors], the id that a search returns for each, ascending within a list
    vectors: NDArray[Any]  # [vectors, dim], unit length

    @classmethod
    def build(cls, vectors: Floats, rows: Ints | None = None) -> Self:
        """Return an index of unit-length `vectors`, whose ids are `rows` or else their indices."""
        if rows is None:
            rows = np.arange(len(vectors))
        if len(vectors) <= MAX_EXACT_SEARCH_SIZE:
            return cls(vectors[:1], np.array([0, len(vectors)]), rows, vectors)
        sample = np.ascontiguousarray(vectors[:: max(1, MEAN_LIST_SIZE // SAMPLES_PER_LIST)])
        distinct_indices = np.sort(np.unique(sample, return_index=True, axis=0)[1])
        stride = max(1, len(distinct_indices) * MEAN_LIST_SIZE // len(vectors))
        centroids, _ = fit_k_means(sample, sample[distinct_indices[::stride]], K_MEANS_ITERATIONS)
        nearest_centroids = find_nearest(vectors, centroids, 1)[:, 0]
        used_centroids, list_indices = np.unique(nearest_centroids, return_inverse=True)
        order = np.argsort(list_indices, kind="stable")
        offsets = compute_offsets(np.bincount(list_indices))
        return cls(centroids[used_centroids], offsets, rows[order], vectors[order])

    @property
    def is_exact(self) -> bool:
        """Whether a search compares each query with every vector."""
        return len(self.rows) <= MAX_EXACT_SEARCH_SIZE and len(self.centres) == 1

    def to_arrays(self, prefix: str) -> Arrays:
        """Return the index as bundle arrays whose names start with `prefix`."""
        return {f"{prefix}_{field_name}": array for field_name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str) -> Self:
        """Return the index that `to_arrays(prefix)` stored in `arrays`."""
        return cls(*(arrays[f"{prefix}_{field.name}"] for field in fields(cls)))

    def to_float64(self) -> InvertedFileIndex:
        """Return a copy that searches in double precision, so that the rounding error that varies
        with a batch's shape changes no result. An approximate index converts only its centers."""
        vectors = self.vectors.astype(float) if self.is_exact else self.vectors
        return InvertedFileIndex(self.centres.astype(float), self.offsets, self.rows, vectors)

    def find_nearest(self, queries: NDArray[Any], k: int, self_indices: Ints | None = None) -> Ints:
        """Return the [queries, k] ids nearest to `queries`, nearest first.

        `self_indices` has each query's own id, which is excluded from its neighbors.
        """
        search_count = k if self_indices is None else k + 1
        if self.is_exact:
            neighbors = self.rows[find_nearest(queries, self.vectors, search_count)]
        else:
            chunks = np.split(queries, range(QUERY_CHUNK_SIZE, len(queries), QUERY_CHUNK_SIZE))
            neighbors = np.vstack([self._search_lists(chunk, search_count) for chunk in chunks])
        if self_indices is None:
            return neighbors
        is_at_or_after_self = (neighbors[:, :k] == self_indices[:, None]).cumsum(1) > 0
        return np.where(is_at_or_after_self, neighbors[:, 1:], neighbors[:, :k])

    def _search_lists(self, queries: NDArray[Any], k: int) -> Ints:
        """Return the [queries, k] nearest ids within each query's `PROBE_COUNT` nearest lists.

        Each list is multiplied once, by all the queries that probe it. Where those lists have
        fewer than `k` vectors, the nearest id is repeated.
        """
        probe_count = min(PROBE_COUNT, len(self.centres))
        queries = l2_normalize(queries.astype(self.centres.dtype))
        nearest_lists = find_nearest(queries, self.centres, probe_count)
        probed_lists, inverse = np.unique(nearest_lists, return_inverse=True)
        # A probe is one query with one list. Its index is query_index * probe_count + list_rank.
        probes = Ragged.from_entries(inverse.ravel(), np.arange(inverse.size), len(probed_lists))
        positions = np.zeros((inverse.size, k), np.int32)
        distances = np.full(positions.shape, np.inf, queries.dtype)
        for index, start in enumerate(self.offsets[probed_lists].tolist()):
            stop = self.offsets[probed_lists[index] + 1]
            list_vectors = self.vectors[start:stop][:MAX_SCANNED_PER_LIST].astype(queries.dtype)
            probe_indices = probes.get_row(index)
            neighbor_count = min(k, len(list_vectors))
            list_positions, list_distances = find_nearest_with_distances(
                queries[probe_indices // probe_count], list_vectors, neighbor_count
            )
            positions[probe_indices, :neighbor_count] = start + list_positions
            distances[probe_indices, :neighbor_count] = list_distances
        positions = positions.reshape(len(queries), -1)
        distances = distances.reshape(len(queries), -1)
        order = distances.argsort(kind="stable")[:, :k]
        order = np.where(np.take_along_axis(distances, order, 1) < np.inf, order, order[:, :1])
        return self.rows[np.take_along_axis(positions, order, 1)]

    def scan_nearest_lists(self, query: Floats, count: int) -> tuple[Ints, Floats]:
        """Return about `count` ids from the lists nearest to the unit vector `query`, and their
        cosines with it."""
        order = np.argsort(-(self.centres @ query), kind="stable")
        sizes = np.diff(self.offsets)[order].clip(max=max(count, MAX_SCANNED_PER_LIST))
        sizes = sizes[: sizes.cumsum().searchsorted(count) + 1]
        starts = self.offsets[order[: len(sizes)]]
        ranges = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        cosines = np.concatenate([self.vectors[start:stop] @ query for start, stop in ranges])
        return self.rows[concat_ranges(starts, sizes)], cosines
