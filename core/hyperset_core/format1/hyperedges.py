"""The static and dynamic hyperedges that a layer of a format 1 classifier reads."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hyperset_core.bundle.manifest import HyperedgeLayout
from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.inference.nearest_neighbors import InvertedFileIndex, find_nearest


@dataclass(frozen=True)
class Hyperedges:
    """Hyperedges of one type, and those that each node of a batch reads."""

    members: Ints  # [hyperedges, k] node rows
    slot_indices: Ints  # [nodes, slots] indices into `members`
    slot_mask: Bools  # [nodes, slots], false where a slot is empty

    @classmethod
    def from_neighbors(cls, node_rows: Ints, neighbor_rows: Ints) -> Self:
        """Return one hyperedge for each of `node_rows`: the node, then its `neighbor_rows`."""
        slot_indices = np.arange(len(node_rows))[:, None]
        members = np.column_stack([node_rows, neighbor_rows])
        return cls(members, slot_indices, np.ones(slot_indices.shape, bool))

    @classmethod
    def from_indices(cls, members: Ints, indices: Ragged, slot_count: int) -> Self:
        """Fill `slot_count` slots for each node from its row of `indices` into `members`."""
        slot_mask = np.arange(slot_count) < indices.sizes[:, None]
        return cls(members, sample_members(indices, slot_count), slot_mask)

    def take(self, node_indices: Ints) -> Hyperedges:
        """Return only the hyperedges that the nodes at `node_indices` read, each once."""
        used_indices, slot_indices = np.unique(self.slot_indices[node_indices], return_inverse=True)
        return Hyperedges(self.members[used_indices], slot_indices, self.slot_mask[node_indices])


def sample_members(sets: Ragged, k: int, fill_value: Ints | int = 0) -> Ints:
    """Return the first `k` members of each of `sets` as [sets, k], cycling in a shorter set.

    A model's rows are in random order, so the first members are a random sample. An empty set
    gets `fill_value`, which is a scalar or [sets].
    """
    sizes = sets.sizes[:, None]
    indices = sets.offsets[:-1, None] + np.arange(k) % np.maximum(sizes, 1)
    return np.where(sizes > 0, np.append(sets.values, 0)[indices], np.reshape(fill_value, (-1, 1)))


def build_neighborhoods(node_rows: Ints, neighbor_rows: Ragged, k: int) -> Hyperedges:
    """Return a hyperedge of `k` members for each of `node_rows`, from its `neighbor_rows`."""
    return Hyperedges.from_neighbors(node_rows, sample_members(neighbor_rows, k - 1, node_rows))


@dataclass(frozen=True)
class View:
    """The search structures for one column slice of one layer's embeddings."""

    node_index: InvertedFileIndex
    centroids: NDArray[Any]  # [clusters, dim], unit length
    cluster_members: Ints  # [clusters, k], nearest to the centroid first


def construct_dynamic_hyperedges(
    layout: HyperedgeLayout, views: list[View], states: Floats, node_rows: Ints
) -> dict[str, Hyperedges]:
    """Return, by type, the kNN and cluster hyperedges of `node_rows` with embeddings `states`."""
    hyperedges = {}
    for view_index, ((start, stop), view) in enumerate(zip(layout.views, views, strict=True)):
        queries = states[:, start:stop]
        nearest_rows = view.node_index.find_nearest(queries, layout.members - 1, node_rows)
        hyperedges[f"nearest{view_index}"] = Hyperedges.from_neighbors(node_rows, nearest_rows)
        clusters = find_nearest(queries, view.centroids, min(layout.clusters, len(view.centroids)))
        offsets = np.arange(len(node_rows) + 1) * clusters.shape[1]
        hyperedges[f"clusters{view_index}"] = Hyperedges.from_indices(
            view.cluster_members, Ragged(offsets, clusters.ravel()), layout.clusters
        )
    return hyperedges
