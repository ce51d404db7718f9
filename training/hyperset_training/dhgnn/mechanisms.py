"""The mechanisms of the DHGNN paper that a trained ensemble uses."""

from collections.abc import Iterable

from hyperset_training.dhgnn.models.cluster_pooling import ClusterPooling
from hyperset_training.dhgnn.models.dhgnn import DHGNN
from hyperset_training.dhgnn.models.ensemble import MemberModel
from hyperset_training.dhgnn.models.feature_propagation import FeaturePropagation
from hyperset_training.dhgnn.models.sampled_dhgnn import SampledDHGNN

VERTEX_CONVOLUTION = "vertex convolution"
HYPEREDGE_ATTENTION = "hyperedge attention"
KNN_HYPEREDGES = "kNN hyperedges"
K_MEANS_HYPEREDGES = "k-means hyperedges"
MECHANISMS = VERTEX_CONVOLUTION, HYPEREDGE_ATTENTION, KNN_HYPEREDGES, K_MEANS_HYPEREDGES


def list_mechanisms(models: Iterable[MemberModel]) -> list[str]:
    """Return the `MECHANISMS` that any of `models` uses, as the training summary prints them."""
    used_names: set[str] = set()
    for model in models:
        match model:
            case FeaturePropagation() if model.config.neighbor_count:
                used_names.add(KNN_HYPEREDGES)
            case ClusterPooling():
                used_names.add(K_MEANS_HYPEREDGES)
            case SampledDHGNN():
                used_names.add(VERTEX_CONVOLUTION)
                if model.config.slot_count > 1:
                    used_names.add(HYPEREDGE_ATTENTION)
                if model.config.is_dynamic:
                    used_names |= {KNN_HYPEREDGES, K_MEANS_HYPEREDGES}
            case DHGNN() if model.config.layout.layers:
                if not model.config.uses_mean_pooling:
                    used_names |= {VERTEX_CONVOLUTION, HYPEREDGE_ATTENTION}
                if model.config.layout.views:
                    used_names |= {KNN_HYPEREDGES, K_MEANS_HYPEREDGES}
    return [name for name in MECHANISMS if name in used_names]
