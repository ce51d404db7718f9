"""Whether a hypergraph has grown enough since training that the weights are due for training."""

import numpy as np

from hyperset_core.bundle.manifest import Manifest
from hyperset_core.data.hypergraph import Hypergraph, PairHypergraph
from hyperset_core.monitoring.drift import MIN_RECORD_COUNT

MAX_NEW_FRACTION = 0.25  # of the stored pairs or labels


def explain_training_due(manifest: Manifest, graph: Hypergraph) -> str | None:
    """Return why the version with `manifest` is due for training on the stored `graph`, or None."""
    if isinstance(graph, PairHypergraph):
        assert graph.revisions is not None
        noun, revisions = "pairs", graph.revisions
    else:
        assert graph.label_revisions is not None
        labeled_mask = np.array([node.label is not None for node in graph.nodes], bool)
        noun, revisions = "labels", graph.label_revisions[labeled_mask]
    new_count = int((revisions > manifest.trained_revision).sum())
    if new_count < max(MIN_RECORD_COUNT, MAX_NEW_FRACTION * len(revisions)):
        return None
    return f"{new_count:,} of the {len(revisions):,} {noun} are new since the last training."
