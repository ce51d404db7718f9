"""The search index from which a DHGNN layer builds its kNN and k-means hyperedges."""

import numpy as np
import torch
from torch import Tensor

from hyperset_core.data.ragged import Floats, Ints, Ragged, compute_offsets
from hyperset_core.inference.nearest_neighbors import compute_centroids, fit_k_means
from hyperset_training.dhgnn.models.dhgnn import ViewTables
from hyperset_training.operators import normalize_vectors

MIN_MEAN_CLUSTER_SIZE = 4
K_MEANS_ITERATIONS = 3


def sample_members(sets: Ragged, member_count: int, fill_value: int = 0) -> Ints:
    """Return the first `member_count` members of each of `sets`, as [sets, member_count].

    A shorter set is repeated cyclically, and an empty one gives `fill_value`.
    """
    sizes = sets.sizes[:, None]
    indices = sets.offsets[:-1, None] + np.arange(member_count) % np.maximum(sizes, 1)
    return np.where(sizes > 0, np.append(sets.values, 0)[indices], fill_value)


class ViewClusterer:
    """Clusters the states of one view as they are trained. Each fit starts from the last.

    Args:
        max_cluster_count: The initial cluster count, if there are enough states.
        min_cluster_count: Fewer clusters are repeated up to this count.
        member_count: The size of each cluster's sample of members.
    """

    def __init__(self, max_cluster_count: int, min_cluster_count: int, member_count: int) -> None:
        self._max_cluster_count = max_cluster_count
        self._min_cluster_count = min_cluster_count
        self._member_count = member_count
        self._assignments: Ints | None = None
        # Those that the last fit started from. If set before the first fit, it starts from them.
        self.initial_centroids: Floats | None = None

    def fit_tables(self, states: Tensor) -> ViewTables:
        """Return the search index of `states` [candidates, view dim], on their device."""
        points = normalize_vectors(states).cpu().numpy()
        if self._assignments is not None:
            self.initial_centroids = compute_centroids(points, self._assignments)
        elif self.initial_centroids is None:
            cluster_count = min(self._max_cluster_count, len(points) // MIN_MEAN_CLUSTER_SIZE)
            self.initial_centroids = points[: max(1, cluster_count)]
        centroids, assignments = fit_k_means(points, self.initial_centroids, K_MEANS_ITERATIONS)
        self._assignments = assignments
        # Within each cluster, the members nearest to the centroid come first.
        order = np.lexsort((-np.vecdot(points, centroids[assignments]), assignments))
        clusters = Ragged(compute_offsets(np.bincount(assignments)), order)
        members = sample_members(clusters, self._member_count)
        indices = np.arange(max(len(centroids), self._min_cluster_count)) % len(centroids)
        arrays = points.T.copy(), centroids[indices].T.copy(), members[indices]
        return ViewTables(*(torch.as_tensor(array, device=states.device) for array in arrays))
