"""Selection of nodes to label, by clustering uncertain embeddings (CLUE; Prabhu et al. 2021).

The most uncertain nodes are often outliers or near-duplicates. So k-means clusters them, weighted
by uncertainty, and only the node nearest to each centroid is selected.
"""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.nearest_neighbors import (
    compute_centroids,
    find_nearest_with_distances,
    l2_normalize,
)
from hyperset_core.inference.retrieval.records import select_top_k

UNCERTAIN_POOL_SIZE = 50_000  # the number of most uncertain nodes that are clustered
K_MEANS_ITERATIONS = 10


class LabelingCandidate(TypedDict):
    id: str
    prediction: str | list[str] | float
    probability: float | None  # the largest; None for a regression model


def select_nodes_to_label(
    classifier: NodePredictor, unlabeled_ids: Iterable[str], k: int
) -> list[LabelingCandidate]:
    """Return up to `k` of `unlabeled_ids`, by descending total uncertainty of their clusters.

    Ids that the model was not trained with are ignored.
    """
    matches = (classifier.nodes.find_row(node_id) for node_id in unlabeled_ids)
    rows = np.unique(np.fromiter((row for row in matches if row is not None), np.int64))
    task = classifier.task
    outputs = classifier.arrays[task.output_name]
    uncertainties = task.compute_uncertainties(outputs[rows].astype(np.float32))
    pool_indices = select_top_k(np.nan_to_num(uncertainties, nan=-1), UNCERTAIN_POOL_SIZE)
    pool_indices = pool_indices[: np.isfinite(uncertainties).sum()]
    if not len(pool_indices):
        return []
    pool_rows = rows[pool_indices]
    embeddings = l2_normalize(classifier.arrays["embeddings"][pool_rows].astype(np.float32))
    selected_indices = _select_representatives(embeddings, uncertainties[pool_indices] + 1e-6, k)
    candidates: list[LabelingCandidate] = []
    for row in pool_rows[selected_indices].tolist():
        prediction = task.decode_output(outputs[row].tolist())
        candidates.append(
            {
                "id": classifier.nodes.names[row],
                "prediction": task.get_point_prediction(prediction),
                "probability": task.get_confidence(prediction),
            }
        )
    return candidates


def _select_representatives(points: Floats, weights: Floats, k: int) -> Ints:
    """Return the index of the point nearest to each of `k` weighted k-means centroids.

    `points` is [points, dim], sorted by descending `weights`. The first points that are not
    already selected replace any empty clusters.
    """
    rng = np.random.default_rng(0)
    k = min(k, len(points))
    # The Gumbel top-k trick samples by weight, without replacement.
    centroids = points[select_top_k(rng.gumbel(np.log(weights)), k)]
    for _ in range(K_MEANS_ITERATIONS):
        nearest_centroids = find_nearest_with_distances(points, centroids, 1)[0][:, 0]
        _, assignments = np.unique(nearest_centroids, return_inverse=True)
        centroids = compute_centroids(points * weights[:, None], assignments)
    order = np.argsort(-np.vecdot(points, centroids[assignments]), kind="stable")
    representatives = order[np.unique(assignments[order], return_index=True)[1]]
    cluster_weights = np.bincount(assignments, weights)
    representatives = representatives[np.argsort(-cluster_weights, kind="stable")]
    return np.append(representatives, np.setdiff1d(np.arange(k), representatives))[:k]
